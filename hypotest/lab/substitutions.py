"""Replacements for the running statistics of a network's norm layers, which may differ from example to example."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch

from hypotest.lab.data.dataset import Split

NormStatistics = dict[str, torch.Tensor]
"""Maps a buffer's name, such as `bn1.running_mean`, to estimated values.

As estimated, each tensor has the shape (rows, channels). For example, per-class statistics have one row for each class.
The statistics that are given to a forward pass are one of those rows, with the shape (channels,).
"""


@dataclass(frozen=True, eq=False)
class Substitution:
    """Statistics that replace some of a network's buffers, with a rule for which row each example gets.

    Attributes:
        statistics: The replacement values of each buffer.
        assign_rows: Returns the row of `statistics` for each example of a split.
        assignment_key: A hashable stand-in for `assign_rows`, since functions cannot be compared. For a given seed,
            substitutions with equal keys assign the same row to each example.
        blend: How much of the network's own statistics to mix in, from 0 (none) to 1 (nothing is replaced). It is
            applied when rows are selected, so that substitutions with different blends can share `statistics`.
    """

    statistics: NormStatistics
    assign_rows: Callable[[Split], torch.Tensor]
    assignment_key: Hashable
    blend: float = 0.0

    def select(self, name: str, rows: int | slice | torch.Tensor, own_value: torch.Tensor) -> torch.Tensor:
        """Return the given rows for the buffer `name`, blended with the network's `own_value` of that buffer."""
        selected = self.statistics[name][rows]
        return selected.lerp(own_value, self.blend) if self.blend else selected

    def buffer_key(self, name: str) -> Hashable:
        """Return a key that two substitutions share only if they give every example the same values for this buffer."""
        return id(self.statistics[name]), self.assignment_key, self.blend


SubstitutionSet = tuple[Substitution, ...]
"""All the substitutions of one condition. If two replace the same buffer, the later one takes precedence."""
