"""The wide ResNets of Zagoruyko and Komodakis (2016): blocks that normalise first, with dropout inside."""

import torch
from torch import nn

from hypotest.lab.models.architectures.layers import Style, pooled

DROPOUT = 0.3


class Block(nn.Module):
    def __init__(self, style: Style, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = style.normalizer(inputs), style.conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = style.normalizer(outputs), style.conv(outputs, outputs)
        self.dropout = nn.Dropout(DROPOUT)
        self.activate, self.adds = style.activate, style.shortcuts
        changes = style.shortcuts and (stride > 1 or inputs != outputs)
        self.shortcut = style.conv(inputs, outputs, 1, stride) if changes else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normalised = self.bn1(x)  # which is x itself without a norm layer, and the shortcut still needs that
        active = self.activate(x.clone() if normalised is x else normalised)
        residual: torch.Tensor = self.conv2(self.dropout(self.activate(self.bn2(self.conv1(active)))))
        if not self.adds:
            return residual
        return residual.add_(x if self.shortcut is None else self.shortcut(active))


class WideResNet(nn.Module):
    def __init__(self, depth: int, widening: int, style: Style, channels: int, classes: int) -> None:
        super().__init__()
        stem, *widths = (style.channels(usual) for usual in (16, 16 * widening, 32 * widening, 64 * widening))

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            first, blocks = Block(style, inputs, outputs, stride), (depth - 4) // 6 * style.depth
            return nn.Sequential(first, *(Block(style, outputs, outputs, 1) for _ in range(blocks - 1)))

        self.conv1 = style.conv(channels, stem)
        self.layer1 = stage(stem, widths[0], 1)
        self.layer2 = stage(widths[0], widths[1], 2)
        self.layer3 = stage(widths[1], widths[2], 2)
        self.bn, self.activate = style.normalizer(widths[2]), style.activate
        self.linear = nn.Linear(widths[2], classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.conv1(x))))
        logits: torch.Tensor = self.linear(pooled(self.activate(self.bn(x))))
        return logits
