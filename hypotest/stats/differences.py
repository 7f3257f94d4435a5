"""A sample of paired differences, with the summaries that every test starts from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Interval = tuple[float, float]

SINGLE_PRECISION = 1e-6
"""The share of a value that a computation in float32 may leave as round-off."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One comparison's `n` differences in any number of studies: `values` are (..., n), and the summaries (...)."""

    n: int
    means: Floats
    spreads: Floats
    """The standard deviations, which are 0 where all differences are equal."""
    values: Floats | None = None
    """A simulation leaves them out where its test can do without."""
    tolerance: float = 0.0
    is_simulated: bool = False
    """Whether the values are continuous draws, so that none tie, and only their verdicts are wanted."""

    @classmethod
    def of(cls, studies: Sequence["Differences"]) -> "Sample":
        """Several studies of one size and one tolerance, along the first axis."""
        means, spreads, values = (
            np.array([getattr(s.sample, key) for s in studies]) for key in ("means", "spreads", "values")
        )
        return cls(studies[0].n, means, spreads, values, studies[0].tolerance)

    def t(self, boundary: float) -> Floats:
        """The t statistic of each mean's distance from `boundary`, small enough to square, and 0 without a spread."""
        with np.errstate(over="ignore"):
            t = (self.means - boundary) / np.where(self.spreads > 0, self.spreads, np.inf) * math.sqrt(self.n)
        return np.clip(t, -1e100, 1e100)

    def side_of(self, boundary: float) -> Floats:
        """It is 1 where the mean lies above `boundary`, -1 where below, and 0 where on it but for round-off."""
        return np.where(np.abs(self.means - boundary) <= self.tolerance, 0, np.sign(self.means - boundary))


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

    @cached_property
    def sample(self) -> Sample:
        """The one study that these differences are, as the decision rule takes it."""
        spread = 0.0 if self.all_equal else self.spread
        return Sample(self.n, np.array(self.mean), np.array(spread), self.values, self.tolerance)

    def t(self, boundary: float) -> float:
        return float(self.sample.t(boundary))

    def side_of(self, boundary: float) -> int:
        return int(self.sample.side_of(boundary))

    def without(self, index: int) -> "Differences":
        return Differences(np.delete(self.values, index), self.largest, self.round_off)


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
