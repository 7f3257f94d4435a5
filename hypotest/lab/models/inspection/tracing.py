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
"""The types of layer that can be a network's classification head."""
_MAX_LOGITS_SIZE = 2**16
"""A result with more elements than this is assumed not to be the logits, unless it has a single channel."""
_SIGMOID_OPS = ("sigmoid", "sigmoid_", "special_expit")
_AFFINE_OPS = ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d")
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
        layer_name: The name of the layer whose running mean and variance were both passed, if there is one.
        enclosing_call: The innermost layer call that was in progress.
        arguments: The function's arguments, by name.
    """

    layer_name: str | None
    enclosing_call: LayerCall | None
    arguments: dict[str, Any]


class CallResult(NamedTuple):
    """The result of a layer call that returned a tensor and did not modify its arguments.

    Attributes:
        output: The returned tensor.
        version_at_return: The tensor's version counter (its number of in-place changes) when the call returned.
        n_norm_calls_at_start: The number of batch norm calls in the trace when the call started.
        n_norm_calls_at_end: The number of batch norm calls in the trace when the call returned.
        n_layer_calls_at_end: The number of layer calls in the trace when the call returned.
    """

    output: torch.Tensor
    version_at_return: int
    n_norm_calls_at_start: int
    n_norm_calls_at_end: int
    n_layer_calls_at_end: int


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
        n_norm_calls_before_data_dependence: The number of batch norm calls made before tensor values were first used
            as indices or for control flow. None if that never happened.
        layer_names_in_order: The layer names of `calls` and `norm_calls`, interleaved in order of occurrence.
        layers_with_statistics_read_directly: The names of the layers whose running statistics were used by an
            operation other than torch's batch norm.
        unregistered_parameters: The parameters that were used but are not registered in the module, by id.
        last_sigmoid: The result of the last sigmoid or, if that was then interpolated, the interpolated tensor. If the
            module's output equals this, it holds probabilities instead of logits.
        affine_results: The results of the linear operations and convolutions that were small enough to be the logits,
            or had a single channel, and any interpolations of them. If the module has a single output that equals one
            of these, that output is a logit. All are kept, because an auxiliary head may run after the main one.
        activation_bytes: The total size of all newly allocated results of torch functions.
        modified_statistic_names: The names of the running statistics that the pass wrote to.
    """

    def __init__(
        self, module: nn.Module, layers: Mapping[str, nn.Module], inputs: Any, call: Callable[[nn.Module, Any], object]
    ) -> None:
        self.calls: list[LayerCall] = []
        self.norm_calls: list[BatchNormCall] = []
        self.results: dict[int, CallResult] = {}
        self.n_norm_calls_before_data_dependence: int | None = None
        self.layer_names_in_order: list[str] = []
        self.layers_with_statistics_read_directly: set[str] = set()
        self.unregistered_parameters: dict[int, nn.Parameter] = {}
        self.last_sigmoid: torch.Tensor | None = None
        self.affine_results: list[torch.Tensor] = []
        self.activation_bytes = 0
        self._call_stack: list[LayerCall] = []
        self._parameter_ids = {id(parameter) for parameter in module.parameters()}
        # Run the pass on copies of the running statistics, just as a pass with replaced statistics would. If a layer
        # keeps its own reference to the originals, it will not use the copies, and the trace reveals that.
        substitutes = {
            f"{name}.{buffer}": getattr(layer, buffer).detach().clone()
            for name, layer in layers.items()
            for buffer in STATISTIC_BUFFERS.values()  # "running_mean" and "running_var"
            if not is_torchscript(layer)
        }
        self._layer_name_by_statistic_id = {id(tensor): key.rpartition(".")[0] for key, tensor in substitutes.items()}
        norm_layer_name_by_id = {id(layer): name for name, layer in layers.items()}
        with ExitStack() as stack:
            for path, layer in module.named_modules():
                if not is_torchscript(layer):
                    name = norm_layer_name_by_id.get(id(layer), path)
                    stack.enter_context(wrap_forward(layer, functools.partial(self._on_layer, name, layer)))
            # Under `TorchFunctionWrapper`, each call of a torch function goes through `_on_function`.
            with substitute_tensors(layers, substitutes), TorchFunctionWrapper(self._on_function):
                self.output = call(module, inputs)
        self.modified_statistic_names = [
            key for key, tensor in substitutes.items() if tensors_differ(tensor, _get_statistic(layers, key))
        ]

    def _on_layer(
        self, name: str, layer: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call = LayerCall(name, layer, args, kwargs)
        call_index = len(self.calls)
        n_norm_calls = len(self.norm_calls)
        self.calls.append(call)
        self.layer_names_in_order.append(name)
        self._call_stack.append(call)
        versions = _get_version_counters((*args, *kwargs.values()))
        try:
            output = forward(*args, **kwargs)
        finally:
            self._call_stack.pop()
        arguments_unchanged = versions is not None and versions == _get_version_counters((*args, *kwargs.values()))
        if arguments_unchanged and isinstance(output, torch.Tensor) and not output.is_inference():
            self.results[call_index] = CallResult(
                output,
                output._version,
                n_norm_calls_at_start=n_norm_calls,
                n_norm_calls_at_end=len(self.norm_calls),
                n_layer_calls_at_end=len(self.calls),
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
                self.unregistered_parameters[id(operand)] = operand

        # Integer and boolean tensors are taken to be indices, unless the operation only applies them as a mask.
        op_name = getattr(function, "__name__", "")
        has_integer_operand = any(
            isinstance(x, torch.Tensor) and not (x.is_floating_point() or x.is_complex()) for x in operands
        )
        if self.n_norm_calls_before_data_dependence is None and (
            op_name in _TO_PYTHON_OPS or (has_integer_operand and op_name not in _MASKING_OPS)
        ):
            self.n_norm_calls_before_data_dependence = len(self.norm_calls)

        arguments = batch_norm_arguments(function, args, kwargs)
        layer_name = None
        if arguments is not None:  # The function is torch's batch norm.
            mean_layer_name, variance_layer_name = (
                self._layer_name_by_statistic_id.get(id(arguments.get(buffer))) for buffer in STATISTIC_BUFFERS.values()
            )
            layer_name = mean_layer_name if mean_layer_name == variance_layer_name else None
            self.norm_calls.append(
                BatchNormCall(layer_name, self._call_stack[-1] if self._call_stack else None, arguments)
            )
        if layer_name is not None:
            self.layer_names_in_order.append(layer_name)
        elif isinstance(result, torch.Tensor):  # Querying a shape or a device does not count as reading the values.
            for operand in operands:
                if id(operand) in self._layer_name_by_statistic_id:
                    self.layers_with_statistics_read_directly.add(self._layer_name_by_statistic_id[id(operand)])
            if op_name in _SIGMOID_OPS:
                self.last_sigmoid = result.clone()
            elif op_name in _AFFINE_OPS and (result.numel() <= _MAX_LOGITS_SIZE or result.shape[1:2] == (1,)):
                self.affine_results.append(result.clone())
            elif op_name == "interpolate":  # Many segmentation networks end by enlarging their outputs.
                if self.last_sigmoid is not None and not tensors_differ(self.last_sigmoid, operands[0]):
                    self.last_sigmoid = result.clone()
                elif result.shape[1] == 1 and any(not tensors_differ(x, operands[0]) for x in self.affine_results):
                    self.affine_results.append(result.clone())
        return result


def _get_version_counters(arguments: tuple[Any, ...]) -> list[int] | None:
    """Return the version counter of each tensor among a call's arguments, which counts its in-place changes.

    The result is None if an argument could be modified without a counter showing it, as a list could.
    """
    tensors = [value for value in arguments if not isinstance(value, int | float | str | torch.Size | None)]
    all_versioned = all(isinstance(value, torch.Tensor) and not value.is_inference() for value in tensors)
    return [tensor._version for tensor in tensors] if all_versioned else None


def find_norm_layers(module: nn.Module) -> dict[str, nn.Module]:
    """Return the layers that have running statistics, in order of definition. A shared layer has its first name."""
    # `find_tensor_dict` returns None unless the layer stores that tensor as a buffer, a parameter or a plain attribute.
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
