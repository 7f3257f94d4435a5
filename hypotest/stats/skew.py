"""The allowance for skew: what becomes of Student's t when differences are gamma distributed against the claim.

`skew.csv`, which `tools/skew_table.py` writes, has the critical values of such a t beside Student's for the same
level. On the scale of the inverse hyperbolic sine they are nearly proportional, so straight lines join them.
"""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from hypotest.spec.analysis import MOST_SKEW
from hypotest.stats.differences import LARGEST_T, Floats

_STEP = 0.25
"""The step between the table's skewnesses."""


def allowance(count: int, adverse: Floats, skew: Literal["auto"] | float) -> Floats:
    """The skewness that is allowed for, where `count` differences show the skewness `adverse` against the claim."""
    if skew == "auto" and count > 5:
        return np.clip(1 + 1.5 * adverse, max(1.0, 3 - count / 5), MOST_SKEW)
    return np.full_like(adverse, 2.0 if skew == "auto" else skew)


class CriticalValues(NamedTuple):
    """For each study, Student's critical values and the skewed t's at the same levels: (studies, levels)."""

    student: Floats
    skewed: Floats

    @classmethod
    def of(cls, count: int, skewness: Floats) -> "CriticalValues":
        """Between the table's counts, values go by 1 / sqrt(count), as the skewness of a mean does."""
        counts, tables = _tables()
        weights = [np.interp(count**-0.5, counts**-0.5, listed) for listed in np.eye(len(counts))]
        table, place = np.tensordot(weights, tables, 1), skewness / _STEP
        row = np.minimum(place.astype(int), len(table) - 2)
        share = (place - row)[:, None]
        skewed = (1 - share) * table[row] + share * table[row + 1]
        return cls(np.broadcast_to(table[0], skewed.shape), skewed)

    def widened(self, t: Floats) -> Floats:
        """The skewed t that is exceeded as often as Student's `t`."""
        return _interpolated(t, self.student, self.skewed)

    def narrowed(self, t: Floats) -> Floats:
        """The reverse of `widened`."""
        return _interpolated(t, self.skewed, self.student)


def _interpolated(t: Floats, known: Floats, wanted: Floats) -> Floats:
    """Each study's value along its own lines, the first and the last of which go on without end."""
    x, studies = np.arcsinh(t), np.arange(len(t))
    left = (known[:, 1:-1] <= x[:, None]).sum(axis=1)
    (x0, x1), (y0, y1) = ((values[studies, left], values[studies, left + 1]) for values in (known, wanted))
    found: Floats = np.sinh(np.clip(y0 + (x - x0) * (y1 - y0) / (x1 - x0), *np.arcsinh([-LARGEST_T, LARGEST_T])))
    return found


@functools.cache
def _tables() -> tuple[Floats, Floats]:
    """The counts, falling from infinity, and their values (counts, skewnesses, levels). At no skew, t is Student's."""
    header, *lines = Path(__file__).with_suffix(".csv").read_text("utf-8").splitlines()
    student, rows = np.array(header.split(",")[2:], dtype=np.float64), np.loadtxt(lines, delimiter=",")
    counts = np.unique([*rows[:, 0], np.inf])[::-1]
    tables = np.zeros((len(counts), round(MOST_SKEW / _STEP) + 1, 1)) + student
    tables[1:, 1:] = rows[:, 2:].reshape(len(counts) - 1, -1, len(student))[::-1]
    return counts, tables
