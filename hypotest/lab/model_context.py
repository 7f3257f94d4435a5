"""The information that steps and measures use to check their options against a model's data.

These checks run before the plan is locked. The runner implements `ModelContext`.
"""

from collections.abc import Iterable
from typing import Protocol

import torch

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.readers.corrupted import CorruptedFile
from hypotest.lab.data.splits import SplitView
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.models import TrainOptions
from hypotest.spec.notes import Note

SPLIT_TEST_SET_REMEDY = (
    'Divide the test split in two, by adding these entries under "splits": '
    "tune: {of: test, part: [0, 0.2]} and held: {of: test, part: [0.2, 1]}"
)
"""The start of the advice in an error about overlapping splits. The caller appends where to use each new split."""

CheckFindings = Iterable[Note | Flaw]
"""What a check yields: notes about the model, and flaws. A mistake in the plan raises an `InputError` instead."""


class ModelContext(Protocol):
    """One model of a plan, with its data.

    Attributes:
        model: The model's name in the plan.
        data: The model's dataset.
        train: The model's training options, or None if the model has none.
        paired_by_example: Whether the analysis compares each example's score in one trial with the same example's score
            in another, as it does under `unit: example`.
        samples_examples: Whether the analysis treats the scored examples as a random sample.
        refuses_biased_samples: Whether to raise an error if there are so few examples that a measure would be biased.
            This is false for plans that were locked under the first version of the decision rule.
    """

    model: str
    data: Dataset
    train: TrainOptions | None
    paired_by_example: bool
    samples_examples: bool
    refuses_biased_samples: bool

    def view(self, split: str) -> SplitView:
        """Return the examples of the split with this canonical name, or raise an `InputError` if there are none."""

    def describe_split(self, split: str) -> str:
        """Return a phrase for messages that names the split with this canonical name."""

    def resolve_split(self, split: str) -> str:
        """Convert the plan's own name for a split to its canonical name, such as "test/classes 0 1"."""

    def dataset_of(self, model: str) -> Dataset:
        """Return the dataset of another model of the plan."""

    def load_extra_data(self, options: DataOptions) -> Dataset:
        """Load a dataset that a step names in addition to the model's own."""

    def open_corrupted_file(self, options: DataOptions) -> CorruptedFile:
        """Return a file of corrupted test images that a step names."""

    def load_direction(self, path: str) -> torch.Tensor:
        """Return the vector in a file that a step names."""


def describe_inputs(data: Dataset) -> str:
    """Return a phrase that describes the dataset's inputs, for error messages."""
    if data.records:  # Each example is a dict of tensors, such as a tokenised text.
        return "texts or dicts of tensors"
    phrase_by_value_kind = {
        "zero_to_one": "pixels in [0, 1]",
        "normalized": "normalised values",
        "any_range": "numbers of any range",
    }
    return f"{phrase_by_value_kind[data.value_kind]} with shape {data.shape}"


def require_pixels(context: ModelContext, *, allow_any_shape: bool) -> None:
    """Raise an `InputError` unless the data consists of images with pixels in [0, 1].

    The shape must be (channels, height, width) unless `allow_any_shape` is true, which also accepts flattened images.
    """
    inputs_phrase = f'model "{context.model}" takes {describe_inputs(context.data)}'
    has_pixels_in_unit_range = context.data.value_kind == "zero_to_one"
    if not has_pixels_in_unit_range:
        raise InputError(
            f"this needs pixels in [0, 1] as inputs, but {inputs_phrase}.",
            'Provide the data as pixels in [0, 1], and give its mean and standard deviation under "normalize". If '
            'its values run from 0 to 255, add "values: pixels" to the data.',
            code="data_not_pixels",
        )
    if not allow_any_shape and len(context.data.shape) != 3:
        raise InputError(
            f"this needs images with shape (channels, height, width), but {inputs_phrase}.",
            "Use an attack that does not resize or blur, such as pgd, or a noise corruption, such as gaussian_noise.",
            code="data_not_images",
        )
