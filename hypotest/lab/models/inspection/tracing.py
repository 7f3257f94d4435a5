"""Record what a module does in one forward pass.

The module runs eagerly under hooks, so it does not have to work with torch.fx or TorchScript.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn

from hypotest.lab.models.inspection.hooks import (
    STATISTIC_BUFFERS,
    TorchFunctionWrapper,
    batch_norm_arguments,
    find_tensor_dict,
    substitute_tensors,
    wrap_forward,
)

HEAD_LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_SIGMOID_OPS = ("sigmoid", "sigmoid_", "special_expit")
_AFFINE_OPS = ("linear", "conv1d", "conv2d", "conv3d")
_TO_PYTHON_OPS = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "equal", "allclose")
_MASKING_OPS = ("mul", "__mul__", "__rmul__", "mul_", "where", "masked_fill", "masked_fill_", "float", "to", "type_as")


class LayerCall(NamedTuple):
    """One call of a layer, with its arguments."""

    name: str
    layer: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class BatchNormCall(NamedTuple):
    """One call of torch's batch norm function.

    Attributes:
        owner: The name of the layer whose running mean and variance were both passed, if there is one.
        enclosing_call: The innermost layer call that was in progress.
        arguments: The function's arguments, by name.
    """

    owner: str | None
    enclosing_call: LayerCall | None
    arguments: dict[str, Any]


class CallResult(NamedTuple):
    """The result of a layer call that returned a tensor and did not modify its arguments.

    Attributes:
        output: The returned tensor.
        version: The tensor's version counter (its number of in-place changes) when the call returned.
        norm_call_range: The number of batch norm calls in the trace before the call and after it.
        n_calls: The number of layer calls in the trace when the call returned.
    """

    output: torch.Tensor
    version: int
    norm_call_range: tuple[int, int]
    n_calls: int


class ForwardTrace:
    """Runs a module once, and records its layer calls and torch operations.

    Args:
        module: The module to run.
        layers: The module's layers that have running statistics, by name.
        inputs: A batch of inputs.
        call: The function that calls the module on the inputs.

    Attributes:
        output: What the module returned.
        calls: The layer calls, in the order in which they started.
        norm_calls: The calls of torch's batch norm.
        results: The results of layer calls, by index in `calls`.
        first_data_dependence: The number of batch norm calls made before tensor values were first used as indices or
            for control flow. None if that never happened.
        name_order: The layer names of `calls` and `norm_calls`, interleaved in order of occurrence.
        direct_reads: The layers whose statistics were used by anything other than batch norm.
        foreign_parameters: The parameters that were used but are not registered in the module, by id.
        last_sigmoid: The result of the last sigmoid.
        last_affine: The result of the last linear operation or convolution that was small enough to be a head's.
        activation_bytes: The total size of all newly allocated results of torch functions.
        modified_statistics: The names of the running statistics that the pass wrote to.
    """

    def __init__(
        self, module: nn.Module, layers: Mapping[str, nn.Module], inputs: Any, call: Callable[[nn.Module, Any], object]
    ) -> None:
        self.calls: list[LayerCall] = []
        self.norm_calls: list[BatchNormCall] = []
        self.results: dict[int, CallResult] = {}
        self.first_data_dependence: int | None = None
        self.name_order: list[str] = []
        self.direct_reads: set[str] = set()
        self.foreign_parameters: dict[int, nn.Parameter] = {}
        self.last_sigmoid: torch.Tensor | None = None
        self.last_affine: torch.Tensor | None = None
        self.activation_bytes = 0
        self._call_stack: list[LayerCall] = []
        self._parameter_ids = {id(parameter) for parameter in module.parameters()}
        # The pass runs on copies of the statistics, as it would when statistics are substituted. A layer that has
        # cached its statistics elsewhere then shows up by not using the copies.
        substitutes = {
            f"{name}.{buffer}": getattr(layer, buffer).detach().clone()
            for name, layer in layers.items()
            for buffer in STATISTIC_BUFFERS.values()
            if not is_torchscript(layer)
        }
        self._owners = {id(tensor): key.rpartition(".")[0] for key, tensor in substitutes.items()}
        names = {id(layer): name for name, layer in layers.items()}
        with ExitStack() as stack:
            for path, layer in module.named_modules():
                if not is_torchscript(layer):
                    name = names.get(id(layer), path)
                    stack.enter_context(wrap_forward(layer, functools.partial(self._on_layer, name, layer)))
            with substitute_tensors(layers, substitutes), TorchFunctionWrapper(self._on_function):
                self.output = call(module, inputs)
        self.modified_statistics = [
            key for key, tensor in substitutes.items() if tensors_differ(tensor, _get_statistic(layers, key))
        ]

    def _on_layer(
        self, name: str, layer: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call = LayerCall(name, layer, args, kwargs)
        position = len(self.calls)
        n_norm_calls = len(self.norm_calls)
        self.calls.append(call)
        self.name_order.append(name)
        self._call_stack.append(call)
        versions = _versions((*args, *kwargs.values()))
        try:
            output = forward(*args, **kwargs)
        finally:
            self._call_stack.pop()
        arguments_unchanged = versions is not None and versions == _versions((*args, *kwargs.values()))
        if arguments_unchanged and isinstance(output, torch.Tensor) and not output.is_inference():
            self.results[position] = CallResult(
                output, output._version, (n_norm_calls, len(self.norm_calls)), len(self.calls)
            )
        return output

    def _on_function(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and not (result._is_view() or any(result is x for x in args)):
            self.activation_bytes += result.numel() * result.element_size()
        operands: list[Any] = []
        for value in (*args, *kwargs.values()):
            operands.extend(value if type(value) in (list, tuple) else [value])
        for operand in operands:
            if isinstance(operand, nn.Parameter) and id(operand) not in self._parameter_ids:
                self.foreign_parameters[id(operand)] = operand

        # Integer and boolean tensors are taken to be indices, unless the operation only applies them as a mask.
        name = getattr(function, "__name__", "")
        has_integer_operand = any(
            isinstance(x, torch.Tensor) and not (x.is_floating_point() or x.is_complex()) for x in operands
        )
        if self.first_data_dependence is None and (
            name in _TO_PYTHON_OPS or (has_integer_operand and name not in _MASKING_OPS)
        ):
            self.first_data_dependence = len(self.norm_calls)

        arguments = batch_norm_arguments(function, args, kwargs)
        owner = None
        if arguments is not None:
            mean_owner, variance_owner = (
                self._owners.get(id(arguments.get(buffer))) for buffer in STATISTIC_BUFFERS.values()
            )
            owner = mean_owner if mean_owner == variance_owner else None
            self.norm_calls.append(BatchNormCall(owner, self._call_stack[-1] if self._call_stack else None, arguments))
        if owner is not None:
            self.name_order.append(owner)
        elif isinstance(result, torch.Tensor):  # Querying a shape or a device does not count as reading the values.
            self.direct_reads |= {self._owners[id(x)] for x in operands if id(x) in self._owners}
            if name in _SIGMOID_OPS:
                self.last_sigmoid = result.clone()
            elif name in _AFFINE_OPS and result.numel() <= 2**16:  # A larger result cannot come from a head.
                self.last_affine = result.clone()
        return result


def _versions(arguments: tuple[Any, ...]) -> list[int] | None:
    """Return each tensor's version counter, or None if an argument could be modified without that showing."""
    tensors = [value for value in arguments if not isinstance(value, int | float | str | torch.Size | None)]
    all_versioned = all(isinstance(value, torch.Tensor) and not value.is_inference() for value in tensors)
    return [tensor._version for tensor in tensors] if all_versioned else None


