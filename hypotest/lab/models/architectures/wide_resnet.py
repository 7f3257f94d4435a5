"""The wide ResNets of Zagoruyko and Komodakis (2016), which have pre-activation blocks with dropout."""

import torch
from torch import nn

from hypotest.lab.models.architectures.layers import LayerFactory, global_average_pool

DROPOUT = 0.3


class Block(nn.Module):
    """A pre-activation residual block, with dropout between its two convolutions."""

    def __init__(self, factory: LayerFactory, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = factory.norm_layer(in_channels), factory.conv(in_channels, out_channels, 3, stride)
        self.bn2, self.conv2 = factory.norm_layer(out_channels), factory.conv(out_channels, out_channels)
        self.dropout = nn.Dropout(DROPOUT)
        self.activate = factory.activate
        self.has_shortcut = factory.shortcuts  # A plan can turn the shortcut connections off.
        needs_projection = factory.shortcuts and (stride > 1 or in_channels != out_channels)
        self.shortcut = factory.conv(in_channels, out_channels, 1, stride) if needs_projection else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normalised = self.bn1(x)
        # Without a norm layer, `normalised` is `x`. The activation may work in place, and the shortcut needs `x`.
        activated = self.activate(x.clone() if normalised is x else normalised)
        residual: torch.Tensor = self.conv2(self.dropout(self.activate(self.bn2(self.conv1(activated)))))
        if not self.has_shortcut:
            return residual
        return residual.add_(x if self.shortcut is None else self.shortcut(activated))


class WideResNet(nn.Module):
    """A wide ResNet, such as WRN-28-10 for `depth=28` and `widening=10`.

    `factory` creates the layers, and may scale the width and the number of blocks further, as the plan asks.
    """

    def __init__(self, depth: int, widening: int, factory: LayerFactory, channels: int, classes: int) -> None:
        super().__init__()
        stem_width, *widths = (
            factory.scale_width(base_width) for base_width in (16, 16 * widening, 32 * widening, 64 * widening)
        )

        def stage(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
            # The paper counts a depth of 6 * n + 4 for n blocks in each of the three stages.
            n_blocks = (depth - 4) // 6 * factory.depth_multiplier
            first = Block(factory, in_channels, out_channels, stride)
            return nn.Sequential(first, *(Block(factory, out_channels, out_channels, 1) for _ in range(n_blocks - 1)))

        self.conv1 = factory.conv(channels, stem_width)
        self.layer1 = stage(stem_width, widths[0], 1)
        self.layer2 = stage(widths[0], widths[1], 2)
        self.layer3 = stage(widths[1], widths[2], 2)
        self.bn = factory.norm_layer(widths[2])
        self.activate = factory.activate
        self.linear = nn.Linear(widths[2], classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.conv1(x))))
        logits: torch.Tensor = self.linear(global_average_pool(self.activate(self.bn(x))))
        return logits
