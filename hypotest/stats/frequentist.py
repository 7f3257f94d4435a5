"""Standard frequentist tools: t tests, confidence intervals and multiple-comparison corrections."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

from hypotest.stats.differences import FLOAT32_ROUND_OFF, MAX_T, Differences, FloatArray, Interval


class TailProbability(NamedTuple):
    """A one-sided p-value and its base-10 logarithm, which stays finite when the p-value underflows."""

    p: FloatArray
    log10_p: FloatArray


def log_t_tail(t: ArrayLike, df: FloatArray | float, tail_probability: FloatArray | None = None) -> NDArray[np.float64]:
    """Return log P(T > t) for Student's t distribution, even where SciPy's `logsf` underflows to -inf.

    Pass `tail_probability` if P(T > t) is known already. Where it underflows, t is above 37 and this identity is used:

        P(T > t) = density(t) * (1 + t^2 / df) / t * 2F1(1/2, 1; df/2 + 1; -df / t^2)

    Each term of the hypergeometric series is at most (2k + 1) / t^2 times the previous one, so twelve terms give full
    precision.
    """
    t = np.atleast_1d(np.asarray(t, dtype=np.float64))
    tail_probability = special.stdtr(df, -t) if tail_probability is None else np.atleast_1d(tail_probability)
    underflows = tail_probability < 1e-300
    result: NDArray[np.float64] = np.log(np.where(underflows, 1.0, tail_probability))
    if underflows.any():
        large_t, df = t[underflows], np.broadcast_to(df, t.shape)[underflows]
        k = np.arange(12)[:, None]
        series = 1 + np.cumprod(-(k + 0.5) / (df / 2 + 1 + k) * df / large_t**2, axis=0).sum(axis=0)
        # This is `scipy.stats.t.logpdf`, whose module takes longer to import than most comparisons take to run.
        log_density = (
            np.log(special.poch(df / 2, 0.5))
            - (np.log(df) + np.log(np.pi)) / 2
            - (df + 1) / 2 * np.log1p(large_t**2 / df)
        )
        result[underflows] = log_density + np.log1p(large_t**2 / df) + np.log(series / large_t)
    return result


def t_test(t: ArrayLike, df: FloatArray | float) -> TailProbability:
    """Return the one-sided p-value P(T > t) of each t statistic."""
    p = special.stdtr(df, np.negative(t))
    return TailProbability(p, log_t_tail(t, df, p).reshape(p.shape) / math.log(10))


def critical_t(levels: FloatArray, df: FloatArray | float) -> FloatArray:
    """Return the critical value t with P(T > t) = level, for each of `levels`."""
    # For extreme levels SciPy returns an infinity of either sign, so the sign is set separately. The magnitude is
    # capped at `MAX_T`, a huge finite number whose square does not overflow.
    magnitudes = np.minimum(np.abs(special.stdtrit(df, np.minimum(levels, 1 - levels))), MAX_T)
    return np.asarray(np.copysign(magnitudes, 0.5 - levels))


def mean_confidence_interval(differences: Differences) -> Interval:
    """Return the 95% t confidence interval of the mean. It has zero width if all differences are equal."""
    if differences.all_equal:
        return differences.mean, differences.mean
    half_width = float(special.stdtrit(differences.n - 1, 0.975)) * differences.std / math.sqrt(differences.n)
    return differences.mean - half_width, differences.mean + half_width


def cohens_dz_interval(t: float, df: float, n: float) -> Interval:
    """Return the 95% confidence interval of Cohen's d_z = t / sqrt(n).

    The interval inverts the noncentral t distribution (Steiger and Fouladi, 1997). Paired seeds can give t statistics
    in the thousands, so for large t the CDF is integrated directly. T <= t is equivalent to Z + noncentrality <= t * S,
    where Z is standard normal and S^2 is chi-squared divided by df. The probability of that event is averaged over
    whichever of Z and t * S has the narrower distribution.
    """
    abs_t = abs(t)
    z, s = _quantiles_of_z_and_s(df)

    def cdf(noncentrality: float) -> float:
        if abs_t < 30:
            # SciPy returns NaN far in the tails, where the CDF is 0 or 1.
            return float(np.nan_to_num(special.nctdtr(df, noncentrality, abs_t), nan=float(noncentrality < abs_t)))
        if abs_t**2 < 2 * df:
            return float(special.ndtr(abs_t * s - noncentrality).mean())
        return float(special.chdtrc(df, df * (np.maximum(z + noncentrality, 0) / abs_t) ** 2).mean())

    # At the root, the noncentrality is a quantile of t * S - Z. All but the extreme tails of Z lie within 4 of zero.
    bracket = (abs_t * s.min() - 4, abs_t * s.max() + 4)
    low, high = (optimize.brentq(lambda x, q=q: cdf(x) - q, *bracket) / math.sqrt(n) for q in (0.975, 0.025))
    return (low, high) if t >= 0 else (-high, -low)


@functools.lru_cache(16)
def _quantiles_of_z_and_s(df: float) -> tuple[FloatArray, FloatArray]:
    """Return evenly spaced quantiles of Z and of S. Averaging over them integrates over each distribution."""
    grid = (np.arange(4000) + 0.5) / 4000
    return special.ndtri(grid), np.sqrt(special.chdtri(df, grid) / df)


def adjust_pvalues(p: ArrayLike, correction: str) -> FloatArray:
    """Adjust p-values for multiple comparisons.

    Args:
        p: The p-values. Those along the last axis form one family of hypotheses, and are corrected together.
        correction: "holm", "bonferroni" or "none".

    Returns:
        The adjusted p-values, in the same shape.
    """
    p = np.asarray(p, dtype=np.float64)
    if correction == "none" or p.shape[-1] < 2:
        return p
    size = p.shape[-1]
    if correction == "bonferroni":
        return np.asarray(np.minimum(p * size, 1.0))
    # Holm (1979) multiplies the smallest p-value by the family's size, the next by one less, and so on. No adjusted
    # value may be below an earlier one. pingouin has this too, but importing it takes longer than a whole comparison.
    order = np.argsort(p, axis=-1)
    multiplied = np.take_along_axis(p, order, axis=-1) * np.arange(size, 0, -1)
    adjusted = np.empty_like(p)
    np.put_along_axis(adjusted, order, np.maximum.accumulate(multiplied, axis=-1), axis=-1)
    return np.asarray(np.minimum(adjusted, 1.0))


def fieller_ratio(part: FloatArray, whole: FloatArray, magnitude: float) -> tuple[float | None, Interval | None]:
    """Return mean(part) / mean(whole) for paired values, with Fieller's 95% confidence interval.

    The interval contains each ratio r for which a t test at the 5% level does not reject mean(part - r * whole) = 0.
    If mean(whole) cannot be distinguished from zero, the interval is unbounded and (None, None) is returned. A single
    pair has a ratio but no interval. `magnitude` is the size of the measurements from which the values were computed.
    A mean(whole) within float32 round-off of that size counts as zero.
    """
    # In the formulas below, a is the numerator of the ratio and b is its denominator.
    a, b = float(part.mean()), float(whole.mean())
    n = len(part)
    if abs(b) <= FLOAT32_ROUND_OFF * magnitude:
        return None, None
    if n < 2:
        return a / b, None
    # The covariance matrix of the two means, times the squared critical value.
    (var_a, cov_ab), (_, var_b) = np.cov(part, whole) / n * special.stdtrit(n - 1, 0.975) ** 2
    if b * b <= var_b:
        return None, None
    # The ends are the solutions r of (b^2 - var_b) r^2 - 2 (a b - cov_ab) r + (a^2 - var_a) = 0.
    quadratic_coefficient = b * b - var_b
    cross_term = a * b - cov_ab
    sqrt_discriminant = math.sqrt(max(0.0, cross_term**2 - quadratic_coefficient * (a * a - var_a)))
    low = float((cross_term - sqrt_discriminant) / quadratic_coefficient)
    high = float((cross_term + sqrt_discriminant) / quadratic_coefficient)
    return a / b, (low, high)
