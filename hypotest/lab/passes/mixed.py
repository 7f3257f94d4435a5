"""Run a network on "mixed" batches, in which each example is normalised with its own substituted statistics.

A substitution has several rows of statistics, such as one for each class, and assigns a row to each example. The slower
method in `grouped` batches together only the examples that have the same row. Here, batch norm is replaced by a shift
and a scale per example, so the batches can follow the split's order and are full however many rows there are.

Each condition is given as a set of substitutions. All conditions see the same batches, so they can share the outputs of
early layers (see `LayerReuse`).
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from hypotest.lab.data.dataset import ProgressCallback, ignore_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.hooks import STATISTIC_BUFFERS
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import map_in_batches
from hypotest.lab.passes.grouped import BatchFunction, statistics_row_per_example, write_rows
from hypotest.lab.passes.layer_reuse import FastPathError, LayerReuse
from hypotest.lab.substitutions import Substitution, SubstitutionSet

MAX_PRECOMPUTED_BYTES = 2**22
"""If a condition's statistics are at most this large, shifts and scales are computed once and not for each batch."""


def run_mixed(
    network: Network,
    function: BatchFunction,
    split_view: SplitView,
    substitution_sets: Sequence[SubstitutionSet],
    on_progress: ProgressCallback = ignore_progress,
    assign_rows: Callable[[SubstitutionSet], Sequence[torch.Tensor]] | None = None,
) -> list[torch.Tensor]:
    """Apply `function` to every example under each set of substitutions, and return one tensor of results per set.

    `function` runs the network on a batch. Its second argument, the statistics for the whole batch, stays empty here.

    By default, the substitutions decide which row of their statistics each example gets. To override that, pass
    `assign_rows`, which returns one tensor of row numbers for each substitution in a set.

    Raises:
        FastPathError: If the network cannot be run in this way. The caller then falls back to a slower method.
    """
    assign_rows = assign_rows or functools.partial(statistics_row_per_example, split_view)
    condition_norms = [
        _PerExampleNorm(network, substitutions, assign_rows(substitutions)) for substitutions in substitution_sets
    ]
    # `call_order` lists the norm layers in the order in which a forward pass runs them.
    layer_reuse = LayerReuse(
        network.call_order, [norm.statistics_keys(network.call_order.norm_layer_names) for norm in condition_norms]
    )

    def run_batch(index: torch.Tensor) -> dict[int, torch.Tensor]:
        def normalise(layer_name: str, arguments: dict[str, Any]) -> torch.Tensor | None:
            layer_reuse.check_next_norm_layer(layer_name)  # Raises if the layers run in an unexpected order.
            return condition_norms[layer_reuse.current_condition].normalise(layer_name, arguments, index)

        inputs = split_view.inputs(index)
        try:
            with network.norm_layers.override_batch_norm(normalise):
                return layer_reuse.run_each_condition(lambda: function(inputs, {}).clone())
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # If the network itself is at fault, the fallback to `grouped` will report the error.
            raise FastPathError from error

    results: dict[int, torch.Tensor] = {}
    for index, batch_results in map_in_batches(
        network, torch.arange(len(split_view), device=split_view.ids.device), run_batch, split_view
    ):
        # `write_rows` copies a batch's results into a tensor for the whole split, which its first call allocates.
        results = {
            condition_index: write_rows(results.get(condition_index), len(split_view), index, batch_result)
            for condition_index, batch_result in batch_results.items()
        }
        on_progress(len(index) * len(substitution_sets))
    return [results[condition_index] for condition_index in range(len(substitution_sets))]


class _RowAssignment(NamedTuple):
    """A substitution, with the row of its statistics (such as one class's) that each example gets."""

    substitution: Substitution
    example_rows: torch.Tensor


