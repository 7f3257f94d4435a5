"""A placebo for unlearning: forward passes without any weight update.

With the norm layers in train mode, the passes still update the running statistics. Any forgetting that this method
produces is due to those statistics alone, which makes it a control for the other methods.
"""

import itertools

import torch

from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.unlearning.forward_only import ForwardOnly


@apply_unlearning.register
@torch.no_grad()
def run_forward_only(options: ForwardOnly, context: UnlearningContext) -> None:
    """Pass batches through the network without changing its weights."""
    # Each batch has the fraction `retain_share` of its examples from the retain set, and the rest from the forget set.
    for batch, _ in itertools.islice(context.iter_mixed_batches(options.retain_share), options.steps):
        context.compute_outputs(batch.inputs)
