"""Unlearning by random labels: fine-tune on the forget set with wrong labels.

The labels are drawn afresh for each batch and never equal the true label. Unlike gradient ascent, this minimises a loss
that is bounded below.
"""

import itertools
from collections.abc import Iterator

import torch

from hypotest.lab.randomness import make_generator
from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import LabelledBatch, UnlearningContext
from hypotest.spec.unlearning.random_labels import RandomLabels


@apply_unlearning.register
def run_random_labels(options: RandomLabels, context: UnlearningContext) -> None:
    """Take SGD steps on batches whose forget-set images have wrong labels."""
    for batch in itertools.islice(iter_mislabelled_batches(context, options.retain_share), options.steps):
        context.take_sgd_step(context.compute_loss(batch), options.lr)


def iter_mislabelled_batches(context: UnlearningContext, retain_share: float) -> Iterator[LabelledBatch]:
    """Yield batches without end, in which each forget-set image has a random wrong label.

    The forget-set images come first in a batch. The rest, a fraction `retain_share` of the batch, come from the retain
    set and keep their labels.
    """
    generator = make_generator(context.seed, "unlearning/wrong labels")
    num_classes = context.data.num_outputs
    for (inputs, labels), num_forget in context.iter_mixed_batches(retain_share):
        offsets = torch.randint(1, num_classes, (num_forget,), generator=generator).to(labels.device)
        wrong_labels = (labels[:num_forget] + offsets) % num_classes
        yield LabelledBatch(inputs, torch.cat([wrong_labels, labels[num_forget:]]))
