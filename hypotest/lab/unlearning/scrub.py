"""SCRUB (Kurmanji et al., 2023), in the form that alternates gradient ascent with distillation.

Each ascent step on the forget set is followed by steps that distil the original network on the retain set, which repair
the damage that the ascent does there.
"""

import itertools

from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.unlearning.scrub import Scrub


@apply_unlearning.register
def run_scrub(options: Scrub, context: UnlearningContext) -> None:
    """Alternate one ascent step on the forget set with `retain_steps` distillation steps on the retain set."""
    original = context.network.copy()
    retain_batches = context.iter_batches(context.retain_set, random_stream="retain")
    for forget_batch in itertools.islice(
        context.iter_batches(context.forget_set, random_stream="forget"), options.steps
    ):
        context.take_sgd_step(-context.compute_loss(forget_batch), options.lr)
        for retain_batch in itertools.islice(retain_batches, options.retain_steps):
            context.take_sgd_step(
                context.compute_distillation_loss(original, retain_batch.inputs, options.temperature), options.lr
            )
