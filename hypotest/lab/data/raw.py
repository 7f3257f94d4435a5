"""The types that readers return: data as it is stored, before it is split, decoded and converted.

Notes are sentences for the report. A few have their own subclass of `Note`, from which `build_dataset` can tell
what happened.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.clusters import ClusterNames
from hypotest.lab.data.records import TensorRecords
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")

StatusCallback = Callable[[str], None]
"""Called with a progress message, such as "Downloading cifar10: 40 of 170 MB"."""


def ignore_status(text: str) -> None:
    """Ignore a progress message. This is the default `StatusCallback`."""


def iter_with_status(items: Iterable[T], count: int | None, activity: str, on_status: StatusCallback) -> Iterator[T]:
    """Yield the items, and report progress after every 500 and at the end. `count` is their number, if known."""
    for num_done, item in enumerate(items, 1):
        yield item
        if num_done % 500 == 0 or num_done == count:
            on_status(f"{activity}: {num_done:,}" + (f" of {count:,}" if count else ""))


class GuessedSizeNote(Note):
    """A note that the images were resized to a size that hypotest chose, because the plan sets none."""


class UnknownScaleNote(Note):
    """A note that the images are not stored as 8-bit integers, so it is unknown whether their scale is 0 to 255."""

    scale: Literal["unknown_unchanged", "unknown_divided"] = "unknown_unchanged"
    """Whether the values were left as they are or were divided by 255."""


class GuessedScaleNote(UnknownScaleNote):
    """A note that images of an unknown scale were assumed to run from 0 to 255, and were divided by 255."""

    scale = "unknown_divided"


class HeldOutSplitNote(Note):
    """A note that the data has no training split, so its test or validation split is divided into train and test."""


class RawImage(NamedTuple):
    """An image that is not yet an array: a file's bytes or a PIL image, with its location for error messages."""

    location: str
    content: "bytes | Image"


RawImageLoader = Callable[[], Iterator[RawImage]]
"""Returns a new iterator over a split's images, so that they can be read more than once."""


@dataclass(frozen=True, eq=False)
class RawSplit:
    """One split as a reader found it.

    Attributes:
        location: Where the split comes from, for error messages.
        inputs: An array of any type and layout, or a function that yields images that still have to be decoded.
        labels: The targets of the examples in the split, as `TargetType.read` returns them.
        selected_rows: One boolean for each row of `inputs`, which says whether it belongs to the split, or None if all
            rows do. This avoids copying an array that may be larger than memory.
        cluster_names: Each example's value in the column that the plan's `cluster` option names, if there is one.
    """

    location: str
    inputs: NDArray[Any] | RawImageLoader
    labels: NDArray[Any]
    selected_rows: NDArray[np.bool_] | None = None
    cluster_names: ClusterNames | None = None

    def __post_init__(self) -> None:
        if (
            isinstance(self.inputs, np.ndarray)
            and self.selected_rows is None
            and self.inputs.shape[:1] != (len(self.labels),)
        ):
            raise InputError(
                f"{self.location}: the inputs have the shape {self.inputs.shape}, which does not match their "
                f"{format_count(len(self.labels), 'label')}.",
                "Give each example one label, and make the examples the first axis of the array.",
                code="label_count_mismatch",
            )

    def subset(self, selected_rows: NDArray[np.bool_]) -> "RawSplit":
        """Return the split with only the examples that `selected_rows` selects."""
        inputs = self.inputs
        cluster_names = None if self.cluster_names is None else self.cluster_names[selected_rows]
        copy_with_selected_labels = partial(
            replace, self, labels=self.labels[selected_rows], cluster_names=cluster_names
        )
        if isinstance(inputs, np.ndarray):
            return copy_with_selected_labels(selected_rows=selected_rows)
        return copy_with_selected_labels(inputs=lambda: itertools.compress(inputs(), selected_rows))


@dataclass(frozen=True, eq=False)
class RawDataset:
    """The result of a reader.

    Attributes:
        train: The training split, or all the data if there is no test split.
        test: The test split, if the data has one.
        notes: What the reader inferred or changed, as sentences for the report.
        records: The examples, if they are dicts of tensors. The inputs of the splits are then ids that refer
            to these records.
        flaws: The flaws that the reader found in the data.
    """

    train: RawSplit
    test: RawSplit | None
    notes: list[Note] = field(default_factory=list)
    records: TensorRecords | None = None
    flaws: Sequence[Flaw] = ()

    @classmethod
    def from_splits(
        cls, raw_splits: list[RawSplit], notes: list[Note], records: TensorRecords | None = None
    ) -> "RawDataset":
        """Build the result from a list of the training split and, optionally, the test split."""
        return cls(raw_splits[0], raw_splits[1] if len(raw_splits) > 1 else None, notes, records)
