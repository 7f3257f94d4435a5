"""Gradient ascent on the forget set's cross-entropy."""

import itertools

from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning.gradient_ascent import GradientAscent


@forget.register
def gradient_ascent(options: GradientAscent, student: Student) -> None:
    for batch in itertools.islice(student.batches(student.forget, "forget"), options.steps):
        student.descend(-student.loss(batch), options.lr)
