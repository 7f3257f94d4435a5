"""Format estimates, intervals, p-values and probabilities for display.

Numbers get only as many digits as their precision justifies, but are never rounded onto or across a threshold that
decides a verdict.

An `Effect` is a comparison as the report states it. It is either a difference of two terms, as for `a > b`, or the
value of a single term, as for `a > 0.95`. An effect is "measured" if none of its trials is missing.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hypotest.analysis.effects import Effect, EffectTerm, to_ratio
from hypotest.analysis.results import ComparisonResult
from hypotest.spec.formatting import format_noun_list, format_number
from hypotest.stats.differences import Interval

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def format_fixed(value: float, decimals: int) -> str:
    """Format `value` with the given number of decimals, or with an exponent if that would need many zeros.

    Negative `decimals` round to tens, hundreds and so on.
    """
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if abs(value) >= 1e15 and decimals >= 0:
        return format_number(value, 3)
    if not 0 <= decimals <= 8:
        significant_digits = math.floor(math.log10(abs(value))) + 1 + decimals if value else 0
        return format_number(value, min(significant_digits, 15)) if significant_digits > 0 else "0"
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


def choose_safe_decimals(min_decimals: int, bounds: Interval, thresholds: Sequence[float]) -> int:
    """Return at least `min_decimals` decimals, and enough that no bound is rounded onto or across a threshold."""
    pairs = [(end, threshold) for end in bounds if math.isfinite(end) for threshold in thresholds]
    for decimals in range(min_decimals, min_decimals + 6):
        if all(np.sign(round(end, decimals) - threshold) == np.sign(end - threshold) for end, threshold in pairs):
            return decimals
    return min_decimals


def choose_effect_decimals(effect: Effect) -> int:
    """Return the number of decimals for a measured effect's estimate and bounds."""
    # The `precision_interval` is the 95% confidence interval. Where that does not show how precise the estimate is, as
    # under the sign test, it is the bounds.
    min_decimals = choose_decimals(effect.estimate, effect.precision_interval)
    # Results of format 1 have a 95% confidence interval instead of bounds. No verdict rests on it, so it may be rounded
    # across a threshold.
    if not effect.result.bounds:
        return min_decimals
    # Converting to percent can leave a threshold such as 7.000000000000001.
    thresholds = [float(f"{threshold:.12g}") for threshold in effect.thresholds]
    return choose_safe_decimals(min_decimals, effect.bounds, thresholds)


def format_with_interval(mean: float, ci: Interval | None, decimals: int | None = None) -> str:
    """Format a mean with its interval, as in `−0.618 [−0.654, −0.582]`."""
    decimals = choose_decimals(mean, ci) if decimals is None else decimals
    if ci is None or ci[0] == ci[1]:
        return format_fixed(mean, decimals)
    return f"{format_fixed(mean, decimals)} [{format_fixed(ci[0], decimals)}, {format_fixed(ci[1], decimals)}]"


def get_unit(effect: Effect, *, is_value_of_measure: bool) -> str:
    """Return the unit to print after a number, which is empty unless the effect's measure is a proportion.

    The unit is "%" for a value of the measure itself (`is_value_of_measure`), and " points" for a difference between
    two values.
    """
    measure_is_proportion = effect.what_is_compared.is_proportion
    if not measure_is_proportion:
        return ""
    return "%" if is_value_of_measure else " points"


def format_amount(value: float, effect: Effect) -> str:
    """Format a threshold of the effect with its unit, as in `5 points` or `95%`."""
    text = format_number(value) + get_unit(effect, is_value_of_measure=effect.is_value_of_measure)
    return "1 point" if text == "1 points" else text


def format_estimate(effect: Effect) -> str:
    """Format a measured effect's estimate with its unit. A positive difference gets a plus sign."""
    number = format_fixed(effect.estimate, choose_effect_decimals(effect))
    is_zero_as_printed = not number.strip("0.")
    has_two_terms = effect.second is not None
    sign = "+" if has_two_terms and effect.estimate > 0 and not is_zero_as_printed else ""
    return sign + number + get_unit(effect, is_value_of_measure=effect.is_value_of_measure)


def format_bounds(effect: Effect) -> tuple[str, str] | None:
    """Format a measured effect's lower and upper bound, or return None if they are equal."""
    low, high = effect.bounds
    decimals = choose_effect_decimals(effect)
    return None if low == high else (format_fixed(low, decimals), format_fixed(high, decimals))


def format_effect(effect: Effect) -> str:
    """Format an effect's estimate with its bounds, as in `−61.8 points [−67.6, −56.3]`."""
    if not effect.is_measured:
        return "not measured"
    bounds = format_bounds(effect)
    return format_estimate(effect) + (f" [{', '.join(bounds)}]" if bounds else "")


def format_ratio(effect: Effect) -> str:
    """Format a measured difference of logarithms as a ratio with its bounds, as in `0.900 [0.881, 0.919]`."""
    ratio = to_ratio(effect.estimate)
    bounds = to_ratio(effect.bounds[0]), to_ratio(effect.bounds[1])
    if not 0 < ratio < math.inf:
        return format_fixed(ratio, 0)
    min_decimals = choose_decimals(ratio, bounds if math.isfinite(bounds[1]) else None)
    decimals = choose_safe_decimals(min_decimals, bounds, list(map(to_ratio, effect.thresholds)))
    return format_with_interval(ratio, bounds, decimals)


def format_term_mean(term: EffectTerm, effect: Effect) -> str:
    """Format the mean of one of a measured effect's terms, with as many decimals as the effect has."""
    mean = term.mean or 0.0
    decimals = choose_effect_decimals(effect)
    if not effect.estimate and not decimals:  # The terms are equal, so their difference suggests no precision.
        decimals = choose_decimals(mean, ci=None)
    # The `subject` says what the term stands for. It is a value of the measure for `a`, but not for `a - b`.
    return format_fixed(mean, decimals) + get_unit(effect, is_value_of_measure=term.subject.is_value_of_measure)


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

    `log10_p` is used if `p` has underflowed to 0. Some tests clip it at -300, so that value only says that the
    p-value is below 1e-300.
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
    return format_noun_list("seed", seeds, max_items=200)


def _format_near_threshold(value: float, threshold: float, digits: int) -> str:
    """Format `value` with at least `digits` significant digits, adding more to keep it on its side of `threshold`.

    For example, 0.0499 is not printed as 0.05 if the threshold is 0.05.
    """
    for precision in range(digits, 17):
        rounded = float(f"{value:.{precision}g}")
        if (rounded < threshold, rounded > threshold) == (value < threshold, value > threshold):
            break
    return format_number(value, precision)
