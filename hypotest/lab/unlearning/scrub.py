"""SCRUB (Kurmanji et al., 2023), in the form that alternates gradient ascent with distillation.

Each ascent step on the forget set is followed by steps that distil the original network on the retain set, which repair
the damage that the ascent does there.
"""

import itertools

from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning.scrub import Scrub


@apply_unlearning.register
def run_scrub(options: Scrub, student: Student) -> None:
    """Alternate one ascent step on the forget set with `retain_steps` distillation steps on the retain set."""
    original = student.network.copy()
    retain_batches = student.iter_batches(student.retain_set, "retain")
    for forget_batch in itertools.islice(student.iter_batches(student.forget_set, "forget"), options.steps):
        student.descend(-student.compute_loss(forget_batch), options.lr)
        for retain_batch in itertools.islice(retain_batches, options.retain_steps):
            student.descend(
                student.compute_distillation_loss(original, retain_batch.pixels, options.temperature), options.lr
            )
