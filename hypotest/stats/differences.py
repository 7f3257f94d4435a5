"""Paired differences, and the floating-point tolerance within which they count as equal."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
Interval = tuple[float, float]

FLOAT32_ROUND_OFF = 1e-6
"""The relative round-off error that a float32 computation is assumed to have."""
_TWICE_FLOAT32_EPSILON = 2.0**-22

MAX_T = 1e100
"""The magnitude at which t statistics are clipped, so that squaring them cannot overflow."""


@dataclass(frozen=True, eq=False)
class Differences:
    """The differences between the two sides of a comparison.

    Attributes:
        values: `left - right` for each seed, class or example.
        max_magnitude: The largest absolute value among the numbers that were subtracted.
        round_off: The round-off error, as a fraction of `max_magnitude`.
    """

    values: FloatArray
    max_magnitude: float
    round_off: float = FLOAT32_ROUND_OFF

    @property
    def n(self) -> int:
        return len(self.values)

    @property
    def tolerance(self) -> float:
        """The absolute round-off error. Differences that agree to within this amount count as equal."""
        return self.round_off * self.max_magnitude

    @cached_property
    def all_equal(self) -> bool:
        return bool(np.ptp(self.values) <= self.tolerance)

    @cached_property
    def mean(self) -> float:
        return math.fsum(self.values) / self.n

    @cached_property
    def std(self) -> float:
        """The sample standard deviation, computed with `hypot` so that the squares cannot overflow or underflow."""
        return math.hypot(*(self.values - self.mean)) / math.sqrt(self.n - 1)


def sign_relative_to(means: FloatArray | float, boundary: float, tolerance: float) -> FloatArray:
    """Return 1 where a mean is above `boundary`, -1 where it is below, and 0 where it is within `tolerance`."""
    return np.where(np.abs(means - boundary) <= tolerance, 0, np.sign(means - boundary))


def estimate_round_off(values: FloatArray, differences: FloatArray, magnitude: float) -> float:
    """Estimate the round-off in values of unknown precision, as a fraction of their largest `magnitude`.

    The estimate is normally `FLOAT32_ROUND_OFF`. That would hide real differences that are very small, so the estimate
    is lowered until the round-off is at most 1% of the largest of the `differences`.

    The estimate has a lower limit. It is twice the machine epsilon of float32 if all `values` could be float32 numbers.
    Otherwise it is 1e-12, which is far above the round-off of float64.
    """
    largest_harmless_round_off = 0.01 * float(np.abs(differences).max()) / magnitude if magnitude else 1.0
    if largest_harmless_round_off >= FLOAT32_ROUND_OFF:
        return FLOAT32_ROUND_OFF
    with np.errstate(over="ignore"):
        as_float32 = values.astype(np.float32)
    # A float32 that was written to a text file is read back as the float64 nearest to its shortest decimal form.
    as_printed_float32 = as_float32.astype(str).astype(np.float64)
    could_be_float32 = ((as_float32 == values) | (as_printed_float32 == values)).all()
    return max(largest_harmless_round_off, _TWICE_FLOAT32_EPSILON if could_be_float32 else 1e-12)
