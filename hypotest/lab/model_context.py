"""The information that steps and measures use to check their options against a model's data.

These checks run before the plan is locked. The runner implements `ModelContext`.
"""

from collections.abc import Iterable
from typing import Protocol

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.data.splits import SplitView
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.models import TrainOptions
from hypotest.spec.notes import Note

SPLIT_TEST_SET_REMEDY = "Divide the test images: tune: {of: test, part: [0, 0.2]} and held: {of: test, part: [0.2, 1]}"

CheckFindings = Iterable[Note | Flaw]
"""What a check yields: notes about the model, and flaws. Mistakes in the plan are raised instead."""


class ModelContext(Protocol):
    """One model of a plan, with its data.

    Attributes:
        model: The model's name in the plan.
        data: The model's dataset.
        train: The model's training options, or None if the model has none.
        paired_by_example: Whether trials are paired example by example.
    """

    model: str
    data: Dataset
    train: TrainOptions | None
    paired_by_example: bool

    def view(self, split: str) -> SplitView:
        """Return the examples of a resolved split (see `resolve_split`), or raise if the split is empty."""

    def describe_split(self, split: str) -> str:
        """Return the name to use for a split in messages."""

    def resolve_split(self, split: str) -> str:
        """Return the full definition of a split, which does not depend on any name chosen in the plan."""

    def dataset_of(self, model: str) -> Dataset:
        """Return the dataset of another model of the plan."""

    def load_other_data(self, options: DataOptions) -> Dataset:
        """Load a dataset that a step names in addition to the model's own."""

    def open_corrupted_file(self, options: DataOptions) -> CorruptedFile:
        """Return a file of corrupted test images that a step names."""


def describe_inputs(data: Dataset) -> str:
    """Return a phrase that describes the dataset's inputs, for error messages."""
    if data.records:  # The table of examples, which only data that is not one plain array has.
        return "texts or mappings of tensors"
    phrase_by_value_kind = {
        "unit": "pixels in [0, 1]",
        "normalized": "normalised values",
        "other": "numbers of any range",
    }
    return f"{phrase_by_value_kind[data.value_kind]} of the shape {data.shape}"


def require_pixels(context: ModelContext, *, flat: bool) -> None:
    """Raise an `InputError` unless the data is images with pixels in [0, 1]. If `flat`, any shape is allowed."""
    inputs_phrase = f'model "{context.model}" takes {describe_inputs(context.data)}'
    has_pixels_in_unit_range = context.data.value_kind == "unit"
    if not has_pixels_in_unit_range:
        remedy = 'Give the data as pixels in [0, 1], and its mean and spread under "normalize". '
        remedy += 'If it holds levels from 0 to 255, write "values: pixels".'
        raise InputError(f"this works on pixels in [0, 1], but {inputs_phrase}.", remedy, code="data_not_pixels")
    if not flat and len(context.data.shape) != 3:
        problem = f"this works on images (channels, height, width), but {inputs_phrase}."
        raise InputError(problem, "Choose a plain attack, or one of the noises.", code="data_not_images")
