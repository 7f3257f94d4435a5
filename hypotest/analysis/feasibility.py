"""Verdicts that no data could bring about, because an exact test of n differences gives no p below 2^-n."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hypotest.plan.design import Claim, Design
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import Analysis
from hypotest.stats.decision import NO_EVIDENCE, Case, Decision, Evidence, Family
from hypotest.stats.differences import Floats
from hypotest.stats.paired_tests import TESTS

MOST_ADDED = 64


def out_of_reach(design: Design, statuses: Statuses, sizes: Mapping[str, int]) -> list[list[str]]:
    """For each claim, warnings of the verdicts that it cannot get. `sizes` has the claims' n, where that is known."""
    analysis, claims = design.plan.analysis, design.claims
    if not TESTS[analysis.test].is_exact:
        return [[] for _ in claims]
    cases = [
        _best_case(claim, sizes.get(claim.name, math.inf) + np.arange(MOST_ADDED, dtype=float)) for claim in claims
    ]
    return [
        list(_warnings(decision, sizes[claim.name], analysis)) if claim.name in sizes else []
        for claim, decision in zip(claims, family_in(design, statuses, cases).decisions, strict=True)
    ]


def family_in(design: Design, statuses: Statuses, cases: Sequence[Case]) -> Family:
    """The design's claims with these cases, and the withdrawn ones that they are corrected with."""
    confirmatory = [statuses.status[claim.name] == "confirmatory" for claim in design.claims]
    return Family(cases, confirmatory, len(statuses.withdrawn), design.plan.analysis)


def _warnings(best: Decision, n: int, analysis: Analysis) -> Iterator[str]:
    """`best` has a claim's best decision with n differences, with n + 1, and so on."""
    for verdict, smallest in (("supported", best.p_adjusted), ("refuted", best.p_negation_adjusted)):
        if more := int(np.argmax(smallest < analysis.alpha)):
            yield (
                f"It cannot be {verdict}: with {n} differences, the {analysis.test} test's corrected p is at least "
                f"{smallest[0]:.3g}, and alpha is {analysis.alpha:g}. That takes {n + more} or more."
            )


def _best_case(claim: Claim, n: Floats) -> Case:
    def evidence(ways: int) -> Evidence:
        return NO_EVIDENCE._replace(p=np.minimum(1.0, ways * 2.0**-n)) if ways else NO_EVIDENCE

    two_sided = [c for c in claim.comparisons if c.relation == "!="]
    refutations = sum(len(c.links) for c in claim.comparisons if c.relation != "!=")
    return Case(evidence(2 if two_sided else 1), evidence(refutations + sum(c.margin > 0 for c in two_sided)))
