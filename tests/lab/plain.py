"""A reference implementation of swaps: copy the module, overwrite its buffers, and run one pass for each class.

hypotest's results are compared with it, so it imports nothing from hypotest.
"""

import copy

import torch
from torch import nn


def norm_layers(module):
    kinds = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, kinds)}


@torch.no_grad()
def statistics(module, inputs, estimator="pooled", batch=256):
    """Return each norm layer's (mean, variance), from a pass in which only the BatchNorm layers are in train mode."""
    module = copy.deepcopy(module).eval()
    layers, seen = norm_layers(module), {}
    for name, layer in layers.items():
        layer.train().reset_running_stats()
        layer.momentum, seen[name] = 0.1, []
        layer.register_forward_pre_hook(lambda _, args, name=name: seen[name].append(args[0].double()))
    for part in inputs.split(batch):
        module(part)
    if estimator == "ema":
        return {name: (layer.running_mean, layer.running_var) for name, layer in layers.items()}
    values = {name: torch.cat(parts).transpose(0, 1).flatten(1) for name, parts in seen.items()}
    return {name: (rows.mean(1).float(), rows.var(1).float()) for name, rows in values.items()}


@torch.no_grad()
def outputs(module, inputs, sources, table, only=None, layers=None, blend=0.0):
    """Return the outputs when image i gets the statistics `table[sources[i]]`."""
    result = [None] * len(inputs)
    for source in set(sources):
        overwritten = copy.deepcopy(module).eval()
        for name, layer in norm_layers(overwritten).items():
            if layers is not None and name not in layers:
                continue
            mean, variance = table[source][name]
            if only != "variance":
                layer.running_mean.copy_(blend * layer.running_mean + (1 - blend) * mean)
            if only != "mean":
                layer.running_var.copy_(blend * layer.running_var + (1 - blend) * variance)
        chosen = [i for i, other in enumerate(sources) if other == source]
        for i, row in zip(chosen, overwritten(inputs[chosen]), strict=True):
            result[i] = row
    return torch.stack(result)
