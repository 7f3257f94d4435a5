"""The bounds that decide: the boundaries at which one study's link would just meet the rule."""

import math

import numpy as np

from hypotest.spec.analysis import Analysis, Relation, links_of
from hypotest.stats.bayes import credible_t
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.paired_tests import TESTS
from hypotest.stats.samples import Sample

Bounds = tuple[float | None, float | None]
"""A lower and an upper bound. One is None where no boundary on its side would be met, however far."""

_MOST_INVERTED = 25
"""An exact test is inverted up to this many differences. Beyond it, each of its p takes too long."""


def bounds_of(
    sample: Sample, relation: Relation, margin: float, levels: tuple[float, float], analysis: Analysis
) -> Bounds:
    """`levels` are what a link's p must be below to support the prediction, and its reverse's to refute it.

    Each bound takes the level of the verdict that it could bring about.
    """
    is_within = abs(float(sample.means)) < margin
    supports = {">": (True, False), "<": (False, True), "~": (is_within,) * 2, "!=": (not is_within,) * 2}[relation]
    boundaries = [link.boundary for link in links_of(relation, margin)]
    low, high = (
        _bound(sample, side, levels[not for_support], boundaries, analysis)
        for side, for_support in zip((1, -1), supports, strict=True)
    )
    return low, high


def _bound(sample: Sample, side: int, level: float, boundaries: list[float], analysis: Analysis) -> float | None:
    mean, error = float(sample.means), float(sample.errors)
    width = float(HalfWidth(sample, side, analysis.skew).at(level))
    if not error:
        on_boundary = [boundary for boundary in boundaries if not sample.side_of(boundary)]
        return [*on_boundary, mean][0] - side * width if 2.0**-sample.n < level else None
    credible = error * float(credible_t(sample, analysis.prior_scale, analysis.posterior))
    plain = float(HalfWidth(sample).at(level))
    if TESTS[analysis.test].is_exact:
        plain = _exact_width(sample, side, level, plain, boundaries, analysis)
        width = width if analysis.skew else plain
    width = max(width, plain, credible)
    return mean - side * width if math.isfinite(width) else None


def _exact_width(
    sample: Sample, side: int, level: float, guess: float, boundaries: list[float], analysis: Analysis
) -> float:
    """The half-width of an exact test, by bisection. For many differences it is the t test's `guess`, moved if need
    be to that side of each of the plan's `boundaries` on which the exact test puts it.
    """
    assert sample.values is not None
    mean, units = float(sample.means), sample.values.size

    def is_met(width: float) -> bool:
        above, below, _ = TESTS[analysis.test].tails(sample, mean - side * width)
        return bool((above if side > 0 else below).p < level)

    if 2.0**-units >= level:
        return math.inf
    short, long = 0.0, max(guess, float(np.abs(sample.values - mean).max())) * 1.001 + 2 * sample.tolerance
    for width in (side * (mean - boundary) for boundary in boundaries):
        if short < width < long:
            short, long = (short, width * (1 - 1e-9)) if is_met(width) else (width, long)
    if units > _MOST_INVERTED:
        return min(max(guess, short), long)
    for _ in range(14):
        middle = (short + long) / 2
        short, long = (short, middle) if is_met(middle) else (middle, long)
    return long
