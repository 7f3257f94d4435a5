"""Decide whether the flaws of a study invalidate a hypothesis's verdict.

A flaw invalidates a verdict only if it could have produced that verdict. For example, a flaw that inflates a model's
accuracy cannot explain a finding that the model is worse. Such a flaw becomes a note, as does one that the plan
accepts. In verdict.json, a flaw is listed under `reasons` if it made the verdict invalid, and otherwise under
`warnings`. It has the same code in both places.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from hypotest.analysis.hypothesis_tests import TestedHypothesis
from hypotest.analysis.inspector import Inspector
from hypotest.plan.catalog import Catalog
from hypotest.plan.comparisons import Comparison
from hypotest.plan.design import Design
from hypotest.plan.flaws import FlawIndex, find_comparison_flaws
from hypotest.spec.analysis import Verdict
from hypotest.spec.flaws import Flaw
from hypotest.spec.format_history import ApplicableChecks
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.stats.decision import HypothesisDecision
from hypotest.stats.samples import SampleSummary
from hypotest.trials.measurements import Measurements

DecideWithSamples = Callable[[Mapping[int, SampleSummary]], HypothesisDecision]
"""A function that decides a hypothesis again, with other samples for the comparisons at the given indices."""


@dataclass(frozen=True)
class FlawReview:
    """The reasons why a verdict is invalid, and notes about the flaws that do not invalidate it."""

    invalid_reasons: tuple[Note, ...] = ()
    notes: tuple[Note, ...] = ()


class _CopiedSeeds(NamedTuple):
    """A run group of one comparison in which some seeds are copies of others."""

    comparison_index: int
    group: Comparison
    n_distinct: int


class InvalidationChecker:
    """Collects the flaws of a study, and checks verdicts against them."""

    def __init__(self, inspector: Inspector, checks: ApplicableChecks) -> None:
        self._design = inspector.design
        self._inspector = inspector
        self._checks = checks
        all_flaws = (
            *_edited_table_flaws(self._design, inspector.measurements),
            *find_comparison_flaws(self._design),
            *inspector.flaws(),
        )
        # A report of an earlier format is checked only for the flaws that its release looked for.
        self.flaws = FlawIndex(flaw for flaw in all_flaws if checks.looks_for(flaw))

    def review(self, tested: TestedHypothesis, verdict: Verdict, redecide: DecideWithSamples) -> FlawReview:
        """Sort the flaws that affect a hypothesis into reasons for invalidity and notes.

        Args:
            tested: The hypothesis with its data and test results.
            verdict: The verdict that the hypothesis would get if there were no flaws.
            redecide: Decides the hypothesis on other samples, to show whether duplicate seeds matter.
        """
        if not self._checks.flaws_invalidate:  # This is so when a report of format 1 is verified.
            return FlawReview()
        accepted = self._design.plan.accepted_flaws(tested.claim.hypothesis)
        reasons, notes = [], []
        for flaw, invalidates in (
            *self._trial_flaws(tested, verdict),
            *self._duplicate_seed_flaws(tested, verdict, redecide),
        ):
            if flaw.accept_name in accepted:
                notes.append(flaw.to_note(f"{flaw.problem} The plan accepts this as {flaw.accept_name}."))
            elif invalidates:
                reasons.append(flaw.to_note(str(flaw)))
            elif verdict != "invalid":
                notes.append(flaw.to_note(f"{flaw.problem} The verdict does not rely on this."))
        # A late control is one that was added after the trials could have been seen.
        if verdict in ("supported", "invalid"):
            reasons += tested.late_control_failures
        else:
            notes += [
                Note(
                    "late_control_failed",
                    f"{text} It was added after the trials were seen, so it can invalidate only a supported verdict.",
                )
                for text in tested.late_control_failures
            ]
        return FlawReview(tuple(dict.fromkeys(reasons)), tuple(dict.fromkeys(notes)))

    def _trial_flaws(self, tested: TestedHypothesis, verdict: Verdict) -> Iterator[tuple[Flaw, bool]]:
        """Yield each flaw in the hypothesis's trials, and whether it could have produced the verdict."""
        comparisons, catalog = tested.claim.comparisons, self._design.catalog
        # Support rests on every comparison, and a refutation only on the refuting one.
        indices_by_verdict = {
            "supported": list(tested.data_by_comparison),
            "refuted": [int(tested.evidence.refuting_index)],
        }
        deciding = indices_by_verdict.get(verdict, [])
        estimates = [(comparisons[index], tested.data_by_comparison[index].estimate) for index in deciding]
        for flaw in self.flaws.affecting_hypothesis(tested.claim):
            could_cause_verdict = not flaw.only_inflates_scores or any(
                could_bias_towards_verdict(flaw, comparison, estimate, verdict, catalog)
                for comparison, estimate in estimates
            )
            yield flaw, could_cause_verdict
        for index, data in tested.data_by_comparison.items():
            # A step that had no effect makes both sides equal. A refutation by another comparison still stands.
            for flaw in self._inspector.no_op_step_flaws(comparisons[index], data):
                yield flaw, verdict != "refuted" or index in deciding

    def _duplicate_seed_flaws(
        self, tested: TestedHypothesis, verdict: Verdict, redecide: DecideWithSamples
    ) -> Iterator[tuple[Flaw, bool]]:
        """Yield a flaw if some seeds are copies of others, and whether it invalidates the verdict.

        It does if only one distinct seed remains, or if counting each group of copies once changes a decisive verdict.
        """
        if self._design.plan.analysis.unit != "seed" or tested.invalid_reasons:
            return
        if "identical_seeds" in self._design.plan.accepted_flaws(tested.claim.hypothesis):
            return  # The copies have already been removed from the hypothesis's samples.
        comparisons = tested.claim.comparisons
        distinct_positions = {}  # For each comparison and run group, the positions of the seeds that are not copies.
        groups_with_copies = []
        only_one_distinct = True
        for index, data in tested.data_by_comparison.items():
            if data.has_one_difference_per_run_group or data.has_one_difference_per_task:
                continue  # The test is over examples or tasks, so it does not count seeds as independent observations.
            without_diverged = comparisons[index]
            if data.diverged:
                # Seeds whose runs diverged were left out of the data. `observation_ids` lists the seeds that remain.
                without_diverged = replace(without_diverged, seeds=data.observation_ids)
            distinct_positions[index] = self._inspector.distinct_seed_positions_by_group(without_diverged)
            for positions, group in zip(distinct_positions[index], without_diverged.run_groups, strict=True):
                if len(positions) != 1:
                    only_one_distinct = False
                if len(positions) < len(group.seeds):
                    groups_with_copies.append(_CopiedSeeds(index, group, n_distinct=len(positions)))
        if not groups_with_copies:
            return
        indices = dict.fromkeys(entry.comparison_index for entry in groups_with_copies)
        samples = {
            index: tested.data_by_comparison[index].summarize_subset(distinct_positions[index]) for index in indices
        }
        verdict_without_copies = redecide(samples).verdict
        invalidates = only_one_distinct or (verdict_without_copies != verdict and verdict != "inconclusive")
        fewest_distinct = min(groups_with_copies, key=lambda entry: entry.n_distinct)
        comparison = comparisons[fewest_distinct.comparison_index]
        seeds_phrase = f"the {len(fewest_distinct.group.seeds):,} seeds"
        # An unpaired comparison has several independent groups of runs, so the message says which one has the copies.
        if comparison.independent_groups:
            model, condition, _measure = fewest_distinct.group.cells[0]
            seeds_phrase += f' of "{model}.{condition}"' if condition else f' of "{model}"'
        finding = (
            "are copies of one result"
            if fewest_distinct.n_distinct == 1
            else f"hold only {fewest_distinct.n_distinct:,} different results"
        )
        problem = f'In "{comparison.label}" {seeds_phrase} {finding}.'
        yield Flaw(problem, self._inspector.duplicate_seeds_remedy, accept_name="identical_seeds"), invalidates


