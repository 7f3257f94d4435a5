"""Resolve an ablation against the layers of one network.

`Ablate` holds the options as the plan writes them. `ResolvedAblation` expands their names and globs to modules, lists
the members of a sweep, and builds the matched control, which ablates the same number of other sites (layers, channels
or heads) drawn at random. The layers from which the control may draw a site are called its candidates.

A *circuit* is a set of attention heads that is kept while the others are ablated (`keep_only`). It resolves to an
ordinary ablation of those others. Only its matched control differs: that draws the heads to keep.

A *patch* is an ablation that replaces activations by those of another forward pass (activation patching). Its option
`from` names either another condition, or a column of the data that holds other texts to run the network on.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from hypotest.spec.conditions.ablate import Ablate, Circuit, HeadsOption, format_head_label, get_head_lists
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.network_structure import NetworkStructure, is_within
from hypotest.spec.conditions.positions import join_position_label, reading_order
from hypotest.spec.errors import InputError, locate_errors_under, suggest_choices
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.options import stored_as


@dataclass(frozen=True, kw_only=True)
class ResolvedAblation(Ablate):
    """An ablation that no longer refers to names in the plan.

    After `resolve_layers`, the fields `layers` and `heads` hold exact module names.
    """

    patch_from_column: str | None = field(default=None, metadata=stored_as("column"))
    """For a patch, the data column whose texts give the activations. None if a condition gives them instead."""
    patch_from_steps: tuple[Step, ...] = field(default=(), metadata=stored_as("referred"))
    """For a patch, the steps of the condition under which the replacement activations are computed."""
    matched_control_draws: tuple[tuple[int, tuple[str, ...]], ...] = field(default=(), metadata=stored_as("pools"))
    """For a matched control, each random draw as a pair: the number of sites, and the layers to draw them from.

    For example, `((2, ("a", "b", "c")),)` draws two sites from the layers a, b and c. Other ablations have no draws.
    The sites named in `layers`, `channels` and `heads` belong to the original ablation, and are never drawn.
    The control of a circuit instead draws the heads to keep, and may draw those of the circuit.
    """
    draws_by_text_length: bool = False
    """Whether a matched control at fixed token positions takes the length of each text into account.

    A control draws only sites that can affect the network's outputs, and which sites can depends on whether the
    position is the text's last token. Position 6, for example, is the last token only of texts with seven tokens. If
    this is false, as in plans that were locked before format 3, the sites are found on one sample text for all texts.
    """
    circuit: Circuit | None = None
    """If the plan wrote `keep_only`, the heads that are kept. `heads` then lists the others."""
    is_sweep_member: bool = False
    """Whether the ablation is a member of a sweep. If so, it is not an error for it to leave the outputs unchanged."""

    is_usable_in_plans: ClassVar[bool] = False

    @property
    def is_random(self) -> bool:
        return (
            super().is_random
            or bool(self.matched_control_draws)
            or any(step.is_random for step in self.patch_from_steps)
        )

    @property
    def reads_label(self) -> bool:
        """Whether the step depends on the examples' true class labels."""
        return any(step.reads_label for step in self.patch_from_steps)

    @property
    def matched_step_or_self(self) -> Self:
        """For a matched control, the ablation that it matches. Otherwise this ablation itself."""
        return replace(self, matched_control_draws=(), draws_by_text_length=False)

    def with_draws_by_text_length(self) -> Self:
        """Return a copy with `draws_by_text_length`, if this is a matched control for which that can matter."""
        has_fixed_positions = isinstance(self.token_positions, tuple) and self.token_positions != (-1,)
        return replace(self, draws_by_text_length=bool(self.matched_control_draws) and has_fixed_positions)

    def canonical_form(self) -> Self:
        """Return a copy that does not record how the plan wrote the ablation.

        Ablating the same heads then gives equal copies, whether the plan lists those heads, reaches them in a sweep, or
        ablates them by keeping all the others.
        """
        return replace(self, is_sweep_member=False, circuit=self.circuit if self.matched_control_draws else None)

    @property
    def circuit_layers(self) -> tuple[str, ...]:
        """For a circuit, the attention layers in which heads are kept or ablated. Otherwise empty."""
        return tuple(dict.fromkeys([*self.heads_by_layer, *self.circuit.heads])) if self.circuit else ()

    @property
    def control_candidate_layers(self) -> frozenset[str]:
        """The layers in which a matched control ablates random sites."""
        if self.circuit and self.matched_control_draws:  # A random circuit ablates whatever it does not draw.
            return frozenset(self.circuit_layers)
        return frozenset(layer for _, candidate_layers in self.matched_control_draws for layer in candidate_layers)

    def with_patch_from_steps(self, condition_steps: tuple[Step, ...] | None) -> Self:
        """Return the patch with the steps of the condition named by `from` attached.

        `condition_steps` is None if no condition has that name. `from` is then taken to name a data column.
        """
        if condition_steps is None:
            return replace(self, patch_from_column=self.from_)
        # The constant "condition" replaces the condition's name, so that store keys do not depend on that name.
        return replace(self, from_="condition", patch_from_steps=condition_steps)

    def sweep_labels(self, structure: NetworkStructure) -> tuple[str, ...]:
        """Return the label of each member of the sweep on this network."""
        return tuple(_sweep_members(self, structure))

    def resolve_layers(self, structure: NetworkStructure, label: str | None) -> Self:
        """Return the ablation, or its sweep member `label`, with the exact module names of one network.

        Raises:
            InputError: If the ablation names a part that the network does not have.
        """
        if self.sweep and label:
            return self._select_member(structure, _sweep_members(self, structure)[label])
        if self.keep_only:
            return self._resolve_circuit(structure, self.keep_only)
        if self.heads:
            return replace(self, heads=dict(self.resolve_heads(structure)))
        return replace(self, layers=structure.match_layers(self.layers or (), key="layers"))

    def _select_member(self, structure: NetworkStructure, site: "_SweepSite") -> Self:
        """Return the member of the sweep that ablates `site`."""
        layer, head_or_channel, position = site
        changes: dict[str, Any] = {} if position is None else {"position": (position,)}
        # `site_sweep_keyword` is "each_layer", "each_head" or "each_channel", as the plan writes it under `sweep`.
        # It is None in a sweep over token positions alone.
        if self.site_sweep_keyword == "each_head":
            changes |= {"layers": None, "heads": {layer: (head_or_channel,)}}
        elif self.site_sweep_keyword and self.heads:
            changes["heads"] = {layer: self.resolve_heads(structure)[layer]}
        elif self.site_sweep_keyword:
            changes["layers"] = (layer,)
            changes["channels"] = (head_or_channel,) if self.site_sweep_keyword == "each_channel" else self.channels
        member = replace(self, sweep=None, is_sweep_member=True, **changes)
        return member if self.site_sweep_keyword else member.resolve_layers(structure, label=None)

    def _resolve_circuit(self, structure: NetworkStructure, circuit: Circuit) -> Self:
        """Return the ablation of all heads outside the circuit."""
        all_heads = self.resolve_heads(structure)
        with locate_errors_under("keep_only"):
            kept = _match_heads(get_head_lists(circuit.heads), structure)
        for layer in kept:
            if layer not in all_heads:
                raise InputError(
                    f'the circuit has heads of "{layer}", which is not inside "layers"',
                    'Heads outside "layers" are never ablated. Remove these from the circuit, or add their layer.',
                    code="circuit_outside_layers",
                    where=("keep_only",),
                )
        other_heads = {
            layer: tuple(head for head in heads if head not in kept.get(layer, ()))
            for layer, heads in all_heads.items()
        }
        if not any(other_heads.values()):
            raise InputError(
                "the circuit keeps every head, so nothing is ablated",
                "Keep fewer heads, or write {} for the intact network.",
                code="circuit_keeps_all_heads",
                where=("keep_only",),
            )
        ablated: HeadsOption = {layer: heads for layer, heads in other_heads.items() if heads}
        return replace(self, keep_only=None, layers=None, heads=ablated, circuit=Circuit(heads=dict(kept)))

    def _to_random_circuit(
        self, structure: NetworkStructure, circuit: Circuit, allowed_layers: Sequence[str] | None
    ) -> Self:
        """Return the control that keeps as many random heads as the circuit has.

        The circuit's own heads may be drawn too. Leaving them out would make the control weaker than a circuit chosen
        by chance, which would favour the claim that this circuit is special.
        """
        candidates = tuple(
            layer
            for layer in structure.attention_layers
            if layer in self.circuit_layers and (allowed_layers is None or is_within(layer, allowed_layers))
        )
        available = sum(structure.modules_by_name[layer].head_count for layer in candidates)
        if available <= circuit.size:
            raise InputError(
                f"a random circuit of {format_count(circuit.size, 'head')} needs more heads to choose from than the "
                f'{available} that "among" allows',
                'List more layers under "among", or remove it.',
                code="too_few_control_sites",
            )
        return replace(self, matched_control_draws=((circuit.size, candidates),))

    def to_matched_control(self, structure: NetworkStructure, among: Sequence[str] | None) -> Self:
        """Return the matched control of this ablation, drawing from the layers `among` if they are given."""
        allowed_layers = structure.match_layers(among, key="among") if among else None
        if self.circuit:
            return self._to_random_circuit(structure, self.circuit, allowed_layers)
        if self.channels:
            if allowed_layers:
                raise InputError(
                    '"among" cannot be used to match an ablation of channels',
                    'Remove "among". The control always draws its channels from the layers that are ablated.',
                    code="among_with_channels",
                )
            return replace(
                self, matched_control_draws=tuple((len(self.channels), (layer,)) for layer in self.layers or ())
            )

        if self.heads:
            candidates = structure.attention_layers
            if allowed_layers is not None:
                candidates = tuple(layer for layer in candidates if is_within(layer, allowed_layers))
            ablated_head_count = sum(len(heads) for heads in self.heads_by_layer.values())
            draw_counts_by_candidates = {candidates: ablated_head_count}
        else:
            draw_counts_by_candidates = self._count_layer_draws(structure, allowed_layers)
        for candidates, count in draw_counts_by_candidates.items():
            if self.heads:
                available = sum(
                    structure.modules_by_name[name].head_count - len(self.heads_by_layer.get(name, ()))
                    for name in candidates
                )
            else:
                available = len(candidates)
            if available < count:
                noun = "other head" if self.heads else "other layer"
                problem = (
                    f"the matched control needs {format_count(count, noun)} of the same kind, but finds {available}"
                )
                remedy = "Ablate fewer, or list the layers to draw from with among: [NAME or GLOB]."
                if self.heads and not among:
                    remedy = "Ablate fewer. To test a circuit, list the heads to keep with keep_only: {heads: ...}."
                raise InputError(problem, remedy, code="too_few_control_sites")
        return replace(
            self,
            matched_control_draws=tuple((count, candidates) for candidates, count in draw_counts_by_candidates.items()),
        )

    def _count_layer_draws(
        self, structure: NetworkStructure, allowed_layers: Sequence[str] | None
    ) -> dict[tuple[str, ...], int]:
        """Return how many layers the matched control draws from each set of candidate layers.

        Each ablated layer is matched by one of the `allowed_layers`. If these are not given, it is matched by a layer
        of the same class that has the same name apart from its numbering, such as `layer3.0.bn2` for `layer2.1.bn2`.
        """
        ablated = self.layers or ()
        other_layers = [
            name
            for name in allowed_layers or structure.modules_by_name
            if not any(_layers_overlap(name, layer) for layer in ablated)
        ]
        draw_counts_by_candidates: Counter[tuple[str, ...]] = Counter()
        for layer in ablated:
            candidates = other_layers
            if not allowed_layers:
                key = _correspondence_key(layer, structure)
                candidates = [name for name in other_layers if _correspondence_key(name, structure) == key]
            draw_counts_by_candidates[tuple(candidates)] += 1
        return draw_counts_by_candidates

    def resolve_heads(self, structure: NetworkStructure) -> dict[str, tuple[int, ...]]:
        """Return the indices of the selected heads by the name of their attention module, in network order."""
        attention_layers = structure.attention_layers
        if not attention_layers:
            remedy = (
                "hypotest recognises attention layers by an attribute such as num_heads. For this network, ablate the "
                "channels of a layer instead."
            )
            raise InputError(
                "no attention heads can be found",
                remedy,
                code="no_attention_heads",
                where=("heads",) if self.heads else (),
            )
        if not self.heads:
            enclosing_layers = structure.match_layers(self.layers, key="layers") if self.layers else attention_layers
            layers = [layer for layer in attention_layers if is_within(layer, enclosing_layers)]
            if not layers:
                remedy = f"The model's attention layers are: {format_list(attention_layers, 6)}."
                raise InputError(
                    'the layers under "layers" contain no attention heads',
                    remedy,
                    code="no_heads_in_layers",
                    where=("layers",),
                )
            return {layer: tuple(range(structure.modules_by_name[layer].head_count)) for layer in layers}
        return _match_heads(self.heads_by_layer, structure)