def find_norm_layers(module: nn.Module) -> dict[str, nn.Module]:
    """Return the layers that have running statistics, in order of definition. A shared layer has its first name."""
    return {
        name: layer
        for name, layer in module.named_modules()
        if all(find_tensor_dict(layer, buffer) is not None for buffer in STATISTIC_BUFFERS.values())
    }


def is_torchscript(layer: nn.Module) -> bool:
    """Return whether the layer is a TorchScript module, which cannot be hooked."""
    return isinstance(layer, torch.jit.ScriptModule)


def tensors_differ(first: torch.Tensor, second: torch.Tensor, tolerance: float = 0.0) -> bool:
    """Return whether the shapes differ, or any values differ by more than `tolerance` times the largest magnitude.

    The largest magnitude is that of the finite values. A NaN never counts as a difference.
    """
    if first.shape != second.shape:
        return True
    first, second = (tensor.detach().cpu().double() for tensor in (first, second))
    scale = max(
        (float(tensor.nan_to_num(0, 0, 0).abs().max()) for tensor in (first, second) if tensor.numel()), default=0
    )
    return bool(((first - second).abs() > tolerance * scale).any())


def tensors_agree(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """Return whether the tensors are equal within `tolerance` (see `tensors_differ`) and finite in the same places."""
    return torch.equal(actual.isfinite(), expected.isfinite()) and not tensors_differ(actual, expected, tolerance)


def _get_statistic(layers: Mapping[str, nn.Module], key: str) -> torch.Tensor:
    name, _, buffer = key.rpartition(".")
    tensor: torch.Tensor = getattr(layers[name], buffer)
    return tensor
