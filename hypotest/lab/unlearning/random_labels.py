"""Unlearning by random labels: fine-tune on the forget set with wrong labels.

The labels are drawn afresh for each batch and never equal the true label. Unlike gradient ascent, this minimises a loss
that is bounded below.
"""

import itertools
from collections.abc import Iterator

import torch

from hypotest.lab.randomness import stream
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Batch, Student
from hypotest.spec.unlearning.random_labels import RandomLabels


@forget.register
def random_labels(options: RandomLabels, student: Student) -> None:
    """Take SGD steps on batches whose forget-set images have wrong labels."""
    for batch in itertools.islice(mislabelled(student, options.retain_share), options.steps):
        student.descend(student.loss(batch), options.lr)


def mislabelled(student: Student, retain_share: float) -> Iterator[Batch]:
    """Yield batches without end, in which each forget-set image has a random wrong label."""
    generator = stream(student.seed, "unlearning/wrong labels")
    num_classes = student.data.outputs
    for (pixels, labels), num_forget in student.mixed_batches(retain_share):
        offsets = torch.randint(1, num_classes, (num_forget,), generator=generator).to(labels.device)
        wrong_labels = (labels[:num_forget] + offsets) % num_classes
        yield Batch(pixels, torch.cat([wrong_labels, labels[num_forget:]]))
