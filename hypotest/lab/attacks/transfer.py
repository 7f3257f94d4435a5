"""What makes an attack carry over to other networks: diverse inputs, and a gradient that is blurred."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

SMALLEST = 0.9
"""The least share of its side that an image is shrunk to."""


def diversified(images: torch.Tensor, chance: float, streams: Sequence[torch.Generator]) -> torch.Tensor:
    """DI-FGSM (Xie et al., 2019): by that chance, an image is shrunk by nearest neighbours, and padded with black.

    Both are products with matrices of 0 and 1, so each image of a batch has a size and a place of its own.
    """
    chosen, share, *places = torch.stack([torch.rand(4, generator=generator) for generator in streams]).T[:, :, None]
    matrices: list[torch.Tensor] = []
    for side, place in zip(images.shape[2:], places, strict=True):
        least = max(1, math.floor(SMALLEST * side))
        size = torch.where(chosen < chance, least + (share * (side - least)).floor(), side)
        origins = ((torch.arange(side) - (place * (side - size + 1)).floor()) * side / size).floor()
        matrices.append((origins[:, None, :, None] == torch.arange(side)).float().to(images.device))
    return matrices[0] @ images @ matrices[1].mT


def smoothed(gradient: torch.Tensor, width: int) -> torch.Tensor:
    """TI-FGSM (Dong et al., 2019): a Gaussian that spans three standard deviations each way, with zeros outside."""
    return blurred(gradient, (width // 2) / 3, width // 2, repeat_edges=False)


def blurred(images: torch.Tensor, spread: float, radius: int, *, repeat_edges: bool) -> torch.Tensor:
    """Each channel under a Gaussian of that standard deviation, which is cut off at `radius` pixels."""
    line = (-0.5 * (torch.arange(-radius, radius + 1) / spread).square()).exp()
    line = (line / line.sum()).to(images.device)
    planes = functional.pad(images.flatten(0, 1)[:, None], (radius,) * 4, "replicate" if repeat_edges else "constant")
    return functional.conv2d(functional.conv2d(planes, line.view(1, 1, -1, 1)), line.view(1, 1, 1, -1)).view_as(images)
