"""The interface of a target type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.raw import RawSplit
from hypotest.lab.data.split_names import LABEL_NAMES
from hypotest.lab.models.inspection.outputs import OutputExtractor
from hypotest.lab.models.inspection.tracing import ForwardTrace
from hypotest.spec.data import DataOptions
from hypotest.spec.notes import Note
from hypotest.spec.targets import TargetTypeName

TargetColumns = Sequence[tuple[str, Iterable[Any]]]
"""Pairs of a location, for error messages, and the targets that were read there, one for each example."""


class TargetType(ABC):
    """Everything that depends on what a network is to predict. Instances have no state.

    Targets are loaded in the same two stages as inputs. A reader passes what it finds to `read`. Once the data has been
    split and the shape of the inputs is known, `prepare` gives the targets their final form.
    """

    name: ClassVar[TargetTypeName]
    usual_column_names: ClassVar[tuple[str, ...]] = LABEL_NAMES
    """The names by which the array, column or key that holds the targets is recognised."""
    is_per_pixel: ClassVar[bool] = False
    """Whether every pixel has a target.

    Such targets are cropped and flipped with their images, and the outputs are too large to keep for a whole split.
    """

    def to_compact_form(self, target: Any) -> Any:
        """Return one target from a user's Dataset in a form that takes little memory, and that `read` accepts."""
        return target.tolist() if hasattr(target, "tolist") else target

    @abstractmethod
    def read(
        self, columns: TargetColumns, notes: list[Note], get_location: Callable[[int], str] | None = None
    ) -> list[NDArray[Any]]:
        """Check the targets that a reader found, and return one array for each column, with a row for each example.

        Args:
            columns: The targets as they are stored.
            notes: A list to which a note is appended for each assumption that is made about the targets, such as how
                class names are numbered.
            get_location: Returns the location of the target at a position. By default, rows are counted from 1.

        Raises:
            InputError: If a target is missing or invalid.
        """

    def prepare(
        self, raw_splits: Sequence[RawSplit], input_shape: tuple[int, ...], options: DataOptions, notes: list[Note]
    ) -> list[NDArray[Any]]:
        """Return the final targets of each split, given the shape to which the inputs have been converted."""
        # The field `labels` holds the targets, whether they are classes, numbers or masks.
        return [raw_split.labels for raw_split in raw_splits]

    def get_classes(self, targets: NDArray[Any]) -> NDArray[np.int64]:
        """Return the class of each example, by which random splits are stratified. By default all are in class 0."""
        return np.zeros(len(targets), dtype=np.int64)

    def count_outputs(self, targets: NDArray[Any]) -> int:
        """Return how many outputs, or output channels, a network needs for these targets."""
        return int(targets.max()) + 1

    @abstractmethod
    def build_extractor(
        self, trace: ForwardTrace, batch_shape: tuple[int, ...], num_outputs: int | None, network_name: str
    ) -> OutputExtractor:
        """Return an extractor, which turns a module's raw output into the tensor to compare with the targets.

        Args:
            trace: The record of a forward pass in eval mode.
            batch_shape: The shape of the inputs in that pass.
            num_outputs: The result of `count_outputs` for the data, if it is known.
            network_name: The network's name, for messages.

        Raises:
            InputError: If the module's output does not suit the targets.
        """

    @abstractmethod
    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the training loss of a batch."""

    @abstractmethod
    def example_losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return a number for each example that rises with its loss, for an attack to maximise."""
