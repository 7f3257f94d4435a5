"""Verdicts that no data could bring about, because an exact test of n differences gives no p below 2^-n."""

import math
from collections.abc import Iterator, Mapping, Sequence

from hypotest.analysis.decision import Case, Decision, decide
from hypotest.analysis.results import Evidence
from hypotest.plan.design import Claim, Design
from hypotest.plan.schema import Analysis
from hypotest.plan.status import Standing


def out_of_reach(design: Design, standing: Standing, sizes: Mapping[str, int]) -> list[list[str]]:
    """For each claim, warnings of the verdicts that it cannot get. `sizes` has the claims' n, where that is known."""
    analysis, claims = design.plan.analysis, design.claims
    if analysis.test == "t":
        return [[] for _ in claims]
    confirmatory = [standing.status[claim.name] == "confirmatory" for claim in claims]

    def at_best(more: int) -> list[Decision]:
        cases = [_best_case(claim, sizes.get(claim.name, math.inf) + more) for claim in claims]
        return decide(cases, confirmatory, len(standing.withdrawn), analysis)

    ladder = [at_best(more) for more in range(64)]
    return [
        list(_warnings([decisions[index] for decisions in ladder], sizes[claim.name], analysis))
        if claim.name in sizes
        else []
        for index, claim in enumerate(claims)
    ]


def _warnings(ladder: Sequence[Decision], n: int, analysis: Analysis) -> Iterator[str]:
    """`ladder` has a claim's best decision with n differences, with n + 1, and so on."""
    for verdict, key in (("supported", "p_adjusted"), ("refuted", "p_negation_adjusted")):
        smallest = [getattr(decision, key) for decision in ladder]
        if more := next((more for more, p in enumerate(smallest) if p < analysis.alpha), 0):
            yield (
                f"It cannot be {verdict}: with {n} differences, the {analysis.test} test's corrected p is at least "
                f"{smallest[0]:.3g}, and alpha is {analysis.alpha:g}. That takes {n + more} or more."
            )


def _best_case(claim: Claim, n: float) -> Case:
    def evidence(ways: int) -> Evidence:
        p = min(1.0, ways * 2.0**-n) if ways else 1.0
        return Evidence(p, math.log10(max(p, 1e-300)), None)

    two_sided = [c for c in claim.comparisons if c.relation == "!="]
    refutations = sum(len(c.links) for c in claim.comparisons if c.relation != "!=")
    return Case(evidence(2 if two_sided else 1), evidence(refutations + sum(c.margin > 0 for c in two_sided)))
