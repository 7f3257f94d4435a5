"""Activation sites: the tensors that an ablation can read or replace.

A site is either a layer's output, or the outputs of an attention layer's heads before the output projection.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils import _pytree as pytree

from hypotest.lab.models.inspection.hooks import substitute_tensors, wrap_forward
from hypotest.lab.models.inspection.tracing import is_torchscript
from hypotest.spec.conditions.network_structure import ModuleInfo, is_within
from hypotest.spec.errors import InputError

_HEAD_COUNT_ATTRIBUTES = ("num_heads", "num_attention_heads", "n_heads", "n_head", "nhead", "heads")
_OUTPUT_PROJECTION_NAMES = (
    "c_proj",
    "o_proj",
    "out_proj",
    "out_lin",
    "proj",
    "dense",
    "to_out",
    "wo",
    "Wo",
    "o",
    "out",
)

ActivationTransform = Callable[[torch.Tensor], torch.Tensor]


class ActivationSite(NamedTuple):
    """A tensor in a forward pass, identified by the name of its layer."""

    layer: str
    is_attention_heads: bool = False
    """Whether the site is the attention layer's heads, concatenated along the last axis, instead of its output."""

    def __str__(self) -> str:
        return f'{"the heads of" if self.is_attention_heads else "the layer"} "{self.layer}"'


def list_submodules(module: nn.Module) -> tuple[ModuleInfo, ...]:
    """Return the callable submodules. If attention layers are nested, only the innermost is listed as having heads."""
    layers = {
        name: layer
        for name, layer in module.named_modules()
        # Containers such as `nn.ModuleList` do not define `forward`, so they cannot be called.
        if name and not is_torchscript(layer) and type(layer).forward is not nn.Module.forward
    }
    head_counts = {name: count_attention_heads(layer) for name, layer in layers.items()}
    attention_names = [name for name, count in head_counts.items() if count]
    for name in attention_names:
        has_inner_attention = any(other != name and is_within(other, [name]) for other in attention_names)
        if has_inner_attention:
            head_counts[name] = 0
    return tuple(ModuleInfo(name, type(layer).__name__, head_counts[name]) for name, layer in layers.items())


def count_attention_heads(layer: nn.Module) -> int:
    """Return the number of attention heads that a layer's attributes declare, or 0.

    This looks only at attribute names. `ActivationInspector` confirms with a forward pass that the heads are there.
    """
    declared_counts = [vars(layer).get(name) for name in _HEAD_COUNT_ATTRIBUTES]
    if hasattr(layer, "head_dim") or hasattr(layer, "head_size"):
        declared_counts.append(getattr(getattr(layer, "config", None), "num_attention_heads", None))
    child_names = {name.removesuffix("_proj") for name in layer._modules}
    has_projections = _find_output_projection(layer) is not None or {"query", "key", "value"} <= child_names
    return next((count for count in declared_counts if type(count) is int), 0) if has_projections else 0


def find_hook_layer(site: ActivationSite, inner_module: nn.Module) -> tuple[nn.Module, bool]:
    """Return the layer to hook for a site, and whether the site's tensor is computed before that layer's output.

    The second value is false if the tensor is the layer's output. It is true for attention heads that are the input of
    the returned projection layer, or an intermediate result of a returned `nn.MultiheadAttention`.

    `inner_module` is the module in which the site's layer name is looked up. It is the network's module, or the
    original module inside it if a `modify` step has wrapped that.
    """
    try:
        layer = inner_module.get_submodule(site.layer)
    except AttributeError:
        raise InputError(
            f"the network no longer has {site} after the condition's other steps have modified it.",
            "Ablate a layer that the other steps do not remove.",
            code="unknown_layer",
        ) from None
    if site.is_attention_heads and isinstance(layer, nn.MultiheadAttention):
        return layer, True
    projection = _find_output_projection(layer) if site.is_attention_heads else None
    return (layer, False) if projection is None else (projection, True)


@contextmanager
def hook_activation(site: ActivationSite, inner_module: nn.Module, transform: ActivationTransform) -> Iterator[None]:
    """Replace the tensor at a site with `transform(tensor)` in every forward pass within the context.

    If a layer returns several tensors, the first floating-point one is replaced. If a site is hooked twice, the later
    transform receives the result of the earlier one.
    """
    layer, is_input_or_intermediate = find_hook_layer(site, inner_module)

    def transform_output(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return _transform_first_tensor(forward(*args, **kwargs), transform, site)

    def transform_input(_: nn.Module, args: Any, kwargs: Any) -> Any:
        return _transform_first_tensor((args, kwargs), transform, site)

    def transform_heads_before_projection(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Expose the heads of `nn.MultiheadAttention`, which uses its projection's weights without calling it.

        With an identity matrix as the projection, the layer returns the heads. The real projection is applied here.
        """
        assert isinstance(layer, nn.MultiheadAttention)
        weight, bias = layer.out_proj.weight, layer.out_proj.bias
        identity_weights = {"out_proj.weight": torch.eye(len(weight), dtype=weight.dtype, device=weight.device)}
        if bias is not None:
            identity_weights["out_proj.bias"] = bias * 0
        with substitute_tensors({"out_proj": layer.out_proj}, identity_weights):
            output = forward(*args, **kwargs)
        return _transform_first_tensor(output, lambda heads: functional.linear(transform(heads), weight, bias), site)

    if is_input_or_intermediate and not isinstance(layer, nn.MultiheadAttention):
        # A pre-hook is used so that two transforms of one site run in the order in which they were added. With
        # `wrap_forward`, the later wrapper would be the outer one, and would see the input first.
        with layer.register_forward_pre_hook(transform_input, with_kwargs=True):
            yield
    else:
        with wrap_forward(layer, transform_heads_before_projection if is_input_or_intermediate else transform_output):
            yield


@contextmanager
def disable_attention_fast_path() -> Iterator[None]:
    """Disable the fused fast path of torch's transformer layers, which does not call their submodules."""
    with ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        yield


def _find_output_projection(layer: nn.Module) -> nn.Module | None:
    for name in _OUTPUT_PROJECTION_NAMES:
        projection = layer._modules.get(name)
        if projection is not None:
            return projection
    return None


def _transform_first_tensor(values: Any, transform: ActivationTransform, site: ActivationSite) -> Any:
    """Return `values`, a tensor or a nested container, with its first floating-point tensor transformed."""
    if isinstance(values, torch.Tensor) and values.is_floating_point():
        return transform(values)
    leaves, structure = pytree.tree_flatten(values)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
            leaves[position] = transform(leaf)
            return pytree.tree_unflatten(leaves, structure)
    raise InputError(
        f"{site} does not return a floating-point tensor.",
        "Ablate one of the layers inside it.",
        code="layer_output_not_float",
    )
