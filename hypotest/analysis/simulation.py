"""The decision rule for thousands of simulated studies at once. Tests hold it against `decision`, study by study."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from hypotest.analysis import signflip
from hypotest.analysis.bayes import jzs
from hypotest.analysis.differences import Floats
from hypotest.plan.design import Comparison
from hypotest.plan.schema import Analysis

Flags = NDArray[np.bool_]

MOST_ENUMERATED = 12
"""Beyond this n, a permutation test's p is taken to be the t test's, which it is close to on normal differences."""
MOST_RANKED = 100
"""Beyond this n, Wilcoxon's test is taken to be a t test on 3/pi as many differences, its efficiency on normal ones."""


class Tails(NamedTuple):
    """For each simulated study, a claim's p and whether its posterior reaches the threshold."""

    p: Floats
    credible: Flags


@dataclass(frozen=True, eq=False)
class Sample:
    """One comparison's `n` differences in each simulated study. Only the rank and sign tests need their `values`."""

    n: int
    means: Floats
    spreads: Floats
    values: Floats | None = None


def needs_values(n: int, analysis: Analysis) -> bool:
    return n <= {"t": 0, "permutation": MOST_ENUMERATED, "wilcoxon": MOST_RANKED}[analysis.test]


def weigh(comparisons: Sequence[Comparison], samples: Iterable[Sample], analysis: Analysis) -> tuple[Tails, Tails]:
    """The evidence for a prediction, and for its negation."""
    supports, refutations = [], []
    for comparison, sample in zip(comparisons, samples, strict=True):
        links = [_link(sample, link.side, link.boundary, analysis) for link in comparison.links]
        forward, reverse = ([link[way] for link in links] for way in (0, 1))
        if comparison.relation != "!=":
            supports += forward
            refutations += reverse
            continue
        supports.append(_any_of(forward))
        refutations += [_all_of(reverse)] * bool(comparison.margin)
    support = _all_of(supports)
    return support, _any_of(refutations) if refutations else Tails(np.ones_like(support.p), support.credible)


def meets(evidence: Sequence[Tails], confirmatory: Sequence[bool], withdrawn: int, analysis: Analysis) -> Flags:
    """Whether each hypothesis (rows) meets both analyses in each study, corrected over its family."""
    p, chosen = np.array([tails.p for tails in evidence]), np.array(confirmatory)
    adjusted = _corrected(p, 0, analysis.correction)
    if chosen.any():
        adjusted[chosen] = _corrected(p[chosen], withdrawn, analysis.correction)
    met: Flags = (adjusted < analysis.alpha) & np.array([tails.credible for tails in evidence])
    return met


def _corrected(p: Floats, absent: int, correction: str) -> Floats:
    size = len(p) + absent
    if correction != "holm":
        return p * (size if correction == "bonferroni" else 1)
    order, adjusted = np.argsort(p, axis=0), np.empty_like(p)
    steps = np.take_along_axis(p, order, axis=0) * (size - np.arange(len(p)))[:, None]
    np.put_along_axis(adjusted, order, np.maximum.accumulate(steps, axis=0), axis=0)
    return adjusted


def _link(sample: Sample, side: int, boundary: float, analysis: Analysis) -> tuple[Tails, Tails]:
    """The evidence that the mean lies on that side of the boundary, and that it lies on the other."""
    n, distances = sample.n, side * (sample.means - boundary)
    if not sample.spreads.any():  # equal differences: p decides alone
        forward, reverse = (np.where(way * distances > 0, 2.0**-n, 1.0) for way in (1, -1))
        return Tails(forward, forward < 1), Tails(reverse, reverse < 1)
    t = distances / sample.spreads * math.sqrt(n)
    if sample.values is not None:
        test = _wilcoxon if analysis.test == "wilcoxon" else _permutation
        forward, reverse = test(side * (sample.values - boundary))
    else:
        efficiency, floor = {"t": (1.0, 0.0), "permutation": (1.0, 2.0**-n), "wilcoxon": (3 / math.pi, 0.0)}[
            analysis.test
        ]
        tail = special.stdtr(n - 1, -t * math.sqrt(efficiency))
        forward, reverse = np.maximum(tail, floor), np.maximum(1 - tail, floor)
    least = _least_credible_t(n, analysis.prior_scale, analysis.posterior)
    return Tails(forward, t >= least), Tails(reverse, -t >= least)


@functools.cache
def _least_credible_t(n: int, prior_scale: float, threshold: float) -> float:
    """The posterior rises with t, so a threshold on the one is a threshold on the other."""

    def excess(log_t: float) -> float:
        return jzs(math.exp(log_t), n, prior_scale).posterior_greater - threshold

    return 0.0 if excess(-20) >= 0 else math.inf if excess(60) < 0 else math.exp(optimize.brentq(excess, -20, 60))


def _wilcoxon(distances: Floats) -> tuple[Floats, Floats]:
    ranks = np.abs(distances).argsort(axis=1).argsort(axis=1) + 1
    chances = signflip.rank_sum_chances(range(1, distances.shape[1] + 1))
    observed = (ranks * (distances > 0)).sum(axis=1)
    return np.cumsum(chances[::-1])[::-1][observed], np.cumsum(chances)[observed]


def _permutation(distances: Floats) -> tuple[Floats, Floats]:
    """Flipping some signs lowers the sum if those values add up to more than zero."""
    n = distances.shape[1]
    subsets = (np.arange(1, 2**n) >> np.arange(n)[:, None]) & 1
    chunks = np.array_split(distances, 1 + len(distances) // 256)
    raising = np.concatenate([((chunk @ subsets) < 0).sum(axis=1) for chunk in chunks])
    return (1 + raising) / 2**n, (2**n - raising) / 2**n


def _all_of(parts: Sequence[Tails]) -> Tails:
    return Tails(np.max([part.p for part in parts], axis=0), np.all([part.credible for part in parts], axis=0))


def _any_of(parts: Sequence[Tails]) -> Tails:
    p, credible = np.array([part.p for part in parts]), np.array([part.credible for part in parts])
    smallest = p.min(axis=0)
    return Tails(np.minimum(1, smallest * len(parts)), (credible & (p == smallest)).any(axis=0))
