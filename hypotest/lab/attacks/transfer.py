"""Techniques that help an attack transfer to other networks: input diversity and gradient smoothing."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

MIN_RESIZE_FRACTION = 0.9
"""The smallest fraction of its side length that `diversify_inputs` shrinks an image to."""


def diversify_inputs(images: torch.Tensor, probability: float, generators: Sequence[torch.Generator]) -> torch.Tensor:
    """Randomly shrink and pad images, as in DI-FGSM (Xie et al., 2019).

    With the given probability, an image is shrunk by nearest-neighbour sampling and padded with black. Both are done by
    multiplying with matrices of 0 and 1, so that each image of a batch can have its own size and offset.
    """
    draws = torch.stack([torch.rand(4, generator=generator) for generator in generators])
    # Four uniform numbers decide whether an image is changed, its new size, and its vertical and horizontal offset.
    # Each has the shape (images, 1).
    apply_draw, size_draw, *offset_draws = draws.T[:, :, None]
    matrices: list[torch.Tensor] = []
    for side_length, offset_draw in zip(images.shape[2:], offset_draws, strict=True):
        min_size = max(1, math.floor(MIN_RESIZE_FRACTION * side_length))
        size = torch.where(
            apply_draw < probability, min_size + (size_draw * (side_length - min_size)).floor(), side_length
        )
        offset = (offset_draw * (side_length - size + 1)).floor()
        input_positions = ((torch.arange(side_length) - offset) * side_length / size).floor()
        # Element [image, 0, i, j] is 1 if output pixel i copies input pixel j. Axis 1 broadcasts over the channels.
        matrices.append((input_positions[:, None, :, None] == torch.arange(side_length)).float().to(images.device))
    row_matrix, column_matrix = matrices[0], matrices[1]
    return row_matrix @ images @ column_matrix.mT


def smooth_gradient(gradient: torch.Tensor, kernel_size: int) -> torch.Tensor:
    """Blur a gradient as in TI-FGSM (Dong et al., 2019), with zero padding and a kernel of ±3 standard deviations."""
    radius = kernel_size // 2
    return gaussian_blur(gradient, std=radius / 3, radius=radius, repeat_edges=False)


def gaussian_blur(images: torch.Tensor, std: float, radius: int, *, repeat_edges: bool) -> torch.Tensor:
    """Blur each channel with a Gaussian kernel of standard deviation `std`, truncated at `radius` pixels."""
    kernel = (-0.5 * (torch.arange(-radius, radius + 1) / std).square()).exp()
    kernel = (kernel / kernel.sum()).to(images.device)
    # Each channel of each image is blurred as a separate one-channel image.
    planes = functional.pad(images.flatten(0, 1)[:, None], (radius,) * 4, "replicate" if repeat_edges else "constant")
    blurred_vertically = functional.conv2d(planes, kernel.view(1, 1, -1, 1))
    return functional.conv2d(blurred_vertically, kernel.view(1, 1, 1, -1)).view_as(images)
