"""A network under a condition: what measures are taken on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from hypotest.lab.data import Dataset, Split, Tick, no_tick
from hypotest.lab.network import Network
from hypotest.lab.splits import Source, View, untouched, view

Table = dict[str, torch.Tensor]
"""Under each buffer's name (`bn1.running_mean`), a (rows, channels) tensor: one row for each sample of images."""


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
    substitutions: tuple[Substitution, ...] = ()
    """Where two name the same buffer, the later one holds."""
    source: Source = untouched
    temperature: float = 1.0
    _outputs: dict[str, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    def view(self, split: str) -> View:
        """A split's images as the conditions leave them."""
        return view(self.data, split, self.source)

    def outputs(self, split: str, tick: Tick = no_tick) -> torch.Tensor:
        """(images, classes), in the split's order and on its device. Computed once."""
        if split not in self._outputs:
            self._outputs[split] = self.gather(self.network, self.view(split), tick) / self.temperature
        return self._outputs[split]

    @torch.no_grad()
    def gather(
        self, function: Callable[[torch.Tensor, Table], torch.Tensor], images: View, tick: Tick = no_tick
    ) -> torch.Tensor:
        """One row of `function(pixels, buffers)` for each image, in order, each under the statistics that it gets."""
        order, parts = [], []
        for group, buffers in self._groups(images):
            for index in group.split(self.network.batch):
                order.append(index)
                parts.append(function(images.pixels(index), buffers))
                tick(len(index))
        return torch.cat(parts)[torch.cat(order).argsort().to(parts[0].device)]

    def _groups(self, images: View) -> Iterator[tuple[torch.Tensor, Table]]:
        """The images that share their rows of statistics, with those rows."""
        device = images.ids.device
        if not self.substitutions:
            yield torch.arange(len(images), device=device), {}
            return
        # One copy to the host a pass, not one a batch.
        rows = torch.stack([s.rows(images.root)[images.ids] for s in self.substitutions], dim=1).cpu()
        choices, which, sizes = rows.unique(dim=0, return_inverse=True, return_counts=True)
        groups = which.argsort(stable=True).to(device).split(sizes.tolist())
        for choice, group in zip(choices.tolist(), groups, strict=True):
            pairs = zip(self.substitutions, choice, strict=True)
            yield group, {name: values[row] for chosen, row in pairs for name, values in chosen.table.items()}