def _match_heads(
    heads_option: Mapping[str, tuple[int, ...]], structure: NetworkStructure
) -> dict[str, tuple[int, ...]]:
    """Return the heads that a plan lists, by the exact name of their attention module, in network order."""
    attention_layers = structure.attention_layers
    heads_by_layer: dict[str, set[int]] = {}
    for key, heads in heads_option.items():
        if key.isdecimal():  # The plan may give an attention layer by its number instead of its name.
            candidates = [layer for number, layer in enumerate(attention_layers) if str(number) == key]
        else:
            candidates = [layer for layer in attention_layers if is_within(layer, [key])]
        if len(candidates) != 1:
            remedy = suggest_choices(
                key,
                attention_layers,
                f"The attention layers are numbered 0 to {len(attention_layers) - 1}, and their names are",
            )
            raise InputError(
                f'"{key}" is not one of the attention layers',
                remedy,
                code="unknown_attention_layer",
                where=("heads", key),
            )
        layer = candidates[0]
        head_count = structure.modules_by_name[layer].head_count
        if heads[-1] >= head_count:  # The heads are sorted.
            remedy = f"That layer has {format_count(head_count, 'head')}, numbered from 0."
            raise InputError(
                f'there is no head {heads[-1]} in "{layer}"', remedy, code="unknown_head", where=("heads", key)
            )
        heads_by_layer.setdefault(layer, set()).update(heads)
    return {layer: tuple(sorted(heads_by_layer[layer])) for layer in attention_layers if layer in heads_by_layer}


