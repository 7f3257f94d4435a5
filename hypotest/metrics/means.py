"""Metrics that are a mean or a function of one: weighted means, perplexity, RMSE, pass@k and pass-all-k."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hypotest.metrics.result import Blocks, Floats, MetricResult, SampleLimits, divide, require_examples
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count

MIN_MEAN_EXAMPLES = 30
"""The fewest examples for a weighted mean, a perplexity or an RMSE. Examples with a weight of 0 do not count."""


def weighted_mean(
    scores: ArrayLike, weights: ArrayLike, blocks: ArrayLike, *, value_range: tuple[float, float] | None = None
) -> MetricResult:
    """Return sum(weights * scores) / sum(weights), as `numpy.average` does.

    `value_range` is the range of the scores, if it is known. If every score is at one end of the range, the
    scores are treated as successes and failures, and get the allowance for rare examples.
    """
    scores, weights = np.asarray(scores, dtype=np.float64), _check_weights(weights, "a weighted mean")
    # The score of an example without weight is often 0 / 0, and must not make the mean undefined.
    totals = np.where(weights > 0, scores, 0.0) * weights
    rare_change = range_width_if_binary(scores[weights > 0], value_range)
    return ratio_result(totals, weights, Blocks(blocks), rare_change)


def perplexity(log_likelihoods: ArrayLike, blocks: ArrayLike, *, tokens: ArrayLike | None = None) -> MetricResult:
    """Return exp(-sum(log_likelihoods) / sum(tokens)).

    Args:
        log_likelihoods: The natural logarithm of the probability of each text, summed over its tokens.
        blocks: The block number of each text.
        tokens: The number of tokens, words or bytes in each text. By default, each text counts as one.

    Returns:
        The perplexity of the whole set.
    """
    log_likelihoods = np.asarray(log_likelihoods, dtype=np.float64)
    weights = _check_weights(np.ones_like(log_likelihoods) if tokens is None else tokens, "perplexity")
    # A probability that has been rounded to just above 1 is harmless.
    if (log_likelihoods > 1e-3).any():
        raise InputError(
            f"a log-likelihood cannot be positive, but one is {np.nanmax(log_likelihoods):g}.",
            "If the values are losses, negate them. They must be sums over each text's tokens, in nats.",
            code="positive_log_likelihood",
        )
    return ratio_result(-log_likelihoods, weights, Blocks(blocks), transform=np.exp)


def rmse(predictions: ArrayLike, labels: ArrayLike, blocks: ArrayLike) -> MetricResult:
    """Return the root of the mean squared error, as `sklearn.metrics.root_mean_squared_error` does."""
    with np.errstate(over="ignore", invalid="ignore"):
        squared_errors = (np.asarray(predictions, dtype=np.float64) - np.asarray(labels, dtype=np.float64)) ** 2
    require_examples(len(squared_errors), MIN_MEAN_EXAMPLES, "rmse")
    return ratio_result(squared_errors, np.ones_like(squared_errors), Blocks(blocks), transform=np.sqrt)


def pass_at_k(successes: ArrayLike, attempts: ArrayLike, blocks: ArrayLike, *, k: int) -> MetricResult:
    """Return the probability that at least one of k attempts at a problem succeeds, averaged over the problems.

    For a problem with c successes in n attempts, this is 1 - C(n - c, k) / C(n, k) (Chen et al., 2021).
    """
    successes, attempts = _check_attempts(successes, attempts, k)
    # `rare_change` sets the allowance for rare examples. It is the most that a problem's score can change, from 0 to 1.
    return Blocks(blocks).mean_result(1 - _probability_of_all(attempts - successes, attempts, k), rare_change=1.0)


def pass_all_k(successes: ArrayLike, attempts: ArrayLike, blocks: ArrayLike, *, k: int) -> MetricResult:
    """Return the probability that all of k attempts at a problem succeed, averaged over the problems.

    For a problem with c successes in n attempts, this is C(c, k) / C(n, k), the pass^k of Yao et al. (2024).
    """
    successes, attempts = _check_attempts(successes, attempts, k)
    return Blocks(blocks).mean_result(_probability_of_all(successes, attempts, k), rare_change=1.0)


def ratio_result(
    totals: Floats,
    weights: Floats,
    example_blocks: Blocks,
    rare_change: float = 0.0,
    transform: Callable[[Floats], Floats] = np.asarray,
) -> MetricResult:
    """Return the result of the metric transform(sum(totals) / sum(weights)).

    `totals` and `weights` have one entry for each example, such as a text's summed loss and its number of tokens.

    A few heavy examples can outweigh the rest, so examples and blocks are counted by Kish's effective sample size.

    `rare_change` sets the allowance for rare examples. It is how far the value would move if every example were of a
    type that the test set lacks, such as 1 for a success rate. It is 0 if the metric has no such bound.
    """
    if not np.isfinite(totals).all():
        return example_blocks.undefined_result()
    # `divide` is NumPy's division, without a warning if the denominator is zero.
    with np.errstate(over="ignore"):
        value = float(transform(divide(totals.sum(), weights.sum())))
        leave_one_out = transform(
            divide(example_blocks.leave_one_out_sums(totals), example_blocks.leave_one_out_sums(weights))
        )
    # `rare_count` is the effective number of examples, which the allowance for rare examples needs.
    sample_limits = SampleLimits(
        effective_blocks=_kish_count(example_blocks.sum(weights)),
        rare_count=_kish_count(weights),
        rare_change=rare_change,
    )
    return example_blocks.jackknife_result(value, leave_one_out, sample_limits)


def range_width_if_binary(scores: Floats, value_range: tuple[float, float] | None = None) -> float:
    """Return the width of the range if every score is at one of its ends, and otherwise 0.

    If `value_range` is not given, both 0 to 1 and 0 to 100 are tried, since the scores could be percentages.
    """
    for low, high in [value_range] if value_range else [(0, 1), (0, 100)]:
        if ((scores == low) | (scores == high)).all():
            return high - low
    return 0.0


def _kish_count(weights: Floats) -> float:
    """Return sum(weights)^2 / sum(weights^2), the number of equal weights that would give a mean the same variance."""
    return float(1 / ((weights / weights.sum()) ** 2).sum())


def _check_weights(weights: ArrayLike, metric: str) -> Floats:
    weights = np.asarray(weights, dtype=np.float64)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise InputError(
            f"a weight must be a number that is not negative, but one is {weights[~is_valid][0]:g}.",
            "Give each example a weight, such as its number of words or tokens.",
            code="invalid_weight",
        )
    require_examples(int((weights > 0).sum()), MIN_MEAN_EXAMPLES, metric)
    return weights


def _check_attempts(successes: ArrayLike, attempts: ArrayLike, k: int) -> tuple[Floats, Floats]:
    successes, attempts = np.asarray(successes, dtype=np.float64), np.asarray(attempts, dtype=np.float64)
    if attempts.min() < k:
        raise InputError(
            f"every problem needs at least {format_count(k, 'attempt')}, but one has only {attempts.min():g}.",
            "Sample more attempts at each problem, or choose a smaller k.",
            code="too_few_attempts",
        )
    if ((successes % 1 > 0) | (successes < 0) | (successes > attempts)).any():
        raise InputError(
            "the number of successful attempts at a problem must be a whole number from 0 to the number of attempts.",
            "Score each attempt with 0 or 1, or with true or false.",
            code="attempts_not_binary",
        )
    return successes, attempts


def _probability_of_all(counts: Floats, attempts: Floats, k: int) -> Floats:
    """Return C(counts, k) / C(attempts, k), the probability that k distinct attempts are all among those counted."""
    probability = np.ones_like(counts)
    for drawn in range(k):
        probability *= np.maximum(counts - drawn, 0) / (attempts - drawn)
    return probability
