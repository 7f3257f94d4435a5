"""The layers that the built-in architectures share, and the schemes for their initial weights.

He and Fixup initialisation let a network train without norm layers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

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

_SCALAR_GAIN = math.sqrt(0.1)
"""The factor by which Fixup's scalar parameters are multiplied where they are used.

Fixup trains these parameters at a tenth of the learning rate. Under SGD, multiplying by sqrt(0.1) has that effect: it
scales the gradient by sqrt(0.1), and the effect of the update on the output by sqrt(0.1) again.
"""


class GroupNorm(nn.GroupNorm):
    """A GroupNorm that raises an error if each group has only one value."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # Normalising a single value gives a constant, so the outputs would not depend on the input.
        if input.shape[1:].numel() == self.num_groups:
            raise InputError(
                "the images are too small for this architecture. They shrink until a norm layer has only one value in "
                "each group to normalise.",
                'Choose a shallower architecture or another "norm", or enlarge the images with "size" under "data".',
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
    n_groups_by_norm = {"group": math.gcd(MAX_NORM_GROUPS, channels), "layer": 1, "instance": channels}
    return GroupNorm(n_groups_by_norm[norm], channels)


@dataclass(frozen=True)
class LayerFactory:
    """Creates the layers of a built-in architecture according to a model's options.

    Attributes:
        norm: The type of norm layer.
        width_multiplier: The multiplier on each layer's number of channels.
        depth_multiplier: The multiplier on each stage's number of blocks.
        activation: The activation function.
        shortcuts: Whether residual blocks have shortcut connections.
        init: The initialisation scheme. Fixup also changes the layers.
    """

    norm: NormName
    width_multiplier: float
    depth_multiplier: int = 1
    activation: ActivationName = "relu"
    shortcuts: bool = True
    init: InitName = "default"

    def scale_width(self, base_width: int) -> int:
        return max(1, round(base_width * self.width_multiplier))

    def conv(self, in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
        """Create a convolution, with a bias only if no other layer supplies one."""
        if self.init == "fixup":
            return ShiftedConv(in_channels, out_channels, kernel, stride, padding=kernel // 2, bias=False)
        return nn.Conv2d(in_channels, out_channels, kernel, stride, padding=kernel // 2, bias=self.norm == "none")

    def norm_layer(self, channels: int) -> nn.Module:
        """Create a norm layer, or under Fixup a `Scalars` layer, which applies a learned scalar shift and scale."""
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


class ShiftedConv(nn.Conv2d):
    """A convolution that first adds Fixup's scalar bias to its input."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.shift = nn.Parameter(torch.zeros(1))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input + (_SCALAR_GAIN * self.shift).to(input.dtype))


class Scalars(nn.Module):
    """Fixup's replacement for a norm layer, which learns one or two numbers that all channels share.

    They are a bias (`shift`) and an optional multiplier (1 + `stretch`).
    """

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1))
        self.stretch: nn.Parameter | None = None  # `apply_fixup_init` sets it in the last such layer of each block.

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

    With L residual branches of m convolutions each, the weights of He initialisation are scaled by L^(-1 / (2m - 2)).
    The last convolution of each branch and the classifier start at zero.
    """
    apply_he_init(module)
    # The residual blocks are recognised by their layer `conv2`.
    blocks = [block for block in module.modules() if hasattr(block, "conv2")]
    for block in blocks:
        *inner_convs, last_conv = (layer for layer in block.children() if isinstance(layer, nn.Conv2d))
        n_convs = len(inner_convs) + 1
        for layer in inner_convs:
            layer.weight.mul_(len(blocks) ** (-1 / (2 * n_convs - 2)))
        last_conv.weight.zero_()
        scalar_layers = [layer for layer in block.children() if isinstance(layer, Scalars)]
        scalar_layers[-1].stretch = nn.Parameter(torch.zeros(1))
    for weight in module.get_submodule("linear").parameters():
        weight.zero_()
