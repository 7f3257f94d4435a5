"""Unlearning by noise injection: add Gaussian noise to the weights.

The noise is proportional to each tensor's standard deviation, so one scale suits all layers. The method does not look
at the forget set, which makes it a baseline for untargeted damage.
"""

import torch

from hypotest.lab.randomness import make_generator
from hypotest.lab.unlearning.base import apply_unlearning
from hypotest.lab.unlearning.context import UnlearningContext
from hypotest.spec.unlearning.weight_noise import WeightNoise


@apply_unlearning.register
def run_weight_noise(options: WeightNoise, context: UnlearningContext) -> None:
    """Add noise to each weight matrix and kernel and, if `options.vectors` is set, to biases and scales too."""
    generator = make_generator(context.seed, "unlearning/noise")
    for parameter in context.weights:  # These are all of the network's trainable parameters, including biases.
        if not options.vectors and parameter.dim() <= 1:
            continue
        weight = parameter.detach()
        noise = torch.randn(weight.shape, generator=generator).to(weight.device)
        weight.add_(options.scale * weight.std(correction=0) * noise)
