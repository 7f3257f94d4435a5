"""Sign-flip tests: the permutation test of the sum of differences, and Wilcoxon's signed-rank test.

Under the null hypothesis, both assume that the differences are distributed symmetrically around the boundary.
Throughout this module, `distances` are the differences minus that boundary.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy  # `scipy.stats` is slow to import. With this form of import, SciPy loads it only on first use.

from hypotest.stats.differences import FloatArray

MAX_ENUMERATED_SUMS = 2**20
"""The most sums to enumerate for each half of a sample. This covers 40 differences, or far more with ties."""
MAX_RANKS_FOR_CONVOLUTION = 300
"""The largest sample for which Wilcoxon's test builds the whole distribution of the rank sum."""
MONTE_CARLO_DRAWS = 99_999


class SignFlipPValues(NamedTuple):
    """The probabilities of a statistic at least (`above`) and at most (`below`) as large as the observed one."""

    above: float
    below: float
    is_monte_carlo: bool = False


def permutation_test(distances: FloatArray, tolerance: float) -> SignFlipPValues:
    """Run the sign-flip permutation test on the sum of `distances`. Values within `tolerance` are ties."""
    return _enumerate_signs(_merge_ties(distances, tolerance), tolerance)


def wilcoxon_test(distances: FloatArray, tolerance: float) -> SignFlipPValues:
    """Run Wilcoxon's signed-rank test. Zeros are dropped, and ties get their mean rank.

    Ranks are doubled so that mean ranks are integers, which keeps the test exact with ties.
    """
    distances = _merge_ties(distances, tolerance)
    doubled_ranks = 2 * scipy.stats.rankdata(np.abs(distances))
    if len(distances) > MAX_RANKS_FOR_CONVOLUTION:
        # The sums are integers, so with a tolerance of 0.5 only equal sums are ties.
        return _enumerate_signs(np.copysign(doubled_ranks, distances), tolerance=0.5)
    probabilities = rank_sum_distribution(doubled_ranks.astype(int))
    observed = int(doubled_ranks[distances > 0].sum())
    return SignFlipPValues(
        min(1.0, float(probabilities[observed:].sum())), min(1.0, float(probabilities[: observed + 1].sum()))
    )


def _merge_ties(distances: FloatArray, tolerance: float) -> FloatArray:
    """Drop zeros, sort by magnitude, and make magnitudes that differ only by round-off exactly equal."""
    distances = distances[np.abs(distances) > tolerance]
    distances = distances[np.argsort(np.abs(distances))]
    magnitudes = np.abs(distances)
    for i in range(1, len(magnitudes)):
        if magnitudes[i] - magnitudes[i - 1] <= tolerance:
            magnitudes[i] = magnitudes[i - 1]
    merged: FloatArray = np.copysign(magnitudes, distances)
    return merged


def rank_sum_distribution(ranks: Iterable[int]) -> FloatArray:
    """Return the probability of each sum 0, 1, 2, ... when each rank is included with probability 1/2."""
    probabilities = np.ones(1)
    for rank in ranks:
        padding = np.zeros(rank)
        # Leaving the rank out keeps each sum, and including it shifts each sum up by `rank`.
        probabilities = (np.concatenate([probabilities, padding]) + np.concatenate([padding, probabilities])) / 2
    return probabilities


def _enumerate_signs(values: FloatArray, tolerance: float) -> SignFlipPValues:
    """Compute p-values over all 2^n sign assignments with a meet-in-the-middle algorithm.

    The values are split into two halves, and each half's possible sums are listed with their probabilities. If a half
    would have too many sums, the p-values are estimated by sampling instead.
    """
    observed = math.fsum(values)
    magnitudes, counts = np.unique(np.abs(values), return_counts=True)
    # Each half is a pair of its possible sums and their probabilities.
    halves = [(np.zeros(1), np.ones(1)), (np.zeros(1), np.ones(1))]
    for index in np.argsort(-counts, kind="stable"):
        # Add all values of this magnitude to the half that has fewer sums so far.
        halves.sort(key=lambda half: len(half[0]))
        sums, probabilities = halves[0]
        count = int(counts[index])
        if len(sums) * (count + 1) > MAX_ENUMERATED_SUMS:
            return _sample_signs(np.repeat(magnitudes, counts), observed, tolerance)
        # If k of these values are positive, they add up to magnitude * (k - (count - k)).
        n_positive = np.arange(count + 1)
        halves[0] = (
            np.add.outer(sums, magnitudes[index] * (2 * n_positive - count)).ravel(),
            np.multiply.outer(probabilities, _binomial_pmf(count)).ravel(),
        )
    (first_sums, first_probabilities), (second_sums, second_probabilities) = (_sort_by_sum(*half) for half in halves)
    second_upper_tails = np.append(_upper_tails(second_probabilities), 0)

    def probability_at_least(threshold: float) -> float:
        """Return the probability that the sums of the two halves add up to `threshold` or more."""
        needed_from_second = threshold - tolerance - first_sums
        probabilities = first_probabilities * second_upper_tails[np.searchsorted(second_sums, needed_from_second)]
        return min(1.0, float(probabilities.sum()))

    # The sum is symmetric around 0, so P(sum <= observed) equals P(sum >= -observed).
    return SignFlipPValues(above=probability_at_least(observed), below=probability_at_least(-observed))


