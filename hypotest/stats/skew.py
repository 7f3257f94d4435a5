"""Widen the critical values of the t test to allow for skewed differences.

A t test rejects too often when the differences are skewed against the prediction, and a small sample cannot rule that
out. The skew allowance therefore uses the critical values that the t statistic has when the differences are gamma
distributed in the unfavourable direction.

`tools/skew_table.py` writes those values to `skew.csv`, next to Student's critical values at the same levels. The two
are nearly proportional on the arcsinh scale, so they are stored and linearly interpolated on that scale.
"""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hypotest.spec.analysis import MAX_SKEW
from hypotest.stats.differences import MAX_T, FloatArray

_SKEWNESS_STEP = 0.25
"""The spacing of the skewness values in the table."""


def assumed_skewness(n: int, adverse_skewness: FloatArray, skew: Literal["auto"] | float) -> FloatArray:
    """Return the skewness to allow for in a sample of `n` differences.

    `adverse_skewness` is the observed skewness, signed so that positive values make false support more likely. A
    numeric `skew` is used as it is. "auto" gives 2 for up to five differences. For more, it gives 1 + 1.5 *
    adverse_skewness, limited to between max(1, 3 - n / 5) and the largest skewness in the table.
    """
    if skew == "auto" and n > 5:
        return np.clip(1 + 1.5 * adverse_skewness, max(1.0, 3 - n / 5), MAX_SKEW)
    return np.full_like(adverse_skewness, 2.0 if skew == "auto" else skew)


class SkewCriticalValues(NamedTuple):
    """The arcsinh of Student's and of the skewed critical values at the same levels, each (studies, levels)."""

    student: FloatArray
    skewed: FloatArray

    @classmethod
    def from_table(cls, n: int, skewness: FloatArray) -> "SkewCriticalValues":
        """Interpolate the table for `n` differences and each study's skewness.

        The interpolation between sample sizes is linear in 1 / sqrt(n), which is how the skewness of a mean scales.
        """
        sample_sizes, tables = _load_tables()
        # Interpolating each row of the identity matrix gives the weight of each tabulated sample size.
        weights = [np.interp(n**-0.5, sample_sizes**-0.5, indicator) for indicator in np.eye(len(sample_sizes))]
        table = np.tensordot(weights, tables, 1)
        position = skewness / _SKEWNESS_STEP
        row = np.minimum(position.astype(int), len(table) - 2)
        fraction = (position - row)[:, None]
        skewed = (1 - fraction) * table[row] + fraction * table[row + 1]
        return cls(student=np.broadcast_to(table[0], skewed.shape), skewed=skewed)  # Row 0 is for zero skewness.

    def to_skewed(self, t: FloatArray) -> FloatArray:
        """Convert Student's `t` to the skewed t with the same tail probability."""
        return _interpolate(t, self.student, self.skewed)

    def to_student(self, t: FloatArray) -> FloatArray:
        """Convert a skewed `t` to the Student's t with the same tail probability."""
        return _interpolate(t, self.skewed, self.student)


def _interpolate(t: FloatArray, x_grid: FloatArray, y_grid: FloatArray) -> FloatArray:
    """Map each study's `t` from `x_grid` to `y_grid` linearly on the arcsinh scale, extrapolating at both ends."""
    x = np.arcsinh(t)
    studies = np.arange(len(t))
    # The index of the grid point to the left of x. The outermost segments also serve for values beyond the grid.
    left = (x_grid[:, 1:-1] <= x[:, None]).sum(axis=1)
    x0, x1 = x_grid[studies, left], x_grid[studies, left + 1]
    y0, y1 = y_grid[studies, left], y_grid[studies, left + 1]
    result: FloatArray = np.sinh(np.clip(y0 + (x - x0) * (y1 - y0) / (x1 - x0), *np.arcsinh([-MAX_T, MAX_T])))
    return result


@functools.cache
def _load_tables() -> tuple[FloatArray, FloatArray]:
    """Return the sample sizes in descending order, and the critical values (sample sizes, skewnesses, levels).

    Entries are added for an infinite sample size and for zero skewness, where the critical values are Student's.
    """
    header, *lines = Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines()
    # A row holds a sample size, a skewness and then the value at each level. The header holds Student's values there.
    student = np.array(header.split(",")[2:], dtype=np.float64)
    rows = np.loadtxt(lines, delimiter=",")
    sample_sizes = np.unique([*rows[:, 0], np.inf])[::-1]
    tables = np.zeros((len(sample_sizes), round(MAX_SKEW / _SKEWNESS_STEP) + 1, 1)) + student
    # Index 0 keeps Student's values, for the infinite sample size and for zero skewness. The file's sizes ascend.
    tables[1:, 1:] = rows[:, 2:].reshape(len(sample_sizes) - 1, -1, len(student))[::-1]
    return sample_sizes, tables
