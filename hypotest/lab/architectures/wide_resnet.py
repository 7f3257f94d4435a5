"""The wide ResNets of Zagoruyko and Komodakis (2016): blocks that normalise first, with dropout inside."""

import torch
from torch import nn

from hypotest.lab.architectures.layers import Style, pooled

DROPOUT = 0.3


class Block(nn.Module):
    def __init__(self, style: Style, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = style.normalizer(inputs), style.conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = style.normalizer(outputs), style.conv(outputs, outputs)
        self.dropout = nn.Dropout(DROPOUT)
        self.shortcut = style.conv(inputs, outputs, 1, stride) if stride > 1 or inputs != outputs else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        active = self.bn1(x).relu()  # not in place: without a norm layer that would change the shortcut
        residual: torch.Tensor = self.conv2(self.dropout(self.bn2(self.conv1(active)).relu_()))
        return residual.add_(x if self.shortcut is None else self.shortcut(active))


class WideResNet(nn.Module):
    def __init__(self, depth: int, widening: int, style: Style, channels: int, classes: int) -> None:
        super().__init__()
        stem, *widths = (style.channels(usual) for usual in (16, 16 * widening, 32 * widening, 64 * widening))

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            first = Block(style, inputs, outputs, stride)
            return nn.Sequential(first, *(Block(style, outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1)))

        self.conv1 = style.conv(channels, stem)
        self.layer1 = stage(stem, widths[0], 1)
        self.layer2 = stage(widths[0], widths[1], 2)
        self.layer3 = stage(widths[1], widths[2], 2)
        self.bn = style.normalizer(widths[2])
        self.linear = nn.Linear(widths[2], classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.conv1(x))))
        logits: torch.Tensor = self.linear(pooled(self.bn(x).relu_()))
        return logits
