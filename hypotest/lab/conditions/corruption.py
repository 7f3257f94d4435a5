"""Common corruptions of a batch of images in [0, 1], at the five strengths that CIFAR-10-C gives each.

Unlike that set's files, the results are not rounded to 8 bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hypotest.lab.attacks.transfer import blurred
from hypotest.lab.conditions.kind import Means, Use, apply, check, digest_other_data, with_pixels
from hypotest.lab.data.splits import View
from hypotest.lab.randomness import each
from hypotest.lab.setting import Findings, Setting, require_pixels
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.conditions.kind import Step, behind_images
from hypotest.spec.errors import InputError
from hypotest.spec.splits import steps_of

Streams = Sequence[torch.Generator]


@apply.register
def corrupted(step: Corruption, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    """An image gets the same random numbers at every severity."""
    repeats = sum(isinstance(other, Corruption) and other.corruption == step.corruption for other in earlier)
    published = means.outside.corrupted(step, subject.data) if means.outside and step.path else None

    def change(images: View, ids: torch.Tensor) -> torch.Tensor:
        if step.path:
            assert published is not None and images.root.name == published.name
            return published.pixels(ids)
        streams = images.streams(subject.seed, f"{step.corruption} {repeats}", ids)
        return corrupt(images.source(images.root, ids), step.corruption, step.severity, streams)

    return with_pixels(subject, change)


@check.register
def _check(step: Corruption, setting: Setting, use: Use) -> Findings:
    require_pixels(setting, flat=step.corruption.endswith("_noise"))
    if not step.other_data:
        return
    splits = [*use.splits, *(split for later in use.later for split in later.splits)]
    if not all(other.changes == "labels" for other in behind_images(use.earlier)):
        raise InputError("the file's images would replace those that an earlier step has changed.", "Put it first.")
    if any(steps_of(split)[0] != "test" for split in splits):
        problem = "these files hold only test images, but a measure or a later step asks for training images."
        raise InputError(problem, 'Use splits of test, or remove "path" to have the images corrupted here.')
    if setting.corrupted(step.other_data).order(setting.data) is None:
        return
    if setting.by_example or any(part.examples for split in splits for part in steps_of(split)[1]):
        problem = "the data has its test images in another order than these files, so no image can be paired."
        raise InputError(problem, "Use the data set as it was published.", where=("path",))
    yield (
        "Its test images are in another order than those in the files of corrupted images. They are matched by class "
        "alone, so a part of the test split holds other images there."
    )


@digest_other_data.register
def _digest(step: Corruption, setting: Setting) -> str:
    assert step.other_data
    return setting.corrupted(step.other_data).digest


def corrupt(images: torch.Tensor, corruption: str, severity: int, streams: Streams) -> torch.Tensor:
    """`streams` hold a generator for each image."""
    function, strengths = _CORRUPTIONS[corruption]
    return function(images, strengths[severity - 1], streams).clamp(0, 1)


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
    """The diamond-square fractal on a torus, as (images, side, side) from 0 to 1.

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
