"""Projected-gradient unlearning (Hoang et al., 2024).

This is gradient ascent on the forget set, restricted so that it barely changes the activations of retained images.

For each convolution, the method collects the input patches of retained images and finds their leading principal
directions: enough of them to hold a given fraction of the patches' energy, which is their total squared norm. These
directions span the "protected" subspace. The component of the kernel's gradient in that subspace is removed.
"""

import functools
import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from hypotest.lab.models.inspection.hooks import first_tensor, wrap_forward
from hypotest.lab.randomness import make_generator
from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.errors import InputError
from hypotest.spec.unlearning.projected_ascent import ProjectedAscent

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


@apply_unlearning.register
def run_projected_ascent(options: ProjectedAscent, context: UnlearningContext) -> None:
    """Take ascent steps with projected gradients for convolution kernels, and plain gradients for other weights."""
    projectors = compute_subspace_projectors(context, options)
    for batch in itertools.islice(context.iter_batches(context.forget_set, random_stream="forget"), options.steps):
        gradients = context.network.gradients(-context.compute_loss(batch))
        for weight in projectors.keys() & gradients.keys():
            projector = projectors[weight]
            # The shape is (groups, kernels in a group, d), where d is the size of an input patch.
            rows = gradients[weight].reshape(len(projector), -1, projector.shape[-1])
            gradients[weight] = (rows - rows @ projector).view(weight.shape)
        context.apply_gradients(gradients, options.lr)


@torch.no_grad()
def compute_subspace_projectors(
    context: UnlearningContext, options: ProjectedAscent
) -> dict[torch.Tensor, torch.Tensor]:
    """Return the projector onto the protected subspace of each convolution, keyed by its weight.

    The subspace has the fewest directions that hold the fraction `options.energy` of the input patches' energy. A
    projector has the shape (groups, d, d), where d is the size of an input patch. The patches are collected with the
    original network in eval mode, even if the option `norm_mode` puts the norm layers in train mode for unlearning.
    """
    gram_matrices: dict[torch.Tensor, torch.Tensor] = {}

    def record_inputs(
        layer: Convolution, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        inputs = first_tensor(args, kwargs)
        assert inputs is not None
        for chunk in inputs.split(8):  # Patches take many times the memory of their images.
            patches = _extract_patches(layer, chunk)
            gram_matrices[layer.weight] = gram_matrices.get(layer.weight, 0) + patches.mT @ patches
        return forward(*args, **kwargs)

    context.network.module.eval()
    with ExitStack() as stack:
        for layer in context.network.module.modules():
            if isinstance(layer, Convolution) and isinstance(layer.weight, nn.Parameter):
                stack.enter_context(wrap_forward(layer, functools.partial(record_inputs, layer)))
        split_view = context.retain_set
        max_examples_per_class = options.per_class
        if max_examples_per_class:
            split_view = split_view.sample_per_class(
                max_examples_per_class, make_generator(context.seed, "unlearning/subspace")
            )
        for batch in context.iter_epoch(
            split_view, random_stream="subspace", max_examples=options.images, augment=False
        ):
            context.network(batch.inputs)
    context.apply_norm_mode()
    if not gram_matrices:
        raise InputError(
            "projected_ascent acts on convolutions, but the network has none whose weight is an ordinary parameter.",
            "Use gradient_ascent instead, which does the same on such a network.",
            code="no_convolutions",
        )
    protected_layers = list(gram_matrices.items())  # In the order of each layer's first call.
    if not options.stem:  # The first convolution, the stem, is protected only if the plan asks for it.
        protected_layers = protected_layers[1:]
    return {weight: _build_projector(gram_matrix, options.energy) for weight, gram_matrix in protected_layers}


def _extract_patches(layer: Convolution, inputs: torch.Tensor) -> torch.Tensor:
    """Return the input patches that a convolution multiplies with its kernels, with shape (groups, positions, d).

    The last axis is ordered like a flattened kernel. Convolving with one-hot kernels does what `unfold` does, for any
    number of dimensions.
    """
    kernel_numel, dimensions = math.prod(layer.kernel_size), len(layer.kernel_size)
    channels = inputs.flatten(0, 1)[:, None]  # Each channel becomes an image of its own.
    padding = layer.padding
    if layer.padding_mode != "zeros":
        channels = functional.pad(channels, layer._reversed_padding_repeated_twice, layer.padding_mode)
        padding = (0,) * dimensions
    one_hot_kernels = torch.eye(kernel_numel).view(kernel_numel, 1, *layer.kernel_size).to(inputs.device)
    convolve = getattr(functional, f"conv{dimensions}d")
    patches: torch.Tensor = convolve(
        channels, one_hot_kernels, stride=layer.stride, padding=padding, dilation=layer.dilation
    )
    # From (images, groups, d, positions) to (groups, images * positions, d).
    patches = patches.reshape(len(inputs), layer.groups, kernel_numel * layer.weight.shape[1], -1)
    return patches.permute(1, 0, 3, 2).flatten(1, 2)


def _build_projector(gram_matrix: torch.Tensor, energy: float) -> torch.Tensor:
    """Return the projector onto the leading eigenvectors whose eigenvalues make up the fraction `energy`."""
    if not gram_matrix.isfinite().all():
        return torch.full_like(gram_matrix, math.nan)
    eigenvalues, eigenvectors = torch.linalg.eigh(gram_matrix.cpu().double())
    eigenvalues = eigenvalues.clamp_min(0)
    # The eigenvalues are in ascending order, so the unprotected directions come first.
    # The 1e-7 leaves directions unprotected whose eigenvalues are zero but for rounding error, even if `energy` is 1.
    unprotected_fraction = 1 - energy + 1e-7
    is_protected = eigenvalues.cumsum(1) > unprotected_fraction * eigenvalues.sum(1, keepdim=True)
    projector: torch.Tensor = (eigenvectors * is_protected[:, None]) @ eigenvectors.mT
    return projector.float().to(gram_matrix.device)
