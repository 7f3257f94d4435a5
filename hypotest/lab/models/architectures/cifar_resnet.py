"""The CIFAR ResNets of He et al. (2016, section 4.2): 6n + 2 layers, 16/32/64 channels, shortcuts without weights."""

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.models.architectures.layers import Style, pooled


class Block(nn.Module):
    def __init__(self, style: Style, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.added = stride, outputs - inputs
        self.activate, self.adds = style.activate, style.shortcuts
        self.conv1, self.bn1 = style.conv(inputs, outputs, 3, stride), style.normalizer(outputs)
        self.conv2, self.bn2 = style.conv(outputs, outputs), style.normalizer(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.activate(self.bn1(self.conv1(x)))))
        if not self.adds:
            return self.activate(residual)
        if self.stride > 1:  # every second pixel, and zeros in the new channels, half on each side
            x = functional.avg_pool2d(x, 1, 2)  # a slice's gradient would come in the other, slower layout
            x = functional.pad(x, (0, 0, 0, 0, self.added // 2, self.added - self.added // 2))
        return self.activate(residual.add_(x))


class CifarResNet(nn.Module):
    def __init__(self, depth: int, style: Style, channels: int, classes: int) -> None:
        super().__init__()
        widths = [style.channels(usual) for usual in (16, 32, 64)]

        def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
            first, blocks = Block(style, inputs, outputs, stride), (depth - 2) // 6 * style.depth
            return nn.Sequential(first, *(Block(style, outputs, outputs, 1) for _ in range(blocks - 1)))

        self.activate = style.activate
        self.conv1, self.bn1 = style.conv(channels, widths[0]), style.normalizer(widths[0])
        self.layer1 = stage(widths[0], widths[0], 1)
        self.layer2 = stage(widths[0], widths[1], 2)
        self.layer3 = stage(widths[1], widths[2], 2)
        self.linear = nn.Linear(widths[2], classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.activate(self.bn1(self.conv1(x))))))
        logits: torch.Tensor = self.linear(pooled(x))
        return logits
