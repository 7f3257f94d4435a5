"""Pairing and testing each comparison of a claim, and checking the controls that it rests on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hypotest.analysis import controls
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.paired import Paired
from hypotest.analysis.pairing import MissingTrialsError
from hypotest.analysis.results import CheckResult
from hypotest.plan.design import Claim, Comparison
from hypotest.registration.status import GIVEN
from hypotest.spec.analysis import Analysis
from hypotest.stats.evidence import Case, Tested, weigh_comparison, weigh_prediction
from hypotest.stats.samples import Sample


@dataclass(frozen=True)
class Weighed:
    """One claim with its comparisons paired and tested, by index. Those that lack a trial are absent."""

    claim: Claim
    paired: dict[int, Paired]
    tested: dict[int, Tested]
    given: tuple[CheckResult, ...]
    voids: tuple[str, ...]
    belated: tuple[str, ...]
    """The failures of controls that were added after its trials could be seen."""

    @cached_property
    def case(self) -> Case:
        return Case() if self.voids else weigh_prediction(list(self.tested.values()))

    def case_with(self, samples: Mapping[int, Sample], analysis: Analysis) -> Case:
        """The case if some comparisons had other samples."""
        tested = {index: _test(self.claim.comparisons[index], own, analysis) for index, own in samples.items()}
        return weigh_prediction(list((self.tested | tested).values()))


class Weigher:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._plan = inspector, inspector.design.plan
        self.checks = {name: tuple(map(self._check, own)) for name, own in inspector.design.controls.items()}
        """The results of each control's comparisons."""
        self._failed = [
            (name, comparison, result)
            for name, comparisons in inspector.design.controls.items()
            for comparison, result in zip(comparisons, self.checks[name], strict=True)
            if not result.passed
        ]

    def weigh(self, claim: Claim, late: Collection[str]) -> Weighed:
        """`late` names the controls that the claim got after its trials could be seen."""
        paired, voids = {}, []
        for index, comparison in enumerate(claim.comparisons):
            try:
                paired[index] = self._pair(comparison, claim)
            except MissingTrialsError as gap:
                voids.append(str(gap))
        given = tuple(map(self._check, claim.given))
        failures = self.failures(claim)
        failures += [(GIVEN, controls.failure(result, 'Its own "given"')) for result in given if not result.passed]
        voids += [text for name, text in failures if name not in late]
        belated = tuple(dict.fromkeys(text for name, text in failures if name in late))
        tested = {i: _test(claim.comparisons[i], pair.sample, self._plan.analysis) for i, pair in paired.items()}
        return Weighed(claim, paired, tested, given, tuple(dict.fromkeys(voids)), belated)

    def failures(self, claim: Claim) -> list[tuple[str, str]]:
        """The name of each failed control that the claim depends on, with the reason."""
        failed = ((name, result) for name, comparison, result in self._failed if claim.depends_on(comparison))
        return [(name, controls.failure(result, f'The control "{name}"')) for name, result in failed]

    def _check(self, comparison: Comparison) -> CheckResult:
        return controls.check(comparison, self._inspector.pairing, self._plan.analysis)

    def _pair(self, comparison: Comparison, claim: Claim) -> Paired:
        """Copies count as one seed if the plan accepts them, or if all are copies and have scores for examples."""
        paired = self._inspector.pairing.pair(comparison)
        if "identical_seeds" in self._plan.accepted(claim.hypothesis) and self._plan.analysis.unit == "seed":
            return paired if self._inspector.format < 3 else self._inspector.pairing.pair(self._distinct(comparison))
        if not paired.examples:
            return paired
        is_one = all(len(self._inspector.distinct(runs)) == 1 for runs in comparison.runs)
        return paired.as_one() if is_one else paired

    def _distinct(self, comparison: Comparison) -> Comparison:
        """Return the comparison with only the first seed of each group of copies."""
        runs = tuple(
            replace(own, seeds=tuple(own.seeds[position] for position in self._inspector.distinct(own)))
            for own in comparison.runs
        )
        if not comparison.unpaired:
            return runs[0]
        return replace(comparison, seeds=min((own.seeds for own in runs), key=len), unpaired=runs)


def _test(comparison: Comparison, sample: Sample, analysis: Analysis) -> Tested:
    return weigh_comparison(sample, comparison.relation, comparison.margin, analysis)
