"""Gradient ascent on the forget set's cross-entropy."""

import itertools

from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning import GradientAscent


def gradient_ascent(student: Student, options: GradientAscent) -> None:
    for batch in itertools.islice(student.batches(student.forget, "forget"), options.steps):
        student.descend(-student.loss(batch), options.lr)