def walk_steps(step_list: Iterable[Step]) -> Iterator[Step]:
    """Yield each step. A patch is followed recursively by the steps of the condition that it takes activations from."""
    for step in step_list:
        yield step
        if isinstance(step, ResolvedAblation):
            yield from walk_steps(step.patch_from_steps)


class _SweepSite(NamedTuple):
    """The site that one member of a sweep ablates. `head_or_channel` is 0 if it ablates the whole layer.

    `layer` is empty in a sweep over token positions alone, and `position` is None in a sweep that is not over them.
    """

    layer: str = ""
    head_or_channel: int = 0
    position: int | None = None


@functools.lru_cache(maxsize=4)
def _sweep_members(step: ResolvedAblation, structure: NetworkStructure) -> dict[str, _SweepSite]:
    """Return the site that each member of the sweep ablates, by the member's label."""
    if not step.sweeps_positions:
        return _members_ignoring_positions(step, structure)
    if not step.site_sweep_keyword:
        without_sweep = replace(step, sweep=None).resolve_layers(structure, label=None)
        positions = _swept_positions(step, structure, [*without_sweep.heads_by_layer, *(without_sweep.layers or ())])
        return {join_position_label("", position): _SweepSite(position=position) for position in positions}
    return {
        join_position_label(label, position): site._replace(position=position)
        for label, site in _members_ignoring_positions(step, structure).items()
        for position in _swept_positions(step, structure, [site.layer])
    }


