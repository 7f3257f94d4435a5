"""Unlearning by gradient ascent on the cross-entropy of the forget set.

This is the simplest baseline. It reverses the training objective and does nothing to protect the retain set.
"""

import itertools

from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.unlearning.gradient_ascent import GradientAscent


@apply_unlearning.register
def run_gradient_ascent(options: GradientAscent, context: UnlearningContext) -> None:
    """Take SGD steps that increase the loss on the forget set."""
    batches = context.iter_batches(context.forget_set, random_stream="forget")
    for batch in itertools.islice(batches, options.steps):
        context.take_sgd_step(-context.compute_loss(batch), options.lr)
