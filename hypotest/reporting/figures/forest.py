"""Small interval plots, called strips, that fit in a table row and stack up to a forest plot.

This module only computes positions between 0 and 1. The Typst template `verdict.typ` does the drawing.

An `Effect` is a comparison as the report states it. It is either a difference of two terms, as for `a > b`, or the
value of a single term, as for `a > 0.95`. Its thresholds are the values at which the prediction starts to hold.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

from matplotlib.ticker import MaxNLocator

from hypotest.analysis.effects import Effect
from hypotest.reporting.blocks import ReportBlock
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

    def build_interval_strip(
        self,
        mean: float,
        interval: Interval | None,
        dots: Sequence[float] = (),
        effect: Effect | None = None,
    ) -> ReportBlock:
        """Return a strip that shows a mean, its interval, and the individual values as dots.

        If `effect` is given, the strip also shows its thresholds and shades where its prediction holds.
        """
        thresholds = effect.thresholds if effect else []
        predicted_ranges = effect.get_predicted_ranges(self.low, self.high) if effect else []
        return {
            "kind": "strip",
            "mean": self(mean),
            "interval": [self(end) for end in interval or (mean, mean)],
            "dots": [self(dot) for dot in dots],
            "zero": self(0) if self.low < 0 < self.high else None,
            "boundaries": [self(threshold) for threshold in thresholds],
            "regions": [(self(start), self(stop)) for start, stop in predicted_ranges],
        }

    def build_effect_strip(self, effect: Effect, dots: Sequence[float] = ()) -> ReportBlock:
        """Return a strip that shows a measured effect's estimate and bounds."""
        return self.build_interval_strip(effect.estimate, effect.bounds, dots, effect)

    def build_axis(self, label: str = "") -> ReportBlock:
        """Return an axis for the strips, with as many ticks as fit in the narrowest column, and `label` under them."""
        for max_intervals in (6, 4, 3, 2):
            values = map(float, MaxNLocator(max_intervals, steps=[1, 2, 5, 10]).tick_values(self.low, self.high))
            ticks = [(self(value), format_number(value)) for value in values if 0.03 < self(value) < 0.97]
            labels_fit = all(
                _MIN_AXIS_CHARACTERS * (next_position - position) > (len(text) + len(next_text)) / 2
                for (position, text), (next_position, next_text) in itertools.pairwise(ticks)
            )
            if labels_fit:
                break
        return {"kind": "axis", "ticks": ticks, "label": label}


def get_required_axis_values(effect: Effect) -> list[float]:
    """Return the values that an effect's axis must include: its thresholds, estimate and bounds.

    The axis of a difference also includes zero. That of a single term (`is_value_of_measure`) need not.
    """
    values = list(effect.thresholds) if effect.is_value_of_measure else [0.0, *effect.thresholds]
    if effect.is_measured:  # If trials are missing, there is no estimate and there are no bounds.
        values += [value for value in (effect.estimate, *effect.bounds) if math.isfinite(value)]
    return values


def get_shared_axis_key(effect: Effect) -> Hashable:
    """Return a key that is equal for effects that can share an axis.

    They must use the same measures, and must be either all differences or all values of single terms. A benchmark's
    probability of improvement is not in the measure's own unit, so it shares an axis only with other such effects.
    """
    return effect.what_is_compared.measures, effect.is_probability_of_improvement, effect.is_value_of_measure
