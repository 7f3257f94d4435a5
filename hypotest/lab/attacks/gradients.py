"""Per-example losses, and their gradients with respect to the input pixels."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from hypotest.lab.user_errors import report_user_errors

Classify = Callable[[torch.Tensor], torch.Tensor]
"""Maps a batch of pixels to logits. The logits of an image must not depend on the other images."""


class LossAndGradient(NamedTuple):
    """Each image's loss, and the gradient of that loss with respect to the image."""

    losses: torch.Tensor
    gradient: torch.Tensor
    """Zero for an image whose gradient is not finite, and wherever the network is not differentiable."""


def attack_objective(logits: torch.Tensor, labels: torch.Tensor, loss_name: str = "cross_entropy") -> torch.Tensor:
    """Return each example's loss, for an attack to maximise.

    For "cw_margin" (Carlini and Wagner), the loss is the largest other logit minus the label's logit.

    For "cross_entropy", the loss is log((1 - p) / p), where p is the label's probability. The cross-entropy is an
    increasing function of this, so both have gradients in the same direction. The cross-entropy itself is avoided
    because its gradient contains the factor p - 1, which rounds to zero for a confident network. The attack would then
    fail, and the network would seem robust.

    If the labels are masks and the logits have the shape (examples, classes, height, width), each pixel gets a loss.
    """
    classes = torch.arange(logits.shape[1], device=logits.device)
    is_label = labels[:, None] == classes.view(-1, *[1] * (labels.dim() - 1))
    other_logits = logits.masked_fill(is_label, -torch.inf)
    rival_logit = other_logits.amax(1) if loss_name == "cw_margin" else other_logits.logsumexp(1)
    label_logit = (logits * is_label).sum(1)
    return rival_logit - label_logit


def compute_input_gradient(
    compute_losses: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, create_graph: bool = False
) -> LossAndGradient:
    """Return each image's loss and input gradient. If `create_graph` is true, the gradient is differentiable."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        losses = compute_losses(images)
        if not losses.requires_grad:
            return LossAndGradient(losses, torch.zeros_like(images))
        remedy = (
            "Make the network differentiable with respect to its inputs. Attacks need input gradients, and so does "
            'the measure "ligs" (local input gradient similarity).'
        )
        with report_user_errors("the network's backward pass", remedy):
            (gradient,) = torch.autograd.grad(losses.sum(), images, create_graph=create_graph, materialize_grads=True)
    is_finite = broadcast_per_example(gradient.detach().flatten(1).sum(1).isfinite(), gradient)
    return LossAndGradient(losses.detach(), gradient.masked_fill(~is_finite, 0))


def broadcast_per_example(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Reshape one value per example so that it broadcasts against the batch `like`."""
    return values.reshape(-1, *[1] * (like.dim() - 1))


def linf_norm(values: torch.Tensor) -> torch.Tensor:
    """Return the largest absolute value in each example."""
    return values.abs().flatten(1).amax(1)


def normalize_per_example(values: torch.Tensor, order: int = 2) -> torch.Tensor:
    """Scale each example to unit norm of the given order. An example that is all zeros stays zero.

    Each example is first divided by its largest absolute value, so that the squares cannot underflow.
    """
    scale = linf_norm(values.detach())
    values = values / broadcast_per_example(scale.masked_fill(scale == 0, 1), values)
    # Every norm is now 0 or at least 1, so the clamp only prevents a division by zero.
    norms = torch.linalg.vector_norm(values.flatten(1), order, dim=1).clamp_min(0.5)
    return values / broadcast_per_example(norms, values)
