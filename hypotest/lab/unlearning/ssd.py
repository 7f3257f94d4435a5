"""Selective synaptic dampening (SSD; Foster et al., 2024).

SSD needs no training. It estimates each weight's importance, as the diagonal of the Fisher information, on the forget
set and on all the data. A weight that is much more important to the forget set is scaled down by the ratio of the two.
"""

import dataclasses

import torch

from hypotest.lab.data.splits import SplitView
from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import Gradients, UnlearningContext
from hypotest.spec.unlearning.ssd import Ssd


@apply_unlearning.register
def run_ssd(options: Ssd, context: UnlearningContext) -> None:
    """Dampen the weights that are specific to the forget set.

    A weight is selected if its importance to the forget set is more than `options.select` times its overall importance.
    It is then multiplied by `min(1, options.dampen * overall importance / forget importance)`.

    The two importances take one pass each. Their order is an option (`forget_pass`) because, in train mode, each pass
    updates the norm layers' running statistics, which therefore end up closest to the images that are passed last.
    """
    all_examples = dataclasses.replace(
        context.forget_set, ids=torch.cat([context.forget_set.ids, context.retain_set.ids])
    )
    if options.forget_pass == "first":
        forget_fisher = estimate_fisher(context, context.forget_set)
        overall_fisher = estimate_fisher(context, all_examples)
    else:
        overall_fisher = estimate_fisher(context, all_examples)
        forget_fisher = estimate_fisher(context, context.forget_set)
    for weight in context.weights:
        factor = (options.dampen * overall_fisher[weight] / forget_fisher[weight]).clamp_max(1)
        is_selected = forget_fisher[weight] > options.select * overall_fisher[weight]
        weight.detach().mul_(torch.where(is_selected, factor, 1))


def estimate_fisher(context: UnlearningContext, split_view: SplitView) -> Gradients:
    """Estimate the diagonal Fisher information as the mean squared batch gradient, as the method's authors do.

    The result maps each weight to a tensor of its shape, as a set of gradients does.
    """
    squared_gradient_sums = {weight: torch.zeros_like(weight) for weight in context.weights}
    num_batches = 0
    for batch in context.iter_epoch(split_view, random_stream="fisher"):
        num_batches += 1
        for weight, gradient in context.network.gradients(context.compute_loss(batch)).items():
            squared_gradient_sums[weight] += gradient.square()
    return {weight: squares / num_batches for weight, squares in squared_gradient_sums.items()}
