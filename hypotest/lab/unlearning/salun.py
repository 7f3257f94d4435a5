"""Saliency unlearning (SalUn; Fan et al., 2024).

This is unlearning by random labels in which only the salient weights are updated: those with the largest gradient on
the forget set. Freezing the other weights limits the damage to the retain set.
"""

import itertools

import torch

from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import Gradients, UnlearningContext
from hypotest.lab.unlearning.random_labels import iter_mislabelled_batches
from hypotest.spec.unlearning.salun import Salun


@apply_unlearning.register
def run_salun(options: Salun, context: UnlearningContext) -> None:
    """Take SGD steps on mislabelled batches, updating only the salient weights."""
    masks = compute_saliency_masks(context, options)
    for batch in itertools.islice(iter_mislabelled_batches(context, options.retain_share), options.steps):
        gradients = context.network.gradients(context.compute_loss(batch))
        context.apply_gradients(
            {weight: gradient * masks[weight] for weight, gradient in gradients.items()}, options.lr
        )


def compute_saliency_masks(context: UnlearningContext, options: Salun) -> Gradients:
    """Return a boolean mask for each weight tensor, in a dict of the same form as the gradients.

    The masks select the `options.fraction` of weights with the largest gradient, ranked over all layers together.
    """
    saliency = {weight: torch.zeros_like(weight) for weight in context.weights}
    for batch in context.iter_epoch(context.forget_set, random_stream="saliency"):
        for weight, gradient in context.network.gradients(context.compute_loss(batch)).items():
            # With `saliency: batches`, add up the absolute gradients of the batches. With `saliency: whole`, add up
            # their signed gradients, weighted by batch size, which gives the gradient on the whole forget set.
            saliency[weight] += gradient.abs() if options.saliency == "batches" else len(batch.labels) * gradient
    magnitudes = torch.cat([gradient.abs().flatten() for gradient in saliency.values()])
    ranks = magnitudes.argsort(descending=True, stable=True).argsort()
    is_salient = ranks < round(options.fraction * len(ranks))
    masks = is_salient.split([weight.numel() for weight in saliency])
    return {weight: mask.view(weight.shape) for weight, mask in zip(saliency, masks, strict=True)}
