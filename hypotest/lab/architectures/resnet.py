"""ResNets for small images: a 3x3 stem without pooling, and a 1x1 convolution on shortcuts that change the shape."""

from collections.abc import Sequence

import torch
from torch import nn

from hypotest.lab.architectures.layers import Style, pooled


def _shortcut(style: Style, inputs: int, outputs: int, stride: int) -> nn.Sequential:
    changes = stride > 1 or inputs != outputs
    return nn.Sequential(*((style.conv(inputs, outputs, 1, stride), style.normalizer(outputs)) if changes else ()))


class Basic(nn.Module):
    def __init__(self, style: Style, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        self.outputs = inner
        self.conv1, self.bn1 = style.conv(inputs, inner, 3, stride), style.normalizer(inner)
        self.conv2, self.bn2 = style.conv(inner, inner), style.normalizer(inner)
        self.shortcut = _shortcut(style, inputs, inner, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).add_(self.shortcut(x)))


class Bottleneck(nn.Module):
    def __init__(self, style: Style, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        self.outputs = 4 * inner
        self.conv1, self.bn1 = style.conv(inputs, inner, 1), style.normalizer(inner)
        self.conv2, self.bn2 = style.conv(inner, inner, 3, stride), style.normalizer(inner)
        self.conv3, self.bn3 = style.conv(inner, self.outputs, 1), style.normalizer(self.outputs)
        self.shortcut = _shortcut(style, inputs, self.outputs, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return torch.relu_(self.bn3(self.conv3(residual)).add_(self.shortcut(x)))


class ResNet(nn.Module):
    """Each stage has twice the channels of the one before, and half the resolution."""

    def __init__(
        self,
        block: type[Basic | Bottleneck],
        depths: Sequence[int],
        first: int,
        style: Style,
        channels: int,
        classes: int,
    ) -> None:
        super().__init__()
        width = style.channels(first)
        self.conv1, self.bn1 = style.conv(channels, width), style.normalizer(width)
        self._stages = [f"layer{number}" for number in range(1, len(depths) + 1)]
        for index, (name, depth) in enumerate(zip(self._stages, depths, strict=True)):
            stage = nn.Sequential()
            for position in range(depth):
                added = block(style, width, style.channels(first * 2**index), 2 if index and not position else 1)
                stage.append(added)
                width = added.outputs
            self.add_module(name, stage)
        self.linear = nn.Linear(width, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.bn1(self.conv1(x)).relu_()
        for name in self._stages:
            x = self.get_submodule(name)(x)
        logits: torch.Tensor = self.linear(pooled(x))
        return logits
