"""Choose the units that an ablation replaces: those that it names, or for a matched control random ones.

An `ActivationSite` is a layer's output or its attention heads. A "unit" is the smallest thing that a step ablates: one
head, one channel, or a whole site.

A matched control ablates as many units as another ablation, but draws them at random for each example. For instance,
the control for two heads ablates two other heads. The control of a circuit draws the heads to keep, and ablates the
rest. A "pool" is a set of layers from which a control draws, together with the number of units to draw.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.models.inspection.activation_sites import ActivationSite, count_attention_heads
from hypotest.lab.models.network import Network
from hypotest.lab.passes.continuations import ContinuedView
from hypotest.lab.passes.edits import EditBatch
from hypotest.lab.token_positions import ProbePositions, get_position_probe, map_positions_to_probe
from hypotest.spec.conditions.ablate import get_head_lists
from hypotest.spec.conditions.ablation import ResolvedAblation
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

UnitMasks = dict[ActivationSite, torch.Tensor]
"""For each site, a boolean mask of the units to ablate. Its shape is (examples, units), or (1, units) for all."""

_WHOLE_SITE_UNIT = 0
"""A site that is ablated as a whole counts as a single unit, which has this index."""


class ControlPool(NamedTuple):
    """The units from which a matched control draws.

    Attributes:
        n_to_draw: The number of units to draw for each example.
        eligible_units: For each site, a boolean mask of the units that may be drawn.
    """

    n_to_draw: int
    eligible_units: dict[ActivationSite, torch.Tensor]


def get_target_units(step: ResolvedAblation) -> dict[ActivationSite, tuple[int, ...]]:
    """Return the sites that the step names, each with its heads or channels. An empty tuple means all of them."""
    if step.heads:
        return {ActivationSite(layer, is_attention_heads=True): heads for layer, heads in step.heads_by_layer.items()}
    return {ActivationSite(layer): step.channels or () for layer in step.layers or ()}


def get_affected_sites(step: ResolvedAblation) -> tuple[ActivationSite, ...]:
    """Return every site that the step may ablate. For a matched control, these include the sites in its pools."""
    # `matched_control_draws` holds a pair (number of units, layers to draw from) for each pool of a matched control.
    if not step.matched_control_draws:
        return tuple(get_target_units(step))
    if step.circuit:
        return tuple(ActivationSite(layer, is_attention_heads=True) for layer in step.circuit_layers)
    sites = (
        ActivationSite(layer, is_attention_heads=bool(step.heads))
        for _, layers in step.matched_control_draws
        for layer in layers
    )
    return tuple(dict.fromkeys(sites))


def build_target_mask(step: ResolvedAblation, site: ActivationSite, network: Network) -> torch.Tensor:
    """Return a mask of the site's heads or channels that the step names. A site ablated whole has one unit."""
    activation_inspector = network.activation_inspector
    targets = get_target_units(step)
    num_units = activation_inspector.count_channels(site, network.run_on_probe_input) if step.channels else 1
    if site.is_attention_heads:
        # Layer names are relative to `inner_module`, which is the network without any wrapper around it.
        attention_layer = activation_inspector.inner_module.get_submodule(site.layer)
        num_units = count_attention_heads(attention_layer)
    if site not in targets:
        return torch.zeros(num_units, dtype=torch.bool)
    return torch.isin(torch.arange(num_units), torch.tensor(targets[site] or (_WHOLE_SITE_UNIT,)))


def list_probe_positions(
    step: ResolvedAblation, intervened_model: IntervenedModel, scores_all_tokens: bool
) -> list[ProbePositions]:
    """Return the distinct token positions at which to test whether the ablation can affect the outputs.

    That test runs on a sample input (the probe) instead of on every test example. The positions that the step ablates
    in the test examples are therefore mapped to the probe's tokens: to its first, its last, or one in between.

    `scores_all_tokens` says whether the logits at all tokens are scored, as they are for perplexity.
    """
    test_view = intervened_model.view("test")
    index = torch.arange(len(test_view), device=test_view.ids.device)
    return list(
        dict.fromkeys(_find_probe_positions(step, intervened_model.network, test_view, index, scores_all_tokens))
    )


