"""Classification: each example has one class, and a network gives one logit for each class."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from hypotest.lab.attacks.gradients import attack_objective
from hypotest.lab.data.labels import encode_labels, to_python_label
from hypotest.lab.models.inspection.outputs import LogitExtractor, OutputExtractor
from hypotest.lab.models.inspection.tracing import ForwardTrace
from hypotest.lab.targets.base import TargetColumns, TargetType
from hypotest.spec.notes import Note


class ClassTargets(TargetType):
    """The targets are class numbers of shape (examples,), and the outputs are logits of shape (examples, classes)."""

    name = "classes"

    def to_compact_form(self, target: Any) -> Any:
        """Return one label from a user's Dataset as a plain Python value, which takes little memory."""
        return to_python_label(target)

    def read(
        self, columns: TargetColumns, notes: list[Note], get_location: Callable[[int], str] | None = None
    ) -> list[NDArray[Any]]:
        """Convert the labels that a data reader found to class numbers, with one array for each of `columns`.

        Each column is a pair of a location, for error messages, and the labels that were read there. `get_location`
        returns the location of the label at a given index.
        """
        return encode_labels(columns, notes, get_location)

    def get_classes(self, targets: NDArray[Any]) -> NDArray[np.int64]:
        """Return the class of each example, by which random splits are stratified."""
        return targets

    def build_extractor(
        self, trace: ForwardTrace, batch_shape: tuple[int, ...], num_outputs: int | None, network_name: str
    ) -> OutputExtractor:
        """Return the object that finds the logits in whatever the module returns."""
        return LogitExtractor(trace, batch_shape[0], num_outputs, network_name)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(outputs, targets)

    def example_losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return a number for each example that rises with its cross-entropy, for an attack to maximise.

        It is log((1 - p) / p) for the label's probability p, whose gradient does not round to zero when p is near 1.
        """
        return attack_objective(outputs, targets)