class _PerExampleNorm:
    """Computes batch norm with the statistics that one set of substitutions assigns to each example."""

    def __init__(self, network: Network, substitutions: SubstitutionSet, rows: Sequence[torch.Tensor]) -> None:
        self._network = network
        self._assignment_by_buffer: dict[str, _RowAssignment] = {}
        for substitution, example_rows in zip(substitutions, rows, strict=True):
            for buffer_name in substitution.statistics:
                self._assignment_by_buffer[buffer_name] = _RowAssignment(substitution, example_rows)
        n_values = sum(
            substitution.statistics[buffer_name].numel()
            for buffer_name, (substitution, _) in self._assignment_by_buffer.items()
        )
        # Each value takes at most 8 bytes: a float32 shift and a float32 scale.
        self._can_precompute = 8 * n_values <= MAX_PRECOMPUTED_BYTES
        self._precomputed: dict[str, torch.Tensor] = {}
        self._batch_index: torch.Tensor | None = None
        self._batch_rows_cache: dict[int, torch.Tensor] = {}

    def statistics_keys(self, layer_names: Sequence[str]) -> list[Hashable]:
        """Return a key for each norm layer that identifies its substituted statistics, or None if it has none."""
        statistics_keys: list[Hashable] = []
        for layer_name in layer_names:
            buffer_keys = []
            for buffer_name in _buffer_names(layer_name):
                assignment = self._assignment_by_buffer.get(buffer_name)
                buffer_keys.append(assignment.substitution.buffer_key(buffer_name) if assignment else None)
            statistics_keys.append(tuple(buffer_keys) if any(buffer_keys) else None)
        return statistics_keys

    def normalise(self, layer_name: str, arguments: dict[str, Any], index: torch.Tensor) -> torch.Tensor | None:
        """Return a layer's batch norm result for the examples at `index`, or None if nothing is substituted there.

        `arguments` are those of the layer's call to torch's `batch_norm`, by name.
        """
        assignments = [
            self._assignment_by_buffer[buffer_name]
            for buffer_name in _buffer_names(layer_name)
            if buffer_name in self._assignment_by_buffer
        ]
        if not assignments:
            return None
        inputs = arguments["input"]
        # The layer's batch axis must match the examples. A batch of one is exempt: `Network` may duplicate a single
        # example, and its statistics then broadcast over the copies.
        has_other_batch_size = len(index) > 1 and len(inputs) != len(index)
        if has_other_batch_size or arguments.get("training"):
            raise FastPathError
        substitution, example_rows = assignments[0]
        has_one_substitution = all(assignment.substitution is substitution for assignment in assignments)
        if self._can_precompute and has_one_substitution:
            if layer_name not in self._precomputed:
                self._precomputed[layer_name] = self._shift_and_scale(
                    layer_name, arguments, select_rows=_select_all_rows
                )
            shift_and_scale = self._precomputed[layer_name].index_select(0, self._batch_rows(example_rows, index))
        else:
            shift_and_scale = self._shift_and_scale(layer_name, arguments, lambda rows: self._batch_rows(rows, index))
        # Add axes of length 1, which broadcast over the axes after the channels, such as height and width.
        shift_and_scale = shift_and_scale.view(*shift_and_scale.shape, *[1] * (inputs.dim() - 2))
        shift, scale = shift_and_scale[:, 0], shift_and_scale[:, 1]
        return torch.addcmul(shift, inputs, scale, out=torch.empty_like(inputs))

    def _shift_and_scale(
        self, layer_name: str, arguments: dict[str, Any], select_rows: Callable[[torch.Tensor], Any]
    ) -> torch.Tensor:
        """Return the shift and scale that are equivalent to batch norm, with the shape (rows, 2, channels).

        `select_rows` takes the row number of every example, and returns an index of the rows of statistics to use.
        """
        statistics = []
        for buffer_name in _buffer_names(layer_name):
            values = self._network.norm_layers.get_statistic_by_key(buffer_name)
            if buffer_name in self._assignment_by_buffer:
                substitution, example_rows = self._assignment_by_buffer[buffer_name]
                # The network's own values are passed in because the substitution may be blended with them.
                values = substitution.select(buffer_name, select_rows(example_rows), values)
            statistics.append(values)
        mean, variance = statistics
        weight, bias = arguments.get("weight"), arguments.get("bias")
        scale = (variance + arguments.get("eps", 1e-5)).rsqrt()
        scale = scale if weight is None else scale * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        return torch.stack(torch.broadcast_tensors(shift, scale), 1)

    def _batch_rows(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """Return `rows[index]`, computed once per batch and shared by all layers."""
        if self._batch_index is not index:
            self._batch_index = index
            self._batch_rows_cache = {}
        if id(rows) not in self._batch_rows_cache:
            self._batch_rows_cache[id(rows)] = rows[index]
        return self._batch_rows_cache[id(rows)]


def _select_all_rows(_example_rows: torch.Tensor) -> slice:
    return slice(None)


def _buffer_names(layer_name: str) -> list[str]:
    """Return the names of a norm layer's running mean and running variance, in that order."""
    return [f"{layer_name}.{buffer}" for buffer in STATISTIC_BUFFERS.values()]
