"""Run a network under swapped normalisation statistics, by batching together the examples that get the same ones.

Each group runs with its statistics in place of the norm layers' buffers. This works for any network whose statistics
can be swapped, so the faster methods are checked against it. Its batches are small if there are many groups.

A substitution is a table of statistics that replace the network's own, and it assigns one of its rows to each example.
For instance, it may have one row of means and variances for each class, and give each image the row of its class.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch

from hypotest.lab.data.dataset import ProgressCallback, ignore_progress
from hypotest.lab.data.splits import SplitView
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import map_in_batches
from hypotest.lab.substitutions import NormStatistics, SubstitutionSet

BatchFunction = Callable[[torch.Tensor, NormStatistics], torch.Tensor]
"""Maps a batch of inputs, and the statistics for the whole batch, to a tensor with one result per example."""


def statistics_row_per_example(split_view: SplitView, substitutions: SubstitutionSet) -> list[torch.Tensor]:
    """Return, for each substitution, the row of its statistics that each example gets."""
    whole_split = split_view.whole_split
    return [substitution.assign_rows(whole_split)[split_view.ids] for substitution in substitutions]


def run_grouped(
    network: Network,
    function: BatchFunction,
    split_view: SplitView,
    substitutions: SubstitutionSet,
    on_progress: ProgressCallback = ignore_progress,
) -> torch.Tensor:
    """Return the result of `function` for each example, under the statistics that the substitutions assign to it."""
    return run_grouped_by_rows(
        network, function, split_view, substitutions, statistics_row_per_example(split_view, substitutions), on_progress
    )


@torch.no_grad()
def run_grouped_by_rows(
    network: Network,
    function: BatchFunction,
    split_view: SplitView,
    substitutions: SubstitutionSet,
    rows: Sequence[torch.Tensor],
    on_progress: ProgressCallback = ignore_progress,
) -> torch.Tensor:
    """Do the same as `run_grouped`, but take each substitution's row for each example from `rows`."""

    def run_batch(swapped_statistics: NormStatistics, index: torch.Tensor) -> torch.Tensor:
        return function(split_view.inputs(index), swapped_statistics)

    result = None
    for group, swapped_statistics in group_by_statistics(network, split_view, substitutions, rows):
        for index, batch_result in map_in_batches(
            network, group, functools.partial(run_batch, swapped_statistics), split_view
        ):
            result = write_rows(result, len(split_view), index, batch_result)
            on_progress(len(index))
    assert result is not None
    return result


def write_rows(
    result: torch.Tensor | None, length: int, index: torch.Tensor, batch_result: torch.Tensor
) -> torch.Tensor:
    """Write a batch's results into `result`, which has one row for each example, at the rows `index`.

    If `result` is None, it is first allocated for `length` examples. Collecting many small tensors instead would
    fragment the memory that is freed between batches.
    """
    if result is None:
        result = batch_result.new_empty(length, *batch_result.shape[1:])
    if index.device != batch_result.device:
        index = index.to(batch_result.device)
    result[index] = batch_result
    return result


def group_by_statistics(
    network: Network, split_view: SplitView, substitutions: SubstitutionSet, rows: Sequence[torch.Tensor]
) -> Iterator[tuple[torch.Tensor, NormStatistics]]:
    """Yield the indices of each group of examples that get the same statistics, with those statistics.

    `rows` has a tensor for each substitution, which says which row of its statistics each example gets.

    Without substitutions, sequences are grouped by length, and other examples form a single group.
    """
    device = split_view.ids.device
    if not substitutions:
        index = torch.arange(len(split_view), device=device)
        records = network.input_format.records  # The texts or other dicts of tensors, or None for other data.
        length_groups = records.group_by_shape(split_view.inputs(index)) if records else (index,)
        for group in length_groups:
            yield group, {}
        return
    # An example has a combination of rows, one from each substitution. Examples with the same combination form a group.
    # The rows are copied to the host once per pass, not once per batch.
    rows_by_example = torch.stack(list(rows), dim=1).cpu()
    distinct_combinations, group_ids, sizes = rows_by_example.unique(dim=0, return_inverse=True, return_counts=True)
    indices_sorted_by_group = group_ids.argsort(stable=True).to(device)
    groups = indices_sorted_by_group.split(sizes.tolist())
    for combination, group in zip(distinct_combinations.tolist(), groups, strict=True):
        swapped_statistics = {}
        for substitution, row in zip(substitutions, combination, strict=True):
            for buffer_name in substitution.statistics:
                # The substitution may be blended with the network's own value.
                own_value = network.norm_layers.get_statistic_by_key(buffer_name)
                swapped_statistics[buffer_name] = substitution.select(buffer_name, row, own_value)
        yield group, swapped_statistics