def _swept_positions(step: ResolvedAblation, structure: NetworkStructure, layers: Sequence[str]) -> list[int]:
    """Return the token positions that the sweep lists, or else those that all the layers have, in reading order."""
    positions = step.token_positions
    if isinstance(positions, tuple):  # The plan lists the positions.
        # Negative positions count from the end of the text, so they come last, as in 0, 1, -2, -1.
        return sorted(positions, key=reading_order)
    for layer in layers:
        if not structure.modules_by_name[layer].token_positions:
            raise InputError(
                f'the token positions of "{layer}" cannot be counted',
                "Choose layers whose output has the shape (examples, tokens, channels). If the data is not on this "
                'machine, list the positions under "position".',
                code="token_count_unknown",
                where=("sweep",),
            )
    fewest_positions = min((structure.modules_by_name[layer].token_positions for layer in layers), key=len)
    return list(fewest_positions)


def _members_ignoring_positions(step: ResolvedAblation, structure: NetworkStructure) -> dict[str, _SweepSite]:
    """Return the site of each member of a sweep over layers, heads or channels, by the member's label."""
    if step.site_sweep_keyword == "each_head":
        sites = {}
        for layer, heads in step.resolve_heads(structure).items():
            for head in heads:
                sites[format_head_label(structure.attention_layers.index(layer), head)] = _SweepSite(layer, head)
        return sites
    layers = step.resolve_heads(structure) if step.heads else structure.match_layers(step.layers or (), key="layers")
    if step.site_sweep_keyword == "each_layer":
        return {layer: _SweepSite(layer) for layer in layers}
    return dict(_channel_members(step, structure, tuple(layers)))


