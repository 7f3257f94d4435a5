"""A record of what a module does in one pass. The code simply runs, so it need not be traceable or scriptable."""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn

from hypotest.lab.models.inspection.tapping import (
    BUFFERS,
    AroundFunctions,
    around_forward,
    batch_norm_arguments,
    holder,
    standing_in,
)

HEADS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_SIGMOIDS = ("sigmoid", "sigmoid_", "special_expit")
_AFFINE = ("linear", "conv1d", "conv2d", "conv3d")
_INTO_PYTHON = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "equal", "allclose")
_MASKING = ("mul", "__mul__", "__rmul__", "mul_", "where", "masked_fill", "masked_fill_", "float", "to", "type_as")


class Call(NamedTuple):
    name: str
    layer: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class NormCall(NamedTuple):
    """A call of torch's batch norm."""

    owner: str | None
    """The layer whose two statistics it was given."""
    inside: Call | None
    """The innermost layer that was running."""
    arguments: dict[str, Any]


class Ending(NamedTuple):
    """How a call ended that returned a tensor, and left its arguments as they were."""

    output: torch.Tensor
    version: int
    """The tensor's count of changes in place, at that moment."""
    norms: tuple[int, int]
    """The length of the trace's `norms` before the call, and after."""
    calls: int
    """The length of its `calls` after."""


class Trace:
    def __init__(
        self, module: nn.Module, layers: Mapping[str, nn.Module], inputs: Any, call: Callable[[nn.Module, Any], object]
    ) -> None:
        """`layers` are those with running statistics. `call` gives the module its inputs."""
        self.calls: list[Call] = []
        self.norms: list[NormCall] = []
        self.endings: dict[int, Ending] = {}
        """How each call ended, by its position in `calls`."""
        self.steered: int | None = None
        """The length of `norms` when values first served as indices or in a decision, if they did."""
        self.order: list[str] = []
        """The names in `calls` and `norms` together, as they came."""
        self.reads: set[str] = set()
        """The layers whose statistics went into anything but batch norm."""
        self.strangers: dict[int, nn.Parameter] = {}
        """Parameters that were used, but do not belong to the module."""
        self.sigmoid: torch.Tensor | None = None
        """The last result of a sigmoid."""
        self.affine: torch.Tensor | None = None
        """The last result of a linear layer or a convolution."""
        self.activations = 0
        """The bytes of all results of torch's functions that are no views."""
        self._running: list[Call] = []
        self._parameters = {id(parameter) for parameter in module.parameters()}
        # Stand-ins tell a layer that looks its statistics up, as a swap needs, from one that has kept them elsewhere.
        stand_ins = {
            f"{name}.{buffer}": getattr(layer, buffer).detach().clone()
            for name, layer in layers.items()
            for buffer in BUFFERS.values()
            if not is_script(layer)
        }
        self._owners = {id(tensor): key.rpartition(".")[0] for key, tensor in stand_ins.items()}
        names = {id(layer): name for name, layer in layers.items()}
        with ExitStack() as stack:
            for path, layer in module.named_modules():
                if not is_script(layer):
                    name = names.get(id(layer), path)
                    stack.enter_context(around_forward(layer, functools.partial(self._on_layer, name, layer)))
            with standing_in(layers, stand_ins), AroundFunctions(self._on_function):
                self.output = call(module, inputs)
        self.changed = [key for key, tensor in stand_ins.items() if differ(tensor, _statistic(layers, key))]
        """The statistics that the pass wrote to."""

    def _on_layer(
        self, name: str, layer: nn.Module, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call, position, norms = Call(name, layer, args, kwargs), len(self.calls), len(self.norms)
        self.calls.append(call)
        self.order.append(name)
        self._running.append(call)
        versions = _versions((*args, *kwargs.values()))
        try:
            output = forward(*args, **kwargs)
        finally:
            self._running.pop()
        untouched = versions is not None and versions == _versions((*args, *kwargs.values()))
        if untouched and isinstance(output, torch.Tensor) and not output.is_inference():
            self.endings[position] = Ending(output, output._version, (norms, len(self.norms)), len(self.calls))
        return output

    def _on_function(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and not (result._is_view() or any(result is x for x in args)):
            self.activations += result.numel() * result.element_size()
        given = [x for value in (*args, *kwargs.values()) for x in (value if type(value) in (list, tuple) else [value])]
        self.strangers |= {id(x): x for x in given if isinstance(x, nn.Parameter) and id(x) not in self._parameters}
        name = getattr(function, "__name__", "")
        whole = any(isinstance(x, torch.Tensor) and not (x.is_floating_point() or x.is_complex()) for x in given)
        if self.steered is None and (name in _INTO_PYTHON or (whole and name not in _MASKING)):
            self.steered = len(self.norms)
        arguments, owner = batch_norm_arguments(function, args, kwargs), None
        if arguments is not None:
            mean, variance = (self._owners.get(id(arguments.get(buffer))) for buffer in BUFFERS.values())
            owner = mean if mean == variance else None
            self.norms.append(NormCall(owner, self._running[-1] if self._running else None, arguments))
        if owner is not None:
            self.order.append(owner)
        elif isinstance(result, torch.Tensor):  # asking for a shape or a device is no use of the values
            self.reads |= {self._owners[id(x)] for x in given if id(x) in self._owners}
            if name in _SIGMOIDS:
                self.sigmoid = result.clone()
            elif name in _AFFINE and result.numel() <= 2**16:  # anything larger is no head's
                self.affine = result.clone()
        return result


def _versions(arguments: tuple[Any, ...]) -> list[int] | None:
    """Each tensor's count of changes in place. None if an argument is something else that a call could change."""
    tensors = [value for value in arguments if not isinstance(value, int | float | str | torch.Size | None)]
    plain = all(isinstance(value, torch.Tensor) and not value.is_inference() for value in tensors)
    return [tensor._version for tensor in tensors] if plain else None


def norm_layers(module: nn.Module) -> dict[str, nn.Module]:
    """The layers that hold running statistics, in the order of definition. One with two names goes by the first."""
    return {
        name: layer
        for name, layer in module.named_modules()
        if all(holder(layer, buffer) is not None for buffer in BUFFERS.values())
    }


def is_script(layer: nn.Module) -> bool:
    return isinstance(layer, torch.jit.ScriptModule)


def differ(one: torch.Tensor, other: torch.Tensor, tolerance: float = 0.0) -> bool:
    """Whether they are further apart than `tolerance` times the largest value. What is not finite shows nothing."""
    if one.shape != other.shape:
        return True
    one, other = (tensor.detach().cpu().double() for tensor in (one, other))
    scale = max((float(tensor.nan_to_num(0, 0, 0).abs().max()) for tensor in (one, other) if tensor.numel()), default=0)
    return bool(((one - other).abs() > tolerance * scale).any())


def agree(found: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """Whether they do not `differ`, and are finite in the same places."""
    return torch.equal(found.isfinite(), expected.isfinite()) and not differ(found, expected, tolerance)


def _statistic(layers: Mapping[str, nn.Module], key: str) -> torch.Tensor:
    name, _, buffer = key.rpartition(".")
    tensor: torch.Tensor = getattr(layers[name], buffer)
    return tensor
