"""What the torch half of a kind is told when it checks its options against the data, before anything is locked."""

from collections.abc import Iterable
from typing import Protocol

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.data.splits import View
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.models import Train

DIVIDE = "Divide the test images: tune: {of: test, part: [0, 0.2]} and held: {of: test, part: [0.2, 1]}"

Findings = Iterable[str | Flaw]
"""Cautions about the model, and flaws of the trials in hand. A mistake is raised."""


class Setting(Protocol):
    """One model of a plan, with its data."""

    model: str
    data: Dataset
    train: Train | None
    by_example: bool
    """Whether trials are paired image by image."""

    def view(self, split: str) -> View:
        """The images of a split that is spelled out. It raises unless there are some."""

    def named(self, split: str) -> str:
        """The split as a message names it."""

    def meaning(self, split: str) -> str:
        """The split of that name, spelled out."""

    def data_of(self, model: str) -> Dataset: ...

    def other_data(self, options: Data) -> Dataset: ...

    def corrupted(self, options: Data) -> CorruptedFile: ...


def described(data: Dataset) -> str:
    if data.records:
        return "texts or mappings of tensors"
    kinds = {"unit": "pixels in [0, 1]", "normalized": "normalised values", "other": "numbers of any range"}
    return f"{kinds[data.values]} of the shape {data.shape}"


def require_pixels(setting: Setting, *, flat: bool) -> None:
    """Raise unless the data is images in [0, 1]. With `flat`, examples of any shape will do."""
    takes = f'model "{setting.model}" takes {described(setting.data)}'
    if setting.data.values != "unit":
        remedy = 'Give the data as pixels in [0, 1], and its mean and spread under "normalize". '
        remedy += 'If it holds levels from 0 to 255, write "values: pixels".'
        raise InputError(f"this works on pixels in [0, 1], but {takes}.", remedy)
    if not flat and len(setting.data.shape) != 3:
        problem = f"this works on images (channels, height, width), but {takes}."
        raise InputError(problem, "Choose a plain attack, or one of the noises.")
