"""Selective synaptic dampening (Foster et al., 2024)."""

import dataclasses

import torch

from hypotest.lab.data.splits import View
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Gradients, Student
from hypotest.spec.unlearning.ssd import Ssd


@forget.register
def ssd(options: Ssd, student: Student) -> None:
    """In train mode, the running statistics lean towards the images that are passed last."""
    everything = dataclasses.replace(student.forget, ids=torch.cat([student.forget.ids, student.retain.ids]))
    if options.forget_pass == "first":
        forgotten, overall = fisher(student, student.forget), fisher(student, everything)
    else:
        overall, forgotten = fisher(student, everything), fisher(student, student.forget)
    for weight in student.weights:
        factor = (options.dampen * overall[weight] / forgotten[weight]).clamp_max(1)
        weight.detach().mul_(factor.where(forgotten[weight] > options.select * overall[weight], 1))


def fisher(student: Student, images: View) -> Gradients:
    """The mean square of the batches' gradients, which is how the method's authors estimate the Fisher information."""
    total, count = {weight: torch.zeros_like(weight) for weight in student.weights}, 0
    for batch in student.once_through(images, "fisher"):
        count += 1
        for weight, gradient in student.network.gradients(student.loss(batch)).items():
            total[weight] += gradient.square()
    return {weight: squares / count for weight, squares in total.items()}
