"""Compute confidence bounds that agree with the verdict, by inverting the decision rule for one study.

A bound is the boundary at which a one-sided test would only just pass both the frequentist and the Bayesian threshold.
"""

import math

import numpy as np

from hypotest.spec.analysis import AnalysisOptions, Relation, one_sided_tests_for
from hypotest.stats.bayes import min_credible_t
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.paired_tests import PAIRED_TESTS
from hypotest.stats.samples import SampleSummary

DecisionBounds = tuple[float | None, float | None]
"""A lower and an upper bound. None stands for an infinite bound: no boundary on that side would pass."""

_MAX_N_TO_INVERT = 25
"""The largest sample for which an exact test is inverted. Beyond it, each p-value takes too long."""


def compute_decision_bounds(
    sample: SampleSummary, relation: Relation, margin: float, levels: tuple[float, float], analysis: AnalysisOptions
) -> DecisionBounds:
    """Return the lower and upper bound of a comparison's mean difference.

    Args:
        sample: The summary of the differences in one study.
        relation: The comparison's relation.
        margin: The comparison's margin.
        levels: The significance levels for supporting and for refuting the prediction. Each bound uses the level of the
            verdict that it could produce.
        analysis: The plan's analysis options.

    Returns:
        The two bounds, each None if it is infinite.
    """
    is_within = abs(float(sample.means)) < margin
    # Whether the lower and the upper bound could support the prediction, as opposed to refuting it.
    lower_supports, upper_supports = {
        ">": (True, False),
        "<": (False, True),
        "~": (is_within, is_within),
        "!=": (not is_within, not is_within),
    }[relation]
    boundaries = [test.boundary for test in one_sided_tests_for(relation, margin)]
    support_level, refutation_level = levels
    low = _one_sided_bound(sample, 1, support_level if lower_supports else refutation_level, boundaries, analysis)
    high = _one_sided_bound(sample, -1, support_level if upper_supports else refutation_level, boundaries, analysis)
    return low, high


def _one_sided_bound(
    sample: SampleSummary, side: int, level: float, boundaries: list[float], analysis: AnalysisOptions
) -> float | None:
    """Return the lower (`side` 1) or upper (-1) bound, using the widest half-width of all the criteria."""
    mean, error = float(sample.means), float(sample.standard_errors)
    width = float(HalfWidth(sample, side, analysis.skew).at_level(level))
    if not error:
        on_boundary = [boundary for boundary in boundaries if not sample.sign_relative_to(boundary)]
        centre = on_boundary[0] if on_boundary else mean
        return centre - side * width if 2.0**-sample.n < level else None
    bayesian_width = error * float(min_credible_t(sample, analysis.prior_scale, analysis.posterior))
    unskewed_width = float(HalfWidth(sample).at_level(level))
    if PAIRED_TESTS[analysis.test].is_exact:
        unskewed_width = _exact_width(sample, side, level, unskewed_width, boundaries, analysis)
        width = width if analysis.skew else unskewed_width
    width = max(width, unskewed_width, bayesian_width)
    return mean - side * width if math.isfinite(width) else None


def _exact_width(
    sample: SampleSummary, side: int, level: float, t_width: float, boundaries: list[float], analysis: AnalysisOptions
) -> float:
    """Return the half-width of an exact test, found by bisection.

    For large samples, the t test's half-width `t_width` is used instead. It is clamped so that the bound agrees with
    the exact test at each of the plan's `boundaries`.
    """
    assert sample.values is not None
    mean, n = float(sample.means), sample.values.size

    def is_significant(width: float) -> bool:
        above, below, _ = PAIRED_TESTS[analysis.test].p_values(sample, mean - side * width)
        return bool((above if side > 0 else below).p < level)

    if 2.0**-n >= level:
        return math.inf
    too_narrow = 0.0
    wide_enough = max(t_width, float(np.abs(sample.values - mean).max())) * 1.001 + 2 * sample.tolerance
    for boundary in boundaries:
        width = side * (mean - boundary)
        if too_narrow < width < wide_enough:
            if is_significant(width):
                wide_enough = width * (1 - 1e-9)
            else:
                too_narrow = width
    if n > _MAX_N_TO_INVERT:
        return min(max(t_width, too_narrow), wide_enough)
    for _ in range(14):
        middle = (too_narrow + wide_enough) / 2
        if is_significant(middle):
            wide_enough = middle
        else:
            too_narrow = middle
    return wide_enough
