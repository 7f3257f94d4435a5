"""Forward passes over a split under many conditions, each by the fastest method that is shown to be correct.

`run_with_substitutions` is the entry point for conditions that substitute normalisation statistics. It chooses among:

- `grouped`, the reference method, which batches together the examples that get the same statistics;
- `mixed`, which gives each example in a batch its own statistics, and is first checked against `grouped`;
- `mixed` with `replay`, which reuses early layers between conditions, and is first checked against `mixed` alone.

The choice between `grouped` and `mixed` depends only on the condition itself, and replay is bit-exact. So no result
depends on which other conditions ran with it.

Conditions that edit activations (see `edits`) go through `ablations` instead. All methods use `batching`.
"""

from collections.abc import Sequence
from contextlib import suppress

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.models.inspection.tracing import agree
from hypotest.lab.models.network import PROBES, Network, probe_positions
from hypotest.lab.passes.grouped import Function, grouped, plain_pass
from hypotest.lab.passes.mixed import mixed
from hypotest.lab.passes.replay import UNSHARED, UnfitError
from hypotest.lab.substitutions import Variant

TOLERANCE = 1e-4
"""The largest difference allowed between `mixed` and `grouped`, as a fraction of the largest output."""


@torch.no_grad()
def run(
    network: Network, function: Function, images: View, substitution_sets: Sequence[Variant], tick: Tick = no_tick
) -> list[torch.Tensor]:
    """Run a network over a split under each of several sets of substituted statistics.

    Args:
        network: The network.
        function: What to compute for a batch: the network itself, or its `features` method.
        images: The examples.
        substitution_sets: The substitutions of each condition. An empty set uses the stored statistics.
        tick: Called with the number of examples processed, to report progress.

    Returns:
        For each set of substitutions, a tensor with one row per example.
    """
    with network.laid_out():
        return _run(network, function, images, substitution_sets, tick)


def _run(
    network: Network, function: Function, images: View, substitution_sets: Sequence[Variant], tick: Tick
) -> list[torch.Tensor]:
    # The outputs on the probes, for each set of substitutions that passes the self-check of `mixed`.
    probe_outputs: dict[int, torch.Tensor] = {}
    can_replay = False
    with network.exactly():
        if any(substitution_sets) and network.outline.is_regular:
            check = _SelfCheck(network, function, images)
            for i, substitutions in enumerate(substitution_sets):
                outputs = check.run_alone(substitutions)
                if outputs is not None:
                    probe_outputs[i] = outputs
            mixable_sets = [substitution_sets[i] for i in probe_outputs]
            if len(mixable_sets) > 1:
                can_replay = check.replay_is_exact(mixable_sets, list(probe_outputs.values()))
                if not can_replay:
                    network.slow_paths[UNSHARED] = None

    results: dict[int, torch.Tensor] = {}
    if can_replay:
        with suppress(UnfitError):
            results = dict(zip(probe_outputs, mixed(network, function, images, mixable_sets, tick), strict=True))
    for i, substitutions in enumerate(substitution_sets):
        if i not in results and i in probe_outputs and substitutions:
            with suppress(UnfitError):
                (results[i],) = mixed(network, function, images, [substitutions], tick)
        if i not in results:
            if substitutions:
                note = f"Swaps go class by class and share no work, since {_reason_for_grouping(network)}."
                network.slow_paths[note] = None
            results[i] = grouped(network, function, images, substitutions, tick)
    return [results[i] for i in range(len(substitution_sets))]


def _reason_for_grouping(network: Network) -> str:
    if network.outline.is_regular:
        return "the network gives other outputs when each image of a batch has its own statistics"
    return "a norm layer has arithmetic of its own, or the network sorts or routes its images"


class _SelfCheck:
    """Tests the fast methods on a few probe examples, spaced evenly through the split."""

    def __init__(self, network: Network, function: Function, images: View) -> None:
        self._network = network
        self._function = function
        index = probe_positions(len(images), images.ids.device)
        pixels = images.pixels(index)
        self._images = View(images.root, torch.arange(PROBES).to(index.device), lambda _, ids: pixels[ids])

    def run_alone(self, substitutions: Variant) -> torch.Tensor | None:
        """Return the probes' outputs from `mixed` under one set of substitutions, or None if they are wrong."""
        network, function, images = self._network, self._function, self._images
        if not substitutions:
            return function(images.pixels(images.ids), {})
        try:
            (outputs,) = mixed(network, function, images, [substitutions], rows=self._rows)
        except UnfitError:
            return None
        expected = plain_pass(network, function, images, substitutions, self._rows(substitutions))
        return outputs if agree(outputs, expected, TOLERANCE) else None

    def replay_is_exact(self, substitution_sets: Sequence[Variant], separate_outputs: Sequence[torch.Tensor]) -> bool:
        """Return whether running the sets together with replay gives exactly the outputs of running them separately."""
        try:
            outputs = mixed(self._network, self._function, self._images, substitution_sets, rows=self._rows)
        except UnfitError:
            return False
        return all(
            replayed.isclose(separate, 0, 0, equal_nan=True).all()
            for replayed, separate in zip(outputs, separate_outputs, strict=True)
        )

    def _rows(self, substitutions: Variant) -> list[torch.Tensor]:
        """Assign different rows to neighbouring probes, whatever their labels, so that a mix-up would show."""
        return [
            self._images.ids % max(map(len, substitution.table.values()), default=1) for substitution in substitutions
        ]
