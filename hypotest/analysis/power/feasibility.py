"""Verdicts that no data could bring about: too few seeds for an exact test, or too few examples for a margin."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hypotest.analysis.power.effect_sizes import foreseen_rare
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Claim, Design
from hypotest.registration.status import Statuses
from hypotest.spec.analysis import Analysis, Verdict
from hypotest.spec.errors import InputError
from hypotest.stats.decision import Course, Decision
from hypotest.stats.differences import Floats
from hypotest.stats.evidence import NO_EVIDENCE, Case, Evidence
from hypotest.stats.paired_tests import TESTS

MOST_ADDED = 64


def course_of(
    design: Design, statuses: Statuses, budgets: Sequence[int] | None = None, analysis: Analysis | None = None
) -> Course:
    """The design's claims, and the withdrawn ones that they are corrected with. By default all is as planned."""
    confirmatory = [statuses.status[claim.name] == "confirmatory" for claim in design.claims]
    budgets = budgets or [claim.budget for claim in design.claims]
    return Course(budgets, confirmatory, len(statuses.withdrawn), analysis or design.plan.analysis)


def out_of_reach(
    design: Design, statuses: Statuses, sizes: Mapping[str, int], counts: Mapping[Cell, int]
) -> list[dict[Verdict, str]]:
    """For each claim, the verdicts that it cannot get, with a warning.

    `sizes` has the claims' n, and `counts` the cells' numbers of examples, where they are known.
    """
    by_seeds = zip(design.claims, _too_few_seeds(design, statuses, sizes), strict=True)
    return [dict(_too_few_examples(claim, design, counts)) | found for claim, found in by_seeds]


def _too_few_examples(claim: Claim, design: Design, counts: Mapping[Cell, int]) -> Iterator[tuple[Verdict, str]]:
    """Scores of 0 or 1 must clear a boundary by the allowance for rare examples, even before any correction."""
    analysis, supported, refuted, fewest = design.plan.analysis, True, False, math.inf
    for comparison in claim.comparisons:
        rare = foreseen_rare(comparison, counts, design.catalog)
        if not (analysis.skew and rare and all(design.catalog.is_binary(cell.measure) for cell in comparison.cells)):
            refuted = True
            continue
        weights, margin = np.array(list(comparison.difference.weights.values())), comparison.margin
        low, high = (comparison.difference.constant + weights[side * weights > 0].sum() for side in (-1, 1))
        far, near = max(high, -low) - margin, margin
        rooms = {
            ">": (high - margin, margin - low),
            "<": (-margin - low, high + margin),
            "~": (near, far),
            "!=": (far, near),
        }
        width = rare.step * (1 - analysis.alpha ** (1 / rare.examples))
        if design.unit_of(claim) != "seed" and 2.0**-rare.examples >= analysis.alpha:
            width = math.inf
        holds, fails = (room > width for room in rooms[comparison.relation])
        supported, refuted, fewest = supported and holds, refuted or fails, min(fewest, rare.examples)
    possible: dict[Verdict, bool] = {"supported": supported, "refuted": refuted or not _refutations(claim)}
    for verdict in (verdict for verdict, is_possible in possible.items() if not is_possible):
        yield (
            verdict,
            (
                f"It cannot be {verdict}: {fewest:,} examples are too few for its boundary, however they score. "
                "Score more, or move the boundary."
            ),
        )


def _too_few_seeds(design: Design, statuses: Statuses, sizes: Mapping[str, int]) -> list[dict[Verdict, str]]:
    """An exact test of n differences gives no p below 2^-n."""
    analysis, claims = design.plan.analysis, design.claims
    if not TESTS[analysis.test].is_exact:
        return [{} for _ in claims]
    cases = [
        _best_case(claim, sizes.get(claim.name, math.inf) + np.arange(MOST_ADDED, dtype=float)) for claim in claims
    ]
    course = course_of(design, statuses)
    return [
        dict(_warnings(decision, sizes[claim.name], analysis)) if claim.name in sizes else {}
        for claim, decision in zip(claims, course.family(course.looks[-1], cases).decisions, strict=True)
    ]


def refuse_undecidable(
    design: Design, statuses: Statuses, sizes: Mapping[str, int], counts: Mapping[Cell, int]
) -> None:
    """Raise if every hypothesis is bound to stay inconclusive."""
    found = out_of_reach(design, statuses, sizes, counts)
    claims = zip(design.claims, found, strict=True)
    if all("supported" in own and ("refuted" in own or not _refutations(claim)) for claim, own in claims):
        problem = f'no hypothesis can be decided, whatever the trials show. Take "{design.claims[0].name}".'
        raise InputError(problem, found[0]["supported"]).at("hypotheses", design.claims[0].name)


def _warnings(best: Decision, n: int, analysis: Analysis) -> Iterator[tuple[Verdict, str]]:
    """`best` has a claim's best decision with n differences, with n + 1, and so on."""
    smallest_p: dict[Verdict, Floats] = {"supported": best.p_adjusted, "refuted": best.p_negation_adjusted}
    for verdict, smallest in smallest_p.items():
        if more := int(np.argmax(smallest < analysis.alpha)):
            yield (
                verdict,
                (
                    f"It cannot be {verdict}: with {n} differences, the {analysis.test} test's corrected p is at least "
                    f"{smallest[0]:.3g}, and alpha is {analysis.alpha:g}. That takes {n + more} or more."
                ),
            )


def _best_case(claim: Claim, n: Floats) -> Case:
    def evidence(ways: int) -> Evidence:
        p = np.minimum(1.0, ways * 2.0**-n)
        return NO_EVIDENCE._replace(p=p, p_skew=p) if ways else NO_EVIDENCE

    return Case(evidence(2 if any(c.relation == "!=" for c in claim.comparisons) else 1), evidence(_refutations(claim)))


def _refutations(claim: Claim) -> int:
    return sum(len(c.links) if c.relation != "!=" else c.margin > 0 for c in claim.comparisons)
