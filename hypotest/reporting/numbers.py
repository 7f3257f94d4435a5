"""Numbers as a reader wants them: as many digits as they can bear, and never rounded across a threshold."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from hypotest.analysis.results import ComparisonResult
from hypotest.spec.wording import named, plain
from hypotest.stats.differences import Interval

_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def fixed(value: float, decimals: int) -> str:
    """Rounded to that decimal place. Where that would take many zeros, with an exponent instead."""
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if abs(value) >= 1e15 and decimals >= 0:
        return plain(value, 3)
    if not 0 <= decimals <= 8:
        digits = math.floor(math.log10(abs(value))) + 1 + decimals if value else 0
        return plain(value, min(digits, 15)) if digits > 0 else "0"
    return f"{round(value, decimals) + 0.0:.{decimals}f}".replace("-", "−")


def decimals_for(mean: float, ci: Interval | None) -> int:
    """Two significant digits of the interval's half-width; where it has no width, four of the mean."""
    half = (ci[1] - ci[0]) / 2 if ci else 0.0
    if not half and not mean:
        return 0
    decimals = 1 - math.floor(math.log10(half)) if half else 3 - math.floor(math.log10(abs(mean)))
    return decimals if decimals < -4 else max(0, decimals)


def settled(comparison: ComparisonResult) -> tuple[float, Interval]:
    """A measured comparison's mean and deciding bounds, with 0 for what is nothing but round-off.

    A report of format 1 has no such bounds, and printed its 95% interval.
    """
    assert comparison.estimate is not None and comparison.ci and comparison.against_zero
    low, high = comparison.bounds or comparison.ci
    ends = -math.inf if low is None else low, math.inf if high is None else high
    if all_equal(comparison) and comparison.against_zero.p == 1:
        low, high = (0.0 if end == comparison.estimate else end for end in ends)
        return 0.0, (low, high)
    return comparison.estimate, ends


def all_equal(comparison: ComparisonResult) -> bool:
    return all(link.t is None for link in comparison.links)


def decimals_of(comparison: ComparisonResult) -> int:
    """Enough that no deciding bound is rounded onto or across a boundary."""
    mean, ends = settled(comparison)
    finite = [end for end in ends if math.isfinite(end)]
    least = decimals_for(mean, ends if all_equal(comparison) and len(finite) == 2 else comparison.ci)
    pairs = [(end, link.boundary) for end in finite for link in comparison.links if comparison.bounds]
    enough = (d for d in range(least, least + 6) if all(np.sign(round(e, d) - b) == np.sign(e - b) for e, b in pairs))
    return next(enough, least)


def with_interval(mean: float, ci: Interval | None, decimals: int | None = None) -> str:
    """`−0.618 [−0.654, −0.582]`."""
    decimals = decimals_for(mean, ci) if decimals is None else decimals
    if ci is None or ci[0] == ci[1]:
        return fixed(mean, decimals)
    return f"{fixed(mean, decimals)} [{fixed(ci[0], decimals)}, {fixed(ci[1], decimals)}]"


def estimate(comparison: ComparisonResult) -> str:
    return (
        "not measured" if comparison.estimate is None else with_interval(*settled(comparison), decimals_of(comparison))
    )


def size(comparison: ComparisonResult) -> str:
    """`10`, or `5, 6` for sets of runs that do not pair."""
    return ", ".join(f"{n:,}" for n in dict.fromkeys(comparison.runs or (comparison.n,)))


def interval_name(comparisons: Iterable[ComparisonResult]) -> str:
    return "95% CI" if any(c.ci and not c.bounds for c in comparisons) else "bounds"


def power_of_ten(log10: float) -> str:
    """The number with this logarithm, which may be far beyond what a float holds: `1.3 × 10¹⁶`."""
    if -3 <= log10 < 4:
        return plain(10**log10, 3) if log10 < 2.99 else f"{10**log10:,.0f}"
    exponent = math.floor(log10)
    mantissa = round(10 ** (log10 - exponent), 1)
    if mantissa == 10:
        mantissa, exponent = 1.0, exponent + 1
    return f"{mantissa:.1f} × 10{str(exponent).translate(_SUPERSCRIPT)}"


def p_value(p: float, alpha: float = 0.05, log10_p: float | None = None) -> str:
    if p == 0:
        return "< 10⁻³⁰⁰" if log10_p is None or log10_p == -300 else power_of_ten(log10_p)
    if p < 0.001 and abs(p - alpha) > 0.1 * alpha:
        return power_of_ten(math.log10(p))
    return "> 0.99" if 0.99 < p < 1 else _clear_of(p, alpha, 2)


def probability(value: float, threshold: float = 0.95) -> str:
    if value > 0.999 >= threshold:
        return "> 0.999"
    return "< 0.001" if value < 0.001 else _clear_of(value, threshold, 3)


def stated(symbol: str, value: str) -> str:
    """`p = 0.02`, or `p < 0.001` for a value that is itself a bound."""
    return f"{symbol} {value}" if value[0] in "<>" else f"{symbol} = {value}"


def seed_list(seeds: Sequence[int]) -> str:
    """`seeds 0 to 9`, or each of them where they have gaps."""
    if len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1:
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return named("seed", seeds, 200)


def _clear_of(value: float, threshold: float, digits: int) -> str:
    """The value with as many digits as it takes that 0.0499 is not printed as 0.05 beside an alpha of 0.05."""
    for shown in range(digits, 17):
        rounded = float(f"{value:.{shown}g}")
        if (rounded < threshold, rounded > threshold) == (value < threshold, value > threshold):
            break
    return plain(value, shown)