def could_bias_towards_verdict(
    flaw: Flaw, comparison: Comparison, estimate: float, verdict: Verdict, catalog: Catalog
) -> bool:
    """Return whether a flaw that makes its trials look better could bias the comparison towards `verdict`."""
    if not any(cell in flaw.cells for cell in comparison.cells):
        return False
    # `cells_with_same_bias` are baselines that the flaw inflates just as much, such as a probe's score on shuffled
    # images when labels leak. A comparison that subtracts them is unbiased.
    affected_cells = flaw.cells + flaw.cells_with_same_bias
    weights = {cell: weight for cell, weight in comparison.difference.weights.items() if cell in affected_cells}
    better_directions = {cell: catalog.measure_info(cell.measure).better_direction for cell in weights}
    if not all(better_directions.values()):
        return True  # The direction of the bias is unknown if a measure has no better and worse direction.
    # `better_direction` is 1 or -1, so this is positive if the flaw raises the difference.
    bias = round(math.fsum(weight * better_directions[cell] for cell, weight in weights.items()), 12)
    if comparison.relation in "<>":  # The prediction is `a < b` or `a > b`.
        predicted_sign = comparison.one_sided_tests[0].predicted_sign
        concluded_sign = predicted_sign if verdict == "supported" else -predicted_sign
        return bias * concluded_sign > 0
    # Any bias could hide a real difference, but only one with the estimate's sign could have created a difference.
    concluded_equivalent = (comparison.relation == "~") == (verdict == "supported")
    return bool(bias) if concluded_equivalent else bias * estimate > 0


def _edited_table_flaws(design: Design, measurements: Measurements) -> Iterator[Flaw]:
    """Yield a flaw on all cells if the stored tables no longer match the hash that the run recorded."""
    if not measurements.is_intact:
        altered_trials = format_list(measurements.altered_trials(), 5) or "a trial"
        yield Flaw(
            f"The stored tables are not what the run wrote. Changed, added or removed since: {altered_trials}.",
            'Run "hypotest run" on the plan, which writes them again.',
            cells=design.cells,
            code="altered_trials",
        )
