"""The layer whose input serves as a network's features."""

from typing import NamedTuple

import torch
from torch import nn

from hypotest.lab.models.inspection.tapping import first_tensor
from hypotest.lab.models.inspection.tracing import HEADS, Call, Trace, is_script
from hypotest.spec.errors import InputError, suggest


class Head(NamedTuple):
    layer: nn.Module
    averaged: bool
    """A 1x1 convolution that scores every position reads each channel alike everywhere, so its input is averaged."""

    def features(self, inputs: torch.Tensor, images: int) -> torch.Tensor:
        """A copy, as the layer may work in place."""
        return inputs.flatten(2).mean(2) if self.averaged else inputs.reshape(images, -1).clone()


def named_layer(module: nn.Module, name: str) -> nn.Module:
    layers: dict[str, nn.Module] = dict(module.named_modules(remove_duplicate=False))
    if name not in layers:
        remedy = suggest(name, reversed([known for known in layers if known]), "Its layers, from the last")
        raise InputError(f'the network has no layer "{name}".', remedy, where=("features",))
    return layers[name]


def find_head(trace: Trace, named: nn.Module | None, images: int, width: int) -> Head | str:
    """The named layer, or else the last linear one that gives the outputs. A text says why there is none."""
    scoring = [call for call in trace.calls if _gives(call, images, width)]
    if named is None and not scoring:
        return "no linear layer that can be looked into gives the network's outputs, so it has no default features."
    layer = scoring[-1].layer if named is None else named
    calls = [call for call in trace.calls if call.layer is layer]
    if is_script(layer):
        return "the layer for the features is TorchScript, which cannot be looked into."
    if len(calls) != 1:
        return f"the layer for the features runs {len(calls)} times in one pass."
    inputs = first_tensor(calls[0].args, calls[0].kwargs)
    if inputs is None or inputs.shape[:1] != (images,):
        return f'the input of "{calls[0].name}" is no tensor with one row for each image.'
    return Head(layer, bool(scoring) and layer is scoring[-1].layer and set(getattr(layer, "kernel_size", ())) == {1})


def _gives(call: Call, images: int, width: int) -> bool:
    layer, inputs = call.layer, first_tensor(call.args, call.kwargs)
    if not isinstance(layer, HEADS) or inputs is None:
        return False
    if isinstance(layer, nn.Linear):  # one that runs on every token is part of the body
        return layer.out_features == width and inputs.numel() == images * layer.in_features
    return layer.out_channels == width
