"""Temporary hooks that observe a forward pass or replace a layer's tensors, and leave the module unchanged."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

STATISTIC_BUFFERS = {"mean": "running_mean", "variance": "running_var"}
"""For each running statistic of a norm layer, the name of the buffer in which torch stores it."""

CallWrapper = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Receives a function with its positional and keyword arguments, and returns the result of the call."""

_BATCH_NORM_PARAMETERS: dict[object, tuple[str, ...]] = {
    nn.functional.batch_norm: ("input", *STATISTIC_BUFFERS.values(), "weight", "bias", "training", "momentum", "eps"),
    torch.batch_norm: ("input", "weight", "bias", *STATISTIC_BUFFERS.values(), "training", "momentum", "eps"),
}


@contextmanager
def wrap_forward(layer: nn.Module, wrapper: CallWrapper) -> Iterator[None]:
    """Route every call of the layer's `forward` through `wrapper`.

    Unlike a torch hook, this also intercepts a call that is written as `layer.forward(x)`.
    """
    forward = layer.forward
    had_instance_forward = "forward" in vars(layer)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(forward, args, kwargs)

    vars(wrapped)["__wrapped__"] = forward  # `inspect.signature` follows this attribute.
    vars(layer)["forward"] = wrapped
    try:
        yield
    finally:
        del vars(layer)["forward"]
        if had_instance_forward:
            vars(layer)["forward"] = forward


class TorchFunctionWrapper(TorchFunctionMode):
    """A context that routes each call of a torch function through `wrapper`.

    Calls that one torch function makes to another are not intercepted.
    """

    def __init__(self, wrapper: CallWrapper) -> None:
        super().__init__()
        self._wrapper = wrapper

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._wrapper(function, args, kwargs or {})


def batch_norm_arguments(function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """Return the call's arguments by name if the function is torch's batch norm, and None otherwise."""
    names = _BATCH_NORM_PARAMETERS.get(function) if getattr(function, "__name__", "") == "batch_norm" else None
    return None if names is None else dict(zip(names, args, strict=False)) | kwargs


def first_tensor(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    """Return the first tensor among a call's arguments, or None."""
    return next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), None)


def find_tensor_dict(layer: nn.Module, name: str) -> Any:
    """Return the dict in which the layer stores the tensor `name`, or None if there is none, as for a property."""
    for container in (layer._buffers, layer._parameters, vars(layer)):
        if name in container and isinstance(container[name], torch.Tensor):
            return container
    return None


def get_running_statistics(layers: Mapping[str, nn.Module]) -> dict[str, torch.Tensor]:
    """Return the layers' running means and variances, under keys such as `bn1.running_mean`."""
    return {
        f"{layer_name}.{buffer}": getattr(layer, buffer)
        for layer_name, layer in layers.items()
        for buffer in STATISTIC_BUFFERS.values()
    }


@contextmanager
def substitute_tensors(layers: Mapping[str, nn.Module], tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Temporarily replace tensors of the layers. The keys of `tensors` have the form `bn1.running_mean`."""
    originals = []
    try:
        for key, tensor in tensors.items():
            layer_name, _, name = key.rpartition(".")
            container = find_tensor_dict(layers[layer_name], name)
            originals.append((container, name, container[name]))
            container[name] = tensor
        yield
    finally:
        for container, name, tensor in originals:
            container[name] = tensor
