"""The decision rule: from differences to links, from links to a prediction's evidence, and from that to verdicts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hypotest.analysis import signflip
from hypotest.analysis.bayes import jzs
from hypotest.analysis.differences import Differences
from hypotest.analysis.frequentist import corrected, corrected_among, t_test
from hypotest.analysis.results import Evidence, LinkResult, Verdict
from hypotest.plan.design import Link, links_of
from hypotest.plan.grammar import Relation
from hypotest.plan.schema import Analysis

NO_EVIDENCE = Evidence(1.0, 0.0, None)


class Tested(NamedTuple):
    """One comparison, with each of its links tested."""

    relation: Relation
    links: tuple[LinkResult, ...]

    @property
    def support(self) -> Evidence:
        forward = [link.forward for link in self.links]
        return _any_of(forward) if self.relation == "!=" else _all_of(forward)

    @property
    def refutations(self) -> list[Evidence]:
        """The ways in which the comparison can be false. One is enough."""
        reverse = [link.reverse for link in self.links]
        if self.relation != "!=":
            return reverse
        return [_all_of(reverse)] if self.links[0].boundary else []


@dataclass(frozen=True)
class Case:
    """The evidence for a whole prediction and for its negation, before any correction. By default, none."""

    support: Evidence = NO_EVIDENCE
    negation: Evidence = NO_EVIDENCE
    weakest: int = 0
    refuting: int = 0


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    p_adjusted: float
    p_negation_adjusted: float
    family_size: int


def weigh_comparison(differences: Differences, relation: Relation, margin: float, analysis: Analysis) -> Tested:
    return Tested(relation, tuple(_weigh_link(differences, link, analysis) for link in links_of(relation, margin)))


def weigh_prediction(comparisons: Sequence[Tested]) -> Case:
    """Every comparison must hold, so the prediction is as weak as its weakest link, and any one link refutes it."""
    supports = [comparison.support for comparison in comparisons]
    ways = [(evidence, index) for index, c in enumerate(comparisons) for evidence in c.refutations]
    return Case(
        support=_all_of(supports),
        negation=_any_of([evidence for evidence, _ in ways]) if ways else NO_EVIDENCE,
        weakest=max(range(len(supports)), key=lambda index: _rank(supports[index])),
        refuting=min(ways, key=lambda way: _rank(way[0]))[1] if ways else 0,
    )


def decide(cases: Sequence[Case], confirmatory: Sequence[bool], withdrawn: int, analysis: Analysis) -> list[Decision]:
    """The verdict on each hypothesis of a plan. An invalid one takes part as `Case()`, which is p = 1.

    Confirmatory hypotheses are corrected among themselves and the `withdrawn` ones; the others over the whole plan.
    """
    decisions = {}
    everyone = list(range(len(cases)))
    for is_confirmatory in set(confirmatory):
        family = [i for i in everyone if confirmatory[i]] if is_confirmatory else everyone
        absent = [1.0] * (withdrawn if is_confirmatory else 0)
        supports = corrected([cases[i].support.p for i in family] + absent, analysis.correction)
        negations = corrected([cases[i].negation.p for i in family] + absent, analysis.correction)
        for i, p, p_negation in zip(family, supports, negations, strict=False):
            if confirmatory[i] == is_confirmatory:
                decisions[i] = Decision(_verdict(cases[i], p, p_negation, analysis), p, p_negation, len(supports))
    return [decisions[i] for i in everyone]


class Family:
    """The hypotheses of a plan, for asking what one's verdict would be on other evidence while the others stay put."""

    def __init__(self, cases: Sequence[Case], confirmatory: Sequence[bool], withdrawn: int, analysis: Analysis) -> None:
        self.decisions = decide(cases, confirmatory, withdrawn, analysis)
        self._analysis, self._confirmatory = analysis, np.array(confirmatory)
        self._p = np.array([(case.support.p, case.negation.p) for case in cases])
        self._withdrawn = withdrawn

    def supposing(self, position: int) -> Callable[[Case], Verdict]:
        is_member = self._confirmatory.copy() if self._confirmatory[position] else np.ones_like(self._confirmatory)
        is_member[position] = False
        absent = np.ones((self._withdrawn if self._confirmatory[position] else 0, 2))
        others = np.sort(np.concatenate([self._p[is_member], absent]), axis=0)
        support, negation = (corrected_among(column, self._analysis.correction) for column in others.T)
        return lambda case: _verdict(case, support(case.support.p), negation(case.negation.p), self._analysis)


def why_inconclusive(case: Case, decision: Decision, analysis: Analysis) -> str:
    sides = (
        ("prediction", case.support, decision.p_adjusted),
        ("negation", case.negation, decision.p_negation_adjusted),
    )
    for name, evidence, p_adjusted in sides:
        credible = evidence.posterior is not None and evidence.posterior >= analysis.posterior
        if p_adjusted < analysis.alpha:
            return f"Only the frequentist analysis of the {name} was met: its posterior probability falls short."
        if evidence.posterior is None and evidence.p < 1:
            return (
                f"All differences are equal and lie on the side of the {name}, so p decides alone, and they are too "
                f"few: its corrected p is {p_adjusted:.3g}."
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


def _verdict(case: Case, p: float, p_negation: float, analysis: Analysis) -> Verdict:
    if case.support.meets(p, analysis):
        return "supported"
    return "refuted" if case.negation.meets(p_negation, analysis) else "inconclusive"


def _weigh_link(differences: Differences, link: Link, analysis: Analysis) -> LinkResult:
    n, t, exact = differences.n, None, True
    if differences.all_equal:
        unanimous, side = Evidence(2.0**-n, -n * math.log10(2), None), differences.side_of(link.boundary)
        above, below = (unanimous if side == sign else NO_EVIDENCE for sign in (1, -1))
    else:
        t = differences.t(link.boundary)
        tails = [t_test(t, n - 1), t_test(-t, n - 1)]
        if analysis.test != "t":
            test = signflip.wilcoxon_test if analysis.test == "wilcoxon" else signflip.permutation_test
            *chances, exact = test(differences.values - link.boundary, differences.tolerance)
            tails = [(p, math.log10(max(p, 1e-300))) for p in chances]
        factors = jzs(t, n, analysis.prior_scale)
        above, below = Evidence(*tails[0], factors.posterior_greater), Evidence(*tails[1], factors.posterior_less)
    forward, reverse = (above, below) if link.side == 1 else (below, above)
    return LinkResult(side=link.side, boundary=link.boundary, t=t, forward=forward, reverse=reverse, exact=bool(exact))


def _all_of(parts: Sequence[Evidence]) -> Evidence:
    """The intersection-union test: the largest p and the smallest posterior."""
    weakest = max(parts, key=_rank)
    posteriors = [part.posterior for part in parts if part.posterior is not None]
    if NO_EVIDENCE in parts:  # equal differences that lie against the claim: the other links' posteriors say nothing
        return NO_EVIDENCE
    return Evidence(weakest.p, weakest.log10_p, min(posteriors, default=None))


def _any_of(parts: Sequence[Evidence]) -> Evidence:
    """Bonferroni's test: the smallest p times the number of parts, with that part's posterior."""
    best = min(parts, key=_rank)
    return Evidence(min(1.0, best.p * len(parts)), min(0.0, best.log10_p + math.log10(len(parts))), best.posterior)


def _rank(evidence: Evidence) -> tuple[float, float]:
    """Smaller is stronger. Exact tests often tie; then the posterior decides, so that the order of links cannot."""
    return round(evidence.log10_p, 11), -(1.0 if evidence.posterior is None else evidence.posterior)
