"""He and Fixup initialisation, which let a network train without norm layers."""

import math
from typing import Any

import torch
from torch import nn

_SCALAR_GAIN = math.sqrt(0.1)
"""Fixup's scalars learn at a tenth of the learning rate. Under SGD, scaling a parameter by this has that effect."""


class ShiftedConv(nn.Conv2d):
    """A convolution that first adds Fixup's scalar bias to its input."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.shift = nn.Parameter(torch.zeros(1))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input + (_SCALAR_GAIN * self.shift).to(input.dtype))


class Scalars(nn.Module):
    """Fixup's replacement for a norm layer: a scalar bias (`shift`) and an optional multiplier (`stretch`)."""

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1))
        self.stretch: nn.Parameter | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.stretch is not None:
            x = x * (1 + _SCALAR_GAIN * self.stretch).to(x.dtype)
        return x + (_SCALAR_GAIN * self.shift).to(x.dtype)


def apply_he_init(module: nn.Module) -> None:
    """Initialise convolutions as in He et al. (2015): normal weights with variance 2 / fan-in, and zero biases."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@torch.no_grad()
def apply_fixup_init(module: nn.Module) -> None:
    """Initialise a ResNet with Fixup (Zhang et al., 2019).

    With L residual branches of m convolutions each, He's weights are scaled by L^(-1 / (2m - 2)). The last convolution
    of each branch and the classifier start at zero.
    """
    apply_he_init(module)
    blocks = [block for block in module.modules() if hasattr(block, "conv2")]
    for block in blocks:
        *inner_convs, last_conv = (layer for layer in block.children() if isinstance(layer, nn.Conv2d))
        for layer in inner_convs:
            layer.weight.mul_(len(blocks) ** (-1 / (2 * len(inner_convs))))
        last_conv.weight.zero_()
        scalar_layers = [layer for layer in block.children() if isinstance(layer, Scalars)]
        scalar_layers[-1].stretch = nn.Parameter(torch.zeros(1))
    for weight in module.get_submodule("linear").parameters():
        weight.zero_()
