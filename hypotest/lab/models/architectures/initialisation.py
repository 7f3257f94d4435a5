"""Initial weights under which a network trains without normalisation."""

import math
from typing import Any

import torch
from torch import nn

_GAIN = math.sqrt(0.1)
"""Fixup's scalars learn at a tenth of the rate. Under SGD, this factor on a parameter does just that."""


class ShiftedConv(nn.Conv2d):
    """Fixup's scalar bias, then the convolution."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.shift = nn.Parameter(torch.zeros(1))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input + (_GAIN * self.shift).to(input.dtype))


class Scalars(nn.Module):
    """What Fixup has in the place of a norm layer: a scalar bias, and at the end of a branch a multiplier."""

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1))
        self.stretch: nn.Parameter | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x if self.stretch is None else x * (1 + _GAIN * self.stretch).to(x.dtype)
        return x + (_GAIN * self.shift).to(x.dtype)


def he(module: nn.Module) -> None:
    """He et al. (2015): normal, with the variance 2 / fan-in, and no bias."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


@torch.no_grad()
def fixup(module: nn.Module) -> None:
    """Zhang et al. (2019): for L branches of m layers, He's weights times L^(-1 / (2m - 2)), and zero in the last."""
    he(module)
    blocks = [block for block in module.modules() if hasattr(block, "conv2")]
    for block in blocks:
        *inner, last = (layer for layer in block.children() if isinstance(layer, nn.Conv2d))
        for layer in inner:
            layer.weight.mul_(len(blocks) ** (-1 / (2 * len(inner))))
        last.weight.zero_()
        [layer for layer in block.children() if isinstance(layer, Scalars)][-1].stretch = nn.Parameter(torch.zeros(1))
    for weight in module.get_submodule("linear").parameters():
        weight.zero_()
