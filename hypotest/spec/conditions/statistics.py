"""Where the statistics that a condition puts into the norm layers come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.data import Augment, Data
from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

EMA_MOMENTUM = 0.1


@dataclass(frozen=True, kw_only=True)
class Sample(Options):
    """Images of one split, whatever their labels."""

    from_: str = option("The split whose images give the statistics", min_length=1)
    images: int | None = option("How many of them to draw; by default all", None, ge=2)
    data: Data | None = option("Another data set to draw them from, with examples of the same shape", None)
    augment: Augment = option("Random crops after padding by 4, and flips, of those images", "none")

    def __post_init__(self) -> None:
        if self.data and not self.images:
            raise InputError('a sample of other data needs "images".', "Say how many to draw.", where=("data",))
        if self.data and self.data.normalize:
            problem = "a sample of other data is normalised as the model's own is."
            raise InputError(problem, 'Remove "normalize".', where=("data", "normalize"))

    def pinned(self, content_of: Callable[[Data], str | None]) -> Self:
        """The sample with the digest of its other data, where that is known, in the place of that data's options."""
        digest = content_of(self.data) if self.data else None
        return replace(self, data=Data(path=digest)) if digest else self


@dataclass(frozen=True)
class Estimate:
    """What a table of statistics depends on. Swaps that agree in this share one table."""

    per_class: bool
    estimator: Literal["pooled", "ema"]
    batch: int
    sample: Sample | None = None

    def images(self, sizes: Mapping[str, int], classes: int) -> int:
        """How many give one row of the table, on average, from the sizes of the splits."""
        return (self.sample.images or sizes[self.sample.from_]) if self.sample else sizes["train"] // classes
