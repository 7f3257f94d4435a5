"""ResNets for small images: a 3x3 stem without pooling, and 1x1 convolutions on shortcuts that change the shape."""

from collections.abc import Sequence

import torch
from torch import nn

from hypotest.lab.models.architectures.layers import LayerFactory, global_average_pool


class _Block(nn.Module):
    """The shortcut and the final activation, which both types of residual block share."""

    shortcut: nn.Sequential | None

    def _init_shortcut(self, factory: LayerFactory, in_channels: int, out_channels: int, stride: int) -> None:
        self.out_channels = out_channels
        self.activate = factory.activate  # The activation function.
        if not factory.shortcuts:  # The model's options ask for a network without skip connections.
            self.shortcut = None
        elif stride > 1 or in_channels != out_channels:
            self.shortcut = nn.Sequential(
                factory.conv(in_channels, out_channels, 1, stride), factory.norm_layer(out_channels)
            )
        else:
            self.shortcut = nn.Sequential()

    def _add_shortcut_and_activate(self, residual: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return self.activate(residual if self.shortcut is None else residual.add_(self.shortcut(x)))


class Basic(_Block):
    """The basic residual block: two 3x3 convolutions."""

    def __init__(self, factory: LayerFactory, in_channels: int, inner_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = factory.conv(in_channels, inner_channels, 3, stride), factory.norm_layer(inner_channels)
        self.conv2, self.bn2 = factory.conv(inner_channels, inner_channels), factory.norm_layer(inner_channels)
        self._init_shortcut(factory, in_channels, inner_channels, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._add_shortcut_and_activate(self.bn2(self.conv2(self.activate(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    """The bottleneck block: 1x1, 3x3 and 1x1 convolutions, with four times `inner_channels` outputs."""

    def __init__(self, factory: LayerFactory, in_channels: int, inner_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = factory.conv(in_channels, inner_channels, 1), factory.norm_layer(inner_channels)
        self.conv2, self.bn2 = (
            factory.conv(inner_channels, inner_channels, 3, stride),
            factory.norm_layer(inner_channels),
        )
        self.conv3, self.bn3 = (
            factory.conv(inner_channels, 4 * inner_channels, 1),
            factory.norm_layer(4 * inner_channels),
        )
        self._init_shortcut(factory, in_channels, 4 * inner_channels, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.activate(self.bn2(self.conv2(self.activate(self.bn1(self.conv1(x))))))
        return self._add_shortcut_and_activate(self.bn3(self.conv3(residual)), x)


class ResNet(nn.Module):
    """A ResNet in which each stage has twice the channels and half the resolution of the one before."""

    def __init__(
        self,
        block: type[Basic | Bottleneck],
        depths: Sequence[int],
        base_width: int,
        factory: LayerFactory,
        n_input_channels: int,
        n_classes: int,
    ) -> None:
        super().__init__()
        # The model's options can multiply the number of channels (`scale_width`) and of blocks (`depth_multiplier`).
        width = factory.scale_width(base_width)
        self.activate = factory.activate
        self.conv1, self.bn1 = factory.conv(n_input_channels, width), factory.norm_layer(width)
        self._stage_names = [f"layer{number}" for number in range(1, len(depths) + 1)]
        for index, (name, depth) in enumerate(zip(self._stage_names, depths, strict=True)):
            stage = nn.Sequential()
            for position in range(depth * factory.depth_multiplier):
                stride = 2 if index > 0 and position == 0 else 1
                new_block = block(factory, width, factory.scale_width(base_width * 2**index), stride)
                stage.append(new_block)
                width = new_block.out_channels
            self.add_module(name, stage)
        self.linear = nn.Linear(width, n_classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.activate(self.bn1(self.conv1(x)))
        for name in self._stage_names:
            x = self.get_submodule(name)(x)
        logits: torch.Tensor = self.linear(global_average_pool(x))
        return logits
