"""Test each comparison of a hypothesis, and check the controls that the hypothesis depends on.

Controls and preconditions show whether the experiment itself worked. They are checked directly on the measured values,
without a statistical test.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from hypotest.analysis.comparison_data import ComparisonData
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.pairing import differences_with_round_off, evaluate_linear, pair_comparison, values_by_run_group
from hypotest.analysis.results import CheckResult
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.comparisons import Comparison, ResolvedHypothesis
from hypotest.registration.status import GIVEN_CONTROL_NAME
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.format_history import ApplicableChecks
from hypotest.spec.formatting import format_list, format_noun_list
from hypotest.spec.notes import Note
from hypotest.stats.evidence import PredictionEvidence, TestedComparison, combine_comparisons
from hypotest.stats.rule import DecisionRule
from hypotest.stats.samples import SampleSummary

ComparisonCheck = Callable[[Comparison], CheckResult]
"""Checks one comparison of a control or of a hypothesis's `given`."""


@dataclass(frozen=True)
class TestedHypothesis:
    """A hypothesis whose comparisons have been tested, before any correction for other hypotheses or looks.

    Attributes:
        claim: The hypothesis, resolved into comparisons.
        data_by_comparison: The measured values, by the comparison's index. Comparisons with missing trials are absent.
        test_results: The test results, with the same keys as `data_by_comparison`.
        given: The checks of the hypothesis's preconditions.
        invalid_reasons: Why the hypothesis is invalid. It is empty if the hypothesis is valid.
        late_control_failures: Failures of controls that were added after the hypothesis's trials could have been seen.
        needs_more_examples: Whether an interim analysis must leave the hypothesis undecided, for example because the
            examples scored so far include none that its condition affects.
    """

    claim: ResolvedHypothesis
    data_by_comparison: dict[int, ComparisonData]
    test_results: dict[int, TestedComparison]
    given: tuple[CheckResult, ...]
    invalid_reasons: tuple[Note, ...]
    late_control_failures: tuple[Note, ...]
    needs_more_examples: bool = False

    @cached_property
    def evidence(self) -> PredictionEvidence:
        """The combined evidence for the prediction. There is none (p = 1) if it is invalid or needs more examples."""
        if self.invalid_reasons or self.needs_more_examples:
            return PredictionEvidence()
        return combine_comparisons(list(self.test_results.values()))

    def evidence_with(self, samples: Mapping[int, SampleSummary], rule: DecisionRule) -> PredictionEvidence:
        """Return the evidence that would result if the comparisons at the given indices had other samples."""
        results = dict(self.test_results)
        for index, sample in samples.items():
            comparison = self.claim.comparisons[index]
            results[index] = rule.test(sample, comparison.relation, comparison.margin)
        return combine_comparisons(list(results.values()))


