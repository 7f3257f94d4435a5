"""Small interval plots, called strips, that fit in a table row and stack up to a forest plot.

This module only computes positions between 0 and 1. The Typst template `verdict.typ` does the drawing.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

from matplotlib.ticker import MaxNLocator

from hypotest.analysis.interpretation import get_mean_and_bounds, get_predicted_ranges
from hypotest.analysis.results import ComparisonResult
from hypotest.reporting.blocks import ReportBlock
from hypotest.spec.analysis import one_sided_tests_for
from hypotest.spec.formatting import format_number
from hypotest.stats.differences import Interval

_MIN_AXIS_CHARACTERS = 22
"""The number of characters that fit along the axis in the narrowest table column."""


class AxisScale:
    """A linear axis that covers all `values`. Calling it maps a value to a position between 0 and 1.

    `padding` is the space that is added at each end, as a fraction of the range of the values.
    """

    def __init__(self, values: Iterable[float], padding: float = 0.1) -> None:
        value_list = list(values) or [0.0]
        low, high = min(value_list), max(value_list)
        width = high - low
        has_range = width > 1e-9 * max(abs(low), abs(high))
        if not has_range:  # All values are equal, up to rounding error.
            width = abs(high) or 1.0
        self.low, self.high = low - padding * width, high + padding * width

    def __call__(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def build_strip(
        self,
        mean: float,
        interval: Interval | None,
        dots: Sequence[float] = (),
        against: ComparisonResult | None = None,
    ) -> ReportBlock:
        """Return a strip that shows a mean, its interval, and the individual values as dots.

        If `against` is given, the strip also shows that comparison's boundaries and shades where the comparison holds.
        """
        boundaries = (
            [test.boundary for test in one_sided_tests_for(against.relation, against.margin)] if against else []
        )
        return {
            "kind": "strip",
            "mean": self(mean),
            "interval": [self(end) for end in interval or (mean, mean)],
            "dots": [self(dot) for dot in dots],
            "zero": self(0) if self.low < 0 < self.high else None,
            "boundaries": [self(boundary) for boundary in boundaries],
            "regions": [(self(start), self(stop)) for start, stop in get_predicted_ranges(against, self.low, self.high)]
            if against
            else [],
        }

    def build_comparison_strip(self, result: ComparisonResult, dots: Sequence[float] = ()) -> ReportBlock:
        """Return a strip that shows a measured comparison's mean and deciding bounds."""
        mean, bounds = get_mean_and_bounds(result)
        return self.build_strip(mean, bounds, dots, against=result)

    def build_axis(self) -> ReportBlock:
        """Return an axis for the strips, with as many ticks as fit in the narrowest column."""
        for max_intervals in (6, 4, 3, 2):
            values = map(float, MaxNLocator(max_intervals, steps=[1, 2, 5, 10]).tick_values(self.low, self.high))
            ticks = [(self(value), format_number(value)) for value in values if 0.03 < self(value) < 0.97]
            labels_fit = all(
                _MIN_AXIS_CHARACTERS * (next_position - position) > (len(label) + len(next_label)) / 2
                for (position, label), (next_position, next_label) in itertools.pairwise(ticks)
            )
            if labels_fit:
                break
        return {"kind": "axis", "ticks": ticks}


def get_required_axis_values(comparison: ComparisonResult) -> list[float]:
    """Return the values that an axis of differences must include: zero, the boundaries, the mean and its bounds."""
    values = [0.0, *(test.boundary for test in one_sided_tests_for(comparison.relation, comparison.margin))]
    if comparison.ci:
        mean, bounds = get_mean_and_bounds(comparison)
        values += [value for value in (mean, *bounds) if math.isfinite(value)]
    return values
