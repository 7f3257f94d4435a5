"""The reference method for substituted statistics: batch together the examples that get the same statistics.

Each group runs with its statistics in place of the norm layers' buffers. This works for any swappable network, but
batches are small if there are many groups.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import in_batches
from hypotest.lab.substitutions import Table, Variant

Function = Callable[[torch.Tensor, Table], torch.Tensor]
"""Maps a batch of pixels, and the statistics for the whole batch, to one row per example."""


def rows_of(images: View, substitutions: Variant) -> list[torch.Tensor]:
    """Return, for each substitution, the row of its statistics that each example gets."""
    return [substitution.rows(images.root)[images.ids] for substitution in substitutions]


def grouped(
    network: Network, function: Function, images: View, substitutions: Variant, tick: Tick = no_tick
) -> torch.Tensor:
    """Return one row of `function` for each example, under the statistics that the substitutions assign to it."""
    return plain_pass(network, function, images, substitutions, rows_of(images, substitutions), tick)


@torch.no_grad()
def plain_pass(
    network: Network,
    function: Function,
    images: View,
    substitutions: Variant,
    rows: Sequence[torch.Tensor],
    tick: Tick = no_tick,
) -> torch.Tensor:
    """Do the same as `run_grouped`, with the row assignments given explicitly."""

    def run_batch(buffers: Table, index: torch.Tensor) -> torch.Tensor:
        return function(images.pixels(index), buffers)

    result = None
    for group, buffers in groups(network, images, substitutions, rows):
        for index, batch_result in in_batches(network, group, functools.partial(run_batch, buffers), images):
            result = filled(result, len(images), index, batch_result)
            tick(len(index))
    assert result is not None
    return result


def filled(result: torch.Tensor | None, length: int, index: torch.Tensor, batch_result: torch.Tensor) -> torch.Tensor:
    """Write a batch's rows into `result` at `index`, allocating `length` rows first if `result` is None.

    Collecting many small tensors instead would fragment the memory that is freed between batches.
    """
    if result is None:
        result = batch_result.new_empty(length, *batch_result.shape[1:])
    if index.device != batch_result.device:
        index = index.to(batch_result.device)
    result[index] = batch_result
    return result


def groups(
    network: Network, images: View, substitutions: Variant, rows: Sequence[torch.Tensor]
) -> Iterator[tuple[torch.Tensor, Table]]:
    """Yield the indices of each group of examples that get the same statistics, with those statistics.

    Without substitutions, sequences are grouped by length, and other examples form a single group.
    """
    device = images.ids.device
    if not substitutions:
        index = torch.arange(len(images), device=device)
        records = network.feeding.records
        length_groups = records.alike(images.pixels(index)) if records else (index,)
        for group in length_groups:
            yield group, {}
        return
    # The rows are copied to the host once per pass, not once per batch.
    example_rows = torch.stack(list(rows), dim=1).cpu()
    unique_rows, group_ids, sizes = example_rows.unique(dim=0, return_inverse=True, return_counts=True)
    members = group_ids.argsort(stable=True).to(device).split(sizes.tolist())
    for group_rows, group in zip(unique_rows.tolist(), members, strict=True):
        buffers = {}
        for substitution, row in zip(substitutions, group_rows, strict=True):
            for name in substitution.table:
                buffers[name] = substitution.values(name, row, network.buffer(name))
        yield group, buffers
