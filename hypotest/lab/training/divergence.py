"""Telling that weights have diverged, and making sure that no measure overlooks it."""

import itertools
import math

import torch
from torch import nn

from hypotest.lab.models.inspection.tapping import statistics_of
from hypotest.lab.models.inspection.tracing import norm_layers


def finite_tensors(module: nn.Module) -> set[str]:
    """The names of the weights and running statistics that are finite."""
    tensors = {**dict(module.named_parameters()), **statistics_of(norm_layers(module))}
    finite = torch.stack([tensor.isfinite().all() for tensor in tensors.values()]).tolist() if tensors else []
    return set(itertools.compress(tensors, finite))


def spoil_if_diverged(module: nn.Module, sound: set[str]) -> bool:
    """If one of the tensors that were `sound` is finite no more, make every weight NaN.

    Behind an infinite running variance, outputs would be finite, and pass for those of a poor network.
    """
    if diverged := not sound <= finite_tensors(module):
        for weight in filter(torch.is_floating_point, module.parameters()):
            weight.detach().fill_(math.nan)
    return diverged