def _find_probe_positions(
    step: ResolvedAblation, network: Network, split_view: SplitView, index: torch.Tensor, scores_all_tokens: bool
) -> list[ProbePositions]:
    """Return, for each example at `index`, the positions at which to test whether the outputs depend on a site.

    That test observes only the logits at the last token. If those at all tokens are scored, a site that matters at the
    last token matters at the others too, even in the last block. The test then covers all positions, for which
    this returns None.
    """
    positions = None if scores_all_tokens else step.token_positions
    # Token 6, say, is the last token of some texts but not of others, so different sites matter there. A matched
    # control takes this into account only if `draws_by_text_length` is set. It is not set for the last token, nor in
    # plans that were locked before format 3, and the step's positions then apply to the probe as they are.
    if step.matched_control_draws and isinstance(positions, tuple) and not step.draws_by_text_length:
        return [positions] * len(index)
    return map_positions_to_probe(positions, network, split_view, index)


def _affects_outputs(network: Network, site: ActivationSite, positions: ProbePositions) -> bool:
    """Return whether the outputs depend on a site at positions that `map_positions_to_probe` has returned."""
    activation_inspector = network.activation_inspector
    # The inspector caches a site's layout (which axis of its activations is which) from the first input that it sees.
    # That must be the network's usual probe, so fill the cache before a different one is used below.
    activation_inspector.layouts([site], network.run_on_probe_input)
    # Testing positions needs a probe with a token between its first and last. If the usual probe has none, this runs
    # the network on the longest text instead.
    run_on_position_probe, _ = get_position_probe(network)
    return activation_inspector.affects_outputs(
        site, positions, run_on_position_probe if positions else network.run_on_probe_input
    )


def require_effect(
    steps: Sequence[ResolvedAblation], intervened_model: IntervenedModel, scores_all_tokens: bool
) -> None:
    """Raise `InputError` if an ablation cannot affect the network's outputs.

    `steps` holds either a single ablation, or members of one sweep, which are checked together.

    Each site that a single ablation names must have an effect in some example. For a circuit or a sweep, whose sites
    are not chosen one by one, it is enough that one site has an effect.
    """
    network = intervened_model.network
    sites_without_effect = []
    for step in steps:
        probe_positions = list_probe_positions(step, intervened_model, scores_all_tokens)
        if scores_all_tokens and step.token_positions == (-1,):  # The last token of a text predicts nothing.
            probe_positions = []
        for site in get_target_units(step):
            if not any(_affects_outputs(network, site, positions) for positions in probe_positions):
                sites_without_effect.append(site)
            elif step.circuit or step.is_sweep_member:
                return
    if sites_without_effect:
        ablated_part = (
            f"{sites_without_effect[0]} at that position" if steps[0].token_positions else sites_without_effect[0]
        )
        raise InputError(
            f"the network's outputs do not depend on {ablated_part}, so ablating it has no effect.",
            "Ablate something that the outputs depend on.",
            code="ablation_without_effect",
        )


