"""Run many ablations in one pass through a split, computing the layers before each ablation only once.

An ablation is applied as one or more edits, each of which overwrites the activations at some sites.

For each batch, a pass without edits records the outputs of the layers that run before the ablated sites. Under each
ablation, those layers return the recorded outputs without running. The results are bit-identical to full passes, which
is checked on the first two examples.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.data.splits import SplitView
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.activation_sites import disable_attention_fast_path
from hypotest.lab.models.inspection.hooks import wrap_forward
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import map_in_batches
from hypotest.lab.passes.continuations import prepare_forward_pass
from hypotest.lab.passes.edits import Edit, EditBatch, SiteHooks, apply_hooks, collect_hooks, get_site_layouts
from hypotest.lab.passes.grouped import group_by_statistics, statistics_row_per_example, write_rows
from hypotest.lab.passes.layer_reuse import NO_LAYER_REUSE_NOTE, FastPathError
from hypotest.lab.substitutions import NormStatistics, SubstitutionSet

Scorer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Maps a batch's logits and its indices in the split to one row of results per example."""

RecordedOutputs = dict[nn.Module, Any]
"""Maps a layer to its output in a pass without edits."""


class AblationRequest(NamedTuple):
    """One condition's activation edits, with the scorers to apply to its logits."""

    edits: Sequence[Edit]
    scorers: Mapping[Hashable, Scorer]


@torch.no_grad()
def run_ablations(
    network: Network,
    split_view: SplitView,
    substitutions: SubstitutionSet,
    requests: Sequence[AblationRequest],
    on_progress: ProgressCallback,
) -> list[dict[Hashable, torch.Tensor]]:
    """Run the network over a split under each request's edits.

    Args:
        network: The network.
        split_view: The examples.
        substitutions: The substituted normalisation statistics, which apply to all requests.
        requests: The edits and scorers of each condition.
        on_progress: Called with the number of examples processed, to report progress.

    Returns:
        For each request, the results of each of its scorers, with one row per example.
    """
    edits = [edit for request in requests for edit in request.edits]
    # A site's layout says which axes of its activations hold the examples and the channels.
    layouts = get_site_layouts(network, [site for edit in edits for site in edit.sites])
    # For each request, the layers that finish before its first edit. Skipping them saves nothing if there is
    # only one request.
    skippable_layers: list[tuple[nn.Module, ...]] = []
    for request in requests:
        if request.edits and len(requests) > 1:
            sites = [site for edit in request.edits for site in edit.sites]
            skippable_layers.append(network.activation_inspector.layers_before(sites, network.run_on_probe_input))
        else:
            skippable_layers.append(())
    # Each set of layers is taken to be safe to skip, until `check_skipping` finds otherwise.
    can_skip = {layers: True for layers in skippable_layers if layers}

    def run_with_edits(
        run_pass: Callable[[], torch.Tensor], hooks: SiteHooks, recorded: RecordedOutputs
    ) -> torch.Tensor:
        with _reuse_outputs(recorded), apply_hooks(network, hooks, layouts):
            return run_pass()

    def check_skipping(swapped_statistics: NormStatistics, index: torch.Tensor) -> None:
        """Test that skipping each set of layers changes nothing, using the first request that skips that set."""
        batch = EditBatch(split_view, index, edits)  # The examples for which the edits prepare their hooks.
        # This fetches the inputs once. Each call of `run_pass` then computes their logits.
        run_pass = prepare_forward_pass(network, split_view, index, swapped_statistics)
        recorded = _record_outputs(run_pass, layer_sets=can_skip.keys())
        for layers in can_skip:
            first_request = requests[skippable_layers.index(layers)]
            hooks = collect_hooks(first_request.edits, batch)
            expected = run_with_edits(run_pass, hooks, recorded={}).clone()
            try:
                with_skipping = run_with_edits(run_pass, hooks, _select_layers(recorded, layers))
                can_skip[layers] = bool(with_skipping.isclose(expected, rtol=0, atol=0, equal_nan=True).all())
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                can_skip[layers] = False

    def run_batch(swapped_statistics: NormStatistics, index: torch.Tensor) -> list[dict[Hashable, torch.Tensor]]:
        batch = EditBatch(split_view, index, edits)
        run_pass = prepare_forward_pass(network, split_view, index, swapped_statistics)
        recorded = _record_outputs(run_pass, [layers for layers in can_skip if can_skip[layers]])
        batch_results = []
        for request, layers in zip(requests, skippable_layers, strict=True):
            hooks = collect_hooks(request.edits, batch)
            try:
                logits = run_with_edits(
                    run_pass, hooks, _select_layers(recorded, layers) if can_skip.get(layers) else {}
                )
            except FastPathError:  # A layer's output was not recorded for this batch, so run the whole network.
                logits = run_with_edits(run_pass, hooks, recorded={})
            batch_results.append({key: scorer(logits, index) for key, scorer in request.scorers.items()})
        return batch_results

    results: list[dict[Hashable, torch.Tensor]] = [{} for _ in requests]
    # Examples can share a batch only if they get the same normalisation statistics.
    example_groups = group_by_statistics(
        network, split_view, substitutions, statistics_row_per_example(split_view, substitutions)
    )
    for group_number, (group_indices, swapped_statistics) in enumerate(example_groups):
        if can_skip and group_number == 0:
            check_skipping(swapped_statistics, group_indices[:2])
            if not all(can_skip.values()):
                # Tell the user why this is slower than it could be. The dict serves as an ordered set of notes.
                network.slow_path_notes[NO_LAYER_REUSE_NOTE] = None
        for index, batch_results in map_in_batches(
            network, group_indices, functools.partial(run_batch, swapped_statistics), split_view
        ):
            for result, batch_result in zip(results, batch_results, strict=True):
                for key, scores in batch_result.items():
                    # `write_rows` allocates a row for every example at its first call, and fills in this batch's rows.
                    result[key] = write_rows(result.get(key), len(split_view), index, scores)
            on_progress(len(index) * len(requests))
    return results


