"""The sign test, for the claim that one side wins in most seeds.

A difference is a win if it lies strictly on the predicted side of the boundary. Ties and runs that diverged count as
losses, both for a prediction and for its negation. The number of wins is binomial whatever the distribution of the
differences, so this test needs no skew allowance and is not misled by rare runs that collapse. It tests the median,
and says nothing about the mean.

All seeds are scored on the same test examples, so the error from sampling those examples shifts all differences
together. If the plan treats the examples as sampled, a difference therefore counts as a win only if it clears the
boundary by more than the half-width of a confidence interval for that error, at the test's significance level.
"""

import dataclasses
import math

import numpy as np
from scipy import special

from hypotest.stats.differences import FloatArray
from hypotest.stats.evidence import StatisticalEvidence
from hypotest.stats.frequentist import t_test
from hypotest.stats.half_width import HalfWidth, SkewAllowance
from hypotest.stats.samples import SampleSummary

_EFFICIENCY = 2 / math.pi
"""The asymptotic efficiency of the sign test relative to the t test, on normal differences."""


def sign_test_evidence(sample: SampleSummary, side: int, boundary: float, skew: SkewAllowance) -> StatisticalEvidence:
    """Return the evidence that most differences lie above (`side` 1) or below (-1) the boundary.

    `skew` is the plan's skew allowance. It applies only to the noise from sampling examples.
    """
    if sample.values is None:
        # `values` holds the individual differences. A simulation of a very large sample does not draw them, so
        # approximate the test by a t test.
        p = t_test(side * sample.t_statistic(boundary) * math.sqrt(_EFFICIENCY), sample.n - 1).p
        return StatisticalEvidence(p, _clipped_log10(p), posterior=1 - p, deciding_p=p)
    distances_past_boundary = _largest_first(side * (sample.values - boundary))
    tie_tolerance = sample.tolerance  # A difference that is at most this far from the boundary is a tie.
    is_win = distances_past_boundary > tie_tolerance
    n = distances_past_boundary.shape[-1] + sample.n_diverged
    n_wins = is_win.sum(axis=-1)
    p = deciding_p = _binomial_tail(n_wins, n)
    example_noise = _example_noise(sample, distances_past_boundary.shape)
    if example_noise and is_win.any():
        # The test passes at a given level if, for some k, two things hold: k wins out of n are significant, and the
        # k-th largest win is too large to be explained by the sampling of examples. The p-value for one k is therefore
        # the larger of those two p-values, and the overall p-value is the smallest over all k.
        p_of_count = _binomial_tail(np.arange(1, distances_past_boundary.shape[-1] + 1), n)
        # For each win, this is the p-value for the hypothesis that the sampling of examples explains its distance.
        p_of_distance = HalfWidth(example_noise, side, skew).p_value_at(distances_past_boundary, compute_where=is_win).p
        deciding_p = np.where(is_win, np.maximum(p_of_count, p_of_distance), 1.0).min(axis=-1)
    return StatisticalEvidence(p, _clipped_log10(p), _posterior_of_majority(n_wins, n), deciding_p)


def sign_test_bound(
    sample: SampleSummary, side: int, level: float, min_posterior: float, skew: SkewAllowance
) -> float | None:
    """Return the lower (`side` 1) or upper (-1) confidence bound of the median difference, for one study.

    The result is None if even a win in every seed would not be significant at `level`.
    """
    assert sample.values is not None
    n = sample.values.size + sample.n_diverged
    possible_win_counts = np.arange(1.0, sample.values.size + 1)
    is_enough = (_binomial_tail(possible_win_counts, n) < level) & (
        _posterior_of_majority(possible_win_counts, n) >= min_posterior
    )
    if not is_enough.any():
        return None
    # If k wins are the fewest that are enough, the test passes at any boundary that the k-th best difference clears.
    kth_best_difference = float(_largest_first(side * sample.values)[np.argmax(is_enough)])
    example_noise = _example_noise(sample, shape=())
    example_half_width = float(HalfWidth(example_noise, side, skew).at_level(level)) if example_noise else 0.0
    return side * (kth_best_difference - example_half_width)


def _example_noise(sample: SampleSummary, shape: tuple[int, ...]) -> SampleSummary | None:
    """Return a summary with zero means and only the variance from sampling examples, or None if there is none.

    Its arrays are broadcast to `shape`, so that each of a study's differences can be tested against that variance.
    """
    # The variance has one component from the seeds, and a second if the examples count as sampled.
    if len(sample.components) == 1:
        return None

    def broadcast(values: FloatArray) -> FloatArray:
        return np.broadcast_to(np.asarray(values)[..., None], shape) if shape else values

    _seeds, examples = sample.components
    # The allowance for rare examples adds uncertainty even if the standard errors are 0.
    if not examples.standard_errors.any() and not sample.rare_allowance:
        return None
    examples = examples._replace(
        standard_errors=broadcast(examples.standard_errors), skewness=broadcast(examples.skewness)
    )
    return dataclasses.replace(sample, means=np.zeros(shape), components=(examples,), values=None)


def _binomial_tail(n_wins: FloatArray, n: int) -> FloatArray:
    """Return the probability of at least `n_wins` heads in `n` fair coin flips."""
    return np.asarray(special.bdtrc(n_wins - 1, n, 0.5))


def _posterior_of_majority(n_wins: FloatArray, n: int) -> FloatArray:
    """Return the posterior probability that the chance of a win exceeds one half, under a uniform prior."""
    return np.asarray(special.betaincc(1 + n_wins, 1 + n - n_wins, 0.5))


def _largest_first(values: FloatArray) -> FloatArray:
    return -np.sort(-values, axis=-1)


def _clipped_log10(p: FloatArray) -> FloatArray:
    return np.asarray(np.log10(np.maximum(p, 1e-300)))
