"""ResNets for small images: a 3x3 stem without pooling, and a 1x1 convolution on shortcuts that change the shape."""

from collections.abc import Sequence

import torch
from torch import nn

from hypotest.lab.models.architectures.layers import Style, pooled


class _Block(nn.Module):
    shortcut: nn.Sequential | None

    def _close(self, style: Style, inputs: int, outputs: int, stride: int) -> None:
        self.outputs, self.activate = outputs, style.activate
        changes = style.shortcuts and (stride > 1 or inputs != outputs)
        layers = (style.conv(inputs, outputs, 1, stride), style.normalizer(outputs)) if changes else ()
        self.shortcut = nn.Sequential(*layers) if style.shortcuts else None

    def _joined(self, residual: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return self.activate(residual if self.shortcut is None else residual.add_(self.shortcut(x)))


class Basic(_Block):
    def __init__(self, style: Style, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = style.conv(inputs, inner, 3, stride), style.normalizer(inner)
        self.conv2, self.bn2 = style.conv(inner, inner), style.normalizer(inner)
        self._close(style, inputs, inner, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._joined(self.bn2(self.conv2(self.activate(self.bn1(self.conv1(x))))), x)


class Bottleneck(_Block):
    def __init__(self, style: Style, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = style.conv(inputs, inner, 1), style.normalizer(inner)
        self.conv2, self.bn2 = style.conv(inner, inner, 3, stride), style.normalizer(inner)
        self.conv3, self.bn3 = style.conv(inner, 4 * inner, 1), style.normalizer(4 * inner)
        self._close(style, inputs, 4 * inner, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.activate(self.bn2(self.conv2(self.activate(self.bn1(self.conv1(x))))))
        return self._joined(self.bn3(self.conv3(residual)), x)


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
        width, self.activate = style.channels(first), style.activate
        self.conv1, self.bn1 = style.conv(channels, width), style.normalizer(width)
        self._stages = [f"layer{number}" for number in range(1, len(depths) + 1)]
        for index, (name, depth) in enumerate(zip(self._stages, depths, strict=True)):
            stage = nn.Sequential()
            for position in range(depth * style.depth):
                added = block(style, width, style.channels(first * 2**index), 2 if index and not position else 1)
                stage.append(added)
                width = added.outputs
            self.add_module(name, stage)
        self.linear = nn.Linear(width, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.activate(self.bn1(self.conv1(x)))
        for name in self._stages:
            x = self.get_submodule(name)(x)
        logits: torch.Tensor = self.linear(pooled(x))
        return logits