class HypothesisTester:
    """Tests the hypotheses of a design. All controls are checked once, on construction.

    Args:
        inspector: Holds the design and its trials.
        checks: Which rules apply. A report of an earlier release is verified without the rules that were added since.
        check_comparison: Checks a control or a precondition. If it is None, they are checked on the inspector's trials.
    """

    def __init__(
        self, inspector: Inspector, checks: ApplicableChecks, check_comparison: ComparisonCheck | None
    ) -> None:
        self._check_comparison = check_comparison or self._check_on_inspector_trials
        self._applicable_checks = checks
        self._inspector = inspector
        self._plan = inspector.design.plan
        self._rule = DecisionRule(self._plan.analysis)
        self.control_checks: dict[str, tuple[CheckResult, ...]] = {}
        """The result of each comparison of each control, by the control's name."""
        self._failed_checks: list[tuple[str, Comparison, CheckResult]] = []
        for name, comparisons in inspector.design.controls.items():
            self.control_checks[name] = tuple(map(self._check_comparison, comparisons))
            for comparison, result in zip(comparisons, self.control_checks[name], strict=True):
                if not result.passed:
                    self._failed_checks.append((name, comparison, result))

    def test(self, claim: ResolvedHypothesis, late_controls: Collection[str]) -> TestedHypothesis:
        """Test a hypothesis, and collect the missing trials and failed controls that make it invalid.

        `late_controls` names the controls that were added after the hypothesis's trials could have been seen. Their
        failures are kept separately, because they invalidate the hypothesis only if it would otherwise be supported.
        `InvalidationChecker` applies that rule later, when the verdict is known.
        """
        data_by_index, invalid_reasons = {}, []
        for index, comparison in enumerate(claim.comparisons):
            try:
                data_by_index[index] = self._look_up_data(comparison, claim)
            except MissingTrialsError as error:
                invalid_reasons.append(error.to_note())
        given = tuple(map(self._check_comparison, claim.given))
        failures = self.control_failures(claim)
        # A failed precondition is listed with the failed controls, under a name that is reserved for it.
        failures += [
            (GIVEN_CONTROL_NAME, describe_failed_check(result, 'The precondition under "given"', "given"))
            for result in given
            if not result.passed
        ]
        # Reports of format 1 predate that rule. There a failed late control invalidates any verdict, as others do.
        if not self._applicable_checks.late_controls_invalidate_only_supported:
            late_controls = ()
        invalid_reasons += [note for name, note in failures if name not in late_controls]
        late_failures = tuple(dict.fromkeys(note for name, note in failures if name in late_controls))
        test_results = {
            i: self._rule.test(data.sample, claim.comparisons[i].relation, claim.comparisons[i].margin)
            for i, data in data_by_index.items()
        }
        return TestedHypothesis(
            claim, data_by_index, test_results, given, tuple(dict.fromkeys(invalid_reasons)), late_failures
        )

    def control_failures(self, claim: ResolvedHypothesis) -> list[tuple[str, Note]]:
        """Return the name and a description of each failed control that the hypothesis depends on."""
        failed = ((name, result) for name, comparison, result in self._failed_checks if claim.depends_on(comparison))
        return [(name, describe_failed_check(result, f'The control "{name}"', "control")) for name, result in failed]

    def _check_on_inspector_trials(self, comparison: Comparison) -> CheckResult:
        return check_comparison_holds(comparison, self._inspector.lookup, self._plan.analysis)

    def _look_up_data(self, comparison: Comparison, claim: ResolvedHypothesis) -> ComparisonData:
        """Look up a comparison's data, collapsing seeds that are copies of each other where that is allowed.

        Copies count as one seed if the plan accepts the flaw `identical_seeds`, or if all seeds are copies and the
        examples can be tested instead.
        """
        lookup = self._inspector.lookup
        data = pair_comparison(lookup, comparison)
        # This is the number of examples (or clusters) at the current look, or None if there is no look over examples.
        look_size = lookup.design.example_look_size
        lacks_trials_for_look = look_size and not lookup.has_reached(comparison.cells, look_size)
        if lacks_trials_for_look:
            raise MissingTrialsError(f'"{comparison.label}" needs examples that were not scored.')
        # Where each task counts as one observation, copied seeds cannot inflate the sample size.
        if data.has_one_difference_per_task:
            return data
        if "identical_seeds" in self._plan.accepted_flaws(claim.hypothesis) and self._plan.analysis.unit == "seed":
            if not self._applicable_checks.accepted_copies_count_once:  # Before format 3, each copy counted as a seed.
                return data
            return pair_comparison(self._inspector.lookup, self._drop_duplicate_seeds(comparison))
        if not data.example_variation:  # Without the variance over examples, a single seed could not be tested.
            return data
        all_seeds_identical = all(
            len(self._inspector.distinct_seed_positions(runs)) == 1 for runs in comparison.run_groups
        )
        has_diverged_or_failed_runs = bool(data.diverged)
        return data.first_seed_only() if all_seeds_identical and not has_diverged_or_failed_runs else data

    def _drop_duplicate_seeds(self, comparison: Comparison) -> Comparison:
        """Return the comparison with only the first seed of each group of copies."""
        # A comparison has one group of runs, or with `paired: false` one for each independent sample.
        run_groups = []
        distinct_positions = self._inspector.distinct_seed_positions_by_group(comparison)
        for group, positions in zip(comparison.run_groups, distinct_positions, strict=True):
            run_groups.append(replace(group, seeds=tuple(group.seeds[position] for position in positions)))
        if not comparison.independent_groups:  # The runs are paired, and their one group is the whole comparison.
            return run_groups[0]
        smallest_group_seeds = min((runs.seeds for runs in run_groups), key=len)
        return replace(comparison, seeds=smallest_group_seeds, independent_groups=tuple(run_groups))