def _record_outputs(run_pass: Callable[[], torch.Tensor], layer_sets: Iterable[Sequence[nn.Module]]) -> RecordedOutputs:
    """Return the outputs of the given layers in a pass without edits. Layers not called exactly once are omitted."""
    calls: dict[nn.Module, list[Any]] = defaultdict(list)

    def record(layer: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        output = forward(*args, **kwargs)
        calls[layer].append(_clone_tensors(output))
        return output

    layers = {layer for layer_set in layer_sets for layer in layer_set}
    if layers:
        # The fused fast path of torch's transformer layers does not call their submodules, so none would be recorded.
        with ExitStack() as stack, disable_attention_fast_path():
            for layer in layers:
                stack.enter_context(wrap_forward(layer, functools.partial(record, layer)))
            run_pass()
    return {layer: outputs[0] for layer, outputs in calls.items() if len(outputs) == 1}


def _select_layers(recorded: RecordedOutputs, layers: Sequence[nn.Module]) -> RecordedOutputs:
    """Return the recorded outputs of the given layers, or raise `FastPathError` if one of them was not recorded.

    That error tells the caller to fall back to a pass that skips no layers.
    """
    if not all(layer in recorded for layer in layers):
        raise FastPathError
    return {layer: recorded[layer] for layer in layers}


def _reuse_outputs(recorded: RecordedOutputs) -> ExitStack:
    """Return a context in which each recorded layer returns a copy of its recorded output without running."""

    def return_recorded(layer: nn.Module, *_: object) -> Any:
        return _clone_tensors(recorded[layer])

    with ExitStack() as stack:
        for layer in recorded:
            stack.enter_context(wrap_forward(layer, functools.partial(return_recorded, layer)))
        return stack.pop_all()


def _clone_tensors(output: Any) -> Any:
    """Clone every tensor in an output, since later operations may change tensors in place."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, output)
