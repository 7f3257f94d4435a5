"""The t distribution's tail, confidence intervals, and corrections over a family of hypotheses."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pingouin
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special, stats

from hypotest.analysis.differences import Differences
from hypotest.analysis.results import Interval


def log_t_tail(t: ArrayLike, df: int) -> NDArray[np.float64]:
    """log P(T > t), finite also where the probability underflows and scipy's `logsf` is -inf.

    There t is above 37, and the tail is the density times (1 + t^2/df) / t times 2F1(1/2, 1; df/2 + 1; -df/t^2).
    Each term of that series is at most (2k + 1) / t^2 times the one before, so twelve give full precision.
    """
    t = np.atleast_1d(np.asarray(t, dtype=np.float64))
    tail = special.stdtr(df, -t)
    far = tail < 1e-300
    result: NDArray[np.float64] = np.log(np.where(far, 1.0, tail))
    if far.any():
        x = t[far]
        k = np.arange(12)[:, None]
        series = 1 + np.cumprod(-(k + 0.5) / (df / 2 + 1 + k) * df / x**2, axis=0).sum(axis=0)
        result[far] = stats.t.logpdf(x, df) + np.log1p(x**2 / df) + np.log(series / x)
    return result


def t_test(t: float, df: int) -> tuple[float, float]:
    """The one-sided p of a t statistic, P(T > t), and its base-10 logarithm."""
    return float(special.stdtr(df, -t)), float(log_t_tail(t, df)[0]) / math.log(10)


def mean_interval(differences: Differences) -> Interval:
    """The 95% confidence interval of the mean. Equal differences have one of no width."""
    if differences.all_equal:
        return differences.mean, differences.mean
    half = float(special.stdtrit(differences.n - 1, 0.975)) * differences.spread / math.sqrt(differences.n)
    return differences.mean - half, differences.mean + half


def dz_interval(t: float, n: int) -> Interval:
    """The 95% interval of Cohen's d_z = t / sqrt(n), by inverting the noncentral t (Steiger and Fouladi, 1997).

    T <= t means Z + noncentrality <= t * S, with Z normal and S^2 chi-squared over df. The probability is averaged
    over whichever of Z and t * S is narrower, which stays accurate at the t of thousands that paired seeds can give.
    """
    df, size = n - 1, abs(t)
    grid = (np.arange(4000) + 0.5) / 4000
    z = special.ndtri(grid)
    s = np.sqrt(special.chdtri(df, grid) / df)

    def below(noncentrality: float) -> float:
        if size < 30:
            return float(np.nan_to_num(special.nctdtr(df, noncentrality, size), nan=float(noncentrality < size)))
        if size**2 < 2 * df:
            return float(special.ndtr(size * s - noncentrality).mean())
        return float(special.chdtrc(df, df * (np.maximum(z + noncentrality, 0) / size) ** 2).mean())

    bracket = (size * s.min() - 4, size * s.max() + 4)
    low, high = (optimize.brentq(lambda x, q=q: below(x) - q, *bracket) / math.sqrt(n) for q in (0.975, 0.025))
    return (low, high) if t >= 0 else (-high, -low)


def corrected(p_values: Sequence[float], correction: str) -> list[float]:
    """Holm's or Bonferroni's adjusted p-values, in the order given."""
    if correction == "none" or len(p_values) < 2:
        return list(p_values)
    adjusted = pingouin.multicomp(np.array(p_values), method=correction)[1]
    return [float(p) for p in adjusted]


def corrected_among(others: NDArray[np.float64], correction: str) -> Callable[[float], float]:
    """What `corrected` makes of one more p in a family whose other p-values, in ascending order, are `others`."""
    size = len(others) + 1
    if correction != "holm":
        return lambda p: min(1.0, p * size) if correction == "bonferroni" else p
    before = np.maximum.accumulate(np.append(0, others * np.arange(size, 1, -1)))

    def holm(p: float) -> float:
        rank = int(np.searchsorted(others, p))
        return min(1.0, max(float(before[rank]), p * (size - rank)))

    return holm
