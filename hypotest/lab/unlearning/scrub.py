"""SCRUB (Kurmanji et al., 2023), in the form that alternates ascent with distillation from the original."""

import itertools

from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning.scrub import Scrub


@forget.register
def scrub(options: Scrub, student: Student) -> None:
    original, retained = student.network.copy(), student.batches(student.retain, "retain")
    for batch in itertools.islice(student.batches(student.forget, "forget"), options.steps):
        student.descend(-student.loss(batch), options.lr)
        for kept in itertools.islice(retained, options.retain_steps):
            student.descend(student.divergence_from(original, kept.pixels, options.temperature), options.lr)
