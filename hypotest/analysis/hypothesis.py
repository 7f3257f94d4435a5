"""Everything that is reported of one hypothesis, from its judgement at each of its looks."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hypotest.analysis import fits
from hypotest.analysis.description import as_result, describe, unmeasured
from hypotest.analysis.levels import level_notes, margin_notes
from hypotest.analysis.look import Judgement
from hypotest.analysis.reasons import reasons_for
from hypotest.analysis.results import ComparisonResult, HierarchicalFit, HypothesisResult, LookResult
from hypotest.plan.design import Comparison, cells_of
from hypotest.registration.status import Status
from hypotest.spec.analysis import Verdict
from hypotest.spec.wording import listing

MOST_LEFT_OUT = 100
"""Leaving out each seed in turn is tried up to this many; beyond it, no one seed has much say."""
_MOST_RESIDUALS = 50_000_000
"""Each such study has its own copy of the matrices of seeds by blocks, so their total size is limited too."""


def hypothesis_result(
    history: Sequence[Judgement], status: Status, next_look: int | None, notes: Sequence[str], sample: bool
) -> HypothesisResult:
    """`notes` come from outside its own looks. Without `sample`, the PyMC models are left out."""
    last = history[-1]
    inspector, weighed, case, decision, verdict = (
        last.look.inspector,
        last.weighed,
        last.case,
        last.decision,
        last.verdict,
    )
    design, claim, hypothesis = inspector.design, weighed.claim, weighed.claim.hypothesis
    reasons = weighed.voids
    if verdict == "inconclusive":
        reasons = tuple(reasons_for(last, design.plan.analysis))
    if next_look:
        reasons = (f"It is undecided so far. Its next look needs {next_look:,} seeds, which are not there yet.",)
    support, negation = as_result(case.support), as_result(case.negation)
    return HypothesisResult(
        name=claim.name,
        verdict=verdict,
        status=status,
        null=hypothesis.null,
        alternative=hypothesis.alternative,
        predict=hypothesis.predict,
        margin=hypothesis.margin,
        p=support.p,
        p_adjusted=float(decision.p_adjusted),
        p_negation=negation.p,
        p_negation_adjusted=float(decision.p_negation_adjusted),
        p_skew=support.p_skew,
        p_skew_adjusted=float(decision.p_skew_adjusted),
        p_negation_skew=negation.p_skew,
        p_negation_skew_adjusted=float(decision.p_negation_skew_adjusted),
        posterior_probability=support.posterior,
        posterior_negation=negation.posterior,
        family_size=decision.family_size,
        deciding=int(case.refuting if verdict == "refuted" else case.weakest),
        reasons=reasons,
        warnings=(
            *last.notes,
            *dict.fromkeys([*design.notes_on(claim), *inspector.scope_notes(claim), *_copy_notes(last)]),
            *notes,
            *level_notes(claim, weighed.paired, design.catalog, inspector.measurements.manifest),
            *margin_notes(claim, weighed.paired, design.catalog),
            *inspector.cell_notes(cells_of(claim.comparisons + claim.given)),
            *inspector.confounds(claim),
        ),
        by_construction=all(comparison.by_construction for comparison in claim.comparisons),
        comparisons=tuple(_comparisons(last, sample)),
        given=weighed.given,
        hierarchical=tuple(_hierarchies(last)) if sample else (),
        clean=inspector.clean(claim),
        accepted=tuple(sorted(design.plan.accepted(hypothesis))),
        looks=tuple(map(_look, history)) if design.plan.analysis.looks else (),
        next_look=next_look,
    )


def _look(judgement: Judgement) -> LookResult:
    weighed, (level, level_negation) = judgement.weighed, judgement.levels
    indices, (support, negation, *_) = range(len(weighed.claim.comparisons)), weighed.case
    return LookResult(
        n=weighed.claim.budget,
        verdict=judgement.verdict,
        estimates=tuple(weighed.paired[i].estimate if i in weighed.paired else None for i in indices),
        bounds=tuple(map(judgement.bounds.get, indices)),
        p=float(support.p),
        p_skew=float(support.p_skew),
        level=level,
        p_negation=float(negation.p),
        p_negation_skew=float(negation.p_skew),
        level_negation=level_negation,
    )


def _copy_notes(judgement: Judgement) -> Iterator[str]:
    for index, paired in judgement.weighed.paired.items():
        comparison = judgement.weighed.claim.comparisons[index]
        if paired.is_one_network and comparison.budget > 1:
            yield f'In "{comparison.label}" the {comparison.budget:,} seeds are copies of one result, and count as one.'
        elif any(own.n < len(runs.seeds) for own, runs in zip(paired.runs, comparison.runs, strict=True)):
            kept = listing(own.n for own in paired.runs)
            yield f'In "{comparison.label}" some seeds are copies of others and count once, which leaves {kept}.'


def _comparisons(judgement: Judgement, sample: bool) -> Iterator[ComparisonResult]:
    weighed = judgement.weighed
    left_out: dict[frozenset[int], dict[int, Verdict] | None] = {}
    for index, comparison in enumerate(weighed.claim.comparisons):
        if index not in weighed.paired:
            yield unmeasured(comparison, judgement.look.inspector.pairing.size(comparison))
            continue
        paired = weighed.paired[index]
        result = describe(comparison, paired, weighed.tested[index], judgement.bounds[index])
        if not weighed.voids:
            sharing = frozenset(i for i, c in enumerate(weighed.claim.comparisons) if c.models & comparison.models)
            if sharing not in left_out:
                left_out[sharing] = _leave_one_out(judgement, sharing)
            robust = fits.robust_fit(comparison, paired) if sample else None
            result = dataclasses.replace(result, leave_one_out=left_out[sharing], robust=robust)
        yield result


def _leave_one_out(judgement: Judgement, sharing: frozenset[int]) -> dict[int, Verdict] | None:
    """The verdicts that differ when one network leaves all comparisons that use it. Other hypotheses stay put."""
    first, *others = paired = [judgement.weighed.paired[index] for index in sharing]
    fewest = 3 if any(own.examples for own in paired) else 2  # one seed's examples would be another claim
    if first.analysis.unit == "example" or not fewest <= len(first.points) <= MOST_LEFT_OUT:
        return None
    residuals = sum(matrix.size for own in paired if own.examples for matrix in own.examples.residuals)
    if any(other.points != first.points for other in others) or len(first.points) * residuals > _MOST_RESIDUALS:
        return None
    verdicts = judgement.supposing({i: own.without_each() for i, own in zip(sharing, paired, strict=True)}).verdicts
    return {point: other for point, other in zip(first.points, verdicts, strict=True) if other != judgement.verdict}


def _hierarchies(judgement: Judgement) -> Iterator[HierarchicalFit]:
    weighed, analysis = judgement.weighed, judgement.look.inspector.design.plan.analysis
    if weighed.voids or analysis.unit != "seed":
        return
    groups: dict[object, dict[int, Comparison]] = defaultdict(dict)
    for index, comparison in enumerate(weighed.claim.comparisons):
        groups[comparison.text, comparison.topic.measure][index] = comparison
    for group in groups.values():
        if len(group) > 1 and all(fits.has_independent_differences(weighed.paired[index]) for index in group):
            samples = [weighed.paired[index].runs[0] for index in group]
            yield fits.hierarchical_fit(group, samples, judgement.verdict == "supported", analysis)
