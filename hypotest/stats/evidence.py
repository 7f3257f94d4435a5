"""From a sample to the evidence for its links, and from links to the evidence for a whole prediction.

Every number here is an array with one entry for each study.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypotest.spec.analysis import Analysis, Link, Relation, links_of
from hypotest.stats.bayes import credible_t, posteriors
from hypotest.stats.differences import Flags, Floats
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.paired_tests import TESTS
from hypotest.stats.samples import Sample

Positions = NDArray[np.intp]


class Evidence(NamedTuple):
    """Both analyses of one claim. The posterior is NaN where all differences are equal, and p decides alone."""

    p: Floats
    log10_p: Floats
    posterior: Floats
    p_skew: Floats
    """The p with the allowance for skew. It is never the smaller, so a verdict that it allows, p allows too."""

    def where(self, kept: Flags, other: "Evidence") -> "Evidence":
        return Evidence(*(np.where(kept, own, theirs) for own, theirs in zip(self, other, strict=True)))

    def raised(self, rule: Callable[[Floats], Floats]) -> "Evidence":
        """The evidence with both its p raised by a rule."""
        p = rule(self.p)
        factor = np.where(self.p > 0, p, 1.0) / np.where(self.p > 0, self.p, 1.0)
        return Evidence(p, self.log10_p + np.log10(factor), self.posterior, rule(self.p_skew))


NO_EVIDENCE = Evidence(np.array(1.0), np.array(0.0), np.array(np.nan), np.array(1.0))
_FIRST = np.array(0)


class TestedLink(NamedTuple):
    """The evidence for a link and for its reverse. It is `exact` unless a sign-flip test had to sample."""

    link: Link
    forward: Evidence
    reverse: Evidence
    exact: bool


class Tested(NamedTuple):
    """One comparison, with each of its links tested."""

    relation: Relation
    links: tuple[TestedLink, ...]

    @property
    def support(self) -> Evidence:
        return (_any_of if self.relation == "!=" else _all_of)([link.forward for link in self.links])[0]

    @property
    def refutations(self) -> list[Evidence]:
        """The ways in which the comparison can be false. One is enough."""
        reverse = [link.reverse for link in self.links]
        if self.relation != "!=":
            return reverse
        return [_all_of(reverse)[0]] if self.links[0].link.boundary else []


class Case(NamedTuple):
    """The evidence for a whole prediction and for its negation, before any correction. By default there is none."""

    support: Evidence = NO_EVIDENCE
    negation: Evidence = NO_EVIDENCE
    weakest: Positions = _FIRST
    refuting: Positions = _FIRST

    def where(self, kept: Flags, other: "Case") -> "Case":
        return Case(
            self.support.where(kept, other.support),
            self.negation.where(kept, other.negation),
            np.where(kept, self.weakest, other.weakest),
            np.where(kept, self.refuting, other.refuting),
        )

    def unless(self, void: Flags) -> "Case":
        """The case, with no evidence in the studies in which the hypothesis is invalid."""
        return Case().where(void, self)


def weigh_comparison(sample: Sample, relation: Relation, margin: float, analysis: Analysis) -> Tested:
    return Tested(relation, tuple(weigh_link(sample, link, analysis) for link in links_of(relation, margin)))


def weigh_prediction(comparisons: Sequence[Tested]) -> Case:
    """Every comparison must hold, so the prediction is as weak as its weakest link, and any one link refutes it."""
    support, weakest = _all_of([comparison.support for comparison in comparisons])
    ways = [(evidence, index) for index, c in enumerate(comparisons) for evidence in c.refutations]
    if not ways:
        return Case(support, weakest=weakest)
    negation, best = _any_of([evidence for evidence, _ in ways])
    return Case(support, negation, weakest, np.take([index for _, index in ways], best))


def weigh_link(sample: Sample, link: Link, analysis: Analysis) -> TestedLink:
    n, varies, exact = sample.n, sample.errors > 0, True
    unanimous = Evidence(np.array(2.0**-n), np.array(-n * math.log10(2)), NO_EVIDENCE.posterior, np.array(2.0**-n))
    sides = [unanimous.where(sample.side_of(link.boundary) == sign, NO_EVIDENCE) for sign in (1, -1)]
    if varies.any():
        *tails, exact = TESTS[analysis.test].tails(sample, link.boundary)
        tested = zip(tails, _posteriors(sample, link.boundary, analysis), sides, strict=True)
        sides = [Evidence(*tail, posterior, tail.p).where(varies, equal) for tail, posterior, equal in tested]
    if analysis.skew:
        sides = [
            _with_skew(own, sample, sign, link.boundary, analysis) for own, sign in zip(sides, (1, -1), strict=True)
        ]
    forward, reverse = sides[:: link.side]
    return TestedLink(link, forward, reverse, exact)


def meets(p: ArrayLike, posterior: ArrayLike | None, analysis: Analysis) -> Flags:
    """Whether both analyses are met. Without a posterior, p decides alone."""
    falls_short = np.less(np.asarray(posterior, dtype=np.float64), analysis.posterior)
    return np.logical_and(np.less(p, analysis.alpha), ~falls_short)


def _with_skew(evidence: Evidence, sample: Sample, side: int, boundary: float, analysis: Analysis) -> Evidence:
    """A simulation needs no p_skew where p is too large already."""
    wanted = (evidence.p < (analysis.alpha if sample.is_simulated else 1)) & ((sample.errors > 0) | bool(sample.rare))
    if not wanted.any():
        return evidence
    skewed = HalfWidth(sample, side, analysis.skew).reaching(side * (sample.means - boundary), wanted)
    return evidence._replace(p_skew=np.where(wanted, np.maximum(skewed.p, evidence.p), evidence.p))


def _posteriors(sample: Sample, boundary: float, analysis: Analysis) -> tuple[Floats, Floats]:
    """The probabilities of a mean above and below. A simulation only learns whether they reach the threshold."""
    if not sample.is_simulated:
        return posteriors(sample, boundary, analysis.prior_scale)
    t, least = sample.t(boundary), credible_t(sample, analysis.prior_scale, analysis.posterior)
    return np.where(t >= least, 1.0, 0.0), np.where(-t >= least, 1.0, 0.0)


def _all_of(parts: Sequence[Evidence]) -> tuple[Evidence, Positions]:
    """The intersection-union test: the largest p and the smallest posterior, and the position of the weakest part."""
    stacked = _stacked(parts)
    combined = Evidence(*np.max(stacked, axis=1))._replace(posterior=np.fmin.reduce(stacked.posterior))
    # Where equal differences lie against the claim, the other links' posteriors say nothing.
    is_against = ((stacked.p == 1) & np.isnan(stacked.posterior)).any(axis=0)
    return NO_EVIDENCE.where(is_against, combined), _pick(stacked, -1)


def _any_of(parts: Sequence[Evidence]) -> tuple[Evidence, Positions]:
    """Bonferroni's test: the smallest p times the number of parts, with the best part's posterior and its position."""
    stacked = _stacked(parts)
    best, position = Evidence(*np.min(stacked, axis=1)), _pick(stacked, 1)
    p, p_skew = (np.minimum(1.0, each * len(parts)) for each in (best.p, best.p_skew))
    posterior = np.take_along_axis(stacked.posterior, position[None], 0)[0]
    return Evidence(p, np.minimum(0.0, best.log10_p + math.log10(len(parts))), posterior, p_skew), position


def _stacked(parts: Sequence[Evidence]) -> Evidence:
    fields = np.broadcast_arrays(*(field for part in parts for field in part))
    return Evidence(*np.swapaxes(np.reshape(fields, (len(parts), -1, *fields[0].shape)), 0, 1))


def _pick(stacked: Evidence, sign: int) -> Positions:
    """The position of the strongest (`sign` 1) or the weakest (-1) part, by p_skew and then by p.

    Exact tests often tie. Then the posterior decides, so that the order of links cannot.
    """
    doubt = -np.where(np.isnan(stacked.posterior), 1.0, stacked.posterior)
    keys = doubt, stacked.log10_p.round(11), np.log10(np.maximum(stacked.p_skew, 1e-300)).round(11)
    return np.asarray(np.lexsort([sign * key for key in keys], axis=0)[0])
