"""The placebo. Whatever it makes a network forget is in the running statistics alone."""

import itertools

import torch

from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning.forward_only import ForwardOnly


@forget.register
@torch.no_grad()
def forward_only(options: ForwardOnly, student: Student) -> None:
    for batch, _ in itertools.islice(student.mixed_batches(options.retain_share), options.steps):
        student.outputs(batch.pixels)
