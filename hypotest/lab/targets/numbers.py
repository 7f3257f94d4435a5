"""Regression: each example has one or more numbers as targets, and a network gives one output for each.

Targets and outputs always have the same shape, (examples, targets), so that subtracting them never broadcasts.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from hypotest.lab.data.raw import RawSplit
from hypotest.lab.models.inspection.outputs import (
    OutputExtractor,
    describe_shapes,
    find_float_tensors,
    try_reshape_to_matrix,
)
from hypotest.lab.models.inspection.tracing import ForwardTrace
from hypotest.lab.targets.base import TargetColumns, TargetType
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note


class NumberTargets(TargetType):
    """The targets are float32 numbers in the data's own units. They are never rescaled."""

    name = "numbers"

    def read(
        self, columns: TargetColumns, notes: list[Note], get_location: Callable[[int], str] | None = None
    ) -> list[NDArray[Any]]:
        """Return an array of targets for each split.

        `columns` holds each split's targets, with a text that says where they were read. An error message points to
        that place and the row, or to what `get_location` returns for the row's index, if it is given.
        """
        arrays = []
        num_targets = 0  # It is set by the first example.
        for column_location, column in columns:
            rows = []
            for position, target in enumerate(column):
                location = get_location(position) if get_location else f"{column_location}, row {position + 1}"
                row = _read_row(target, location)
                num_targets = num_targets or len(row)
                if len(row) != num_targets:
                    raise InputError(
                        f"{location}: this example has {format_count(len(row), 'target')}, but the first example has "
                        f"{num_targets}.",
                        "Give every example the same number of targets.",
                        code="invalid_target",
                    )
                rows.append(row)
            arrays.append(np.array(rows, dtype=np.float32).reshape(len(rows), num_targets))
        return arrays

    def prepare(
        self, raw_splits: Sequence[RawSplit], input_shape: tuple[int, ...], options: DataOptions, notes: list[Note]
    ) -> list[NDArray[Any]]:
        train, _ = raw_splits
        targets = train.labels
        if (targets == targets[0]).all():
            raise InputError(
                f"{train.location}: all training examples have the same target.",
                'If the targets were read from the wrong column or array, name the right one with "label: NAME" '
                'under "data".',
                code="constant_target",
            )
        return super().prepare(raw_splits, input_shape, options, notes)

    def count_outputs(self, targets: NDArray[Any]) -> int:
        return int(targets.shape[1])

    def build_extractor(
        self, trace: ForwardTrace, batch_shape: tuple[int, ...], num_outputs: int | None, network_name: str
    ) -> OutputExtractor:
        """Return an object that picks the predictions out of what the network's `forward` returns.

        `trace` is the record of one forward pass, on a batch of inputs with the shape `batch_shape`.
        """
        assert num_outputs
        return _PredictionExtractor(trace, batch_shape[0], num_outputs, network_name)

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(outputs, targets)

    def example_losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (outputs - targets).square().mean(1)


def _read_row(target: Any, location: str) -> NDArray[np.float64]:
    """Return one example's targets as a vector, or raise `InputError` unless they are finite numbers."""
    try:
        row = np.atleast_1d(np.asarray(target, dtype=np.float64).squeeze())
    except (TypeError, ValueError):
        if isinstance(target, str) and target:
            raise InputError(
                f'{location}: the target "{target[:40]}" is not a number.',
                "Write numbers as in -1250.5, with a decimal point and without units or thousands separators. Remove "
                "the examples that have no target.",
                code="invalid_target",
            ) from None
        problem = "is not a number"
    else:
        if row.ndim > 1 or not row.size:
            problem = f"is an array of shape {row.shape}"
        elif not (np.abs(row) <= np.finfo(np.float32).max).all():
            problem = "is missing, NaN, infinite or too large for float32"
        else:
            return row
    raise InputError(
        f"{location}: the target {problem}.",
        'With "targets: numbers", give each example one finite number or one row of finite numbers. Remove the '
        "examples that have none.",
        code="invalid_target",
    )


class _PredictionExtractor(OutputExtractor):
    """Takes the one tensor that has an output for each target, and leaves its values as they are."""

    def __init__(self, trace: ForwardTrace, batch_size: int, num_targets: int, network_name: str) -> None:
        super().__init__(network_name)
        self.n_outputs = num_targets
        if len(self._find_predictions(trace.output, batch_size)) > 1:
            raise self._make_error(trace.output, batch_size, "it is not clear which are the predictions")

    def logits(self, output: object, batch_size: int, training: bool = False) -> torch.Tensor:
        """Return the predictions. The base class calls a network's outputs "logits", whatever the target type."""
        # In train mode, the outputs of auxiliary heads may follow the predictions.
        return self._find_predictions(output, batch_size)[0]

    def _find_predictions(self, output: object, batch_size: int) -> list[torch.Tensor]:
        """Return the tensors that have the right shape, or raise `InputError` if there are none."""
        matrices = (try_reshape_to_matrix(tensor, batch_size) for tensor in find_float_tensors(output))
        predictions = [matrix for matrix in matrices if matrix is not None and matrix.shape[1] == self.n_outputs]
        if not predictions:
            raise self._make_error(output, batch_size, f"each example has {format_count(self.n_outputs, 'target')}")
        return predictions

    def _make_error(self, output: object, batch_size: int, reason: str) -> InputError:
        return InputError(
            f"{self._name} returns {describe_shapes(find_float_tensors(output))} for "
            f"{format_count(batch_size, 'example')}, but {reason}.",
            f"Make forward return only the predictions, with the shape (examples, {self.n_outputs}).",
            code="outputs_do_not_match_targets",
        )