def build_control_pools(step: ResolvedAblation, network: Network, positions: ProbePositions) -> list[ControlPool]:
    """Return the pools from which a matched control draws.

    Sites that do not affect the outputs at `positions` are left out, because drawing them would not be a fair control.
    So are the units of the ablation that is matched, unless it is a circuit.

    Raises:
        InputError: If a pool has too few eligible units.
    """

    def affects_outputs(site: ActivationSite) -> bool:
        return _affects_outputs(network, site, positions)

    pools = []
    for n_to_draw, layers in step.matched_control_draws:
        sites = (ActivationSite(layer, is_attention_heads=bool(step.heads)) for layer in layers)
        eligible_units = {site: ~build_target_mask(step, site, network) for site in filter(affects_outputs, sites)}
        if step.circuit:
            eligible_units = {site: torch.ones_like(mask) for site, mask in eligible_units.items()}
            # Draw as many heads as the circuit has in layers that affect the outputs, since no others can be drawn.
            n_to_draw = sum(
                len(heads)
                for layer, heads in get_head_lists(step.circuit.heads).items()
                if affects_outputs(ActivationSite(layer, is_attention_heads=True))
            )
        pools.append(ControlPool(n_to_draw, eligible_units))
        num_eligible = sum(int(mask.sum()) for mask in eligible_units.values())
        if num_eligible < n_to_draw:
            needed = format_count(n_to_draw, "other layer, channel or head", "other layers, channels or heads")
            raise InputError(
                f"the matched control has to draw {needed}, but finds {num_eligible:,} that the network's outputs "
                "depend on.",
                'Ablate fewer of them, or let the control draw from more layers by adding "among: [NAME or GLOB]".',
                code="too_few_control_units",
            )
    return pools


class ControlSampler:
    """Draws the units of a matched control.

    An example's draw depends only on the example, the seed and the units that the step names.
    """

    def __init__(self, step: ResolvedAblation, network: Network, seed: int) -> None:
        self._step = step
        self._network = network
        self._seed = seed
        self._pools_by_positions: dict[ProbePositions, list[ControlPool]] = {}

    def sample(self, batch: EditBatch) -> UnitMasks:
        """Return the units to ablate for each example of the batch."""
        step, split_view = self._step, batch.split_view
        # The label seeds the draw. "like" is the key with which a plan defines a matched control.
        random_stream_label = f"like {sorted(get_target_units(step).items())}"
        generators = split_view.get_generators(self._seed, random_stream_label, split_view.ids[batch.index])
        # If the examples differ in their positions or lengths, so may the sites that affect the outputs.
        rows_by_positions = defaultdict(list)
        # A `ContinuedView` holds the texts that a language model is scored on, each followed by any further tokens.
        scores_all_tokens = isinstance(split_view, ContinuedView) and split_view.scores_all_tokens
        probe_positions = _find_probe_positions(step, self._network, split_view, batch.index, scores_all_tokens)
        for row, positions in enumerate(probe_positions):
            rows_by_positions[positions].append(row)
        masks: UnitMasks = {}
        for positions, rows in rows_by_positions.items():
            if positions not in self._pools_by_positions:
                self._pools_by_positions[positions] = build_control_pools(step, self._network, positions)
            for site, is_drawn in _draw_units(self._pools_by_positions[positions], generators, rows).items():
                masks.setdefault(site, is_drawn.new_zeros(len(batch.index), is_drawn.shape[1]))[rows] = is_drawn
        if not step.circuit:
            return masks
        return {
            site: ~masks[site] if site in masks else torch.ones_like(build_target_mask(step, site, self._network))[None]
            for site in get_affected_sites(step)
        }


def _draw_units(pools: Sequence[ControlPool], generators: Sequence[torch.Generator], rows: Sequence[int]) -> UnitMasks:
    """Draw from each pool for the examples at `rows`, and return which units were drawn."""
    masks: UnitMasks = {}
    for pool in pools:
        if not pool.eligible_units:  # This happens for a circuit if none of the pool's layers affects the outputs.
            continue
        # Number the units of all the pool's sites consecutively, draw from those, and split the result by site.
        site_masks = list(pool.eligible_units.values())
        units_per_site = [len(mask) for mask in site_masks]
        eligible_indices = torch.cat(site_masks).nonzero().flatten()
        is_drawn = torch.zeros(len(rows), sum(units_per_site), dtype=torch.bool)
        orders = torch.stack([torch.randperm(len(eligible_indices), generator=generators[row]) for row in rows])
        is_drawn.scatter_(1, eligible_indices[orders[:, : pool.n_to_draw]], True)
        masks |= zip(pool.eligible_units, is_drawn.split(units_per_site, 1), strict=True)
    return masks
