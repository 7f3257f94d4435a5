"""The CIFAR ResNets of He et al. (2016, section 4.2).

They have 6n + 2 layers, stages of 16, 32 and 64 channels, and shortcuts without parameters.
"""

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.models.architectures.layers import LayerFactory, global_average_pool


class Block(nn.Module):
    """Two 3x3 convolutions, with a shortcut that subsamples and zero-pads where the shape changes."""

    def __init__(self, factory: LayerFactory, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.n_added_channels = out_channels - in_channels
        self.activate = factory.activate  # The activation function, such as ReLU.
        self.has_shortcut = factory.shortcuts  # This is false for a plain network without residual connections.
        self.conv1, self.bn1 = factory.conv(in_channels, out_channels, 3, stride), factory.norm_layer(out_channels)
        self.conv2, self.bn2 = factory.conv(out_channels, out_channels), factory.norm_layer(out_channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.activate(self.bn1(self.conv1(x)))))
        if not self.has_shortcut:
            return self.activate(residual)
        if self.stride > 1:
            # Take every second pixel. `x[:, :, ::2, ::2]` would do the same, but its gradient would be stored
            # channels-first, which is slower.
            x = functional.avg_pool2d(x, 1, 2)
            # Fill the new channels with zeros, half on each side.
            n_before = self.n_added_channels // 2
            x = functional.pad(x, (0, 0, 0, 0, n_before, self.n_added_channels - n_before))
        return self.activate(residual.add_(x))


class CifarResNet(nn.Module):
    """A ResNet of three stages with `depth` layers.

    The number of blocks in each stage is multiplied by `factory.depth_multiplier`, which makes the network deeper.
    """

    def __init__(self, depth: int, factory: LayerFactory, n_input_channels: int, n_classes: int) -> None:
        super().__init__()
        widths = [factory.scale_width(base_width) for base_width in (16, 32, 64)]

        def stage(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
            n_blocks = (depth - 2) // 6 * factory.depth_multiplier
            first = Block(factory, in_channels, out_channels, stride)
            return nn.Sequential(first, *(Block(factory, out_channels, out_channels, 1) for _ in range(n_blocks - 1)))

        self.activate = factory.activate
        self.conv1, self.bn1 = factory.conv(n_input_channels, widths[0]), factory.norm_layer(widths[0])
        self.layer1 = stage(widths[0], widths[0], 1)
        self.layer2 = stage(widths[0], widths[1], 2)
        self.layer3 = stage(widths[1], widths[2], 2)
        self.linear = nn.Linear(widths[2], n_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.activate(self.bn1(self.conv1(x))))))
        logits: torch.Tensor = self.linear(global_average_pool(x))
        return logits
