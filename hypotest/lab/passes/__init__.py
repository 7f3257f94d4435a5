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

from hypotest.lab.data.dataset import ProgressCallback, no_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.models.inspection.tracing import tensors_agree
from hypotest.lab.models.network import N_PROBES, Network, probe_indices
from hypotest.lab.passes.grouped import BatchFunction, run_grouped, run_grouped_by_rows
from hypotest.lab.passes.mixed import run_mixed
from hypotest.lab.passes.replay import NO_SHARING_NOTE, FastPathError
from hypotest.lab.substitutions import SubstitutionSet
from hypotest.spec.notes import Note

MIXED_TOLERANCE = 1e-4
"""The largest difference allowed between `mixed` and `grouped`, as a fraction of the largest output."""


@torch.no_grad()
def run_with_substitutions(
    network: Network,
    function: BatchFunction,
    images: SplitView,
    substitution_sets: Sequence[SubstitutionSet],
    tick: ProgressCallback = no_progress,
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
    with network.channels_last_weights():
        return _run(network, function, images, substitution_sets, tick)


def _run(
    network: Network,
    function: BatchFunction,
    images: SplitView,
    substitution_sets: Sequence[SubstitutionSet],
    tick: ProgressCallback,
) -> list[torch.Tensor]:
    # The outputs on the probes, for each set of substitutions that passes the self-check of `mixed`.
    probe_outputs: dict[int, torch.Tensor] = {}
    can_replay = False
    with network.full_precision():
        if any(substitution_sets) and network.outline.supports_mixed_batches:
            check = _SelfCheck(network, function, images)
            for i, substitutions in enumerate(substitution_sets):
                outputs = check.run_alone(substitutions)
                if outputs is not None:
                    probe_outputs[i] = outputs
            mixable_sets = [substitution_sets[i] for i in probe_outputs]
            if len(mixable_sets) > 1:
                can_replay = check.replay_is_exact(mixable_sets, list(probe_outputs.values()))
                if not can_replay:
                    network.slow_path_notes[NO_SHARING_NOTE] = None

    results: dict[int, torch.Tensor] = {}
    if can_replay:
        with suppress(FastPathError):
            results = dict(zip(probe_outputs, run_mixed(network, function, images, mixable_sets, tick), strict=True))
    for i, substitutions in enumerate(substitution_sets):
        if i not in results and i in probe_outputs and substitutions:
            with suppress(FastPathError):
                (results[i],) = run_mixed(network, function, images, [substitutions], tick)
        if i not in results:
            if substitutions:
                network.slow_path_notes[_grouping_note(network)] = None
            results[i] = run_grouped(network, function, images, substitutions, tick)
    return [results[i] for i in range(len(substitution_sets))]


def _grouping_note(network: Network) -> Note:
    """Return a note that says why the slower method, `grouped`, had to be used."""
    if network.outline.supports_mixed_batches:
        code = "mixed_batches_change_outputs"
        reason = "the network gives other outputs when each image of a batch has its own statistics"
    else:
        code = "mixed_batches_unsupported"
        reason = "a norm layer has arithmetic of its own, or the network sorts or routes its images"
    return Note(code, f"Swaps go class by class and share no work, since {reason}.")


class _SelfCheck:
    """Tests the fast methods on a few probe examples, spaced evenly through the split."""

    def __init__(self, network: Network, function: BatchFunction, images: SplitView) -> None:
        self._network = network
        self._function = function
        index = probe_indices(len(images), images.ids.device)
        pixels = images.pixels(index)
        # A view in which the ids 0, 1, ... stand for the probes.
        probe_ids = torch.arange(N_PROBES).to(index.device)
        self._images = SplitView(images.root, ids=probe_ids, source=lambda _, ids: pixels[ids])

    def run_alone(self, substitutions: SubstitutionSet) -> torch.Tensor | None:
        """Return the probes' outputs from `mixed` under one set of substitutions, or None if they are wrong."""
        network, function, images = self._network, self._function, self._images
        if not substitutions:
            return function(images.pixels(images.ids), {})  # No statistics are replaced.
        try:
            (outputs,) = run_mixed(network, function, images, [substitutions], rows=self._rows)
        except FastPathError:
            return None
        expected = run_grouped_by_rows(network, function, images, substitutions, self._rows(substitutions))
        return outputs if tensors_agree(outputs, expected, MIXED_TOLERANCE) else None

    def replay_is_exact(
        self, substitution_sets: Sequence[SubstitutionSet], separate_outputs: Sequence[torch.Tensor]
    ) -> bool:
        """Return whether running the sets together with replay gives exactly the outputs of running them separately."""
        try:
            outputs = run_mixed(self._network, self._function, self._images, substitution_sets, rows=self._rows)
        except FastPathError:
            return False
        return all(
            replayed.isclose(separate, rtol=0, atol=0, equal_nan=True).all()
            for replayed, separate in zip(outputs, separate_outputs, strict=True)
        )

    def _rows(self, substitutions: SubstitutionSet) -> list[torch.Tensor]:
        """Return, for each substitution, the row of its statistics (such as one class's) that each probe gets.

        Neighbouring probes get different rows, whatever their labels, so that a mix-up would show.
        """
        row_counts = [max(map(len, substitution.statistics.values()), default=1) for substitution in substitutions]
        return [self._images.ids % n_rows for n_rows in row_counts]
