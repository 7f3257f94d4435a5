"""The decision rule: from differences to links, from links to a prediction's evidence, and from that to verdicts.

Every number here is an array with one entry for each study. A verdict has one study, whose arrays have the shape ();
leaving seeds out, power and the error-rate benchmark have many.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypotest.spec.analysis import Analysis, Link, Relation, Verdict, links_of
from hypotest.stats.bayes import least_credible_t, posteriors
from hypotest.stats.differences import Flags, Floats, Sample
from hypotest.stats.frequentist import corrected
from hypotest.stats.paired_tests import TESTS

Positions = NDArray[np.intp]


class Evidence(NamedTuple):
    """Both analyses of one claim. The posterior is NaN where all differences are equal, and p decides alone."""

    p: Floats
    log10_p: Floats
    posterior: Floats

    def where(self, kept: Flags, other: "Evidence") -> "Evidence":
        return Evidence(*(np.where(kept, own, theirs) for own, theirs in zip(self, other, strict=True)))


NO_EVIDENCE = Evidence(np.array(1.0), np.array(0.0), np.array(np.nan))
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

    def unless(self, void: Flags) -> "Case":
        """The case, with no evidence in the studies in which the hypothesis is invalid."""
        return Case(NO_EVIDENCE.where(void, self.support), NO_EVIDENCE.where(void, self.negation))


class Decision(NamedTuple):
    supported: Flags
    refuted: Flags
    p_adjusted: Floats
    p_negation_adjusted: Floats
    family_size: int

    @property
    def verdicts(self) -> list[Verdict]:
        pairs = zip(np.ravel(self.supported), np.ravel(self.refuted), strict=True)
        return ["supported" if yes else "refuted" if no else "inconclusive" for yes, no in pairs]

    @property
    def verdict(self) -> Verdict:
        (only,) = self.verdicts
        return only


def weigh_comparison(sample: Sample, relation: Relation, margin: float, analysis: Analysis) -> Tested:
    return Tested(relation, tuple(_weigh_link(sample, link, analysis) for link in links_of(relation, margin)))


def weigh_prediction(comparisons: Sequence[Tested]) -> Case:
    """Every comparison must hold, so the prediction is as weak as its weakest link, and any one link refutes it."""
    support, weakest = _all_of([comparison.support for comparison in comparisons])
    ways = [(evidence, index) for index, c in enumerate(comparisons) for evidence in c.refutations]
    if not ways:
        return Case(support, weakest=weakest)
    negation, best = _any_of([evidence for evidence, _ in ways])
    return Case(support, negation, weakest, np.take([index for _, index in ways], best))


def meets(p: ArrayLike, posterior: ArrayLike | None, analysis: Analysis) -> Flags:
    """Whether both analyses are met. Without a posterior, p decides alone."""
    falls_short = np.less(np.asarray(posterior, dtype=np.float64), analysis.posterior)
    return np.logical_and(np.less(p, analysis.alpha), ~falls_short)


class Family:
    """The hypotheses of a plan. An invalid one takes part as `Case()`, which is p = 1.

    Confirmatory hypotheses are corrected among themselves and the `withdrawn` ones; the others over the whole plan.
    """

    def __init__(self, cases: Sequence[Case], confirmatory: Sequence[bool], withdrawn: int, analysis: Analysis) -> None:
        self._cases, self._withdrawn, self._analysis = cases, withdrawn, analysis
        self._confirmatory = np.array(confirmatory, dtype=bool)
        self._registered = int(self._confirmatory.sum()) + withdrawn
        sides = np.broadcast_arrays(*(side.p for case in cases for side in (case.support, case.negation)))
        shape = sides[0].shape if sides else ()
        self._p = np.moveaxis(np.reshape(sides, (len(cases), 2, *shape)), (0, 1), (-1, 0))
        """The p of the predictions and of their negations: (2, ..., hypotheses)."""

    @cached_property
    def decisions(self) -> list[Decision]:
        return self._decide(self._p)

    def rough_decisions(self) -> list[Decision]:
        """The same verdicts, far faster for many studies. Each adjusted p is only on the right side of alpha."""
        return self._decide(self._rounded(self._p))

    def supposing(self, position: int, case: Case) -> Decision:
        """One hypothesis's rough decision on other evidence, while the others of this one study stay as they are."""
        own = np.array(np.broadcast_arrays(case.support.p, case.negation.p))
        p = np.zeros((*own.shape, 1)) + np.expand_dims(self._p, tuple(range(1, own.ndim)))
        p[..., position] = own
        return self._decision(position, case, self._adjusted(self._rounded(p)))

    def _decide(self, p: Floats) -> list[Decision]:
        adjusted = self._adjusted(p)
        return [self._decision(position, case, adjusted) for position, case in enumerate(self._cases)]

    def _adjusted(self, p: Floats) -> Floats:
        chosen, correction = self._confirmatory, self._analysis.correction
        adjusted = (p if chosen.all() else corrected(p, correction)).copy()
        family = np.concatenate([p[..., chosen], np.ones((*p.shape[:-1], self._withdrawn))], axis=-1)
        adjusted[..., chosen] = corrected(family, correction)[..., : chosen.sum()]
        return adjusted

    def _rounded(self, p: Floats) -> Floats:
        """Each p, moved to between its neighbours among alpha, alpha / 2 and so on. Most studies then agree."""
        alpha, size = self._analysis.alpha, len(self._cases) + self._withdrawn
        near = np.rint(alpha / np.maximum(p, alpha / (size + 1)))
        factor = near - (p * near >= alpha)  # the largest that leaves p below alpha, in a correction's own arithmetic
        return np.where(factor > 0, alpha / (factor + 0.5), 1.0)

    def _decision(self, position: int, case: Case, adjusted: Floats) -> Decision:
        p, p_negation = adjusted[..., position]
        supported = meets(p, case.support.posterior, self._analysis)
        refuted = meets(p_negation, case.negation.posterior, self._analysis) & ~supported
        size = self._registered if self._confirmatory[position] else len(self._cases)
        return Decision(supported, refuted, p, p_negation, size)


