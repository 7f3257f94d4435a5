"""Find the layer whose input serves as a network's features. By default, that is the classification head."""

from typing import NamedTuple

import torch
from torch import nn

from hypotest.lab.models.inspection.hooks import first_tensor
from hypotest.lab.models.inspection.tracing import HEAD_LAYER_TYPES, ForwardTrace, LayerCall, is_torchscript
from hypotest.spec.errors import InputError, suggest_choices


class FeatureLayer(NamedTuple):
    """The layer whose input is taken as the features."""

    layer: nn.Module
    averages_over_space: bool
    """Whether to average the input over its spatial axes. This applies if the head is a 1x1 convolution."""

    def features(self, inputs: torch.Tensor, batch_size: int) -> torch.Tensor:
        """Return the layer's input as (examples, features). The result is a copy, since the layer may work in place."""
        return inputs.flatten(2).mean(2) if self.averages_over_space else inputs.reshape(batch_size, -1).clone()


def get_named_layer(module: nn.Module, name: str) -> nn.Module:
    """Return the layer that a model's `features` option names, or raise an `InputError` that suggests others."""
    layers: dict[str, nn.Module] = dict(module.named_modules(remove_duplicate=False))
    if name not in layers:
        remedy = suggest_choices(
            name,
            reversed([layer_name for layer_name in layers if layer_name]),
            "Its layers, starting with the last, are",
        )
        raise InputError(f'the network has no layer "{name}".', remedy, code="unknown_layer", where=("features",))
    return layers[name]


def find_feature_layer(
    trace: ForwardTrace, chosen_layer: nn.Module | None, batch_size: int, n_outputs: int
) -> FeatureLayer | str:
    """Return `chosen_layer` or, if that is None, the last linear or convolutional layer that could produce the logits.

    If there is no usable layer, the result is a message that says why. It is not raised, because only some measures
    need features.
    """
    head_calls = [call for call in trace.calls if _could_produce_logits(call, batch_size, n_outputs)]
    if chosen_layer is None and not head_calls:
        return (
            "the network has no default features, because hypotest cannot find a linear or convolutional layer that "
            "produces its outputs."
        )
    layer = head_calls[-1].layer if chosen_layer is None else chosen_layer
    calls = [call for call in trace.calls if call.layer is layer]
    if is_torchscript(layer):
        return "the feature layer is a TorchScript module, which does not support hooks."
    if len(calls) != 1:
        return f"the feature layer runs {len(calls)} times in one forward pass, but it must run exactly once."
    inputs = first_tensor(calls[0].args, calls[0].kwargs)
    if inputs is None or inputs.shape[:1] != (batch_size,):
        return f'the input of "{calls[0].name}" is not a tensor with one row for each example.'
    is_head = bool(head_calls) and layer is head_calls[-1].layer
    is_1x1_convolution = set(getattr(layer, "kernel_size", ())) == {1}
    return FeatureLayer(layer, averages_over_space=is_head and is_1x1_convolution)


def _could_produce_logits(call: LayerCall, batch_size: int, n_outputs: int) -> bool:
    layer = call.layer
    inputs = first_tensor(call.args, call.kwargs)
    if not isinstance(layer, HEAD_LAYER_TYPES) or inputs is None:
        return False
    if isinstance(layer, nn.Linear):
        # A linear layer that is applied to every token belongs to the body of the network.
        return layer.out_features == n_outputs and inputs.numel() == batch_size * layer.in_features
    return layer.out_channels == n_outputs