def _channel_members(
    step: ResolvedAblation, structure: NetworkStructure, layers: Sequence[str]
) -> Iterator[tuple[str, _SweepSite]]:
    """Yield the label and the site of each member of a sweep over channels."""
    for layer in layers:
        channels = step.channels or range(structure.modules_by_name[layer].channel_count)
        if not channels:
            remedy = (
                'List the channels under "channels", or run this on a machine that has the data, which is needed to '
                "count them."
            )
            raise InputError(
                f'the channels of "{layer}" cannot be counted', remedy, code="channel_count_unknown", where=("sweep",)
            )
        for channel in channels:
            label = f"{layer}:{channel}" if len(layers) > 1 else str(channel)
            yield label, _SweepSite(layer, channel)


def _layers_overlap(first: str, second: str) -> bool:
    return is_within(first, [second]) or is_within(second, [first])


def _correspondence_key(layer: str, structure: NetworkStructure) -> tuple[str, str]:
    """Return a key that is equal for corresponding layers in different parts of the network.

    The key is the layer's class and its name with the numbers of its parent modules masked. For example, `layer2.1.bn2`
    has the same key as `layer3.0.bn2`, but not as `layer3.0.bn1`.
    """
    class_name = structure.modules_by_name[layer].class_name
    parent, _, leaf = layer.rpartition(".")
    if leaf.isdecimal() or not parent:
        return class_name, re.sub(r"\d+", "#", layer)
    return class_name, re.sub(r"\d+", "#", parent) + leaf
