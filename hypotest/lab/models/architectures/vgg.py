"""Networks without shortcuts: VGG (Simonyan and Zisserman, 2015) with one linear head, and a three-layer form."""

from collections.abc import Sequence

import torch
from torch import nn

from hypotest.lab.models.architectures.layers import Style, pooled


class Vgg(nn.Module):
    """Stages of convolution, norm and activation, each ending in a max-pool. `features` has torchvision's order."""

    def __init__(self, depths: Sequence[int], style: Style, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for depth, usual in zip(depths, (64, 128, 256, 512, 512), strict=False):
            for width in [style.channels(usual)] * (depth * style.depth):
                self.features.extend([style.conv(channels, width), style.normalizer(width), style.activation_layer()])
                channels = width
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))  # rounding up serves images under 32 pixels too
        self.linear = nn.Linear(channels, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.linear(pooled(self.features(x)))
        return logits
