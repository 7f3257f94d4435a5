"""The plain way: images that get the same statistics go through together, with those in the place of the buffers."""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import in_batches
from hypotest.lab.substitutions import Table, Variant

Function = Callable[[torch.Tensor, Table], torch.Tensor]
"""A function from pixels, and the statistics that all of them get, to one row for each image."""


def rows_of(images: View, variant: Variant) -> list[torch.Tensor]:
    """For each substitution, each image's row in its table."""
    return [substitution.rows(images.root)[images.ids] for substitution in variant]


def grouped(network: Network, function: Function, images: View, variant: Variant, tick: Tick = no_tick) -> torch.Tensor:
    return plain_pass(network, function, images, variant, rows_of(images, variant), tick)


@torch.no_grad()
def plain_pass(
    network: Network,
    function: Function,
    images: View,
    variant: Variant,
    rows: Sequence[torch.Tensor],
    tick: Tick = no_tick,
) -> torch.Tensor:
    def work(buffers: Table, index: torch.Tensor) -> torch.Tensor:
        return function(images.pixels(index), buffers)

    result = None
    for group, buffers in groups(network, images, variant, rows):
        for index, part in in_batches(network, group, functools.partial(work, buffers), images):
            result = filled(result, len(images), index, part)
            tick(len(index))
    assert result is not None
    return result


def filled(result: torch.Tensor | None, length: int, index: torch.Tensor, part: torch.Tensor) -> torch.Tensor:
    """`result` with `part` at `index`. Small parts, kept one by one, would pin the freed memory between them."""
    result = part.new_empty(length, *part.shape[1:]) if result is None else result
    result[index if index.device == part.device else index.to(part.device)] = part
    return result


def groups(
    network: Network, images: View, variant: Variant, rows: Sequence[torch.Tensor]
) -> Iterator[tuple[torch.Tensor, Table]]:
    """The images that share their rows of statistics, with those rows. Sequences share their length."""
    device = images.ids.device
    if not variant:
        index, records = torch.arange(len(images), device=device), network.feeding.records
        yield from ((group, {}) for group in (records.alike(images.pixels(index)) if records else [index]))
        return
    # One copy to the host a pass, not one a batch.
    choices, which, sizes = torch.stack(list(rows), dim=1).cpu().unique(dim=0, return_inverse=True, return_counts=True)
    members = which.argsort(stable=True).to(device).split(sizes.tolist())
    for choice, group in zip(choices.tolist(), members, strict=True):
        pairs = zip(variant, choice, strict=True)
        yield group, {name: s.values(name, row, network.buffer(name)) for s, row in pairs for name in s.table}
