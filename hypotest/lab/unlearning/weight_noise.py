"""Noise injection: Gaussian noise on the weights, in proportion to its tensor's spread."""

import torch

from hypotest.lab.randomness import stream
from hypotest.lab.unlearning.kind import forget
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning.weight_noise import WeightNoise


@forget.register
def weight_noise(options: WeightNoise, student: Student) -> None:
    generator = stream(student.seed, "unlearning/noise")
    for weight in (weight.detach() for weight in student.weights if options.vectors or weight.dim() > 1):
        noise = torch.randn(weight.shape, generator=generator).to(weight.device)
        weight.add_(options.scale * weight.std(correction=0) * noise)
