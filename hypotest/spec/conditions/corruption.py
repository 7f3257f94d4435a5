"""Options of common image corruptions, which are either generated or read from the CIFAR-10-C files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from hypotest.spec.conditions.base import ExtraDataStep
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import InlineText, code_span
from hypotest.spec.options import option

CORRUPTIONS = ("gaussian_noise", "shot_noise", "impulse_noise", "gaussian_blur", "fog", "contrast", "brightness")


@dataclass(frozen=True, kw_only=True)
class Corruption(ExtraDataStep):
    """Applies one of the common corruptions of Hendrycks and Dietterich (2019), at the severities of CIFAR-10-C."""

    corruption: str = option(
        f'The corruption: one of {", ".join(CORRUPTIONS)}. With "path", it may be any corruption that has a file there',
        min_length=1,
    )
    severity: int = option("The strength of the corruption", ge=1, le=5)
    path: str | None = option(
        "The folder of the CIFAR-10-C files. If it is given, their images replace the test images, and nothing is "
        "generated",
        None,
        min_length=1,
    )

    selector_key = "corruption"
    modified_part = "inputs"  # The step changes the images, and leaves the network as it is.
    tests_robustness = True  # For a test of robustness, the clean accuracy is recorded too.
    extra_data_key_path = ("path",)  # This option names the data that the step reads besides the model's own.

    def __post_init__(self) -> None:
        if self.corruption == "blur":
            object.__setattr__(self, "corruption", "gaussian_blur")
        if not self.path and self.corruption not in CORRUPTIONS:
            remedy = (
                suggest_choices(self.corruption, CORRUPTIONS, "The built-in corruptions are")
                + ' To use the CIFAR-10-C files, add "path: FOLDER".'
            )
            raise InputError(
                f'"{self.corruption}" is not a built-in corruption.',
                remedy,
                code="unknown_corruption",
                where=("corruption",),
            )

    @property
    def extra_data(self) -> DataOptions | None:
        return DataOptions(path=f"{self.path}/{self.corruption}.npy") if self.path else None

    @property
    def is_random(self) -> bool:
        return not self.path and self.corruption not in ("gaussian_blur", "contrast", "brightness")

    def with_data_hash(self, get_data_hash: Callable[[DataOptions], str | None]) -> Self:
        """Return a copy in which the hash of the file, if it is known, takes the place of `path`."""
        return replace(self, path=get_data_hash(self.extra_data) or self.path) if self.extra_data else self

    def describe(self) -> InlineText:
        provenance: InlineText = (
            [", read from the files in ", code_span(self.path)]
            if self.path
            else ", generated with the parameters of CIFAR-10-C"
        )
        return [f"The images are corrupted by {self.corruption} at severity {self.severity} of 5", provenance, "."]
