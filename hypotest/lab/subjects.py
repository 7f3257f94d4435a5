"""A network under a condition: what measures are taken on."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from hypotest.lab.data import Dataset, Split, Tick, no_tick
from hypotest.lab.network import Network
from hypotest.lab.statistics import Table


@dataclass(frozen=True, eq=False)
class Substitution:
    """A table of statistics to stand in for the buffers that it names, and the row that each image of a split gets."""

    table: Table
    rows: Callable[[Split], torch.Tensor]


@dataclass(frozen=True, eq=False)
class Subject:
    """A condition turns one subject into another. The network is shared by all of them, and none changes it."""

    network: Network
    data: Dataset
    seed: int
    substitution: Substitution | None = None
    _outputs: dict[Split, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    def substituted(self, substitution: Substitution) -> "Subject":
        return dataclasses.replace(self, substitution=substitution)

    @torch.no_grad()
    def outputs(self, split: Split, tick: Tick = no_tick) -> torch.Tensor:
        """(images, classes), in the split's order and on its device. Computed once."""
        if split not in self._outputs:
            order, parts = [], []
            for group, buffers in self._groups(split):
                for index in group.split(self.network.batch):
                    order.append(index)
                    parts.append(self.network(split.pixels(index), buffers))
                    tick(len(index))
            self._outputs[split] = torch.cat(parts)[torch.cat(order).argsort()]
        return self._outputs[split]

    def _groups(self, split: Split) -> Iterator[tuple[torch.Tensor, Table]]:
        """The images that share one row of statistics, with that row."""
        if self.substitution is None:
            yield torch.arange(len(split), device=split.labels.device), {}
            return
        rows = self.substitution.rows(split)
        sizes = rows.bincount().tolist()  # a copy to the host once a pass, not once a batch
        for row, group in enumerate(rows.argsort(stable=True).split(sizes)):
            if len(group):
                yield group, {name: values[row] for name, values in self.substitution.table.items()}