def why_inconclusive(case: Case, decision: Decision, analysis: Analysis) -> str:
    sides = (
        ("prediction", case.support, decision.p_adjusted),
        ("negation", case.negation, decision.p_negation_adjusted),
    )
    for name, evidence, p_adjusted in sides:
        credible = evidence.posterior >= analysis.posterior
        if p_adjusted < analysis.alpha:
            return f"Only the frequentist analysis of the {name} was met: its posterior probability falls short."
        if np.isnan(evidence.posterior) and evidence.p < 1:
            return (
                f"All differences are equal and lie on the side of the {name}, so p decides alone, and they are too "
                f"few: its corrected p is {float(p_adjusted):.3g}."
            )
        if evidence.p < analysis.alpha:
            met = (
                f"Only the Bayesian analysis of the {name} was met" if credible else f"The {name} met neither analysis"
            )
            return (
                f"{met}: its p is below alpha before the correction for {decision.family_size} hypotheses, not after."
            )
        if credible:
            return f"Only the Bayesian analysis of the {name} was met: its p is not below alpha."
    return "Neither the prediction nor its negation met either analysis."


def _weigh_link(sample: Sample, link: Link, analysis: Analysis) -> TestedLink:
    n, varies, exact = sample.n, sample.spreads > 0, True
    unanimous = Evidence(np.array(2.0**-n), np.array(-n * math.log10(2)), NO_EVIDENCE.posterior)
    sides = [unanimous.where(sample.side_of(link.boundary) == sign, NO_EVIDENCE) for sign in (1, -1)]
    if varies.any():
        *tails, exact = TESTS[analysis.test].tails(sample, link.boundary)
        tested = zip(tails, _posteriors(sample, link.boundary, analysis), sides, strict=True)
        sides = [Evidence(tail.p, tail.log10_p, posterior).where(varies, equal) for tail, posterior, equal in tested]
    forward, reverse = sides[:: link.side]
    return TestedLink(link, forward, reverse, exact)


def _posteriors(sample: Sample, boundary: float, analysis: Analysis) -> tuple[Floats, Floats]:
    """The probabilities of a mean above and below. A simulation only learns whether they reach the threshold."""
    t = sample.t(boundary)
    if not sample.is_simulated:
        return posteriors(t, sample.n, analysis.prior_scale)
    least = least_credible_t(sample.n, analysis.prior_scale, analysis.posterior)
    return np.where(t >= least, 1.0, 0.0), np.where(-t >= least, 1.0, 0.0)


def _all_of(parts: Sequence[Evidence]) -> tuple[Evidence, Positions]:
    """The intersection-union test: the largest p and the smallest posterior, and the position of that p."""
    stacked, weakest, position = _pick(parts, -1)
    combined = weakest._replace(posterior=np.fmin.reduce(stacked.posterior))
    # Where equal differences lie against the claim, the other links' posteriors say nothing.
    is_against = ((stacked.p == 1) & np.isnan(stacked.posterior)).any(axis=0)
    return NO_EVIDENCE.where(is_against, combined), position


def _any_of(parts: Sequence[Evidence]) -> tuple[Evidence, Positions]:
    """Bonferroni's test: the smallest p times the number of parts, with that part's posterior and its position."""
    _, best, position = _pick(parts, 1)
    log10_p = np.minimum(0.0, best.log10_p + math.log10(len(parts)))
    return Evidence(np.minimum(1.0, best.p * len(parts)), log10_p, best.posterior), position


def _pick(parts: Sequence[Evidence], sign: int) -> tuple[Evidence, Evidence, Positions]:
    """The parts along a first axis, then the strongest (`sign` 1) or the weakest (-1) of them, and its position.

    Exact tests often tie. Then the posterior decides, so that the order of links cannot.
    """
    stacked = Evidence(*(np.array(np.broadcast_arrays(*field)) for field in zip(*parts, strict=True)))
    rank = sign * stacked.log10_p.round(11)
    doubt = -sign * np.where(np.isnan(stacked.posterior), 1.0, stacked.posterior)
    position = np.where(rank == rank.min(axis=0), doubt, np.inf).argmin(axis=0)
    return stacked, Evidence(*(np.take_along_axis(field, position[None], 0)[0] for field in stacked)), position
