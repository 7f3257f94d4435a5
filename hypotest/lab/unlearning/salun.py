"""SalUn (Fan et al., 2024): random wrong labels, learnt by the salient weights alone."""

import itertools

import torch

from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.random_labels import mislabelled
from hypotest.lab.unlearning.student import Gradients, Student
from hypotest.spec.unlearning.salun import Salun


@forget.register
def salun(options: Salun, student: Student) -> None:
    masks = salient(student, options)
    for batch in itertools.islice(mislabelled(student, options.retain_share), options.steps):
        gradients = student.network.gradients(student.loss(batch))
        student.step({weight: gradient * masks[weight] for weight, gradient in gradients.items()}, options.lr)


def salient(student: Student, options: Salun) -> Gradients:
    """A mask of that share of all weights, over all layers, whose gradient on the forget set is largest."""
    total = {weight: torch.zeros_like(weight) for weight in student.weights}
    for batch in student.once_through(student.forget, "saliency"):
        for weight, gradient in student.network.gradients(student.loss(batch)).items():
            total[weight] += gradient.abs() if options.saliency == "batches" else len(batch.labels) * gradient
    sizes = torch.cat([gradient.abs().flatten() for gradient in total.values()])
    ranks = sizes.argsort(descending=True, stable=True).argsort()
    chosen = (ranks < round(options.fraction * len(ranks))).split([weight.numel() for weight in total])
    return {weight: mask.view(weight.shape) for weight, mask in zip(total, chosen, strict=True)}
