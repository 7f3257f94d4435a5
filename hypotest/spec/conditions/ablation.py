"""Resolve an ablation against the layers of one network.

`Ablate` holds the options as the plan writes them. `ResolvedAblation` expands their names and globs to modules, lists
the members of a sweep, and builds the matched control, which ablates the same number of other sites (layers, channels
or heads) drawn at random. A "pool" is a set of layers from which the control draws.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.network_structure import NetworkStructure, is_within
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_count, format_list


@dataclass(frozen=True, kw_only=True)
class ResolvedAblation(Ablate):
    """An ablation that no longer refers to names in the plan.

    After `resolve_layers`, the fields `layers` and `heads` hold exact module names.
    """

    column: str | None = None
    """The text column whose activations are patched in. None if they come from the steps in `referred`."""
    referred: tuple[Step, ...] = ()
    """The steps of the condition from which a patch takes activations."""
    pools: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """For a matched control, pairs of the number of sites to draw and the layers to draw them from.

    The sites named in `layers`, `channels` and `heads` belong to the original ablation, and are never drawn.
    """

    is_user_facing: ClassVar[bool] = False

    @property
    def is_random(self) -> bool:
        return super().is_random or bool(self.pools) or any(step.is_random for step in self.referred)

    @property
    def reads_label(self) -> bool:
        return any(step.reads_label for step in self.referred)

    @property
    def underlying_ablation(self) -> Self:
        """For a matched control, the ablation that it matches. Otherwise this ablation itself."""
        return replace(self, pools=())

    @property
    def control_pool_layers(self) -> frozenset[str]:
        """The layers from which a matched control draws its random sites."""
        return frozenset(layer for _, pool in self.pools for layer in pool)

    def with_referred_steps(self, referred_steps: tuple[Step, ...] | None) -> Self:
        """Return the patch with the steps of the condition named by `from` attached.

        `referred_steps` is None if no condition has that name, which is then taken to be a data column.
        """
        if referred_steps is None:
            return replace(self, column=self.from_)
        # A fixed word replaces the condition's name, so that keys in the store do not depend on that name.
        return replace(self, from_="condition", referred=referred_steps)

    def sweep_labels(self, structure: NetworkStructure) -> tuple[str, ...]:
        """Return the label of each member of the sweep on this network."""
        return tuple(_sweep_members(self, structure))

    def resolve_layers(self, structure: NetworkStructure, label: str | None) -> Self:
        """Return the ablation, or its sweep member `label`, with the exact module names of one network.

        Raises:
            InputError: If the ablation names a part that the network does not have.
        """
        if self.sweep and label:
            layer, head_or_channel = _sweep_members(self, structure)[label]
            if self.sweep == "each_head":
                return replace(self, layers=None, heads={layer: (head_or_channel,)}, sweep=None)
            if self.heads:
                return replace(self, heads={layer: self.resolve_heads(structure)[layer]}, sweep=None)
            channels = (head_or_channel,) if self.sweep == "each_channel" else self.channels
            return replace(self, layers=(layer,), channels=channels, sweep=None)
        if self.heads:
            return replace(self, heads=dict(self.resolve_heads(structure)))
        return replace(self, layers=structure.match_layers(self.layers or (), "layers"))

    def to_matched_control(self, structure: NetworkStructure, among: Sequence[str] | None) -> Self:
        """Return the matched control of this ablation, drawing from the layers `among` if they are given."""
        allowed = structure.match_layers(among, "among") if among else None
        if self.channels:
            if allowed:
                raise InputError(
                    '"among" cannot narrow the channels',
                    "Remove it. They are of the same layers.",
                    code="among_with_channels",
                )
            return replace(self, pools=tuple((len(self.channels), (layer,)) for layer in self.layers or ()))

        if self.heads:
            pool = tuple(layer for layer in structure.attention_layers if allowed is None or is_within(layer, allowed))
            draws_by_pool = {pool: sum(map(len, self.heads_by_layer.values()))}
        else:
            draws_by_pool = self._count_layer_draws(structure, allowed)
        for pool, count in draws_by_pool.items():
            if self.heads:
                available = sum(
                    structure.modules_by_name[name].heads - len(self.heads_by_layer.get(name, ())) for name in pool
                )
            else:
                available = len(pool)
            if available < count:
                noun = "other head" if self.heads else "other layer"
                problem = f"its control needs {format_count(count, noun)} of the same kind, but finds {available}"
                raise InputError(
                    problem,
                    "Ablate fewer, or name those to draw from: among: [NAME or GLOB].",
                    code="too_few_control_sites",
                )
        return replace(self, pools=tuple((count, pool) for pool, count in draws_by_pool.items()))

    def _count_layer_draws(
        self, structure: NetworkStructure, allowed: Sequence[str] | None
    ) -> dict[tuple[str, ...], int]:
        """Return how many layers the matched control draws from each pool of candidate layers.

        Each ablated layer is matched by one of the `allowed` layers, or by default by a corresponding layer.
        """
        ablated = self.layers or ()
        candidates = [
            name
            for name in allowed or structure.modules_by_name
            if not any(_layers_overlap(name, layer) for layer in ablated)
        ]
        draws_by_pool: Counter[tuple[str, ...]] = Counter()
        for layer in ablated:
            if allowed:
                pool = candidates
            else:
                pool = [
                    name
                    for name in candidates
                    if _correspondence_key(name, structure) == _correspondence_key(layer, structure)
                ]
            draws_by_pool[tuple(pool)] += 1
        return draws_by_pool

    def resolve_heads(self, structure: NetworkStructure) -> dict[str, tuple[int, ...]]:
        """Return the indices of the selected heads by the name of their attention module, in network order."""
        attention = structure.attention_layers
        if not attention:
            remedy = "Heads are found in modules that have num_heads or the like. Ablate a layer's channels instead."
            raise InputError(
                "no attention heads can be located",
                remedy,
                code="no_attention_heads",
                where=("heads",) if self.heads else (),
            )
        if not self.heads:
            scope = structure.match_layers(self.layers, "layers") if self.layers else attention
            layers = [layer for layer in attention if is_within(layer, scope)]
            if not layers:
                remedy = f"Its attention layers are: {format_list(attention, 6)}."
                raise InputError(
                    "these layers hold no attention heads", remedy, code="no_heads_in_layers", where=("layers",)
                )
            return {layer: tuple(range(structure.modules_by_name[layer].heads)) for layer in layers}

        heads_by_layer: dict[str, set[int]] = {}
        for key, heads in self.heads_by_layer.items():
            if key.isdecimal():
                candidates = [layer for number, layer in enumerate(attention) if str(number) == key]
            else:
                candidates = [layer for layer in attention if is_within(layer, [key])]
            if len(candidates) != 1:
                remedy = suggest_choices(key, attention, f"They are numbered 0 to {len(attention) - 1}, and called")
                raise InputError(
                    f'"{key}" is not one of the attention layers',
                    remedy,
                    code="unknown_attention_layer",
                    where=("heads", key),
                )
            layer = candidates[0]
            head_count = structure.modules_by_name[layer].heads
            if heads[-1] >= head_count:  # The heads are sorted.
                remedy = f"It has {format_count(head_count, 'head')}, numbered from 0."
                raise InputError(
                    f'there is no head {heads[-1]} in "{layer}"', remedy, code="unknown_head", where=("heads", key)
                )
            heads_by_layer.setdefault(layer, set()).update(heads)
        return {layer: tuple(sorted(heads_by_layer[layer])) for layer in attention if layer in heads_by_layer}


def walk_steps(step_list: Iterable[Step]) -> Iterator[Step]:
    """Yield each step. A patch is followed recursively by the steps of the condition that it takes activations from."""
    for step in step_list:
        yield step
        if isinstance(step, ResolvedAblation):
            yield from walk_steps(step.referred)


@functools.lru_cache(maxsize=4)
def _sweep_members(step: ResolvedAblation, structure: NetworkStructure) -> dict[str, tuple[str, int]]:
    """Map the label of each sweep member to its layer and its head or channel index (0 for a whole layer)."""
    if step.sweep == "each_head":
        sites = {}
        for layer, heads in step.resolve_heads(structure).items():
            for head in heads:
                sites[f"L{structure.attention_layers.index(layer)}H{head}"] = (layer, head)
        return sites
    layers = step.resolve_heads(structure) if step.heads else structure.match_layers(step.layers or (), "layers")
    if step.sweep == "each_layer":
        return {layer: (layer, 0) for layer in layers}
    return dict(_channel_members(step, structure, tuple(layers)))


def _channel_members(
    step: ResolvedAblation, structure: NetworkStructure, layers: Sequence[str]
) -> Iterator[tuple[str, tuple[str, int]]]:
    """Yield the label and the (layer, channel) of each member of a sweep over channels."""
    for layer in layers:
        channels = step.channels or range(structure.modules_by_name[layer].channels)
        if not channels:
            remedy = 'List them under "channels", or run this where the data is, which shows their number.'
            raise InputError(
                f'the channels of "{layer}" cannot be counted', remedy, code="channel_count_unknown", where=("sweep",)
            )
        for channel in channels:
            label = f"{layer}:{channel}" if len(layers) > 1 else str(channel)
            yield label, (layer, channel)


def _layers_overlap(first: str, second: str) -> bool:
    return is_within(first, [second]) or is_within(second, [first])


def _correspondence_key(layer: str, structure: NetworkStructure) -> tuple[str, str]:
    """Return a key that is equal for corresponding layers in different parts of the network.

    The key is the layer's class and its name with the block numbers masked. For example, `layer2.1.bn2` has the same
    key as `layer3.0.bn2`, but not as `layer3.0.bn1`.
    """
    class_name = structure.modules_by_name[layer].kind
    parent, _, leaf = layer.rpartition(".")
    if leaf.isdecimal() or not parent:
        return class_name, re.sub(r"\d+", "#", layer)
    return class_name, re.sub(r"\d+", "#", parent) + leaf
