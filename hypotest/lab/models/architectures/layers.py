"""The pieces that the built-in architectures share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.models.architectures.initialisation import Scalars, ShiftedConv
from hypotest.spec.errors import InputError
from hypotest.spec.models import Activation, Init, Norm

GROUPS = 8
_LAYERS: dict[str, Callable[[], nn.Module]] = {
    **{"leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "selu": nn.SELU, "gelu": nn.GELU},
    **{"silu": nn.SiLU, "softplus": nn.Softplus, "tanh": nn.Tanh},
}


class GroupNorm(nn.GroupNorm):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.shape[1:].numel() == self.num_groups:  # each group would become a constant, and the network blind
            problem = "the images are too small for this architecture: a norm layer's groups have one pixel each."
            raise InputError(problem, 'Choose a shallower architecture or another norm, or give the data a "size".')
        return super().forward(input)


def norm_layer(norm: Norm, channels: int) -> nn.Module:
    """GroupNorm has 8 groups, or the greatest of 4, 2 and 1 that divides the channels."""
    if norm == "batch":
        return nn.BatchNorm2d(channels)
    if norm == "none":
        return nn.Identity()
    return GroupNorm({"group": math.gcd(GROUPS, channels), "layer": 1, "instance": channels}[norm], channels)


@dataclass(frozen=True)
class Style:
    """What a plan chooses about an architecture."""

    norm: Norm
    width: float
    depth: int = 1
    activation: Activation = "relu"
    shortcuts: bool = True
    init: Init = "default"

    def channels(self, usual: int) -> int:
        return max(1, round(usual * self.width))

    def conv(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
        """It has a bias only where no other layer supplies one."""
        kind, bias = (ShiftedConv, False) if self.init == "fixup" else (nn.Conv2d, self.norm == "none")
        return kind(inputs, outputs, kernel, stride, padding=kernel // 2, bias=bias)

    def normalizer(self, channels: int) -> nn.Module:
        return Scalars() if self.init == "fixup" else norm_layer(self.norm, channels)

    @property
    def activate(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """It may overwrite its input."""
        return torch.relu_ if self.activation == "relu" else getattr(functional, self.activation)

    def activation_layer(self) -> nn.Module:
        return nn.ReLU(inplace=True) if self.activation == "relu" else _LAYERS[self.activation]()


def pooled(x: torch.Tensor) -> torch.Tensor:
    """The global average, as a plain mean: adaptive pooling has no deterministic backward pass on CUDA."""
    return x.permute(0, 2, 3, 1).mean(dim=(1, 2))  # so that the gradient has its channels last too
