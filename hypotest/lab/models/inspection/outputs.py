"""Convert whatever a module returns into logits of shape (examples, classes).

A module may return a tuple, a mapping or a dataclass, and may give probabilities or a single binary score in place of
logits.
"""

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

import torch

from hypotest.lab.models.inspection.tracing import ForwardTrace, tensors_differ
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note


class OutputExtractor(ABC):
    """Takes from one module's output the tensor that is compared with the targets. Each target type has a subclass.

    Attributes:
        n_outputs: The number of outputs per example, or per pixel, as the module returns them.
        flaws: The flaws found in the outputs.
        notes: What is done to the outputs, for the report.
    """

    n_outputs: int

    def __init__(self, network_name: str) -> None:
        self._name = network_name
        self.flaws: list[Flaw] = []
        self.notes: list[Note] = []

    @abstractmethod
    def logits(self, output: object, batch_size: int, training: bool = False) -> torch.Tensor:
        """Return the logits in a batch's output or, for a regression, the predictions."""


class LogitExtractor(OutputExtractor):
    """Extracts the logits from one module's output.

    The position of the logits in the output, and their form, are determined once from a forward pass in eval mode.

    Args:
        trace: The record of a forward pass in eval mode.
        batch_size: The number of examples in that pass.
        n_classes: The number of classes in the data, or None. With None, an output that is a single tensor may have
            any shape. If it cannot be reshaped to (examples, outputs), it is passed on unchanged.
        network_name: The network's name, for messages.

    Attributes:
        output_form: Whether the outputs are logits, probabilities, or one logit or probability for two classes.
    """

    _wrong_output_remedy = "Make forward return only the logits, with the shape (examples, classes)."

    def __init__(self, trace: ForwardTrace, batch_size: int, n_classes: int | None, network_name: str) -> None:
        super().__init__(network_name)
        allows_any_shape = n_classes is None and isinstance(trace.output, torch.Tensor)
        tensors = self._find_tensors(trace.output)
        self._n_tensors = len(tensors)
        self._logits_position = 0 if allows_any_shape else self._locate_logits(tensors, batch_size, n_classes)
        matrix = self._reshape(tensors[self._logits_position], batch_size)
        self._returns_output_unchanged = allows_any_shape and matrix is None
        self.n_outputs = 0 if matrix is None else matrix.shape[1]
        self.output_form: Literal["logits", "softmax", "one logit", "one probability"] = "logits"
        if matrix is not None:
            self._detect_output_form(matrix, trace, n_classes)

    def logits(self, output: object, batch_size: int, training: bool = False) -> torch.Tensor:
        """Return the logits in a batch's output. Probabilities are converted, and a binary score becomes two logits."""
        tensors = self._find_tensors(output)
        if self._returns_output_unchanged:
            return tensors[0]
        # In train mode, many networks also return the outputs of auxiliary heads, so the position that was found in
        # eval mode may not apply. The first tensor of the right shape is then used.
        start = self._logits_position if len(tensors) == self._n_tensors else 0
        candidates = (self._reshape(tensor, batch_size) for tensor in tensors[start:])
        matrix = next(
            (matrix for matrix in candidates if matrix is not None and matrix.shape[1] == self.n_outputs), None
        )
        if matrix is None:
            problem = (
                f"{self._name} returns {describe_shapes(tensors)} for {format_count(batch_size, 'example')}, "
                "and hypotest cannot find the logits in that output."
            )
            raise InputError(problem, self._wrong_output_remedy, code="logits_not_found")
        if self.output_form == "logits":
            return matrix
        # Some networks return probabilities in eval mode but logits in train mode.
        if self.output_form == "softmax":
            return torch.where(_are_probabilities(matrix), _safe_log(matrix), matrix) if training else _safe_log(matrix)
        if self.output_form == "one probability" and (not training or _ends_in_sigmoid(matrix)):
            return _safe_log(torch.cat([1 - matrix, matrix], dim=1))
        # A single logit z becomes (0, z), whose softmax gives the second class the probability sigmoid(z).
        return torch.cat([torch.zeros_like(matrix), matrix], dim=1)

    def _find_tensors(self, output: object) -> list[torch.Tensor]:
        """Return the tensors in a module's output that may be the logits."""
        return find_float_tensors(output)

    def _reshape(self, tensor: torch.Tensor, batch_size: int) -> torch.Tensor | None:
        """Return the tensor with the examples along axis 0 and the classes along axis 1, or None if it cannot be."""
        return try_reshape_to_matrix(tensor, batch_size)

    def _locate_logits(self, tensors: list[torch.Tensor], batch_size: int, n_classes: int | None) -> int:
        """Return the index of the logits among the tensors, or raise an `InputError` if that is ambiguous."""
        matrices = {}
        for position, tensor in enumerate(tensors):
            matrix = self._reshape(tensor, batch_size)
            if matrix is not None:
                matrices[position] = matrix
        if len(matrices) > 1:
            matrices = {
                position: matrix for position, matrix in matrices.items() if matrix.shape[1] == n_classes
            } or matrices
        if len(matrices) == 2:  # The module may return logits together with their softmax or log-softmax.
            (first_position, first), (second_position, second) = matrices.items()
            for position, logits, derived in ((first_position, first, second), (second_position, second, first)):
                transforms = logits.softmax(1), logits.log_softmax(1)
                if any(not tensors_differ(transformed, derived, 1e-4) for transformed in transforms):
                    return position
        if len(matrices) == 1:
            return next(iter(matrices))
        code = "logits_ambiguous" if matrices else "logits_not_found"
        reason = (
            "it is not clear which are the logits" if matrices else "hypotest cannot find the logits in that output"
        )
        problem = (
            f"{self._name} returns {describe_shapes(tensors)} for {format_count(batch_size, 'example')}, and {reason}."
        )
        raise InputError(problem, self._wrong_output_remedy, code=code)

    def _detect_output_form(self, matrix: torch.Tensor, trace: ForwardTrace, n_classes: int | None) -> None:
        """Set `output_form` from the outputs and the operations that produced them, and check the number of outputs."""

        def output_equals(result: torch.Tensor | None) -> bool:
            return result is not None and not tensors_differ(result.flatten(), matrix.flatten())

        # With two classes, a single output may be a logit or a probability. It is accepted only if the operation that
        # produced it tells which: a sigmoid gives a probability, and a linear layer or convolution gives a logit.
        if self.n_outputs == 1 and n_classes == 2:
            linear_and_conv_outputs = trace.affine_results
            if not any(map(output_equals, (trace.last_sigmoid, *linear_and_conv_outputs))):
                raise InputError(
                    f"{self._name} has 1 output for two classes, and hypotest cannot tell whether it is a logit or a "
                    "probability, because it does not come directly from a linear layer, a convolution or a sigmoid.",
                    "If it is a logit, make forward return its sigmoid. Otherwise, return one logit for each class.",
                    code="too_few_outputs",
                )
            self.output_form = "one probability" if output_equals(trace.last_sigmoid) else "one logit"
        elif n_classes is not None and self.n_outputs < n_classes:
            raise InputError(
                f"{self._name} has {format_count(self.n_outputs, 'output')}, "
                f"but the data's labels run from 0 to {n_classes - 1}.",
                f"Give its last layer {n_classes} outputs, or number the labels from 0 without gaps.",
                code="too_few_outputs",
            )
        elif self.n_outputs > 1 and bool(_are_probabilities(matrix)):
            self.output_form = "softmax"
        elif output_equals(trace.last_sigmoid):
            problem = (
                f"The outputs of {self._name} come from a sigmoid, but hypotest treats them as logits. This does not "
                "affect accuracy, but it distorts training and every measure of confidence."
            )
            remedy = "Remove the sigmoid, so that forward returns the logits."
            self.flaws.append(Flaw(problem, remedy, "sigmoid_outputs"))


