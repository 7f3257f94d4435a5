"""Detect that training has diverged, and make the divergence visible to every measure."""

import itertools
import math

import torch
from torch import nn

from hypotest.lab.models.inspection.hooks import get_running_statistics
from hypotest.lab.models.inspection.tracing import find_norm_layers


def finite_tensor_names(module: nn.Module) -> set[str]:
    """Return the names of the parameters and running statistics whose values are all finite."""
    tensors = {**dict(module.named_parameters()), **get_running_statistics(find_norm_layers(module))}
    finite = torch.stack([tensor.isfinite().all() for tensor in tensors.values()]).tolist() if tensors else []
    return set(itertools.compress(tensors, finite))


def fill_nan_if_diverged(module: nn.Module, initially_finite: set[str]) -> bool:
    """Return whether training has diverged, and if so, fill every weight with NaN.

    It has diverged if a tensor named in `initially_finite` is no longer finite. The NaNs make sure that every measure
    notices. An infinite running variance gives finite outputs, so without them a diverged network could be mistaken
    for one that merely performs poorly.
    """
    diverged = not initially_finite <= finite_tensor_names(module)
    if diverged:
        for weight in filter(torch.is_floating_point, module.parameters()):
            weight.detach().fill_(math.nan)
    return diverged
