"""Losses of single images, and their gradients in the pixels."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from hypotest.lab.user_code import user_code

Classify = Callable[[torch.Tensor], torch.Tensor]
"""A function from pixels to outputs. An image's outputs depend on no other image."""


class Slope(NamedTuple):
    losses: torch.Tensor
    gradient: torch.Tensor
    """Zero for an image on which it is not finite, and where the network lets no gradient through."""


def loss_of(logits: torch.Tensor, labels: torch.Tensor, kind: str = "cross_entropy") -> torch.Tensor:
    """The best other output less the label's (CW), or the log-odds against the label.

    The cross-entropy is the softplus of those log-odds, so its gradient has the same direction. But it is computed as
    p - y, which loses the label's term once p rounds to 1: a confident network would seem robust.
    """
    is_label = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    others = logits.masked_fill(is_label, -torch.inf)
    return (others.amax(1) if kind == "cw_margin" else others.logsumexp(1)) - (logits * is_label).sum(1)


def slope(losses_of: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, graph: bool = False) -> Slope:
    """Each image's loss, and its gradient in the pixels. With `graph`, the gradient can itself be differentiated."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        losses = losses_of(images)
        if not losses.requires_grad:
            return Slope(losses, torch.zeros_like(images))
        with user_code("the network's backward pass", "Attacks and LIGS need its gradient in the pixels."):
            (gradient,) = torch.autograd.grad(losses.sum(), images, create_graph=graph, materialize_grads=True)
    is_finite = per_image(gradient.detach().flatten(1).sum(1).isfinite(), gradient)
    return Slope(losses.detach(), gradient.masked_fill(~is_finite, 0))


def per_image(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """One value an image, shaped to go with its pixels."""
    return values.reshape(-1, *[1] * (like.dim() - 1))


def largest(values: torch.Tensor) -> torch.Tensor:
    return values.abs().flatten(1).amax(1)


def unit(values: torch.Tensor, order: int = 2) -> torch.Tensor:
    """Each image's values over their norm, or zeros. They are first brought near 1, where squares cannot underflow."""
    size = largest(values.detach())
    values = values / per_image(size.masked_fill(size == 0, 1), values)
    return values / per_image(torch.linalg.vector_norm(values.flatten(1), order, 1).clamp_min(0.5), values)
