"""Statistics that stand in for a network's own, image by image."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch

from hypotest.lab.data.dataset import Split

Table = dict[str, torch.Tensor]
"""A table holds, under each buffer's name (`bn1.running_mean`), a (rows, channels) tensor with one row for each sample
of images.
"""


@dataclass(frozen=True, eq=False)
class Substitution:
    """A table of statistics to stand in for the buffers that it names, and the row that each image of a split gets."""

    table: Table
    rows: Callable[[Split], torch.Tensor]
    rule: Hashable
    """Substitutions of one seed that agree in this give each image the same row."""
    blend: float = 0.0
    """The weight left on the stored statistics. It is applied to the rows in use, so that tables can be shared."""

    def values(self, name: str, rows: int | slice | torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
        chosen = self.table[name][rows]
        return chosen.lerp(stored, self.blend) if self.blend else chosen

    def identity(self, name: str) -> Hashable:
        """A key that two substitutions share only if they give every image the same values for this buffer."""
        return id(self.table[name]), self.rule, self.blend


Variant = tuple[Substitution, ...]
"""A variant is all that a condition substitutes. Where two name the same buffer, the later one holds."""
