"""Format an estimate as reports did before they stated claims in words, so that those reports can be proofread.

They printed the left side minus the right side, with any constants included, and never in percent. Their PDFs exist
and cannot change, so the output of this module must not change either.
"""

import math

from hypotest.analysis.interpretation import get_mean_and_bounds, has_equal_differences
from hypotest.analysis.results import ComparisonResult
from hypotest.reporting.numbers import choose_decimals, choose_safe_decimals, format_with_interval


def format_left_minus_right(comparison: ComparisonResult) -> str:
    """Format a measured comparison's mean difference with its bounds, as in `−0.618 [−0.676, −0.563]`."""
    mean, bounds = get_mean_and_bounds(comparison)
    # If all differences are equal, the confidence interval has no width, so the bounds set the precision.
    use_bounds = has_equal_differences(comparison) and all(map(math.isfinite, bounds))
    decimals = choose_decimals(mean, bounds if use_bounds else comparison.ci)
    if comparison.bounds:
        # `links` are the comparison's one-sided tests.
        decimals = choose_safe_decimals(decimals, bounds, [test.boundary for test in comparison.links])
    return format_with_interval(mean, bounds, decimals)
