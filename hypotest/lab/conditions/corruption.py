"""Common image corruptions (noise, blur, fog, contrast, brightness) at the five severities of CIFAR-10-C.

By default the corruptions are computed here, on images in [0, 1], with CIFAR-10-C's parameters. Unlike the published
files, the results are not rounded to 8 bits. A step with a `path` reads the published files instead.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hypotest.lab.attacks.transfer import gaussian_blur
from hypotest.lab.conditions.base import (
    StepContext,
    StepUsage,
    apply_step,
    hash_extra_data,
    validate_step,
    with_changed_inputs,
)
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext, require_pixels
from hypotest.lab.randomness import draw_per_example
from hypotest.spec.conditions.base import Step, steps_affecting_inputs
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from hypotest.spec.splits import parse_canonical_split

ImageGenerators = Sequence[torch.Generator]
"""One random generator for each image of a batch."""


@apply_step.register
def apply_corruption(
    step: Corruption, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with corrupted inputs. An image gets the same random numbers at every severity."""
    # If a condition applies the same corruption twice, the second one must get different random numbers.
    num_earlier_uses = sum(
        isinstance(earlier_step, Corruption) and earlier_step.corruption == step.corruption
        for earlier_step in earlier_steps
    )
    # `context.services` gives access to files and stored results. Here it reads the files under `path`.
    published_images = (
        context.services.load_corrupted_split(step, intervened_model.data) if context.services and step.path else None
    )

    def corrupt_batch(split_view: SplitView, ids: torch.Tensor) -> torch.Tensor:
        """Return the corrupted images for `ids`, which are positions in the whole training or test split."""
        if step.path:
            assert published_images is not None and split_view.whole_split.name == published_images.name
            return published_images.inputs(ids)
        generators = split_view.get_generators(intervened_model.seed, f"{step.corruption} {num_earlier_uses}", ids)
        images_after_earlier_steps = split_view.get_inputs(split_view.whole_split, ids)
        return corrupt(images_after_earlier_steps, step.corruption, step.severity, generators)

    return with_changed_inputs(intervened_model, corrupt_batch)


@validate_step.register
def _validate_corruption(step: Corruption, model_context: ModelContext, usage: StepUsage) -> CheckFindings:
    """Check that the data is images, and that any published files can stand in for the test split."""
    # Noise acts on each value alone, so it also suits images that are flattened into vectors.
    require_pixels(model_context, allow_any_shape=step.corruption.endswith("_noise"))
    published_file = step.extra_data  # The file PATH/CORRUPTION.npy, or None if the step has no `path`.
    if not published_file:
        return
    splits = list(usage.splits)
    for later_step in usage.later_steps:
        splits.extend(later_step.splits)
    inputs_were_changed = any(other.modified_part != "labels" for other in steps_affecting_inputs(usage.earlier_steps))
    if inputs_were_changed:
        raise InputError(
            "this corruption reads its images from files, so it would discard the changes that an earlier step has "
            "made to the images.",
            "Make the corruption the first step of the condition.",
            code="corruption_not_first",
        )
    if any(parse_canonical_split(split).whole_split != "test" for split in splits):
        raise InputError(
            "the files of corrupted images contain only test images, but a measure or a later step needs training "
            "images.",
            'Use only splits of the test data, or remove "path" so that hypotest corrupts the images itself.',
            code="corrupted_files_test_only",
        )
    positions_in_file = model_context.open_corrupted_file(published_file).find_matching_positions(model_context.data)
    if positions_in_file is None:  # The files have the images in the order of the test split.
        return
    # A split that is defined with `examples` chooses its images by their positions.
    selects_by_position = any(
        selection.examples for split in splits for selection in parse_canonical_split(split).selections
    )
    # `paired_by_example` means that the analysis pairs each image's score in one trial with its score in another.
    if model_context.paired_by_example or selects_by_position:
        raise InputError(
            "the data's test images are in a different order from the files of corrupted images, so an image cannot "
            "be paired with its corrupted version.",
            "Use a copy of the data set that has the test images in their published order.",
            code="corrupted_order_mismatch",
            where=("path",),
        )
    yield Note(
        "corrupted_order_differs",
        "The test images are in a different order from the files of corrupted images, so they can be matched only by "
        "class. A subset of the test split may therefore contain different images under the corruption.",
    )


@hash_extra_data.register
def _hash_corrupted_file(step: Corruption, model_context: ModelContext) -> str:
    assert step.extra_data
    return model_context.open_corrupted_file(step.extra_data).digest


def corrupt(images: torch.Tensor, corruption: str, severity: int, generators: ImageGenerators) -> torch.Tensor:
    """Return a batch of images corrupted at a severity from 1 to 5. Each image has its own generator."""
    function, strengths = _CORRUPTIONS[corruption]
    return function(images, strengths[severity - 1], generators).clamp(0, 1)


