"""Looking into a module's pass, and lending it other statistics, without leaving a trace."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

BUFFERS = {"mean": "running_mean", "variance": "running_var"}

Around = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Is given a function with its arguments, and must call it and return the result."""

_BATCH_NORMS: dict[object, tuple[str, ...]] = {
    nn.functional.batch_norm: ("input", *BUFFERS.values(), "weight", "bias", "training", "momentum", "eps"),
    torch.batch_norm: ("input", "weight", "bias", *BUFFERS.values(), "training", "momentum", "eps"),
}


@contextmanager
def around_forward(layer: nn.Module, around: Around) -> Iterator[None]:
    """Unlike a hook, this also sees a call that is written as `layer.forward(x)`."""
    forward, patched = layer.forward, "forward" in vars(layer)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return around(forward, args, kwargs)

    vars(wrapped)["__wrapped__"] = forward  # which keeps its signature
    vars(layer)["forward"] = wrapped
    try:
        yield
    finally:
        del vars(layer)["forward"]
        if patched:
            vars(layer)["forward"] = forward


class AroundFunctions(TorchFunctionMode):
    """Sees every call of a torch function from Python, but for those that another such call makes."""

    def __init__(self, around: Around) -> None:
        super().__init__()
        self._around = around

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._around(function, args, kwargs or {})


def batch_norm_arguments(function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments by name, if the function is torch's batch norm."""
    names = _BATCH_NORMS.get(function) if getattr(function, "__name__", "") == "batch_norm" else None
    return None if names is None else dict(zip(names, args, strict=False)) | kwargs


def first_tensor(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    return next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), None)


def holder(layer: nn.Module, name: str) -> Any:
    """The dictionary in which the layer itself keeps this tensor, if it does. A property is not such a place."""
    for place in (layer._buffers, layer._parameters, vars(layer)):
        if name in place and isinstance(place[name], torch.Tensor):
            return place
    return None


def statistics_of(layers: Mapping[str, nn.Module]) -> dict[str, torch.Tensor]:
    """The layers' running means and variances, named as in `bn1.running_mean`."""
    return {f"{site}.{buffer}": getattr(layer, buffer) for site, layer in layers.items() for buffer in BUFFERS.values()}


@contextmanager
def standing_in(layers: Mapping[str, nn.Module], tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
    """Put each tensor, named as in `bn1.running_mean`, in the place of that layer's own."""
    replaced = []
    try:
        for key, tensor in tensors.items():
            site, _, name = key.rpartition(".")
            place = holder(layers[site], name)
            replaced.append((place, name, place[name]))
            place[name] = tensor
        yield
    finally:
        for place, name, tensor in replaced:
            place[name] = tensor
