"""Compute the table of results that papers print: each method's mean and standard deviation on each task.

A *method* is a model, without its task if the study has tasks. In a study of one model, the methods are its conditions.
A column holds the scores that can be compared with each other, because they share a measure and a task.

The best method of a column is highlighted, and so is every method that is not shown to be worse. That is decided by the
study's own rule, with a two-sided test of every pair in the column under Holm's correction. No verdict depends on it.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hypotest.analysis.inspector import Inspector
from hypotest.analysis.look import Look
from hypotest.analysis.power.feasibility import build_sequential_design
from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import collect_cells
from hypotest.plan.design import Design
from hypotest.plan.names import quote_name
from hypotest.plan.predictions.resolution import resolve_design
from hypotest.plan.schema import Hypothesis
from hypotest.registration.status import Statuses
from hypotest.spec.errors import InputError
from hypotest.spec.format_history import ALL_CHECKS
from hypotest.spec.tables import LOWER_IS_BETTER_WORDS, has_word
from hypotest.stats.differences import FloatArray
from hypotest.trials.example_looks import read_scored_looks
from hypotest.trials.measurements import CELL_COLUMNS, Measurements

MAX_TESTED_METHODS = 30
"""A column with more methods than this has too many pairs to test, so only its best score is highlighted."""
_MINIMISED_MEASURE_WORDS = rf"{LOWER_IS_BETTER_WORDS}|ece|brier|time|runtime|seconds|latency|regret"
"""A regular expression for words that name a measure whose lowest value is the best."""

InspectorFactory = Callable[[Design, Measurements], Inspector]


@dataclass(frozen=True)
class MethodScore:
    """One method's entry in one column.

    Attributes:
        mean: The mean of its runs, or None if no run has a finite value.
        std: Their standard deviation, or None with fewer than two runs.
        n_runs: The number of runs that have a finite value.
        n_missing: The number of runs that lack one. A method with missing runs is never highlighted.
        is_highlighted: Whether the method is the best in the column, or is not shown to be worse than the best.
        n_examples: The number of examples behind the mean, if a look stopped before the whole split was scored.
    """

    mean: float | None
    std: float | None
    n_runs: int
    n_missing: int
    is_highlighted: bool = False
    n_examples: int | None = None


@dataclass(frozen=True)
class ScoreColumn:
    """The scores of the methods on one task, or their averages over all tasks.

    Attributes:
        heading: The task, the condition or the measure by which this column differs from the others.
        measure: The name of the measure.
        scores: The score of each method.
        lower_is_better: Whether the best score is the lowest.
        is_tested: Whether the differences could be tested. If not, only the best score is highlighted.
        is_average: Whether the scores are averages over the tasks.
    """

    heading: str
    measure: str
    scores: dict[str, MethodScore]
    lower_is_better: bool
    is_tested: bool
    is_average: bool = False


class FriedmanTest(NamedTuple):
    """Friedman's test of whether the methods' ranks differ across the tasks, in one measure."""

    measure: str
    statistic: float
    df: int
    p: float


@dataclass(frozen=True)
class ResultsTable:
    """The scores of a study's methods.

    Attributes:
        methods: The names of the methods.
        columns: The columns of scores.
        friedman_tests: One test for each measure on which at least three methods share several tasks.
        alpha: The significance level of the tests behind the highlighting.
        normalised_measures: The measures whose scores were mapped to a common scale by `task_scale`.
    """

    methods: tuple[str, ...]
    columns: tuple[ScoreColumn, ...]
    friedman_tests: tuple[FriedmanTest, ...]
    alpha: float
    normalised_measures: tuple[str, ...]


class _ColumnGroup(NamedTuple):
    """What a set of columns has in common. They differ only in their task."""

    measure: str
    condition: str


def _is_lower_better_by_default(measure: str, catalog: Catalog) -> bool:
    """Return whether lower values of a measure are better, judging by its kind or else by a name such as `val_loss`."""
    info = catalog.measure_info(measure)
    if info.better_direction:  # This is 1 if higher is better, -1 if lower is better, and 0 if that is unknown.
        return info.better_direction < 0
    return has_word(f"{measure} {info.kind_name}", _MINIMISED_MEASURE_WORDS)


def build_results_table(
    design: Design, measurements: Measurements, make_inspector: InspectorFactory, lower_is_better: Mapping[str, bool]
) -> ResultsTable:
    """Summarise the trials that a study's hypotheses compare.

    Args:
        design: The study's design.
        measurements: Its trials.
        make_inspector: Returns the inspector of the study's source, with which the pairs of methods are tested.
        lower_is_better: Whether the lowest value is the best, by measure. For other measures, it follows from their
            kinds or names.
    """
    builder = _ColumnBuilder(design, measurements, make_inspector)
    groups = _arrange_cells(design)
    has_several_measures = len({group.measure for group in groups}) > 1
    columns: list[ScoreColumn] = []
    friedman_tests = []
    for group, cells_by_task in groups.items():
        is_lower_better = lower_is_better.get(group.measure, _is_lower_better_by_default(group.measure, design.catalog))
        prefix = [group.measure if has_several_measures else "", group.condition]
        task_columns = [
            builder.build_column(", ".join(filter(None, [*prefix, task])) or group.measure, cells, is_lower_better)
            for task, cells in cells_by_task.items()
        ]
        columns += task_columns
        every_column_has_a_task = "" not in cells_by_task
        if len(task_columns) > 1 and every_column_has_a_task:
            heading_prefix = "".join(f"{part}, " for part in prefix if part)
            average = builder.build_average(heading_prefix, task_columns, cells_by_task)
            columns.append(average)
            if friedman_test := _run_friedman_test(task_columns, average):
                friedman_tests.append(friedman_test)
    methods = dict.fromkeys(method for column in columns for method in column.scores)
    measures = dict.fromkeys(column.measure for column in columns if not column.is_average)
    normalised = tuple(measure for measure in measures if design.catalog.task_scale(measure) == "normalised")
    return ResultsTable(tuple(methods), tuple(columns), tuple(friedman_tests), design.plan.analysis.alpha, normalised)


def format_prediction_term(model: str, condition: str) -> str:
    """Return how a prediction refers to a model under a condition, which may be empty."""
    return ".".join(quote_name(name) for name in (model, condition) if name)


def _without_task(cell: Cell, task: str) -> Cell:
    """Return the cell with the task removed from its names, so that `ours[cifar10]` becomes the family `ours`."""
    return Cell(*(name.removesuffix(f"[{task}]") for name in cell))


def _arrange_cells(design: Design) -> dict[_ColumnGroup, dict[str, dict[str, Cell]]]:
    """Return the cells of the hypotheses by group of columns, task and method. Without tasks, the task is ""."""
    comparisons = [comparison for claim in design.hypotheses for comparison in claim.comparisons]
    task_by_averaged_cell = {cell: task for comparison in comparisons for cell, task in comparison.task_by_cell.items()}
    task_by_cell = {
        cell: task_by_averaged_cell.get(cell) or design.catalog.task_of(cell.model) or ""
        for cell in collect_cells(comparisons)
    }
    cells_without_task = {cell: _without_task(cell, task) for cell, task in task_by_cell.items()}
    has_several_models = len({taskless.model for taskless in cells_without_task.values()}) > 1
    has_several_conditions = len({taskless.condition for taskless in cells_without_task.values()}) > 1
    groups: dict[_ColumnGroup, dict[str, dict[str, Cell]]] = {}
    for cell, taskless in cells_without_task.items():
        method = taskless.model if has_several_models else taskless.condition or taskless.model
        group = _ColumnGroup(
            taskless.measure, taskless.condition if has_several_models and has_several_conditions else ""
        )
        groups.setdefault(group, {}).setdefault(task_by_cell[cell], {})[method] = cell
    return groups


class _ColumnBuilder:
    """Summarises the runs of each cell, and tests which methods of a column are worse than its best."""

    def __init__(self, design: Design, measurements: Measurements, make_inspector: InspectorFactory) -> None:
        self._design = design
        self._measurements = measurements
        self._make_inspector = make_inspector
        # Under looks over examples, a cell may be scored on only part of its split.
        self._example_counts_if_stopped_early = {
            cell: looks.example_count_by_look_size[looks.latest_size]
            for cell, looks in read_scored_looks(measurements).items()
            if looks.latest_size < looks.split_size
        }
        rows = measurements.trials.select(*CELL_COLUMNS, "seed", "value").iter_rows()
        self._values = {(Cell(*names), seed): value for *names, seed, value in rows}

    def build_column(self, heading: str, cells: Mapping[str, Cell], lower_is_better: bool) -> ScoreColumn:
        """Return the column of one task, from each method's cell."""
        measure = next(iter(cells.values())).measure
        scores = {method: self._summarize(cell) for method, cell in cells.items()}
        terms = {method: format_prediction_term(cell.model, cell.condition) for method, cell in cells.items()}
        column = ScoreColumn(heading, measure, scores, lower_is_better, is_tested=False)
        return self._highlight(column, terms, set(cells.values()))

    def build_average(
        self, heading_prefix: str, columns: Sequence[ScoreColumn], cells_by_task: Mapping[str, Mapping[str, Cell]]
    ) -> ScoreColumn:
        """Return the column of averages over the tasks, for the methods that have all their runs on every task."""
        first_task, first_cells = next(iter(cells_by_task.items()))
        is_logarithmic = self._design.catalog.task_scale(columns[0].measure) == "log"
        scores, terms = {}, {}
        for method, cell in first_cells.items():
            runs_by_task = [self._get_runs(cells[method]) for cells in cells_by_task.values() if method in cells]
            all_runs = np.concatenate(runs_by_task)
            is_usable = np.isfinite(all_runs).all() and not (is_logarithmic and (all_runs <= 0).any())
            if is_usable and len(runs_by_task) == len(columns):
                if is_logarithmic:
                    mean = np.exp(np.mean([np.log(runs).mean() for runs in runs_by_task]))
                else:
                    mean = np.mean([runs.mean() for runs in runs_by_task])
                scores[method] = MethodScore(float(mean), std=None, n_runs=len(all_runs), n_missing=0)
                taskless = _without_task(cell, first_task)
                terms[method] = f"mean({format_prediction_term(taskless.model, taskless.condition)})"
        column = ScoreColumn(
            heading=heading_prefix + ("geometric mean" if is_logarithmic else "mean"),
            measure=columns[0].measure.removesuffix(f"[{first_task}]"),
            scores=scores,
            lower_is_better=columns[0].lower_is_better,
            is_tested=False,
            is_average=True,
        )
        return self._highlight(column, terms, {cell for cells in cells_by_task.values() for cell in cells.values()})

    def _get_runs(self, cell: Cell) -> FloatArray:
        """Return the cell's value for each planned seed, with NaN for a trial that is missing."""
        return np.array([self._values.get((cell, seed)) for seed in self._design.seeds_of(cell)], dtype=float)

    def _summarize(self, cell: Cell) -> MethodScore:
        planned = self._get_runs(cell)
        values = planned[np.isfinite(planned)]
        return MethodScore(
            mean=float(values.mean()) if len(values) else None,
            std=float(values.std(ddof=1)) if len(values) > 1 else None,
            n_runs=len(values),
            n_missing=len(planned) - len(values),
            n_examples=self._example_counts_if_stopped_early.get(cell),
        )

    def _highlight(self, column: ScoreColumn, terms: Mapping[str, str], cells: Collection[Cell]) -> ScoreColumn:
        """Mark the best methods of a column. `terms` says how a prediction refers to each method's entry."""
        means = {
            method: score.mean
            for method, score in column.scores.items()
            if score.mean is not None and not score.n_missing
        }
        if len(means) < 2:
            return column
        best = (min if column.lower_is_better else max)(means, key=means.__getitem__)
        highlighted = {method for method, mean in means.items() if math.isclose(mean, means[best], rel_tol=1e-12)}
        differing = self._find_differing_pairs({method: terms[method] for method in means}, column.measure, cells)
        if differing is not None:
            highlighted |= {method for method in means if {method, best} not in differing}
        scores = {
            method: dataclasses.replace(score, is_highlighted=method in highlighted)
            for method, score in column.scores.items()
        }
        return dataclasses.replace(column, scores=scores, is_tested=differing is not None)

    def _find_differing_pairs(
        self, terms: Mapping[str, str], measure: str, cells: Collection[Cell]
    ) -> list[set[str]] | None:
        """Return the pairs of methods that are shown to differ, or None if the methods cannot all be compared."""
        if len(terms) > MAX_TESTED_METHODS:
            return None
        pairs = list(itertools.combinations(terms, 2))
        plan = self._design.plan
        accepted = tuple({flaw for hypothesis in plan.hypotheses.values() for flaw in hypothesis.accept})
        hypotheses = {
            str(number): Hypothesis(predict=(f"{terms[a]} != {terms[b]}",), measure=(measure,), accept=accepted)
            for number, (a, b) in enumerate(pairs)
        }
        # The pairs are tested once, without looks. The alpha-spending function must then be the default, "pocock".
        analysis = dataclasses.replace(plan.analysis, correction="holm", looks=(), spending="pocock")
        plan_of_pairs = dataclasses.replace(plan, hypotheses=hypotheses, controls={}, show={}, analysis=analysis)
        try:
            design = resolve_design(plan_of_pairs, self._design.catalog)
        except InputError:  # For example, each method has a single run.
            return None
        if not all(cell in cells for cell in design.cells):  # A term has selected a cell from outside the column.
            return None
        # These hypotheses were written after their results existed, so they are retrospective.
        statuses = Statuses(dict.fromkeys(hypotheses, "retrospective"))
        # This holds the looks, and corrects the p-values for them and for the number of hypotheses.
        sequential_design = build_sequential_design(design, statuses)
        # Judge all pairs at a single, final look, with every check for flaws turned on.
        look = Look(self._make_inspector(design, self._measurements), ALL_CHECKS, sequential_design.looks[-1])
        judgements = look.judge(range(len(pairs)), sequential_design, statuses)
        verdicts = [judgement.verdict for judgement in judgements.values()]
        if "invalid" in verdicts:
            return None
        return [set(pair) for pair, verdict in zip(pairs, verdicts, strict=True) if verdict == "supported"]


def _run_friedman_test(task_columns: Sequence[ScoreColumn], average: ScoreColumn) -> FriedmanTest | None:
    """Test the ranks of the methods that have an average. With fewer than three, or with only ties, return None."""
    means = np.array([[column.scores[method].mean for method in average.scores] for column in task_columns])
    if len(average.scores) < 3 or not np.ptp(means, axis=1).any():
        return None
    # Imported late, because pingouin loads seaborn and takes over a second. It depends on pandas.
    import pandas as pd
    import pingouin

    (result,) = pingouin.friedman(pd.DataFrame(means)).to_dict("records")
    return FriedmanTest(average.measure, float(result["Q"]), int(result["ddof1"]), float(result["p_unc"]))
