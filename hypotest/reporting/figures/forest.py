"""Interval plots that fit in a table's row. verdict.typ draws them from positions between 0 and 1."""

import itertools
import math
from collections.abc import Iterable, Sequence

from matplotlib.ticker import MaxNLocator

from hypotest.analysis.results import ComparisonResult
from hypotest.reporting.blocks import Block
from hypotest.reporting.numbers import settled
from hypotest.spec.analysis import links_of
from hypotest.spec.wording import plain
from hypotest.stats.differences import Interval

_COLUMN = 22
"""The characters that the narrowest axis holds."""


class Scale:
    """An axis that takes in all of `values`, with some room at each end."""

    def __init__(self, values: Iterable[float], room: float = 0.1) -> None:
        listed = list(values) or [0.0]
        low, high = min(listed), max(listed)
        width = high - low if high - low > 1e-9 * max(abs(low), abs(high)) else abs(high) or 1.0
        self.low, self.high = low - room * width, high + room * width

    def __call__(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def strip(
        self,
        mean: float,
        interval: Interval | None,
        dots: Sequence[float] = (),
        against: ComparisonResult | None = None,
    ) -> Block:
        """A mean and its interval over the single values, drawn `against` a comparison's boundaries."""
        boundaries = [link.boundary for link in links_of(against.relation, against.margin)] if against else []
        return {
            "kind": "strip",
            "mean": self(mean),
            "interval": [self(end) for end in interval or (mean, mean)],
            "dots": [self(dot) for dot in dots],
            "zero": self(0) if self.low < 0 < self.high else None,
            "boundaries": [self(boundary) for boundary in boundaries],
            "regions": [(self(a), self(b)) for a, b in predicted(against, self.low, self.high)] if against else [],
        }

    def comparison(self, result: ComparisonResult, dots: Sequence[float] = ()) -> Block:
        """A measured comparison's mean and deciding bounds."""
        return self.strip(*settled(result), dots, result)

    def axis(self) -> Block:
        """An axis with as many ticks as fit side by side in the narrowest column."""
        for steps in (6, 4, 3, 2):
            values = map(float, MaxNLocator(steps, steps=[1, 2, 5, 10]).tick_values(self.low, self.high))
            ticks = [(self(value), plain(value)) for value in values if 0.03 < self(value) < 0.97]
            if all(
                _COLUMN * (b - a) > (len(one) + len(other)) / 2 for (a, one), (b, other) in itertools.pairwise(ticks)
            ):
                break
        return {"kind": "axis", "ticks": ticks}


def predicted(comparison: ComparisonResult, low: float, high: float) -> list[Interval]:
    """The differences between `low` and `high` at which the comparison holds."""
    margin = comparison.margin
    below, above = (low, -margin), (margin, high)
    return {"<": [below], ">": [above], "~": [(-margin, margin)], "!=": [below, above]}[comparison.relation]


def landmarks(comparison: ComparisonResult) -> list[float]:
    """What an axis of differences must show: zero, the boundaries and the interval."""
    ends = filter(math.isfinite, (settled(comparison)[0], *settled(comparison)[1])) if comparison.ci else ()
    return [0.0, *(link.boundary for link in links_of(comparison.relation, comparison.margin)), *ends]


def point_differences(comparison: ComparisonResult) -> list[float]:
    if comparison.runs:
        return []
    return [left - right for left, right in zip(comparison.left.values, comparison.right.values, strict=True)]
