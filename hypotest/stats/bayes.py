"""Compute Bayes factors and posterior probabilities for a mean under the JZS model (Rouder et al., 2009).

The differences are normal, their standard deviation has Jeffreys' prior, and the standardised mean is Cauchy(0, scale).
That Cauchy distribution is Normal(0, g * scale^2) with g ~ InverseGamma(1/2, 1/2). For a fixed g, the Bayes factor has
a closed form and the mean's posterior is a Student t with df + 1 degrees of freedom. This leaves one integral over log
g, which is computed in log space. Its integrand is smooth and vanishes at both ends, so the error of the trapezoid rule
falls exponentially with the number of points.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from hypotest.stats.differences import FloatArray
from hypotest.stats.frequentist import log_t_tail
from hypotest.stats.samples import SampleSummary

# The grid of log g on which the integral is computed.
_LOG_G_STEP = 0.25
_MIN_LOG_G = -8
_LOG_G_RANGE_AFTER_PEAK = 36

_MIN_LOG_T, _MAX_LOG_T = -20, 60
"""The range of log t that is searched. Outside it, t counts as 0 or as infinite."""


class BayesFactors(NamedTuple):
    """Natural logarithms of the Bayes factors of "mean above 0" and "mean below 0", each against "mean is 0"."""

    log_greater: float
    log_less: float

    @property
    def log_two_sided(self) -> float:
        return float(np.logaddexp(self.log_greater, self.log_less)) - math.log(2)

    @property
    def posterior_greater(self) -> float:
        """The probability that the mean is above 0, under the Cauchy prior alone (no mass at 0)."""
        return float(special.expit(self.log_greater - self.log_less))

    @property
    def posterior_less(self) -> float:
        return float(special.expit(self.log_less - self.log_greater))


def jzs_bayes_factors(t: float, n: float, scale: float, df: float | None = None) -> BayesFactors:
    """Return the one-sided JZS Bayes factors for a t statistic.

    Args:
        t: The t statistic.
        n: The effective number of observations.
        scale: The scale of the Cauchy prior on the standardised mean.
        df: The degrees of freedom. The default is n - 1, as for paired differences.

    Returns:
        The log Bayes factors of a positive and of a negative mean, each against a mean of zero.
    """
    df = n - 1 if df is None else df
    # The grid reaches well past the integrand's peak, which moves to larger g as t grows.
    approximate_peak = max(0.0, math.log((1 + t * t) / (n * scale**2)))
    log_g = np.arange(_MIN_LOG_G, approximate_peak + _LOG_G_RANGE_AFTER_PEAK, _LOG_G_STEP)
    # The precision of the data, relative to that of the prior.
    relative_precision = n * scale**2 * np.exp(log_g)
    # The part of t² that a nonzero mean does not account for, because the prior shrinks that mean towards 0.
    unexplained_t_squared = t * t / (1 + relative_precision)
    log_prior = -0.5 * (math.log(2 * math.pi) + log_g + np.exp(-log_g))
    log_bayes_factor = -0.5 * np.log1p(relative_precision) + (df + 1) / 2 * (
        math.log1p(t * t / df) - np.log1p(unexplained_t_squared / df)
    )
    # This is what each grid point adds to the integral, before it is multiplied by the probability of the mean's sign.
    # The factor 2 is there because each one-sided prior has twice the density of the two-sided one.
    log_weight = log_prior + log_bayes_factor + math.log(2 * _LOG_G_STEP)
    # For each g, this is the location of the mean's Student t posterior, divided by its scale.
    posterior_t = t * np.sqrt(relative_precision / (1 + relative_precision) * (df + 1) / (df + unexplained_t_squared))
    return BayesFactors(
        log_greater=_logsumexp(log_weight + log_t_tail(-posterior_t, df + 1)),
        log_less=_logsumexp(log_weight + log_t_tail(posterior_t, df + 1)),
    )


def _logsumexp(logs: NDArray[np.float64]) -> float:
    top = float(logs.max())
    return top + math.log(np.exp(logs - top).sum())


def posterior_probabilities(sample: SampleSummary, boundary: float, scale: float) -> tuple[FloatArray, FloatArray]:
    """Return the posterior probabilities that the mean is above and below `boundary`.

    `sample` may summarise many studies at once, as in a power simulation. The results then have one value for each.
    """
    per_study = np.broadcast(sample.t_statistic(boundary), sample.effective_n, sample.df)
    factors = [jzs_bayes_factors(float(t), float(n), scale, float(df)) for t, n, df in per_study]
    above = [factor.posterior_greater for factor in factors]
    below = [factor.posterior_less for factor in factors]
    return np.reshape(above, per_study.shape), np.reshape(below, per_study.shape)


def min_credible_t(sample: SampleSummary, scale: float, threshold: float) -> FloatArray:
    """Return the smallest t statistic at which the posterior probability of a positive mean reaches `threshold`.

    The result has one value for each study that `sample` summarises. If these differ in degrees of freedom, the
    value is solved only for the largest, median and smallest df, which are rounded so that the solutions can be cached.
    The other values are interpolated linearly in 1 / df.
    """
    df, effective_sizes = np.ravel(sample.df), np.ravel(sample.effective_n)
    if np.ptp(df) > 0:
        df, effective_sizes = (np.exp(np.log(values).round(1)) for values in (df, effective_sizes))
    indices_to_solve = np.argsort(-df)[[0, len(df) // 2, -1]]
    solved_t = [_solve_credible_t(float(effective_sizes[i]), float(df[i]), scale, threshold) for i in indices_to_solve]
    return np.asarray(np.interp(1 / sample.df, 1 / df[indices_to_solve], solved_t))


@functools.lru_cache(1024)
def _solve_credible_t(n: float, df: float, scale: float, threshold: float) -> float:
    """Solve for the t statistic whose posterior probability equals `threshold`, searching over log t."""

    def probability_minus_threshold(log_t: float) -> float:
        return jzs_bayes_factors(math.exp(log_t), n, scale, df).posterior_greater - threshold

    if probability_minus_threshold(_MIN_LOG_T) >= 0:
        return 0.0
    if probability_minus_threshold(_MAX_LOG_T) < 0:
        return math.inf
    return math.exp(optimize.brentq(probability_minus_threshold, _MIN_LOG_T, _MAX_LOG_T))
