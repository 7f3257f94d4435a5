"""Tests that flip the signs of differences: the permutation test of their sum, and Wilcoxon's of their ranks.

Both assume that, at the boundary, a difference is as likely to lie a given distance above it as below.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import stats

from hypotest.stats.differences import Floats

MOST_SUMS = 2**20
"""Each half of the sample may have this many distinct sums: 40 differences, or far more with ties."""
MOST_RANKS = 300
DRAWS = 99_999


class Tails(NamedTuple):
    """The probability of a statistic at least (`above`) and at most (`below`) as large as the one observed."""

    above: float
    below: float
    exact: bool = True


def permutation_test(distances: Floats, tolerance: float) -> Tails:
    """`distances` are the differences minus the boundary. Values within `tolerance` are ties."""
    return _flip(_tied(distances, tolerance), tolerance)


def wilcoxon_test(distances: Floats, tolerance: float) -> Tails:
    """The signed-rank test, exact also with ties, which share their mean rank. Zeros are left out."""
    distances = _tied(distances, tolerance)
    doubled = 2 * stats.rankdata(np.abs(distances))
    if len(distances) > MOST_RANKS:
        return _flip(np.copysign(doubled, distances), 0.5)
    chances = rank_sum_chances(doubled.astype(int))
    observed = int(doubled[distances > 0].sum())
    return Tails(min(1.0, float(chances[observed:].sum())), min(1.0, float(chances[: observed + 1].sum())))


def _tied(distances: Floats, tolerance: float) -> Floats:
    """The distances that are not zero, by size, with those that tie but for round-off made exactly as large."""
    distances = distances[np.abs(distances) > tolerance]
    distances = distances[np.argsort(np.abs(distances))]
    sizes = np.abs(distances)
    for i in range(1, len(sizes)):
        if sizes[i] - sizes[i - 1] <= tolerance:
            sizes[i] = sizes[i - 1]
    tied: Floats = np.copysign(sizes, distances)
    return tied


def rank_sum_chances(ranks: Iterable[int]) -> Floats:
    """The chance of each sum from 0 up, if a fair coin keeps or drops each rank."""
    chances = np.ones(1)
    for rank in ranks:
        gap = np.zeros(rank)
        chances = (np.concatenate([chances, gap]) + np.concatenate([gap, chances])) / 2
    return chances


def _flip(values: Floats, tolerance: float) -> Tails:
    """Count over all 2^n arrangements of signs, by listing the sums of each half and meeting in the middle."""
    observed = math.fsum(values)
    sizes, counts = np.unique(np.abs(values), return_counts=True)
    halves = [(np.zeros(1), np.ones(1)), (np.zeros(1), np.ones(1))]
    for index in np.argsort(-counts, kind="stable"):
        halves.sort(key=lambda half: len(half[0]))
        (sums, chances), count = halves[0], int(counts[index])
        if len(sums) * (count + 1) > MOST_SUMS:
            return _sample(np.repeat(sizes, counts), observed, tolerance)
        positive = np.arange(count + 1)
        halves[0] = (
            np.add.outer(sums, sizes[index] * (2 * positive - count)).ravel(),
            np.multiply.outer(chances, _binomial(count)).ravel(),
        )
    (first, first_chances), (second, second_chances) = (_by_sum(*half) for half in halves)
    at_least = np.append(np.cumsum(second_chances[::-1])[::-1], 0)

    def tail(threshold: float) -> float:
        chances = first_chances * at_least[np.searchsorted(second, threshold - tolerance - first)]
        return min(1.0, float(chances.sum()))

    return Tails(tail(observed), tail(-observed))


def _by_sum(sums: Floats, chances: Floats) -> tuple[Floats, Floats]:
    order = np.argsort(sums)
    return sums[order], chances[order]


def _binomial(count: int) -> Floats:
    """The chances of 0 to `count` heads. Exact while a float can be, so that a p equal to alpha is not below it."""
    if count > 52:
        return np.asarray(stats.binom.pmf(np.arange(count + 1), count, 0.5))
    return np.array([math.comb(count, heads) / 2**count for heads in range(count + 1)])


def _sample(sizes: Floats, observed: float, tolerance: float) -> Tails:
    """Sample the arrangements of signs: (hits + 1) / (draws + 1) is a valid p.

    The stream is NumPy's frozen one, so that anyone gets the same p.
    """
    random = np.random.RandomState(0)
    sums = np.zeros(DRAWS)
    signs = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) - 1
    for eight in np.pad(sizes, (0, -len(sizes) % 8)).reshape(-1, 8):  # one random byte gives eight signs
        sums += (signs * eight).sum(axis=1).take(np.frombuffer(random.bytes(DRAWS), dtype=np.uint8))
    above, below = ((int((sums >= edge - tolerance).sum()) + 1) / (DRAWS + 1) for edge in (observed, -observed))
    return Tails(above, below, exact=False)


def wilcoxon_untied(distances: Floats) -> tuple[Floats, Floats]:
    """Both tails of the signed-rank test for many studies (studies, n) at once, in which nothing ties."""
    ranks = np.abs(distances).argsort(axis=1).argsort(axis=1) + 1
    chances = rank_sum_chances(range(1, distances.shape[1] + 1))
    observed = (ranks * (distances > 0)).sum(axis=1)
    return np.cumsum(chances[::-1])[::-1][observed], np.cumsum(chances)[observed]


def permutation_untied(distances: Floats) -> tuple[Floats, Floats]:
    """Both tails of the permutation test for many studies (studies, n) at once, in which nothing ties.

    Flipping some signs lowers the sum if those values add up to more than zero.
    """
    n = distances.shape[1]
    subsets = (np.arange(1, 2**n) >> np.arange(n)[:, None]) & 1
    chunks = np.array_split(distances, 1 + len(distances) // 256)
    raising = np.concatenate([((chunk @ subsets) < 0).sum(axis=1) for chunk in chunks])
    return (1 + raising) / 2**n, (2**n - raising) / 2**n
