"""The t distribution's tail, confidence intervals, and corrections over a family of hypotheses."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special, stats

from hypotest.stats.differences import LARGEST_T, Differences, Floats, Interval


class Tail(NamedTuple):
    p: Floats
    log10_p: Floats


def log_t_tail(t: ArrayLike, df: Floats | float, tail: Floats | None = None) -> NDArray[np.float64]:
    """log P(T > t), finite also where the probability underflows and scipy's `logsf` is -inf. `tail` is P, if known.

    There t is above 37, and the tail is the density times (1 + t^2/df) / t times 2F1(1/2, 1; df/2 + 1; -df/t^2).
    Each term of that series is at most (2k + 1) / t^2 times the one before, so twelve give full precision.
    """
    t = np.atleast_1d(np.asarray(t, dtype=np.float64))
    tail = special.stdtr(df, -t) if tail is None else np.atleast_1d(tail)
    far = tail < 1e-300
    result: NDArray[np.float64] = np.log(np.where(far, 1.0, tail))
    if far.any():
        x, df = t[far], np.broadcast_to(df, t.shape)[far]
        k = np.arange(12)[:, None]
        series = 1 + np.cumprod(-(k + 0.5) / (df / 2 + 1 + k) * df / x**2, axis=0).sum(axis=0)
        result[far] = stats.t.logpdf(x, df) + np.log1p(x**2 / df) + np.log(series / x)
    return result


def t_test(t: ArrayLike, df: Floats | float) -> Tail:
    """The one-sided p of each t statistic, P(T > t), and its base-10 logarithm."""
    p = special.stdtr(df, np.negative(t))
    return Tail(p, log_t_tail(t, df, p).reshape(p.shape) / math.log(10))


def critical_t(levels: Floats, df: Floats | float) -> Floats:
    """The t that is exceeded with each probability. SciPy gives an infinity of either sign where it is too large."""
    sizes = np.minimum(np.abs(special.stdtrit(df, np.minimum(levels, 1 - levels))), LARGEST_T)
    return np.asarray(np.copysign(sizes, 0.5 - levels))


def mean_interval(differences: Differences) -> Interval:
    """The 95% confidence interval of the mean. Equal differences have one of no width."""
    if differences.all_equal:
        return differences.mean, differences.mean
    half = float(special.stdtrit(differences.n - 1, 0.975)) * differences.spread / math.sqrt(differences.n)
    return differences.mean - half, differences.mean + half


def dz_interval(t: float, df: float, n: float) -> Interval:
    """The 95% interval of Cohen's d_z = t / sqrt(n), by inverting the noncentral t (Steiger and Fouladi, 1997).

    T <= t means Z + noncentrality <= t * S, with Z normal and S^2 chi-squared over df. The probability is averaged
    over whichever of Z and t * S is narrower, which stays accurate at the t of thousands that paired seeds can give.
    """
    size = abs(t)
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


def corrected(p: ArrayLike, correction: str) -> Floats:
    """Holm's or Bonferroni's adjusted p-values of each family along the last axis. Equal families are adjusted once."""
    p = np.asarray(p, dtype=np.float64)
    if correction == "none" or p.shape[-1] < 2:
        return p
    import pingouin  # which takes over a second, as it brings seaborn

    adjusted = functools.cache(lambda family: pingouin.multicomp(np.frombuffer(family), method=correction)[1])
    return np.reshape([adjusted(family.tobytes()) for family in p.reshape(-1, p.shape[-1])], p.shape)