def _are_probabilities(matrix: torch.Tensor) -> torch.Tensor:
    tolerance = max(1e-4, 2 * torch.finfo(matrix.dtype).eps)  # bfloat16 has only three significant digits.
    return ((matrix >= 0) & ((matrix.sum(1, keepdim=True) - 1).abs() < tolerance)).all()


def _safe_log(probabilities: torch.Tensor) -> torch.Tensor:
    """Return log-probabilities, which are valid logits. The clamp keeps them finite after an underflow."""
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def _ends_in_sigmoid(matrix: torch.Tensor) -> bool:
    """Return whether the tensor's autograd graph ends in a sigmoid, ignoring reshaping, resizing and averaging."""
    node = matrix.grad_fn
    while node is not None and re.search(
        r"View|Reshape|[sS]queeze|Select|Slice|Clone|Alias|Mean|Upsample", node.name()
    ):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")


def find_float_tensors(output: object) -> list[torch.Tensor]:
    """Return the floating-point tensors in a nested output. If the output has a `logits` entry, only that is used."""
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() else []
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(logits, torch.Tensor):
        return find_float_tensors(logits)
    if dataclasses.is_dataclass(output) and not isinstance(output, Mapping):
        output = vars(output)
    if isinstance(output, Mapping):
        values = list(output.values())
    elif isinstance(output, list | tuple):
        values = list(output)
    else:
        values = []
    return [tensor for value in values for tensor in find_float_tensors(value)]


def try_reshape_to_matrix(tensor: torch.Tensor, batch_size: int) -> torch.Tensor | None:
    """Return the tensor as (examples, outputs) if adding or removing axes of length 1 achieves that, and else None."""
    if tensor.dim() == 2 and len(tensor) == batch_size:
        return tensor
    if batch_size > 1 and (tensor.dim() == 0 or len(tensor) != batch_size):
        return None
    # With a batch of one, the module may have squeezed the batch axis away.
    example_shape = tensor.shape[1:] if batch_size > 1 else tensor.shape
    if sum(size > 1 for size in example_shape) > 1:
        return None
    return tensor.reshape(batch_size, -1)


def describe_shapes(tensors: list[torch.Tensor]) -> str:
    """Return a phrase for messages, such as "a tensor of shape (4, 10)"."""
    shapes = format_list((tuple(tensor.shape) for tensor in tensors), 4)
    if not tensors:
        return "no floating-point tensor"
    if len(tensors) == 1:
        return f"a tensor of shape {shapes}"
    return f"tensors of shapes {shapes}"
