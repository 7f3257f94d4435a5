"""SalUn (Fan et al., 2024): random wrong labels, learnt by the salient weights alone."""

import itertools

import torch

from hypotest.lab.randomness import stream
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Batch, Gradients, Student
from hypotest.spec.unlearning.salun import Salun


@forget.register
def salun(options: Salun, student: Student) -> None:
    masks, generator = salient(student, options.fraction), stream(student.seed, "unlearning/wrong labels")
    classes = student.data.outputs
    for pixels, labels in itertools.islice(student.batches(student.forget, "forget"), options.steps):
        wrong = (labels + torch.randint(1, classes, labels.shape, generator=generator).to(labels.device)) % classes
        gradients = student.network.gradients(student.loss(Batch(pixels, wrong)))
        student.step({weight: gradient * masks[weight] for weight, gradient in gradients.items()}, options.lr)


def salient(student: Student, fraction: float) -> Gradients:
    """A mask of that share of all weights, over all layers, whose gradient on the whole forget set is largest."""
    total = {weight: torch.zeros_like(weight) for weight in student.weights}
    for batch in student.once_through(student.forget, "saliency"):
        for weight, gradient in student.network.gradients(student.loss(batch)).items():
            total[weight] += len(batch.labels) * gradient
    sizes = torch.cat([gradient.abs().flatten() for gradient in total.values()])
    ranks = sizes.argsort(descending=True, stable=True).argsort()
    chosen = (ranks < round(fraction * len(ranks))).split([weight.numel() for weight in total])
    return {weight: mask.view(weight.shape) for weight, mask in zip(total, chosen, strict=True)}
