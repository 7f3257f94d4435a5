"""A sample of paired differences, with the summaries that every test starts from."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RELATIVE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Differences:
    """`values` are `left - right`, one for each unit. `largest` is the magnitude of the largest value compared."""

    values: Floats
    largest: float

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def tolerance(self) -> float:
        """Differences that agree to within this are equal: what separates them is round-off."""
        return RELATIVE_TOLERANCE * self.largest

    @cached_property
    def all_equal(self) -> bool:
        return bool(np.ptp(self.values) <= self.tolerance)

    @cached_property
    def mean(self) -> float:
        return math.fsum(self.values) / self.n

    @cached_property
    def spread(self) -> float:
        """The standard deviation, by way of `hypot`, so that its squares neither overflow nor underflow."""
        return math.hypot(*(self.values - self.mean)) / math.sqrt(self.n - 1)

    def t(self, boundary: float) -> float:
        """The t statistic of the mean's distance from `boundary`. Kept small enough to square."""
        return max(-1e100, min(1e100, (self.mean - boundary) / self.spread * math.sqrt(self.n)))

    def side_of(self, boundary: float) -> int:
        """1 if the mean lies above `boundary`, -1 if below, 0 if on it but for round-off."""
        return 0 if abs(self.mean - boundary) <= self.tolerance else 1 if self.mean > boundary else -1

    def without(self, index: int) -> "Differences":
        return Differences(np.delete(self.values, index), self.largest)