def check_comparison_holds(comparison: Comparison, lookup: TrialLookup, analysis: AnalysisOptions) -> CheckResult:
    """Check one comparison of a control or of a hypothesis's `given`.

    A comparison with a constant must hold in every seed. Any other comparison, and any comparison on a single network,
    must hold on the mean. A missing trial fails the check.
    """
    must_hold_in_every_seed = (
        comparison.is_against_constant and analysis.unit == "seed" and not comparison.independent_groups
    )

    def result(passed: bool, **fields: object) -> CheckResult:
        return CheckResult(
            label=comparison.label,
            models=tuple(dict.fromkeys(cell.model for cell in comparison.cells)),
            margin=comparison.margin,
            rule="every seed" if must_hold_in_every_seed else "mean",
            # The number of seeds that were checked is recorded only if the plan has looks over seeds.
            seeds=len(comparison.seeds) if analysis.looks and not lookup.design.looks_count_examples else None,
            passed=passed,
            by_construction=comparison.is_constant,  # The trials cancel out, as in `a - a`.
            **fields,  # type: ignore[arg-type]
        )

    try:
        values = {}
        for group_values in values_by_run_group(lookup, comparison):
            values.update(group_values)
        if comparison.independent_groups:  # The run groups have different seeds, so only their means can be compared.
            values = {cell: cell_values.mean(keepdims=True) for cell, cell_values in values.items()}
        differences = differences_with_round_off(lookup, comparison, values)
        # A side's `weights` are the coefficients of its cells, so a side without any is a plain number.
        measured_side = comparison.left if comparison.left.weights else comparison.right
        values_to_report = (
            evaluate_linear(measured_side, values) if comparison.is_against_constant else differences.values
        )
    except MissingTrialsError as error:
        return result(passed=False, problem=str(error))
    if must_hold_in_every_seed:
        differences_to_check = differences.values
    else:
        differences_to_check = np.array([differences.mean])
        values_to_report = values_to_report.mean(keepdims=True)
    # A value must clear its boundary by more than round-off, so that one that equals the boundary always fails. This
    # slack is capped at half the margin, so that a control with a tiny margin can still pass.
    round_off_error = differences.tolerance
    slack = min(round_off_error, comparison.margin / 2) if comparison.margin else round_off_error
    clears_boundary = np.array(
        [test.predicted_sign * (differences_to_check - test.boundary) > slack for test in comparison.one_sided_tests]
    )
    # "!=" needs only one of its two one-sided tests.
    holds = clears_boundary.any(axis=0) if comparison.relation == "!=" else clears_boundary.all(axis=0)
    failed_seeds: tuple[int, ...] = ()
    if must_hold_in_every_seed:
        failed_seeds = tuple(seed for seed, passed in zip(comparison.seeds, np.ravel(holds), strict=True) if not passed)
    return result(
        passed=bool(holds.all()),
        observed=(float(values_to_report.min()), float(values_to_report.max())),
        failed_seeds=failed_seeds,
    )


def describe_failed_check(result: CheckResult, subject: str, kind: Literal["control", "given"]) -> Note:
    """Return a sentence that explains a failed check. It starts with a `subject` such as `The control "trained"`."""
    if result.problem:
        return Note(f"{kind}_not_checked", f"{subject} cannot be checked: {result.problem}")
    seeds = result.failed_seeds
    seeds_or_mean = f"in {format_noun_list('seed', seeds, 10)}" if seeds else "on the mean"
    return Note(
        f"{kind}_failed",
        f'{subject} failed for model {format_list(result.models)}: "{result.label}" does not hold {seeds_or_mean}.',
    )
