"""Run large linear layers with oneDNN, which on AMD x86 CPUs is over twice as fast as torch's default, MKL."""

import functools
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import nn

from hypotest.lab.models.inspection.tracing import tensors_agree

MIN_WEIGHT_COUNT = 2**17
"""The number of weights from which a linear layer counts as large."""

_GPT2_LINEAR_CLASS = "transformers.pytorch_utils.Conv1D"
"""GPT-2's linear layer, whose weight has the shape (inputs, outputs)."""


def use_onednn(module: nn.Module, run_forward: Callable[[], torch.Tensor]) -> None:
    """Make the module's large linear layers use oneDNN in passes without gradients.

    The change is undone unless `run_forward` then succeeds and returns the same outputs as before.
    """
    layers = [layer for layer in module.modules() if _is_large_cpu_linear(layer)]
    if not (layers and torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()):
        return
    with torch.no_grad():
        expected = run_forward().clone()
        for layer in layers:
            vars(layer)["forward"] = functools.partial(_forward, layer)
        try:
            outputs_agree = tensors_agree(run_forward(), expected, tolerance=1e-4)
        except Exception:  # Another version of torch may lack the private operator that `_onednn_linear` calls.
            outputs_agree = False
    if not outputs_agree:
        for layer in layers:
            del vars(layer)["forward"]


def _is_large_cpu_linear(layer: nn.Module) -> bool:
    layer_type = type(layer)
    is_linear = layer_type is nn.Linear or f"{layer_type.__module__}.{layer_type.__name__}" == _GPT2_LINEAR_CLASS
    if not is_linear or "forward" in vars(layer):
        return False
    return any(weight.is_cpu and weight.numel() >= MIN_WEIGHT_COUNT for weight in layer.parameters())


def _forward(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """Run a linear layer with oneDNN where possible, and with the layer's own `forward` otherwise.

    The layer's own `forward` is also used while hypotest inspects the network by intercepting torch functions, because
    the inspection would not recognise oneDNN's operator as a linear layer.
    """
    is_supported = x.is_cpu and x.dtype == layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if torch.is_grad_enabled() or not is_supported or torch.overrides.has_torch_function((x,)):
        return cast(torch.Tensor, type(layer).forward(layer, x))
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    return _onednn_linear(x, weight, layer.bias)


def _onednn_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """Compute `F.linear(x, weight, bias)` with a private operator of torch, which is called nowhere else.

    The public route, `F.linear(x.to_mkldnn(), weight, bias).to_dense()`, is as fast for a contiguous weight but slower
    for GPT-2's transposed one. With torch 2.13 and a 768 x 3072 weight, it took 3.8 times as long for 16 rows and 1.14
    times as long for 512. `use_onednn` guards this call: if the operator is missing or gives different results in a
    test pass, the layers keep their own `forward`.
    """
    # The last three arguments say that no activation function is fused with the layer.
    result: torch.Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return result
