"""Check that a plan says how its measures are made comparable between the tasks of a benchmark.

In a mean over tasks, a task whose values are a hundred times larger than the others' decides the result alone. The
option `task_scale` prevents that, and has to be chosen before the results are known. These checks serve every source.

A task's *level* is the mean absolute value of the compared runs on that task.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import collect_cells
from hypotest.plan.design import Design
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.notes import Note

MAX_LEVEL_RATIO = 10
"""The largest ratio between the levels of two tasks that may be averaged without a `task_scale`."""

TrialValue = tuple[str, str, str, float | None]
"""The model, condition, measure and value of a trial."""


def find_missing_task_scales(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each unbounded measure that is averaged over tasks without a `task_scale`.

    This is for plans whose results do not exist yet, so that the tasks' levels are unknown.
    """
    for _, measure in _find_unscaled_averages(design):
        if not design.catalog.measure_info(measure).is_bounded:
            problem = (
                f'The measure "{measure}" is averaged over tasks and has no known range, so one task with large '
                "values could decide the result."
            )
            yield _task_scale_flaw(problem, measure)


def find_unequal_task_levels(design: Design, trials: Iterable[TrialValue]) -> Iterator[Flaw]:
    """Yield a flaw for each measure without a `task_scale` whose tasks' levels differ more than tenfold."""
    averages = list(_find_unscaled_averages(design))
    if not averages:
        return
    magnitudes: dict[Cell, list[float]] = defaultdict(list)
    for model, condition, measure, value in trials:
        if value is not None and math.isfinite(value):
            magnitudes[Cell(model, condition, measure)].append(abs(value))
    flaws: dict[str, Flaw] = {}
    for cells_by_task, measure in averages:
        values_by_task = {
            task: [value for cell in cells for value in magnitudes[cell]] for task, cells in cells_by_task.items()
        }
        levels = sorted((fmean(values), task) for task, values in values_by_task.items() if values)
        if not levels:
            continue
        (lowest, lowest_task), (highest, highest_task) = levels[0], levels[-1]
        if highest > MAX_LEVEL_RATIO * lowest:
            problem = (
                f'The values of "{measure}" are about {highest:.3g} on the task "{highest_task}" and {lowest:.3g} on '
                f'"{lowest_task}", so the tasks with large values may dominate an average over the tasks.'
            )
            flaws.setdefault(strip_sweep_label(measure), _task_scale_flaw(problem, measure))
    yield from flaws.values()


def unequal_task_level_notes(design: Design, trials: Iterable[TrialValue]) -> list[Note]:
    """Return notes on unequal levels that appeared only after the plan was locked.

    They do not invalidate a verdict, because the plain average is then what the plan promised to test.
    """
    return [flaw.to_note(flaw.problem) for flaw in find_unequal_task_levels(design, trials)]


def find_example_tests_on_log_scale(design: Design) -> Iterator[Flaw]:
    """Yield a flaw for each hypothesis that tests the scores of single examples under `task_scale: log`."""
    for claim in design.hypotheses:
        # Under `tasks: sampled`, the observations of the test are tasks, and never single examples.
        comparisons = [comparison for comparison in claim.comparisons if not comparison.is_over_sampled_tasks]
        for cell in collect_cells(comparisons):
            if design.catalog.task_scale(cell.measure) == "log" and cell in design.cells_with_example_scores:
                yield Flaw(
                    f'The hypothesis "{claim.name}" is tested on the scores of single examples, but "task_scale: log" '
                    "takes the logarithm of a whole run's value.",
                    'Use "test: t", or another "task_scale".',
                    code="log_of_example_scores",
                    hypotheses=(claim.name,),
                    where=("measures", strip_sweep_label(cell.measure), "task_scale"),
                )
                break


def find_thresholds_on_log_scale(design: Design) -> Iterator[Flaw]:
    """Yield a flaw where a number or a margin is applied to a single task's value under `task_scale: log`.

    In `rmse[boston] < 5`, the author almost certainly means the error itself, and not its logarithm. The same holds for
    the factor in `mean(ours) < 0.9 * mean(base)`, so a flaw is yielded for that too.
    """
    comparisons_by_key_path = [(("controls", name), comparisons) for name, comparisons in design.controls.items()]
    comparisons_by_key_path += [
        (("hypotheses", claim.name), claim.comparisons + claim.given) for claim in design.hypotheses
    ]
    for where, comparisons in comparisons_by_key_path:
        for comparison in comparisons:
            log_measures = [
                cell.measure for cell in comparison.cells if design.catalog.task_scale(cell.measure) == "log"
            ]
            # This is true of `a < 5`, where one side is a plain number, of `a < b + 1`, and of any margin.
            has_threshold = comparison.is_against_constant or comparison.difference.constant or comparison.margin
            averages_over_tasks = bool(comparison.tasks)
            if log_measures and has_threshold and not averages_over_tasks:
                yield Flaw(
                    f'"{comparison.label}" has a threshold or a margin for single tasks, but "task_scale: log" turns '
                    f'"{log_measures[0]}" into its logarithm.',
                    'For this prediction, declare the same quantity as a second measure without "task_scale".',
                    code="threshold_on_log_scale",
                    cells=comparison.cells,
                    where=where,
                )
                break
            weights = comparison.difference.weights.values()
            has_both_signs = any(weight > 0 for weight in weights) and any(weight < 0 for weight in weights)
            # A change of units adds a constant to each logarithm. It cancels in `a - b`, but not in `a - 0.9 * b`.
            if has_both_signs and design.depends_on_units_under_log_scale(comparison):
                yield Flaw(
                    f'"{comparison.label}" weighs its sides unequally, but "task_scale: log" turns "{log_measures[0]}" '
                    "into its logarithm. A factor would multiply the logarithm, and the verdict would depend on the "
                    "units.",
                    'Write a ratio as a margin. For "10% lower", use "mean(a) < mean(b)" with "margin: 0.105", which '
                    "is -log(0.9).",
                    code="factor_on_log_scale",
                    cells=comparison.cells,
                    where=where,
                )
                break


def _find_unscaled_averages(design: Design) -> Iterator[tuple[dict[str, list[Cell]], str]]:
    """Yield a pair for each measure that a comparison averages over tasks without a `task_scale`.

    The pair holds all the cells that the comparison averages, grouped by task, and the name of the measure.
    `improvement()` compares runs only within a task, so it needs no scale.
    """
    for claim in design.hypotheses:
        for comparison in claim.comparisons:
            cells_by_task: dict[str, list[Cell]] = defaultdict(list)
            for average in comparison.task_averages:
                if average.statistic != "improvement":
                    for cell in average.cells:
                        cells_by_task[comparison.task_by_cell[cell]].append(cell)
            for measure in dict.fromkeys(cell.measure for cells in cells_by_task.values() for cell in cells):
                if design.catalog.task_scale(measure) is None:
                    yield cells_by_task, measure


def _task_scale_flaw(problem: str, measure: str) -> Flaw:
    name = strip_sweep_label(measure)
    remedy = (
        f'Under "measures", give "{name}" a "task_scale": log to compare ratios, {{low: ..., high: ...}} to normalise '
        "each task of a table by two reference scores, or none if the values are comparable as they are."
    )
    return Flaw(problem, remedy, code="task_scale_needed", where=("measures", name))
