"""Large linear layers through oneDNN, which on an x86 CPU of AMD's is over twice as fast as torch's default, MKL."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn

from hypotest.lab.models.inspection.tracing import agree

LEAST_WEIGHTS = 2**17
_TRANSPOSED = "transformers.pytorch_utils.Conv1D"
"""The linear layer of GPT-2, whose weight has its inputs first."""


def use_onednn(module: nn.Module, run: Callable[[], torch.Tensor]) -> None:
    """Let the module's large layers take oneDNN in passes without gradients, if `run` then gives the same outputs."""
    layers = [
        layer
        for layer in module.modules()
        if type(layer) is nn.Linear or f"{type(layer).__module__}.{type(layer).__name__}" == _TRANSPOSED
        if "forward" not in vars(layer) and any(w.is_cpu and w.numel() >= LEAST_WEIGHTS for w in layer.parameters())
    ]
    if not (layers and torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()):
        return
    with torch.no_grad():
        expected = run().clone()
        for layer in layers:
            vars(layer)["forward"] = functools.partial(_forward, layer)
        try:
            is_right = agree(run(), expected, 1e-4)
        except Exception:  # the operation is no part of torch's public interface
            is_right = False
    for layer in () if is_right else layers:
        del vars(layer)["forward"]


def _forward(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """A pass that is being looked into takes the layer's own way, whose functions are known by name."""
    is_plain = x.is_cpu and x.dtype == layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if torch.is_grad_enabled() or not is_plain or torch.overrides.has_torch_function((x,)):
        return cast(torch.Tensor, type(layer).forward(layer, x))
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, layer.bias, "none", [], "")
    return result
