"""Options of a data set."""

from dataclasses import dataclass

from hypotest.spec.errors import InputError, suggest
from hypotest.spec.options import Options, option

BUILT_IN = ("digits",)


@dataclass(frozen=True, kw_only=True)
class Normalize(Options):
    mean: tuple[float, ...] = option("One value a channel, for pixels in [0, 1]", min_length=1)
    std: tuple[float, ...] = option("One value a channel, for pixels in [0, 1]", min_length=1)

    def __post_init__(self) -> None:
        if min(self.std) <= 0:
            raise InputError("std must be above 0.", "Give the spread of each channel, such as 0.25.", where=("std",))
        if max(*self.mean, *self.std) > 2:
            raise InputError(
                "these values look like 8-bit pixel levels, but pixels reach the network in [0, 1].",
                "Divide mean and std by 255; a plan may write 125.3/255.",
            )


@dataclass(frozen=True, kw_only=True)
class Data(Options):
    name: str | None = option("A built-in data set; beside a path, what the report calls the data", None)
    path: str | None = option("A folder of Parquet files, relative to the plan", None, min_length=1)
    image: str | None = option("The column of images, where it cannot be told", None)
    label: str | None = option("The column of labels, where it cannot be told", None)
    normalize: Normalize | None = option("By default, the training split's own mean and spread", None)

    def __post_init__(self) -> None:
        if self.path is not None:
            return
        if self.name not in BUILT_IN:
            raise InputError(
                f'"{self.name}" is not a built-in data set.' if self.name else "the data has neither name nor path.",
                suggest(self.name, BUILT_IN, "Built in") + " For your own files, write data: {path: FOLDER}.",
            )
        if self.image or self.label:
            raise InputError("a built-in data set has no columns to choose.", "Remove image and label.")
