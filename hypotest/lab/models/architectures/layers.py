"""The layers that the built-in architectures share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.models.architectures.initialisation import Scalars, ShiftedConv
from hypotest.spec.errors import InputError
from hypotest.spec.models import ActivationName, InitName, NormName

MAX_NORM_GROUPS = 8
_ACTIVATION_LAYERS: dict[str, Callable[[], nn.Module]] = {
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
}


class GroupNorm(nn.GroupNorm):
    """A GroupNorm that raises an error if each group has only one value."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Normalising a single value gives a constant, so the outputs would not depend on the input.
        if input.shape[1:].numel() == self.num_groups:
            problem = "the images are too small for this architecture: a norm layer's groups have one pixel each."
            raise InputError(
                problem,
                'Choose a shallower architecture or another norm, or give the data a "size".',
                code="images_too_small",
            )
        return super().forward(input)


def make_norm_layer(norm: NormName, channels: int) -> nn.Module:
    """Create a norm layer. Group, layer and instance norm are all implemented as `GroupNorm`.

    Group norm uses the largest of 8, 4, 2 and 1 groups that divides the number of channels.
    """
    if norm == "batch":
        return nn.BatchNorm2d(channels)
    if norm == "none":
        return nn.Identity()
    return GroupNorm({"group": math.gcd(MAX_NORM_GROUPS, channels), "layer": 1, "instance": channels}[norm], channels)


@dataclass(frozen=True)
class LayerFactory:
    """Creates the layers of a built-in architecture according to a model's options.

    Attributes:
        norm: The type of norm layer.
        width: The multiplier on each layer's number of channels.
        depth: The multiplier on each stage's number of blocks.
        activation: The activation function.
        shortcuts: Whether residual blocks have shortcut connections.
        init: The initialisation scheme. Fixup also changes the layers.
    """

    norm: NormName
    width: float
    depth: int = 1
    activation: ActivationName = "relu"
    shortcuts: bool = True
    init: InitName = "default"

    def scale_width(self, base_width: int) -> int:
        return max(1, round(base_width * self.width))

    def conv(self, in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
        """Create a convolution, with a bias only if no other layer supplies one."""
        if self.init == "fixup":
            return ShiftedConv(in_channels, out_channels, kernel, stride, padding=kernel // 2, bias=False)
        return nn.Conv2d(in_channels, out_channels, kernel, stride, padding=kernel // 2, bias=self.norm == "none")

    def normalizer(self, channels: int) -> nn.Module:
        """Create a norm layer, or the scalars that replace it under Fixup."""
        return Scalars() if self.init == "fixup" else make_norm_layer(self.norm, channels)

    @property
    def activate(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """The activation function, which may work in place."""
        return torch.relu_ if self.activation == "relu" else getattr(functional, self.activation)

    def activation_layer(self) -> nn.Module:
        return nn.ReLU(inplace=True) if self.activation == "relu" else _ACTIVATION_LAYERS[self.activation]()


def global_average_pool(x: torch.Tensor) -> torch.Tensor:
    """Average over height and width.

    This uses `mean`, because adaptive pooling has no deterministic backward pass on CUDA.
    """
    # Permuting first gives the gradient the channels_last memory format too.
    return x.permute(0, 2, 3, 1).mean(dim=(1, 2))
