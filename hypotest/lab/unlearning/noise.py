"""Noise injection: Gaussian noise on every weight, in proportion to its tensor's spread."""

import torch

from hypotest.lab.randomness import stream
from hypotest.lab.unlearning.student import Student
from hypotest.spec.unlearning import WeightNoise


def weight_noise(student: Student, options: WeightNoise) -> None:
    generator = stream(student.seed, "unlearning/noise")
    for weight in map(torch.Tensor.detach, student.weights):
        noise = torch.randn(weight.shape, generator=generator).to(weight.device)
        weight.add_(options.scale * weight.std(correction=0) * noise)
