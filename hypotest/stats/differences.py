"""Paired differences, and the round-off within which they are equal."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Interval = tuple[float, float]

SINGLE_PRECISION = 1e-6
"""The share of a value that a computation in float32 may leave as round-off."""
LARGEST_T = 1e100
"""A t statistic is cut off here, so that it can be squared."""


@dataclass(frozen=True, eq=False)
class Differences:
    """`values` are `left - right`, one for each unit. `largest` is the magnitude of the largest value compared."""

    values: Floats
    largest: float
    round_off: float = SINGLE_PRECISION
    """The share of `largest` that may be round-off."""

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def tolerance(self) -> float:
        """Differences that agree to within this are equal: what separates them is round-off."""
        return self.round_off * self.largest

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


def side_of(means: Floats | float, boundary: float, tolerance: float) -> Floats:
    """It is 1 where a mean lies above `boundary`, -1 where below, and 0 where on it but for round-off."""
    return np.where(np.abs(means - boundary) <= tolerance, 0, np.sign(means - boundary))


def round_off_of(values: Floats, differences: Floats, largest: float) -> float:
    """The share of `largest` that may be round-off in `values` of unknown origin, which have these `differences`.

    It is float32's, unless that would swallow over a hundredth of the differences themselves. Then it is as little as
    the values' digits allow: two steps of float32 if they all could be that, and else a wide margin over float64's.
    """
    swallowed = 0.01 * float(np.abs(differences).max()) / largest if largest else 1.0
    if swallowed >= SINGLE_PRECISION:
        return SINGLE_PRECISION
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    printed = single.astype(str).astype(np.float64)
    return max(swallowed, 2.0**-22 if ((single == values) | (printed == values)).all() else 1e-12)