def _upper_tails(probabilities: FloatArray) -> FloatArray:
    """Return, at each position, the sum of the probabilities from that position on."""
    return np.cumsum(probabilities[::-1])[::-1]


def _sort_by_sum(sums: FloatArray, probabilities: FloatArray) -> tuple[FloatArray, FloatArray]:
    order = np.argsort(sums)
    return sums[order], probabilities[order]


def _binomial_pmf(count: int) -> FloatArray:
    """Return the probabilities of 0 to `count` heads in `count` fair coin flips.

    They are exact whenever a float can represent them, so that round-off cannot push a p-value equal to alpha below it.
    """
    if count > 52:  # A float64 has 52 bits of fraction.
        return np.asarray(scipy.stats.binom.pmf(np.arange(count + 1), count, 0.5))
    return np.array([math.comb(count, heads) / 2**count for heads in range(count + 1)])


def _sample_signs(magnitudes: FloatArray, observed: float, tolerance: float) -> SignFlipPValues:
    """Estimate the p-values from random sign assignments as (hits + 1) / (draws + 1), which is a valid p-value.

    NumPy's legacy `RandomState` stream never changes between releases, so everyone gets the same result.
    """
    random = np.random.RandomState(0)
    sums = np.zeros(MONTE_CARLO_DRAWS)
    # Row b holds the eight bits of the byte b, as signs -1 and 1.
    signs = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) - 1
    # One random byte gives the signs of a group of eight values.
    for group in np.pad(magnitudes, (0, -len(magnitudes) % 8)).reshape(-1, 8):
        sum_by_byte = (signs * group).sum(axis=1)
        random_bytes = np.frombuffer(random.bytes(MONTE_CARLO_DRAWS), dtype=np.uint8)
        sums += sum_by_byte.take(random_bytes)
    above, below = (
        (int((sums >= threshold - tolerance).sum()) + 1) / (MONTE_CARLO_DRAWS + 1)
        for threshold in (observed, -observed)
    )
    return SignFlipPValues(above, below, is_monte_carlo=True)


def wilcoxon_test_batched(distances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the upper and lower p-values of the signed-rank test for many samples at once.

    `distances` has one sample in each row, and must have no ties.
    """
    # Sorting the sort order gives each value's rank, counted from 0.
    ranks = np.abs(distances).argsort(axis=1).argsort(axis=1) + 1
    probabilities = rank_sum_distribution(range(1, distances.shape[1] + 1))
    observed = (ranks * (distances > 0)).sum(axis=1)
    return _upper_tails(probabilities)[observed], np.cumsum(probabilities)[observed]


def permutation_test_batched(distances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the upper and lower p-values of the permutation test for many samples at once.

    `distances` has one sample in each row, and must have no ties.

    Flipping the signs of a subset increases the total exactly when that subset has a negative sum.
    """
    n = distances.shape[1]
    # A 0/1 matrix with one column for each non-empty subset of the differences.
    subsets = (np.arange(1, 2**n) >> np.arange(n)[:, None]) & 1
    chunks = np.array_split(distances, 1 + len(distances) // 256)  # About 256 samples at a time, to limit memory.
    n_larger_sums = np.concatenate([((chunk @ subsets) < 0).sum(axis=1) for chunk in chunks])
    # Of the 2^n sign assignments, the observed one counts towards both p-values.
    return (1 + n_larger_sums) / 2**n, (2**n - n_larger_sums) / 2**n
