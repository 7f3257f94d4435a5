"""VGG (Simonyan and Zisserman, 2015) with a linear head.

The architecture `simple_cnn` is the same class with three stages of one convolution each.
"""

from collections.abc import Sequence

import torch
from torch import nn

from hypotest.lab.models.architectures.layers import LayerFactory, global_average_pool


class Vgg(nn.Module):
    """Stages of convolution, norm and activation, each ending in max pooling.

    `depths` gives the number of convolutions in each stage. The layers of `features` are in the same order as in
    torchvision.
    """

    def __init__(self, depths: Sequence[int], factory: LayerFactory, channels: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for depth, base_width in zip(depths, (64, 128, 256, 512, 512), strict=False):
            width = factory.scale_width(base_width)
            for _ in range(depth * factory.depth_multiplier):
                self.features.extend(
                    [factory.conv(channels, width), factory.norm_layer(width), factory.activation_layer()]
                )
                channels = width
            # Rounding up lets images smaller than 32 pixels pass through all stages.
            self.features.append(nn.MaxPool2d(2, ceil_mode=True))
        self.linear = nn.Linear(channels, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.linear(global_average_pool(self.features(x)))
        return logits
