"""The tensors that an ablation can reach: a module's output, or the outputs of an attention layer's heads."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.utils import _pytree as pytree

from hypotest.lab.models.inspection.tapping import around_forward, standing_in
from hypotest.lab.models.inspection.tracing import is_script
from hypotest.spec.conditions.anatomy import Part, lies_in
from hypotest.spec.errors import InputError

_COUNTS = ("num_heads", "num_attention_heads", "n_heads", "n_head", "nhead", "heads")
_PROJECTIONS = ("c_proj", "o_proj", "out_proj", "out_lin", "proj", "dense", "to_out", "wo", "Wo", "o", "out")

Change = Callable[[torch.Tensor], torch.Tensor]


class Place(NamedTuple):
    layer: str
    of_heads: bool = False
    """Whether it is that attention layer's heads, side by side along the last axis, and not its output."""

    def __str__(self) -> str:
        return f'{"the heads of" if self.of_heads else "the layer"} "{self.layer}"'


def parts_in(module: nn.Module) -> tuple[Part, ...]:
    """The modules that can be called. Of attention layers that lie in one another, the innermost has the heads."""
    layers = {
        name: layer
        for name, layer in module.named_modules()
        if name and not is_script(layer) and type(layer).forward is not nn.Module.forward
    }
    heads = {name: count for name, layer in layers.items() if (count := heads_of(layer))}
    outer = {name for name in heads for other in heads if other != name and lies_in(other, [name])}
    return tuple(
        Part(name, type(own).__name__, 0 if name in outer else heads.get(name, 0)) for name, own in layers.items()
    )


def heads_of(layer: nn.Module) -> int:
    """The number of heads that a module says it has, or 0. A pass has to show that they are where they are sought."""
    stated = [vars(layer).get(name) for name in _COUNTS]
    if hasattr(layer, "head_dim") or hasattr(layer, "head_size"):
        stated.append(getattr(getattr(layer, "config", None), "num_attention_heads", None))
    inside = {name.removesuffix("_proj") for name in layer._modules}
    has_projections = _projection(layer) is not None or {"query", "key", "value"} <= inside
    return next((count for count in stated if type(count) is int), 0) if has_projections else 0


def hook_of(place: Place, core: nn.Module) -> tuple[nn.Module, bool]:
    """The module at which the place is tapped, and whether that is before the module has ended."""
    try:
        layer = core.get_submodule(place.layer)
    except AttributeError:
        raise InputError(f"the network no longer has {place}.", "Ablate a layer that the other steps leave.") from None
    if place.of_heads and isinstance(layer, nn.MultiheadAttention):
        return layer, True
    projection = _projection(layer) if place.of_heads else None
    return (layer, False) if projection is None else (projection, True)


@contextmanager
def tapped(place: Place, core: nn.Module, change: Change) -> Iterator[None]:
    """Let the network go on with what `change` makes of the place's tensor. Of several outputs, that is the first.

    Where a place is tapped twice, the later change gets what the earlier one has made.
    """
    layer, is_inside = hook_of(place, core)

    def at_output(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return _with_first(forward(*args, **kwargs), change, place)

    def at_input(_: nn.Module, args: Any, kwargs: Any) -> Any:
        return _with_first((args, kwargs), change, place)

    def before_projection(forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """torch's attention never calls its projection. With the identity in its place, it returns the heads."""
        assert isinstance(layer, nn.MultiheadAttention)
        weight, bias = layer.out_proj.weight, layer.out_proj.bias
        neutral = {"out.weight": torch.eye(len(weight), dtype=weight.dtype, device=weight.device)}
        with standing_in({"out": layer.out_proj}, neutral | ({} if bias is None else {"out.bias": bias * 0})):
            output = forward(*args, **kwargs)
        return _with_first(output, lambda heads: functional.linear(change(heads), weight, bias), place)

    if is_inside and not isinstance(layer, nn.MultiheadAttention):
        with layer.register_forward_pre_hook(at_input, with_kwargs=True):  # of two wrappers, the later would act first
            yield
    else:
        with around_forward(layer, before_projection if is_inside else at_output):
            yield


@contextmanager
def layer_by_layer() -> Iterator[None]:
    """Keep torch's transformer layers off their fused path, on which they call none of their modules."""
    with ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        yield


def _projection(layer: nn.Module) -> nn.Module | None:
    return next((found for name in _PROJECTIONS if (found := layer._modules.get(name)) is not None), None)


def _with_first(values: Any, change: Change, place: Place) -> Any:
    """The values, with their first float tensor changed. They may be a tensor, or tuples and mappings of any."""
    if isinstance(values, torch.Tensor) and values.is_floating_point():
        return change(values)
    leaves, form = pytree.tree_flatten(values)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
            leaves[position] = change(leaf)
            return pytree.tree_unflatten(leaves, form)
    raise InputError(f"{place} gives no float tensor.", "Ablate a layer inside it.")
