"""The fast way: batches in the split's own order, in which batch norm gives each image its own statistics.

Batches stay full however many classes there are, and all variants see the same ones, so they can share their work.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.data.splits import View
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.inspection.tapping import BUFFERS
from hypotest.lab.models.network import Network
from hypotest.lab.passes.batching import in_batches
from hypotest.lab.passes.grouped import Function, filled, rows_of
from hypotest.lab.passes.replay import Replay, UnfitError
from hypotest.lab.substitutions import Variant

MOST_BYTES = 2**22
"""Up to this size, a variant's shifts and scales are worked out once for all rows, and not for each batch."""


def mixed(
    network: Network,
    function: Function,
    images: View,
    variants: Sequence[Variant],
    tick: Tick = no_tick,
    rows: Callable[[Variant], Sequence[torch.Tensor]] | None = None,
) -> list[torch.Tensor]:
    """For each variant, one row of `function` for each image. Raises `UnfitError` if the network cannot be run so."""
    rows = rows or functools.partial(rows_of, images)
    statistics = [_Statistics(network, variant, rows(variant)) for variant in variants]
    replay = Replay(network.outline, [each.signature(network.outline.sites) for each in statistics])

    def work(index: torch.Tensor) -> dict[int, torch.Tensor]:
        def normalise(site: str, arguments: dict[str, Any]) -> torch.Tensor | None:
            replay.reach(site)
            return statistics[replay.variant].normalised(site, arguments, index)

        pixels = images.pixels(index)
        try:
            with network.instead_of_batch_norm(normalise):
                return replay.each_variant(lambda: function(pixels, {}).clone())
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise UnfitError from error  # if the fault is the network's, the plain way will tell it

    results: dict[int, torch.Tensor] = {}
    for index, parts in in_batches(network, torch.arange(len(images), device=images.ids.device), work, images):
        results = {i: filled(results.get(i), len(images), index, part) for i, part in parts.items()}
        tick(len(index) * len(variants))
    return [results[i] for i in range(len(variants))]


class _Statistics:
    """What one variant gives each image at each layer."""

    def __init__(self, network: Network, variant: Variant, rows: Sequence[torch.Tensor]) -> None:
        self._network = network
        self._chosen = {name: (s, own) for s, own in zip(variant, rows, strict=True) for name in s.table}
        self._is_small = sum(8 * s.table[name].numel() for name, (s, _) in self._chosen.items()) <= MOST_BYTES
        self._maps: dict[str, torch.Tensor] = {}
        self._batch: tuple[torch.Tensor | None, dict[int, torch.Tensor]] = None, {}

    def signature(self, sites: Sequence[str]) -> list[Hashable]:
        """For each layer, None where it keeps its statistics, and else what tells the substituted ones from others."""
        found = [
            tuple(self._chosen[name][0].identity(name) if name in self._chosen else None for name in _buffers(site))
            for site in sites
        ]
        return [pair if any(pair) else None for pair in found]

    def normalised(self, site: str, arguments: dict[str, Any], index: torch.Tensor) -> torch.Tensor | None:
        """Batch norm of `arguments` under the statistics of the images `index`, or None for the stored ones."""
        if not (chosen := [self._chosen[name] for name in _buffers(site) if name in self._chosen]):
            return None
        inputs = arguments["input"]
        if len(inputs) != len(index) > 1 or arguments.get("training"):
            raise UnfitError
        if self._is_small and chosen[0][0] is chosen[-1][0]:
            if site not in self._maps:
                self._maps[site] = self._map(site, arguments, lambda _: slice(None))
            maps = self._maps[site].index_select(0, self._rows(chosen[0][1], index))
        else:
            maps = self._map(site, arguments, lambda rows: self._rows(rows, index))
        maps = maps.view(*maps.shape, *[1] * (inputs.dim() - 2))
        return torch.addcmul(maps[:, 0], inputs, maps[:, 1], out=torch.empty_like(inputs))

    def _map(self, site: str, arguments: dict[str, Any], pick: Callable[[torch.Tensor], Any]) -> torch.Tensor:
        """The shift and scale that batch norm comes to, as (rows, 2, channels), for the rows that `pick` gives."""
        found = []
        for name in _buffers(site):
            stored, (substitution, rows) = self._network.buffer(name), self._chosen.get(name, (None, None))
            found.append(
                stored if substitution is None or rows is None else substitution.values(name, pick(rows), stored)
            )
        (mean, variance), weight, bias = found, arguments.get("weight"), arguments.get("bias")
        scale = (variance + arguments.get("eps", 1e-5)).rsqrt()
        scale = scale if weight is None else scale * weight
        shift = -mean * scale if bias is None else bias - mean * scale
        return torch.stack(torch.broadcast_tensors(shift, scale), 1)

    def _rows(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """The batch's rows of a table, looked up once for all layers."""
        if self._batch[0] is not index:
            self._batch = index, {}
        if id(rows) not in self._batch[1]:
            self._batch[1][id(rows)] = rows[index]
        return self._batch[1][id(rows)]


def _buffers(site: str) -> list[str]:
    return [f"{site}.{buffer}" for buffer in BUFFERS.values()]
