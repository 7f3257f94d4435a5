"""Saliency unlearning (SalUn; Fan et al., 2024).

This is unlearning by random labels in which only the salient weights are updated: those with the largest gradient on
the forget set. Freezing the other weights limits the damage to the retain set.
"""

import itertools

import torch

from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.random_labels import mislabelled
from hypotest.lab.unlearning.student import Gradients, Student
from hypotest.spec.unlearning.salun import Salun


@forget.register
def salun(options: Salun, student: Student) -> None:
    """Take SGD steps on mislabelled batches, updating only the salient weights."""
    masks = salient(student, options)
    for batch in itertools.islice(mislabelled(student, options.retain_share), options.steps):
        gradients = student.network.gradients(student.loss(batch))
        student.step({weight: gradient * masks[weight] for weight, gradient in gradients.items()}, options.lr)


def salient(student: Student, options: Salun) -> Gradients:
    """Return masks that select the `options.fraction` of weights with the largest gradient, ranked over all layers."""
    saliency = {weight: torch.zeros_like(weight) for weight in student.weights}
    for batch in student.once_through(student.forget, "saliency"):
        for weight, gradient in student.network.gradients(student.loss(batch)).items():
            saliency[weight] += gradient.abs() if options.saliency == "batches" else len(batch.labels) * gradient
    magnitudes = torch.cat([gradient.abs().flatten() for gradient in saliency.values()])
    ranks = magnitudes.argsort(descending=True, stable=True).argsort()
    masks = (ranks < round(options.fraction * len(ranks))).split([weight.numel() for weight in saliency])
    return {weight: mask.view(weight.shape) for weight, mask in zip(saliency, masks, strict=True)}