def _gaussian_noise(images: torch.Tensor, std: float, generators: ImageGenerators) -> torch.Tensor:
    return images + std * draw_per_example(generators, torch.randn, images)


def _shot_noise(images: torch.Tensor, photons: float, generators: ImageGenerators) -> torch.Tensor:
    """Add Poisson noise, where `photons` is the mean count of a white pixel. NaN pixels stay NaN."""
    rates = (images.cpu() * photons).nan_to_num(0).clamp_min(0)
    counts = torch.stack([torch.poisson(rate, generator) for rate, generator in zip(rates, generators, strict=True)])
    return counts.to(images.device) / photons + 0 * images  # Adding `0 * images` restores the NaNs.


def _impulse_noise(images: torch.Tensor, fraction: float, generators: ImageGenerators) -> torch.Tensor:
    """Set a fraction of the values to 0 or 1 with equal probability, independently in each channel."""
    draws = draw_per_example(generators, torch.rand, images)
    return images.masked_fill(draws < fraction / 2, 0).masked_fill(draws >= 1 - fraction / 2, 1)


def _gaussian_blur(images: torch.Tensor, std: float, _: ImageGenerators) -> torch.Tensor:
    radius = int(4 * std + 0.5)  # The kernel ends at four standard deviations.
    return gaussian_blur(images, std, radius, repeat_edges=True)


def _fog(images: torch.Tensor, strength: tuple[float, float], generators: ImageGenerators) -> torch.Tensor:
    thickness, decay = strength
    height, width = images.shape[2:]
    fractal_size = max(2, 1 << (max(height, width) - 1).bit_length())  # The next power of two.
    clouds = _plasma_fractal(fractal_size, decay, generators)[:, None, :height, :width]
    brightest = images.amax((1, 2, 3), keepdim=True)
    return (images + thickness * clouds.to(images.device)) * brightest / (brightest + thickness)


def _plasma_fractal(size: int, decay: float, generators: ImageGenerators) -> torch.Tensor:
    """Return diamond-square fractals on a torus, with shape (images, size, size) and values from 0 to 1.

    The grid starts as a single point, and each round doubles its resolution. The new points, at the centres and on the
    edges of the old squares, get the mean of their four neighbours plus a random bump. Each round divides the size of
    the bumps by the square of `decay`, as in CIFAR-10-C.
    """
    draws = 2 * draw_per_example(generators, torch.rand, torch.empty(0, size, size)) - 1
    grid, roughness = torch.zeros(len(generators), 1, 1), 1.0
    while grid.shape[1] < size:
        stride = size // grid.shape[1] // 2
        bumps = roughness * draws[:, ::stride, ::stride]
        below, right = grid.roll(-1, 1), grid.roll(-1, 2)
        centres = (grid + below + right + below.roll(-1, 2)) / 4 + bumps[:, 1::2, 1::2]
        finer = torch.empty_like(bumps)
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = grid, centres
        finer[:, ::2, 1::2] = (grid + right + centres + centres.roll(1, 1)) / 4 + bumps[:, ::2, 1::2]
        finer[:, 1::2, ::2] = (grid + below + centres + centres.roll(1, 2)) / 4 + bumps[:, 1::2, ::2]
        grid = finer
        roughness = roughness / decay**2
    grid = grid - grid.amin((1, 2), keepdim=True)
    return grid / grid.amax((1, 2), keepdim=True)


def _contrast(images: torch.Tensor, factor: float, _: ImageGenerators) -> torch.Tensor:
    channel_means = images.mean((2, 3), keepdim=True)
    return (images - channel_means) * factor + channel_means


def _brightness(images: torch.Tensor, increase: float, _: ImageGenerators) -> torch.Tensor:
    """Increase the HSV value (the largest channel) while keeping hue and saturation. Black becomes grey."""
    value = images.amax(1, keepdim=True)
    return (images / value).masked_fill(value == 0, 1) * (value + increase).clamp_max(1)


_CORRUPTIONS: dict[str, tuple[Callable[[torch.Tensor, Any, ImageGenerators], torch.Tensor], Sequence[Any]]] = {
    "gaussian_noise": (_gaussian_noise, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (_shot_noise, (500, 250, 100, 75, 50)),
    "impulse_noise": (_impulse_noise, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "gaussian_blur": (_gaussian_blur, (0.4, 0.6, 0.7, 0.8, 1.0)),
    "fog": (_fog, ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))),
    "contrast": (_contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "brightness": (_brightness, (0.05, 0.1, 0.15, 0.2, 0.3)),
}
"""For each corruption, its function and the function's parameter at each of the five severities."""
