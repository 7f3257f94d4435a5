"""Compute all verdicts of a study from its measurements. This is the entry point of the analysis.

Hypotheses are judged look by look, until each has a final verdict or lacks the trials for its next look.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterator
from importlib.metadata import version

from hypotest.analysis.early_checks import EarlyChecks
from hypotest.analysis.effects import add_subjects
from hypotest.analysis.hypothesis_result import build_hypothesis_result
from hypotest.analysis.inspector import Inspector
from hypotest.analysis.look import Judgement, Look
from hypotest.analysis.power.feasibility import build_sequential_design, find_impossible_verdicts, list_last_look_sizes
from hypotest.analysis.results import ControlResult, HypothesisResult, Verdicts
from hypotest.analysis.shown.examples import EvaluatedSeries, add_example_statistics
from hypotest.analysis.shown.series import describe_series
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import collect_cells
from hypotest.plan.task_scales import unequal_task_level_notes
from hypotest.registration.status import Statuses
from hypotest.spec.format_history import ALL_CHECKS, ApplicableChecks
from hypotest.spec.notes import Note
from hypotest.stats import mcmc
from hypotest.version import __version__


def compute_verdicts(
    inspector: Inspector,
    statuses: Statuses,
    *,
    fit_robustness_models: bool = True,
    checks: ApplicableChecks = ALL_CHECKS,
) -> Verdicts:
    """Judge every hypothesis, check every control and summarise every `show` entry.

    Args:
        inspector: The source's inspector, which holds the design and its measurements.
        statuses: Each hypothesis's status and history, according to the lock.
        fit_robustness_models: Whether to fit the Student-t and hierarchical models, which never affect a verdict.
        checks: The rules to apply that can make a verdict invalid, such as the search for flaws. Only `verify` leaves
            some out, to recompute a report of an earlier release.

    Returns:
        The contents of verdict.json. Missing trials and flaws give invalid verdicts rather than errors.
    """
    return _Evaluator(inspector, statuses, checks).verdicts(fit_robustness_models)


def find_pending_looks(inspector: Inspector, statuses: Statuses) -> dict[int, int]:
    """Find the undecided hypotheses whose next look needs trials that have not run.

    Args:
        inspector: The source's inspector, which holds the design and its measurements.
        statuses: Each hypothesis's status and history, according to the lock.

    Returns:
        The number of seeds or examples that each such look needs, by the hypothesis's index in the design.
    """
    return _Evaluator(inspector, statuses, ALL_CHECKS).pending_looks


def find_pending_checks(inspector: Inspector) -> dict[Cell, int]:
    """Find the controls and givens that have neither passed nor failed yet, in a plan with looks over examples.

    Returns:
        For each of their cells, the number of examples on which it must be scored for the next look.
    """
    return EarlyChecks(inspector, functools.cache(inspector.at_look)).pending_cells()


class _Evaluator:
    """Judges all available looks on construction, and then assembles the results."""

    def __init__(self, inspector: Inspector, statuses: Statuses, checks: ApplicableChecks) -> None:
        self._inspector = inspector
        self._design = inspector.design
        self._statuses = statuses
        self._applicable_checks = checks
        self._inspector_at = functools.cache(inspector.at_look)
        self._get_look = functools.cache(self._make_look)
        counts_examples = self._design.looks_count_examples
        # Under looks over examples, controls and givens have looks of their own, so that they can pass before the whole
        # split is scored. `EarlyChecks` judges them at those looks.
        self._early_checks = EarlyChecks(inspector, self._inspector_at) if counts_examples else None
        claims = self._design.hypotheses
        # Under looks over examples, `scored_looks` says which looks each cell has reached, and how large its split is.
        split_sizes = {cell: looks.split_size for cell, looks in inspector.lookup.scored_looks.items()}
        last_look_sizes = list_last_look_sizes(self._design, split_sizes)
        sequential_design = build_sequential_design(self._design, statuses, last_look_sizes)
        # The looks at which controls and shown terms are reported. Their splits may be larger than any hypothesis's.
        self._look_sizes = self._design.plan.analysis.look_schedule(max([*last_look_sizes, *split_sizes.values()]))
        self._histories: list[dict[int, Judgement]] = [{} for _ in claims]
        """Each hypothesis's judgements, by the number of seeds or examples that they used."""
        self.pending_looks: dict[int, int] = {}
        """By index, the size of the next look of each undecided hypothesis whose trials for it have not run."""

        undecided = list(range(len(claims)))
        for size in sequential_design.looks:
            due = [index for index in undecided if sequential_design.is_judged_at(index, size)]
            for index in due:
                # A hypothesis's first look is always judged, so trials that are missing there make it invalid.
                required_cells = self._design.cells_for_look(claims[index])
                if self._histories[index] and not inspector.lookup.has_reached(required_cells, size):
                    self.pending_looks[index] = min(size, last_look_sizes[index])
            due = [index for index in due if index not in self.pending_looks]
            if due:
                for index, judgement in self._get_look(size).judge(due, sequential_design, statuses).items():
                    self._histories[index][judgement.size] = judgement
            undecided = [
                index
                for index in undecided
                if index not in self.pending_looks and not sequential_design.outcomes[index].is_final
            ]

    def verdicts(self, fit_robustness_models: bool) -> Verdicts:
        design = self._design
        libraries = ["scipy", "pingouin", "polars"]
        hypotheses = tuple(self._hypothesis_results(fit_robustness_models))
        # A fit of a hierarchical model has convergence diagnostics only if it was sampled by MCMC.
        has_mcmc_fit = any(fit.diagnostics for hypothesis in hypotheses for fit in hypothesis.hierarchical)
        if has_mcmc_fit:
            libraries += mcmc.LIBRARIES
        measurements = self._inspector.measurements
        # These notes warn of a plain average over tasks whose scores have very different magnitudes.
        task_scale_notes = unequal_task_level_notes(
            design, measurements.trials.select(*Cell._fields, "value").iter_rows()
        )
        verdicts = Verdicts(
            title=design.plan.title,
            analysis=design.plan.analysis,
            hypotheses=hypotheses,
            withdrawn=self._statuses.withdrawn,
            controls=tuple(map(self._control_result, design.controls)),
            # `add_example_statistics` adds the intervals that allow for the sampling of test examples.
            show={name: tuple(add_example_statistics(list(self._evaluate_show_entry(name)))) for name in design.shows},
            warnings=(*self._statuses.notes, *measurements.warnings(), *task_scale_notes),
            versions={"hypotest": __version__} | {name: version(name) for name in libraries},
        )
        # A comparison's subject describes its measures, model and sides, so that the report can state it in words.
        return add_subjects(verdicts, design)

    def _make_look(self, size: int) -> Look:
        check_comparison = self._early_checks.check if self._early_checks else None
        return Look(self._inspector_at(size), self._applicable_checks, size, check_comparison)

    def _latest_look(self, cells: Collection[Cell]) -> Look:
        """Return the last look that these cells have reached, or else the first look."""
        reached = [size for size in self._look_sizes[1:] if self._inspector.lookup.has_reached(cells, size)]
        return self._get_look(max(reached, default=self._look_sizes[0]))

    def _hypothesis_results(self, fit_robustness_models: bool) -> Iterator[HypothesisResult]:
        design = self._design
        expected_size = self._inspector.lookup.expected_sample_size
        # The number of differences, for the hypotheses that are tested over the plan's unit or over tasks.
        difference_counts = {
            claim.name: min(map(expected_size, claim.comparisons))
            for claim in design.hypotheses
            if design.sampling_unit(claim) in (design.plan.analysis.unit, "task")
        }
        impossible_verdicts = find_impossible_verdicts(design, self._statuses, difference_counts, example_counts={})
        for index, claim in enumerate(design.hypotheses):
            history = list(self._histories[index].values())
            note_by_impossible_verdict = impossible_verdicts[index]
            notes = [*note_by_impossible_verdict.values(), *self._later_control_failures(history[-1])]
            status = self._statuses.status[claim.name]
            result = build_hypothesis_result(
                history, status, self.pending_looks.get(index), notes, fit_robustness_models
            )
            # `registered` is the original verdict of a hypothesis that was later altered or whose runs were repeated.
            yield dataclasses.replace(result, registered=self._statuses.registered_verdict(claim.name))

    def _later_control_failures(self, last_judgement: Judgement) -> Iterator[Note]:
        """Yield a note for each control that held on the seeds that decided a verdict, but failed on later seeds."""
        tested_hypothesis = last_judgement.tested
        claim = tested_hypothesis.claim
        deciding_size = last_judgement.look.size
        # Under looks over examples, a control has the same result at every look.
        if last_judgement.verdict != "invalid" and deciding_size < self._look_sizes[-1] and not self._early_checks:
            latest = self._latest_look(collect_cells(self._design.controls_for(claim)))
            if latest.size > deciding_size:
                for _control_name, failure in latest.tester.control_failures(claim):
                    yield Note(
                        "control_failed_later",
                        f"{failure} The verdict uses only the first {deciding_size:,} seeds, for which it passed.",
                    )

    def _control_result(self, name: str) -> ControlResult:
        check_results = []
        warnings: list[Note] = []
        for index, comparison in enumerate(self._design.controls[name]):
            look = self._latest_look(comparison.cells)
            check_results.append(look.tester.control_checks[name][index])
            # `look.invalidation` decides whether a flaw makes a verdict invalid, and holds all of the study's flaws.
            study_flaws = look.invalidation.flaws
            warnings += (flaw.to_note(text=flaw.problem) for flaw in study_flaws.affecting(comparison.cells))
            warnings += look.inspector.cell_notes(comparison.cells)
        passed = all(check.passed for check in check_results)
        return ControlResult(
            name=name, passed=passed, checks=tuple(check_results), warnings=tuple(dict.fromkeys(warnings))
        )

    def _evaluate_show_entry(self, name: str) -> Iterator[EvaluatedSeries]:
        show, catalog = self._design.shows[name], self._design.catalog
        # Under looks over examples, the terms of an entry are shown on the same examples, so that they can be compared.
        shared_look = (
            self._latest_look([cell for series in show for cell in series.cells]) if self._early_checks else None
        )
        for index, series in enumerate(show):
            # A cell can be scored in parts if some of its examples can be scored without the others.
            if shared_look and all(map(catalog.can_be_scored_in_parts, series.cells)):
                look = shared_look
            else:
                look = self._latest_look(series.cells)
            series_at_look = look.inspector.design.shows[name][index]
            by_class = bool(self._design.plan.show[name].by)
            flaws = look.invalidation.flaws
            result = describe_series(series_at_look, by_class, look.inspector, flaws)
            result = dataclasses.replace(result, n_examples=look.inspector.lookup.count_scored_examples(series.cells))
            yield EvaluatedSeries(result, series_at_look, look.inspector, flaws)
