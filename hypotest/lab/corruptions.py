"""Common corruptions of a batch of images in [0, 1], at the five strengths that CIFAR-10-C gives each.

Unlike that set's files, the results are not rounded to 8 bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from hypotest.lab.randomness import each

Streams = Sequence[torch.Generator]


def corrupt(images: torch.Tensor, corruption: str, severity: int, streams: Streams) -> torch.Tensor:
    """`streams` hold a generator for each image."""
    function, strengths = _CORRUPTIONS[corruption]
    return function(images, strengths[severity - 1], streams).clamp(0, 1)


def blurred(images: torch.Tensor, spread: float, radius: int, *, repeat_edges: bool) -> torch.Tensor:
    """Each channel under a Gaussian of that standard deviation, which is cut off at `radius` pixels."""
    line = (-0.5 * (torch.arange(-radius, radius + 1) / spread).square()).exp()
    line = (line / line.sum()).to(images.device)
    planes = functional.pad(images.flatten(0, 1)[:, None], (radius,) * 4, "replicate" if repeat_edges else "constant")
    return functional.conv2d(functional.conv2d(planes, line.view(1, 1, -1, 1)), line.view(1, 1, 1, -1)).view_as(images)


def _gaussian_noise(images: torch.Tensor, spread: float, streams: Streams) -> torch.Tensor:
    return images + spread * each(streams, torch.randn, images)


def _shot_noise(images: torch.Tensor, photons: float, streams: Streams) -> torch.Tensor:
    """`photons` reach a white pixel, on average. A pixel that is not a number stays so."""
    rates = (images.cpu() * photons).nan_to_num(0).clamp_min(0)
    counts = torch.stack([torch.poisson(rate, generator) for rate, generator in zip(rates, streams, strict=True)])
    return counts.to(images.device) / photons + 0 * images


def _impulse_noise(images: torch.Tensor, share: float, streams: Streams) -> torch.Tensor:
    """That share of the values, channel by channel, becomes 0 or 1 alike."""
    draws = each(streams, torch.rand, images)
    return images.masked_fill(draws < share / 2, 0).masked_fill(draws >= 1 - share / 2, 1)


def _gaussian_blur(images: torch.Tensor, spread: float, _: Streams) -> torch.Tensor:
    return blurred(images, spread, int(4 * spread + 0.5), repeat_edges=True)


def _fog(images: torch.Tensor, strength: tuple[float, float], streams: Streams) -> torch.Tensor:
    (thickness, decay), (height, width) = strength, images.shape[2:]
    clouds = _plasma(max(2, 1 << (max(height, width) - 1).bit_length()), decay, streams)[:, None, :height, :width]
    brightest = images.amax((1, 2, 3), keepdim=True)
    return (images + thickness * clouds.to(images.device)) * brightest / (brightest + thickness)


def _plasma(side: int, decay: float, streams: Streams) -> torch.Tensor:
    """(images, side, side) from 0 to 1: the diamond-square fractal on a torus.

    Each halving of the grid divides the roughness by the square of `decay`, as in CIFAR-10-C.
    """
    draws = 2 * each(streams, torch.rand, torch.empty(0, side, side)) - 1
    grid, roughness = torch.zeros(len(streams), 1, 1), 1.0
    while (size := grid.shape[1]) < side:
        bumps = roughness * draws[:, :: side // size // 2, :: side // size // 2]
        below, right = grid.roll(-1, 1), grid.roll(-1, 2)
        centres = (grid + below + right + below.roll(-1, 2)) / 4 + bumps[:, 1::2, 1::2]
        finer = torch.empty_like(bumps)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = grid, centres
        finer[:, ::2, 1::2] = (grid + right + centres + centres.roll(1, 1)) / 4 + bumps[:, ::2, 1::2]
        finer[:, 1::2, ::2] = (grid + below + centres + centres.roll(1, 2)) / 4 + bumps[:, 1::2, ::2]
        grid, roughness = finer, roughness / decay**2
    grid = grid - grid.amin((1, 2), keepdim=True)
    return grid / grid.amax((1, 2), keepdim=True)


def _contrast(images: torch.Tensor, factor: float, _: Streams) -> torch.Tensor:
    means = images.mean((2, 3), keepdim=True)
    return (images - means) * factor + means


def _brightness(images: torch.Tensor, added: float, _: Streams) -> torch.Tensor:
    """Raises HSV's value, the largest channel, and keeps hue and saturation. Black turns grey."""
    value = images.amax(1, keepdim=True)
    return (images / value).masked_fill(value == 0, 1) * (value + added).clamp_max(1)


_CORRUPTIONS: dict[str, tuple[Callable[[torch.Tensor, Any, Streams], torch.Tensor], Sequence[Any]]] = {
    "gaussian_noise": (_gaussian_noise, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (_shot_noise, (500, 250, 100, 75, 50)),
    "impulse_noise": (_impulse_noise, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "gaussian_blur": (_gaussian_blur, (0.4, 0.6, 0.7, 0.8, 1.0)),
    "fog": (_fog, ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))),
    "contrast": (_contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "brightness": (_brightness, (0.05, 0.1, 0.15, 0.2, 0.3)),
}
