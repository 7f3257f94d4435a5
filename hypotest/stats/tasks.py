"""Statistics over the tasks of a benchmark: the interquartile mean, the probability of improvement, and their errors.

The interquartile mean and the probability of improvement are not linear in the runs' scores. Each is therefore
rewritten as one pseudo-score per run, such that the plain mean of the pseudo-scores is the statistic, and their
variance within each task gives its standard error. From there on, both are tested like a mean over tasks.

Agarwal et al. (2021), "Deep reinforcement learning at the edge of the statistical precipice", proposed both statistics.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import scipy  # It loads `scipy.stats`, which is slow to import, only on first use.

from hypotest.stats.differences import FloatArray
from hypotest.stats.samples import SampleSummary, summarize_independent, summarize_paired

_RUNS_ASSUMED_PER_TASK = 5
"""The group size from which the skew allowance is computed, however many runs each task really has.

The smaller the groups, the more skewness the allowance assumes. Five runs make it assume a skewness of at least 2,
which is needed because scores on a single task are often strongly skewed.
"""


def interquartile_pseudo_scores(scores: Sequence[FloatArray]) -> list[FloatArray]:
    """Return pseudo-scores whose mean over runs and then over tasks is the interquartile mean of all runs.

    `scores` has an array of shape (..., runs) for each task. The standard error of the interquartile mean is twice that
    of the mean of the winsorised scores, which are clipped to the quartiles (Tukey and McLaughlin, 1963). The
    pseudo-scores are therefore the winsorised scores, doubled and then shifted to have the right mean.
    """
    pooled = np.concatenate(scores, axis=-1)
    lower_quartile, upper_quartile = np.quantile(pooled, [0.25, 0.75], axis=-1, keepdims=True)
    winsorised = [np.clip(runs, lower_quartile, upper_quartile) for runs in scores]
    winsorised_mean = np.mean([runs.mean(axis=-1, keepdims=True) for runs in winsorised], axis=0)
    interquartile_mean = np.asarray(scipy.stats.trim_mean(pooled, 0.25, axis=-1))[..., None]
    return [interquartile_mean + 2 * (runs - winsorised_mean) for runs in winsorised]


def improvement_pseudo_scores(first: FloatArray, second: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return pseudo-scores for the probability that a run of `first` scores higher than a run of `second`.

    Args:
        first: The scores of one method's runs on one task, with shape (..., runs).
        second: The scores of the other method's runs on that task.

    Returns:
        The pseudo-scores of both methods' runs. For a run of `first`, it is the share of the other's runs that it
        beats, with ties counted as one half. Their mean is the probability of improvement. The caller subtracts the
        pseudo-scores of `second`. These have a mean of zero, so they leave the estimate as it is and only add the
        variance that comes from that method's runs.
    """
    wins = (np.sign(first[..., :, None] - second[..., None, :]) + 1) / 2
    probability = wins.mean(axis=(-2, -1))
    return wins.mean(axis=-1), probability[..., None] - wins.mean(axis=-2)


def smallest_improvement_error(n_pairs: int) -> float:
    """Return a lower limit for the standard error of one task's probability of improvement.

    If one method wins every pair of runs, the estimated standard error is zero although the truth is uncertain. The
    limit is the standard error if it won all pairs but one. `n_pairs` is the number of pairs of runs in a task.
    """
    return math.sqrt(2) / n_pairs


def summarize_fixed_tasks(
    groups: Sequence[SampleSummary], totals_by_seed: Sequence[FloatArray], min_standard_error: float = 0.0
) -> SampleSummary:
    """Summarise a difference of means over a fixed set of tasks, in which only the runs are random.

    Runs on different tasks are normally independent, so that every task adds degrees of freedom. But one network may
    have been scored on all tasks, and its results then rise and fall together. The standard error is therefore
    computed in two ways, and the larger result is used. The first way assumes independent tasks. The second adds up
    each seed's results over all tasks, and takes the variance of these totals between seeds. It has few degrees of
    freedom, so it is also returned as `component_if_correlated`, for a t test of its own.

    Args:
        groups: For each method on each task, the summary of its runs' contributions to the difference.
        totals_by_seed: For each method, the sum of those contributions over the tasks, with shape (..., seeds).
        min_standard_error: A lower limit for the standard error.

    Returns:
        A summary with one variance component.
    """
    sample = summarize_independent(groups)
    (component,) = sample.components
    standard_errors = np.maximum(component.standard_errors, min_standard_error)
    seed_totals_component = None
    if totals_by_seed:
        round_off_tolerance = sample.tolerance
        (seed_totals_component,) = summarize_independent(
            [summarize_paired(totals, round_off_tolerance) for totals in totals_by_seed]
        ).components
        standard_errors = np.maximum(standard_errors, seed_totals_component.standard_errors)
    # `effective_n` scales the Bayesian prior. It is set to `n_units`, the number of independent observations.
    component = component._replace(
        standard_errors=standard_errors, effective_n=component.n_units, runs_per_group=_RUNS_ASSUMED_PER_TASK
    )
    return dataclasses.replace(sample, components=(component,), component_if_correlated=seed_totals_component)
