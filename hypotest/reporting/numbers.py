"""Format estimates, intervals, p-values and probabilities for display.

Numbers get only as many digits as their precision justifies, but are never rounded onto or across a threshold that
decides a verdict.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hypotest.analysis.interpretation import get_mean_and_bounds, has_equal_differences
from hypotest.analysis.results import ComparisonResult
from hypotest.spec.formatting import format_noun_list, format_number
from hypotest.stats.differences import Interval

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_fixed(value: float, decimals: int) -> str:
    """Format `value` with the given number of decimals, or with an exponent if that would need many zeros."""
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if abs(value) >= 1e15 and decimals >= 0:
        return format_number(value, 3)
    if not 0 <= decimals <= 8:
        digits = math.floor(math.log10(abs(value))) + 1 + decimals if value else 0
        return format_number(value, min(digits, 15)) if digits > 0 else "0"
    # Adding 0.0 turns -0.0 into 0.0.
    return f"{round(value, decimals) + 0.0:.{decimals}f}".replace("-", "−")


def choose_decimals(mean: float, ci: Interval | None) -> int:
    """Return the number of decimals that shows two significant digits of the interval's half-width.

    If the interval is missing or has no width, show four significant digits of the mean instead.
    """
    low, high = ci or (0.0, 0.0)
    half_width = (high - low) / 2
    if not half_width and not mean:
        return 0
    decimals = 1 - math.floor(math.log10(half_width)) if half_width else 3 - math.floor(math.log10(abs(mean)))
    # Negative decimals round to tens, hundreds and so on, which is done only for very large numbers.
    return decimals if decimals < -4 else max(0, decimals)


def choose_comparison_decimals(comparison: ComparisonResult) -> int:
    """Return enough decimals that no deciding bound is rounded onto or across a boundary of the comparison."""
    mean, ends = get_mean_and_bounds(comparison)
    finite_ends = [end for end in ends if math.isfinite(end)]
    # If all paired differences are identical, the confidence interval has no width, so the bounds set the precision.
    use_bounds = has_equal_differences(comparison) and len(finite_ends) == 2
    min_decimals = choose_decimals(mean, ends if use_bounds else comparison.ci)
    if not comparison.bounds:
        return min_decimals
    # `links` are the comparison's one-sided tests.
    pairs = [(end, test.boundary) for end in finite_ends for test in comparison.links]
    for decimals in range(min_decimals, min_decimals + 6):
        if all(np.sign(round(end, decimals) - boundary) == np.sign(end - boundary) for end, boundary in pairs):
            return decimals
    return min_decimals


def format_with_interval(mean: float, ci: Interval | None, decimals: int | None = None) -> str:
    """Format a mean with its interval, as in `−0.618 [−0.654, −0.582]`."""
    decimals = choose_decimals(mean, ci) if decimals is None else decimals
    if ci is None or ci[0] == ci[1]:
        return format_fixed(mean, decimals)
    return f"{format_fixed(mean, decimals)} [{format_fixed(ci[0], decimals)}, {format_fixed(ci[1], decimals)}]"


def format_estimate(comparison: ComparisonResult) -> str:
    """Format a comparison's mean difference with its deciding bounds."""
    if comparison.estimate is None:
        return "not measured"
    mean, bounds = get_mean_and_bounds(comparison)
    return format_with_interval(mean, bounds, choose_comparison_decimals(comparison))


def format_sample_size(comparison: ComparisonResult) -> str:
    """Format a comparison's sample size: `10`, or `5, 6` for the numbers of runs that are compared unpaired."""
    return ", ".join(f"{n:,}" for n in dict.fromkeys(comparison.runs or (comparison.n,)))


def get_interval_label(comparisons: Iterable[ComparisonResult]) -> str:
    """Return the label for the comparisons' intervals: "bounds", or "95% CI" in reports of format 1."""
    return "95% CI" if any(comparison.ci and not comparison.bounds for comparison in comparisons) else "bounds"


def format_from_log10(log10: float) -> str:
    """Format a number from its base-10 logarithm, as in `1.3 × 10¹⁶`. The number may exceed the range of a float."""
    if -3 <= log10 < 4:
        return format_number(10**log10, 3) if log10 < 2.99 else f"{10**log10:,.0f}"
    exponent = math.floor(log10)
    mantissa = round(10 ** (log10 - exponent), 1)
    if mantissa == 10:
        mantissa, exponent = 1.0, exponent + 1
    return f"{mantissa:.1f} × 10{str(exponent).translate(_SUPERSCRIPT)}"


def format_p_value(p: float, alpha: float = 0.05, log10_p: float | None = None) -> str:
    """Format a p-value, with enough digits to show on which side of `alpha` it lies.

    `log10_p` is used if `p` has underflowed to 0. A value of -300 means that it is only known to be that small.
    """
    if p == 0:
        return "< 10⁻³⁰⁰" if log10_p is None or log10_p == -300 else format_from_log10(log10_p)
    if p < 0.001 and abs(p - alpha) > 0.1 * alpha:
        return format_from_log10(math.log10(p))
    return "> 0.99" if 0.99 < p < 1 else _format_near_threshold(p, alpha, digits=2)


def format_probability(value: float, threshold: float = 0.95) -> str:
    """Format a posterior probability, with enough digits to show on which side of `threshold` it lies."""
    if value > 0.999 >= threshold:
        return "> 0.999"
    return "< 0.001" if value < 0.001 else _format_near_threshold(value, threshold, digits=3)


def format_equation(symbol: str, value: str) -> str:
    """Join a symbol and a formatted value: `p = 0.02`, or `p < 0.001` if the value is already an inequality."""
    return f"{symbol} {value}" if value[0] in "<>" else f"{symbol} = {value}"


def format_seeds(seeds: Sequence[int]) -> str:
    """Format seeds as a range, such as `seeds 0 to 9`, or list them if they are not consecutive."""
    if len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return format_noun_list("seed", seeds, 200)


def _format_near_threshold(value: float, threshold: float, digits: int) -> str:
    """Format `value` with at least `digits` significant digits, adding more to keep it on its side of `threshold`.

    For example, 0.0499 is not printed as 0.05 if the threshold is 0.05.
    """
    for precision in range(digits, 17):
        rounded = float(f"{value:.{precision}g}")
        if (rounded < threshold, rounded > threshold) == (value < threshold, value > threshold):
            break
    return format_number(value, precision)
