"""Forward passes over a split under many conditions, each by the fastest method that passes a check of its outputs.

`run_with_substitutions` is the entry point for conditions that substitute normalisation statistics. It chooses among:

- `grouped`, the reference method, which batches together the examples that get the same statistics;
- `mixed`, which gives each example in a batch its own statistics, and is first checked against `grouped`;
- `mixed` with `layer_reuse`, which computes early layers once for several conditions, and is first checked against
  `mixed` alone.

The choice between `grouped` and `mixed` depends only on the condition itself, and layer reuse is bit-exact. So no
result depends on which other conditions ran with it.

Conditions that edit activations (see `edits`) go through `ablations` instead. `continuations` scores the several
tokens of a language model's answer. All methods use `batching`.
"""

from collections.abc import Sequence
from contextlib import suppress

import torch

from hypotest.lab.data.dataset import ProgressCallback, ignore_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.models.inspection.tracing import tensors_agree
from hypotest.lab.models.network import N_PROBES, Network, probe_indices
from hypotest.lab.passes.grouped import BatchFunction, run_grouped, run_grouped_by_rows
from hypotest.lab.passes.layer_reuse import NO_LAYER_REUSE_NOTE, FastPathError
from hypotest.lab.passes.mixed import run_mixed
from hypotest.lab.substitutions import SubstitutionSet
from hypotest.spec.notes import Note

MIXED_TOLERANCE = 1e-4
"""The largest difference allowed between `mixed` and `grouped`, as a fraction of the largest output."""


@torch.no_grad()
def run_with_substitutions(
    network: Network,
    function: BatchFunction,
    split_view: SplitView,
    substitution_sets: Sequence[SubstitutionSet],
    on_progress: ProgressCallback = ignore_progress,
) -> list[torch.Tensor]:
    """Run a network over a split under each of several sets of substituted statistics.

    Args:
        network: The network.
        function: What to compute for a batch: the network itself, or its `features` method.
        split_view: The examples.
        substitution_sets: The substitutions of each condition. An empty set uses the stored statistics.
        on_progress: Called with the number of examples processed, to report progress.

    Returns:
        For each set of substitutions, a tensor with one row per example.
    """
    with network.channels_last_weights():
        return _run_by_fastest_method(network, function, split_view, substitution_sets, on_progress)


def _run_by_fastest_method(
    network: Network,
    function: BatchFunction,
    split_view: SplitView,
    substitution_sets: Sequence[SubstitutionSet],
    on_progress: ProgressCallback,
) -> list[torch.Tensor]:
    # First try the fast methods on a few probe examples. For each set of substitutions that `mixed` computes correctly,
    # this maps the set's index to the outputs on those examples.
    probe_outputs: dict[int, torch.Tensor] = {}
    can_reuse_layers = False
    with network.full_precision():
        # `call_order.supports_mixed_batches` says whether the examples of one batch can get different statistics.
        if any(substitution_sets) and network.call_order.supports_mixed_batches:
            check = _FastMethodCheck(network, function, split_view)
            for set_index, substitutions in enumerate(substitution_sets):
                outputs = check.compute_verified_outputs(substitutions)
                if outputs is not None:
                    probe_outputs[set_index] = outputs
            mixable_sets = [substitution_sets[set_index] for set_index in probe_outputs]
            if len(mixable_sets) > 1:
                can_reuse_layers = check.layer_reuse_is_exact(mixable_sets, list(probe_outputs.values()))
                if not can_reuse_layers:
                    # `slow_path_notes` is a dict that serves as an ordered set of notes for the user.
                    network.slow_path_notes[NO_LAYER_REUSE_NOTE] = None

    # Then run the whole split by the fastest method that passed. If it fails after all, fall back to the next one.
    results: dict[int, torch.Tensor] = {}
    if can_reuse_layers:
        with suppress(FastPathError):
            results = dict(
                zip(probe_outputs, run_mixed(network, function, split_view, mixable_sets, on_progress), strict=True)
            )
    for set_index, substitutions in enumerate(substitution_sets):
        if set_index not in results and set_index in probe_outputs and substitutions:
            with suppress(FastPathError):
                (results[set_index],) = run_mixed(network, function, split_view, [substitutions], on_progress)
        if set_index not in results:
            if substitutions:
                network.slow_path_notes[_grouping_note(network)] = None
            results[set_index] = run_grouped(network, function, split_view, substitutions, on_progress)
    return [results[set_index] for set_index in range(len(substitution_sets))]


def _grouping_note(network: Network) -> Note:
    """Return a note that says why the slower method, `grouped`, had to be used."""
    if network.call_order.supports_mixed_batches:
        code = "mixed_batches_change_outputs"
        reason = "its outputs change when the examples of one batch are given different statistics"
    else:
        code = "mixed_batches_unsupported"
        reason = "one of its norm layers does not use torch's batch_norm, or it sorts or routes the examples of a batch"
    return Note(
        code,
        f"Swaps take longer on this network, because {reason}. They are computed one class at a time, without "
        "sharing work between conditions.",
    )


class _FastMethodCheck:
    """Tests the fast methods on a few probe examples, spaced evenly through the split."""

    def __init__(self, network: Network, function: BatchFunction, split_view: SplitView) -> None:
        self._network = network
        self._function = function
        index = probe_indices(len(split_view), split_view.ids.device)
        inputs = split_view.inputs(index)
        # A view in which the ids 0, 1, ... stand for the probes.
        probe_ids = torch.arange(N_PROBES).to(index.device)
        self._probe_view = SplitView(
            split_view.whole_split, ids=probe_ids, get_inputs=lambda _whole_split, ids: inputs[ids]
        )

    def compute_verified_outputs(self, substitutions: SubstitutionSet) -> torch.Tensor | None:
        """Return the probes' outputs from `mixed` under one set of substitutions, or None if they are wrong."""
        network, function, split_view = self._network, self._function, self._probe_view
        if not substitutions:
            # The second argument holds the statistics that replace the network's own, of which there are none.
            return function(split_view.inputs(split_view.ids), {})
        try:
            (outputs,) = run_mixed(network, function, split_view, [substitutions], assign_rows=self._assign_probe_rows)
        except FastPathError:
            return None
        expected = run_grouped_by_rows(
            network, function, split_view, substitutions, self._assign_probe_rows(substitutions)
        )
        return outputs if tensors_agree(outputs, expected, MIXED_TOLERANCE) else None

    def layer_reuse_is_exact(
        self, substitution_sets: Sequence[SubstitutionSet], separate_outputs: Sequence[torch.Tensor]
    ) -> bool:
        """Return whether running the sets together, with layer reuse, gives exactly their separate outputs."""
        try:
            outputs = run_mixed(
                self._network, self._function, self._probe_view, substitution_sets, assign_rows=self._assign_probe_rows
            )
        except FastPathError:
            return False
        return all(
            together.isclose(separate, rtol=0, atol=0, equal_nan=True).all()
            for together, separate in zip(outputs, separate_outputs, strict=True)
        )

    def _assign_probe_rows(self, substitutions: SubstitutionSet) -> list[torch.Tensor]:
        """Return, for each substitution, the row of its statistics (such as one class's) that each probe gets.

        Neighbouring probes get different rows, whatever their labels. If a fast method gave a probe the statistics of
        another, the outputs would then differ.
        """
        # `statistics` maps each buffer's name to a tensor of shape (rows, channels).
        row_counts = [max(map(len, substitution.statistics.values()), default=1) for substitution in substitutions]
        return [self._probe_view.ids % n_rows for n_rows in row_counts]
