"""Replacements for the running statistics of a network's norm layers, which may differ from example to example."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch

from hypotest.lab.data.dataset import Split

NormStatistics = dict[str, torch.Tensor]
"""Maps a buffer's name, such as `bn1.running_mean`, to estimated values.

An estimate has the shape (rows, channels), with one row for each sample of examples, such as one for each class. A
forward pass is given a single row.
"""


@dataclass(frozen=True, eq=False)
class Substitution:
    """Statistics that replace some of a network's buffers, with a rule for which row each example gets.

    Attributes:
        statistics: The replacement values of each buffer.
        assign_rows: Returns the row of `statistics` for each example of a split.
        assignment_key: Identifies `assign_rows`. Substitutions with the same seed and key assign the same rows.
        blend: The weight that stays on the network's stored statistics. Blending is applied when rows are selected, so
            that substitutions with different weights can share `statistics`.
    """

    statistics: NormStatistics
    assign_rows: Callable[[Split], torch.Tensor]
    assignment_key: Hashable
    blend: float = 0.0

    def select(self, name: str, rows: int | slice | torch.Tensor, stored: torch.Tensor) -> torch.Tensor:
        """Return the given rows for the buffer `name`, blended with the buffer's `stored` value."""
        selected = self.statistics[name][rows]
        return selected.lerp(stored, self.blend) if self.blend else selected

    def buffer_key(self, name: str) -> Hashable:
        """Return a key that two substitutions share only if they give every example the same values for this buffer."""
        return id(self.statistics[name]), self.assignment_key, self.blend


SubstitutionSet = tuple[Substitution, ...]
"""All the substitutions of one condition. If two replace the same buffer, the later one takes precedence."""
