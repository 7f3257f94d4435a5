"""Projected-gradient unlearning (Hoang et al., 2024): ascent that spares what retained images excite."""

import functools
import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.models.inspection.tapping import around_forward, first_tensor
from hypotest.lab.randomness import stream
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.errors import InputError
from hypotest.spec.unlearning.projected_ascent import ProjectedAscent

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


@forget.register
def projected_ascent(options: ProjectedAscent, student: Student) -> None:
    """The gradients of other weights than the convolutions' kernels stay as they are."""
    projectors = protected(student, options)
    for batch in itertools.islice(student.batches(student.forget, "forget"), options.steps):
        gradients = student.network.gradients(-student.loss(batch))
        for weight in projectors.keys() & gradients.keys():
            rows = gradients[weight].reshape(len(projectors[weight]), -1, projectors[weight].shape[-1])
            gradients[weight] = (rows - rows @ projectors[weight]).view(weight.shape)
        student.step(gradients, options.lr)


@torch.no_grad()
def protected(student: Student, options: ProjectedAscent) -> dict[torch.Tensor, torch.Tensor]:
    """For each kernel, (groups, d, d): the projector on the fewest directions that hold `energy` of its inputs.

    The inputs are those of the original in eval mode, whatever the norm mode.
    """
    products: dict[torch.Tensor, torch.Tensor] = {}

    def note(layer: Convolution, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        inputs = first_tensor(args, kwargs)
        assert inputs is not None
        for part in inputs.split(8):  # patches take many times the memory of their images
            patches = _patches(layer, part)
            products[layer.weight] = products.get(layer.weight, 0) + patches.mT @ patches
        return forward(*args, **kwargs)

    student.network.module.eval()
    with ExitStack() as stack:
        for layer in student.network.module.modules():
            if isinstance(layer, Convolution) and isinstance(layer.weight, nn.Parameter):
                stack.enter_context(around_forward(layer, functools.partial(note, layer)))
        images = student.retain
        if options.per_class:
            images = images.at_most(options.per_class, stream(student.seed, "unlearning/subspace"))
        for batch in student.once_through(images, "subspace", options.images, plain=True):
            student.network(batch.pixels)
    student.enter_mode()
    if not products:
        problem = "projected_ascent protects convolutions, and this network has none with a plain weight."
        raise InputError(problem, "Use gradient_ascent, which is the same here.")
    chosen = list(products.items())[0 if options.stem else 1 :]  # they are in the order of their first calls
    return {weight: _projector(product, options.energy) for weight, product in chosen}


def _patches(layer: Convolution, inputs: torch.Tensor) -> torch.Tensor:
    """All that a group's kernels are multiplied with, as (groups, positions, d) in the order of their own values."""
    size, dimensions = math.prod(layer.kernel_size), len(layer.kernel_size)
    channels, padding = inputs.flatten(0, 1)[:, None], layer.padding
    if layer.padding_mode != "zeros":
        channels, padding = (
            functional.pad(channels, layer._reversed_padding_repeated_twice, layer.padding_mode),
            (0,) * dimensions,
        )
    picks = torch.eye(size).view(size, 1, *layer.kernel_size).to(inputs.device)
    convolve = getattr(functional, f"conv{dimensions}d")
    found: torch.Tensor = convolve(channels, picks, None, layer.stride, padding, layer.dilation)
    return found.reshape(len(inputs), layer.groups, size * layer.weight.shape[1], -1).permute(1, 0, 3, 2).flatten(1, 2)


def _projector(products: torch.Tensor, energy: float) -> torch.Tensor:
    if not products.isfinite().all():
        return torch.full_like(products, math.nan)
    values, vectors = torch.linalg.eigh(products.cpu().double())
    values = values.clamp_min(0)
    # The values ascend, so the directions that are left free come first.
    kept = values.cumsum(1) > (1 - energy + 1e-7) * values.sum(1, keepdim=True)
    projector: torch.Tensor = (vectors * kept[:, None]) @ vectors.mT
    return projector.float().to(products.device)
