"""A whole design's verdicts from its measurements."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from hypotest.analysis import controls, fits
from hypotest.analysis.description import as_result, describe, unmeasured
from hypotest.analysis.feasibility import family_in, out_of_reach
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.levels import level_notes, margin_notes
from hypotest.analysis.pairing import MissingTrialsError
from hypotest.analysis.results import (
    CheckResult,
    ComparisonResult,
    ControlResult,
    HierarchicalFit,
    HypothesisResult,
    Verdicts,
)
from hypotest.analysis.shown import describe_show
from hypotest.analysis.voiding import Objections, Voiding, Weighed
from hypotest.plan.design import Claim, Comparison, cells_of
from hypotest.registration.status import GIVEN, Statuses
from hypotest.spec.analysis import Verdict
from hypotest.stats.decision import Decision, Family, Tested, weigh_comparison, weigh_prediction, why_inconclusive
from hypotest.stats.differences import Sample
from hypotest.version import __version__

MOST_LEFT_OUT = 100
"""Leaving out each seed in turn is tried up to this many; beyond it, no one seed has much say."""


def judge(inspector: Inspector, statuses: Statuses, *, sample: bool = True, heed_flaws: bool = True) -> Verdicts:
    """The verdicts on a design's trials. With `sample=False` the PyMC models are left out. No verdict depends on them.

    With `heed_flaws=False`, every flaw is a mere note. That serves to recompute a report of format 1, which had none.
    """
    return _Evaluator(inspector, statuses, sample, heed_flaws).verdicts()


class _Evaluator:
    def __init__(self, inspector: Inspector, statuses: Statuses, sample: bool, heed_flaws: bool) -> None:
        self._inspector = inspector
        self._design = design = inspector.design
        self._analysis = design.plan.analysis
        self._measurements = inspector.measurements
        self._statuses = statuses
        self._sample = sample
        self._pairing = inspector.pairing
        self._checks = {name: self._check(comparisons) for name, comparisons in design.controls.items()}
        self._failed = [
            (name, comparison, result)
            for name, comparisons in design.controls.items()
            for comparison, result in zip(comparisons, self._checks[name], strict=True)
            if not result.passed
        ]
        self._voiding = Voiding(inspector)
        self._weighed = [self._weigh(claim, heed_flaws) for claim in design.claims]
        # What a flaw could have produced depends on the verdict. Voiding one weakens others, but decides none anew.
        self._family = self._decide()
        self._objections = [
            self._voiding.against(weighed, self._family, position) if heed_flaws else Objections()
            for position, weighed in enumerate(self._weighed)
        ]
        self._weighed = [
            dataclasses.replace(weighed, voids=(*weighed.voids, *objections.voids))
            for weighed, objections in zip(self._weighed, self._objections, strict=True)
        ]
        self._family = self._decide()
        sizes = {claim.name: min(map(self._pairing.size, claim.comparisons)) for claim in design.claims}
        self._out_of_reach = out_of_reach(design, statuses, sizes)

    def verdicts(self) -> Verdicts:
        design = self._design
        libraries = ("scipy", "pingouin", "polars", *(("pymc", "nutpie", "arviz") if self._sample else ()))
        return Verdicts(
            title=design.plan.title,
            analysis=self._analysis,
            hypotheses=tuple(self._result(index, decision) for index, decision in enumerate(self._family.decisions)),
            withdrawn=self._statuses.withdrawn,
            controls=tuple(self._control(name) for name in design.controls),
            show={name: tuple(describe_show(name, self._inspector, self._voiding.flaws)) for name in design.shows},
            warnings=(*self._statuses.notes, *self._measurements.warnings()),
            versions={"hypotest": __version__} | {name: version(name) for name in libraries},
        )

    def _check(self, comparisons: Sequence[Comparison]) -> tuple[CheckResult, ...]:
        return tuple(controls.check(comparison, self._pairing, self._analysis.unit) for comparison in comparisons)

    def _control(self, name: str) -> ControlResult:
        checks, design = self._checks[name], self._design
        cells = cells_of(design.controls[name])
        flaws = dict.fromkeys(flaw.problem for flaw in self._voiding.flaws.on(cells))
        warnings = (*flaws, *self._inspector.cell_notes(cells))
        return ControlResult(name=name, passed=all(c.passed for c in checks), checks=checks, warnings=warnings)

    def _weigh(self, claim: Claim, heed_flaws: bool) -> Weighed:
        paired, voids = {}, []
        for index, comparison in enumerate(claim.comparisons):
            try:
                paired[index] = self._pairing.pair(comparison)
            except MissingTrialsError as gap:
                voids.append(str(gap))
        given, late = self._check(claim.given), self._statuses.late.get(claim.name, ()) if heed_flaws else ()
        failures = [
            (name, controls.failure(r, f'The control "{name}"')) for name, c, r in self._failed if claim.depends_on(c)
        ]
        failures += [(GIVEN, controls.failure(result, 'Its own "given"')) for result in given if not result.passed]
        voids += [text for name, text in failures if name not in late]
        belated = tuple(dict.fromkeys(text for name, text in failures if name in late))
        tested = {
            index: self._test(claim.comparisons[index], pair.differences.sample) for index, pair in paired.items()
        }
        return Weighed(claim, paired, tested, given, tuple(dict.fromkeys(voids)), belated)

    def _test(self, comparison: Comparison, sample: Sample) -> Tested:
        return weigh_comparison(sample, comparison.relation, comparison.margin, self._analysis)

    def _decide(self) -> Family:
        return family_in(self._design, self._statuses, [weighed.case for weighed in self._weighed])

    def _result(self, position: int, decision: Decision) -> HypothesisResult:
        weighed, manifest = self._weighed[position], self._measurements.manifest
        claim, hypothesis, case, catalog = weighed.claim, weighed.claim.hypothesis, weighed.case, self._design.catalog
        verdict = "invalid" if weighed.voids else decision.verdict
        reasons = weighed.voids
        if verdict == "inconclusive":
            reasons = (*self._on_boundary(weighed), why_inconclusive(case, decision, self._analysis))
        comparisons = tuple(self._comparisons(position, verdict))
        support, negation = as_result(case.support), as_result(case.negation)
        return HypothesisResult(
            name=claim.name,
            verdict=verdict,
            status=self._statuses.status[claim.name],
            null=hypothesis.null,
            alternative=hypothesis.alternative,
            predict=hypothesis.predict,
            margin=hypothesis.margin,
            p=support.p,
            p_adjusted=float(decision.p_adjusted),
            p_negation=negation.p,
            p_negation_adjusted=float(decision.p_negation_adjusted),
            posterior_probability=support.posterior,
            posterior_negation=negation.posterior,
            family_size=decision.family_size,
            deciding=int(case.refuting if verdict == "refuted" else case.weakest),
            reasons=reasons,
            warnings=(
                *self._objections[position].notes,
                *dict.fromkeys([*self._design.notes_on(claim), *self._inspector.scope_notes(claim)]),
                *self._out_of_reach[position],
                *level_notes(claim, weighed.paired, catalog, manifest),
                *margin_notes(claim, weighed.paired, catalog),
                *self._inspector.cell_notes(cells_of(claim.comparisons + claim.given)),
                *self._inspector.confounds(claim),
            ),
            by_construction=all(comparison.by_construction for comparison in claim.comparisons),
            comparisons=comparisons,
            given=weighed.given,
            hierarchical=tuple(self._hierarchies(weighed, verdict)),
            clean=self._inspector.clean(claim),
            accepted=tuple(sorted(self._design.plan.accepted(hypothesis))),
        )

    def _on_boundary(self, weighed: Weighed) -> Iterator[str]:
        for index, pair in weighed.paired.items():
            comparison, sample = weighed.claim.comparisons[index], pair.differences
            if sample.all_equal and any(sample.side_of(link.boundary) == 0 for link in comparison.links):
                yield f'In "{comparison.label}" all differences are equal and lie on the boundary.'

    def _comparisons(self, position: int, verdict: Verdict) -> Iterator[ComparisonResult]:
        weighed = self._weighed[position]
        left_out: dict[frozenset[int], dict[int, Verdict] | None] = {}
        for index, comparison in enumerate(weighed.claim.comparisons):
            if index not in weighed.paired:
                yield unmeasured(comparison, self._pairing.size(comparison))
                continue
            paired, tested = weighed.paired[index], weighed.tested[index]
            result = describe(comparison, paired, tested, self._analysis)
            if verdict != "invalid":
                sharing = frozenset(i for i, c in enumerate(weighed.claim.comparisons) if c.models & comparison.models)
                if sharing not in left_out:
                    left_out[sharing] = self._leave_one_out(position, sharing, paired.points, verdict)
                robust = (
                    fits.robust_fit(comparison, paired.differences, tested, self._analysis) if self._sample else None
                )
                result = dataclasses.replace(result, leave_one_out=left_out[sharing], robust=robust)
            yield result

    def _leave_one_out(
        self, position: int, sharing: frozenset[int], points: Sequence[int], verdict: Verdict
    ) -> dict[int, Verdict] | None:
        """The verdicts that differ when one network leaves all comparisons that use it. Other hypotheses stay put."""
        weighed = self._weighed[position]
        same_points = all(weighed.paired[i].points == points for i in sharing)
        if self._analysis.unit == "example" or len(points) > MOST_LEFT_OUT or not same_points:
            return None
        tested = dict(weighed.tested)
        for index in sharing:
            fewer = Sample.of([weighed.paired[index].differences.without(out) for out in range(len(points))])
            tested[index] = self._test(weighed.claim.comparisons[index], fewer)
        others = self._family.supposing(position, weigh_prediction(list(tested.values()))).verdicts
        return {point: other for point, other in zip(points, others, strict=True) if other != verdict}

    def _hierarchies(self, weighed: Weighed, verdict: Verdict) -> Iterator[HierarchicalFit]:
        if not self._sample or verdict == "invalid" or self._analysis.unit != "seed":
            return
        groups: dict[object, dict[int, Comparison]] = defaultdict(dict)
        for index, comparison in enumerate(weighed.claim.comparisons):
            groups[comparison.text, comparison.topic.measure][index] = comparison
        for group in groups.values():
            if len(group) > 1:
                samples = [weighed.paired[index].differences for index in group]
                yield fits.hierarchical_fit(group, samples, verdict == "supported", self._analysis)
