"""Random relabelling: descent towards wrong labels on the forget set."""

import itertools
from collections.abc import Iterator

import torch

from hypotest.lab.randomness import stream
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Batch, Student
from hypotest.spec.unlearning.random_labels import RandomLabels


@forget.register
def random_labels(options: RandomLabels, student: Student) -> None:
    for batch in itertools.islice(mislabelled(student, options.retain_share), options.steps):
        student.descend(student.loss(batch), options.lr)


def mislabelled(student: Student, retain_share: float) -> Iterator[Batch]:
    """Batches in which each image of the forget set has one of the other labels."""
    generator, classes = stream(student.seed, "unlearning/wrong labels"), student.data.outputs
    for (pixels, labels), size in student.mixed_batches(retain_share):
        wrong = (labels[:size] + torch.randint(1, classes, (size,), generator=generator).to(labels.device)) % classes
        yield Batch(pixels, torch.cat([wrong, labels[size:]]))
