"""The placebo. Whatever it makes a network forget is in the running statistics alone."""

import itertools

import torch

from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning import ForwardOnly


@torch.no_grad()
def forward_only(student: Student, options: ForwardOnly) -> None:
    for batch in itertools.islice(student.batches(student.forget, "forget"), options.steps):
        student.outputs(batch.pixels)
