"""The CIFAR ResNets of He et al. (2016, section 4.2): 6n + 2 layers, 16/32/64 channels, shortcuts without weights."""

import torch
from torch import nn
from torch.nn import functional

from hypotest.spec.models import Norm


def norm_layer(norm: Norm, channels: int) -> nn.Module:
    if norm == "batch":
        return nn.BatchNorm2d(channels)
    if norm == "none":
        return nn.Identity()
    return nn.GroupNorm({"group": 8, "layer": 1, "instance": channels}[norm], channels)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, norm: Norm) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=2 if self.added else 1, padding=1, bias=norm == "none")
        self.bn1 = norm_layer(norm, outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=norm == "none")
        self.bn2 = norm_layer(norm, outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        if self.added:  # every second pixel, and zeros in the new channels, half on each side
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2))
        return torch.relu_(residual + x)


class ResNet(nn.Module):
    def __init__(self, architecture: str, norm: Norm, channels: int, classes: int) -> None:
        super().__init__()
        blocks = (int(architecture.removeprefix("resnet")) - 2) // 6

        def stage(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(*(Block(outputs if i else inputs, outputs, norm) for i in range(blocks)))

        self.conv1 = nn.Conv2d(channels, 16, 3, padding=1, bias=norm == "none")
        self.bn1 = norm_layer(norm, 16)
        self.layer1 = stage(16, 16)
        self.layer2 = stage(16, 32)
        self.layer3 = stage(32, 64)
        self.linear = nn.Linear(64, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu_())))
        # A plain mean, since adaptive pooling has no deterministic backward pass on CUDA.
        logits: torch.Tensor = self.linear(x.mean(dim=(2, 3)))
        return logits
