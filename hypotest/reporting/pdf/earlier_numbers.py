"""Format an estimate as earlier releases did, so that the numbers in their PDF reports can still be verified.

Those reports printed a comparison's left side minus its right side, and never in percent. Constants were part of the
difference, so for `a > 0.95` they printed `a - 0.95`. To verify such a report, hypotest looks for this text in the PDF,
so the output of this module must never change.
"""

import math

from hypotest.analysis.interpretation import get_mean_and_bounds, has_equal_differences
from hypotest.analysis.results import ComparisonResult
from hypotest.reporting.numbers import choose_decimals, choose_safe_decimals, format_with_interval


def format_left_minus_right(comparison: ComparisonResult) -> str:
    """Format a comparison's mean difference with its bounds, as in `−0.618 [−0.676, −0.563]`."""
    mean, bounds = get_mean_and_bounds(comparison)
    # If all differences are equal, the confidence interval has no width, so the bounds set the precision.
    use_bounds = has_equal_differences(comparison) and all(map(math.isfinite, bounds))
    decimals = choose_decimals(mean, bounds if use_bounds else comparison.ci)
    if comparison.bounds:
        # Add decimals until no bound is rounded onto or across the boundary of a one-sided test.
        decimals = choose_safe_decimals(decimals, bounds, [test.boundary for test in comparison.one_sided_tests])
    return format_with_interval(mean, bounds, decimals)
