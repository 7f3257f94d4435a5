"""Describe a comparison over a benchmark task by task, for the report's table, forest plot and performance profiles."""

from collections.abc import Iterator, Mapping

from hypotest.analysis.benchmark import to_pseudo_scores
from hypotest.analysis.pairing import evaluate_linear
from hypotest.analysis.results import BenchmarkResult, MethodScores, TaskResult
from hypotest.analysis.trial_lookup import MissingTrialsError, TrialLookup
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.stats.differences import FloatArray
from hypotest.stats.half_width import HalfWidth
from hypotest.stats.samples import summarize_independent, summarize_paired


def build_benchmark_result(comparison: Comparison, lookup: TrialLookup) -> BenchmarkResult | None:
    """Return the results on each task, or None if the comparison is not over tasks.

    If a trial is missing or not finite, the result's `tasks` and `methods` are empty.
    """
    design = lookup.design
    # The plan says whether the claim is about new tasks or about these alone. The result stores that as `rule`.
    sampled_or_fixed = design.plan.analysis.tasks
    if not comparison.tasks or not sampled_or_fixed:
        return None
    # The functions that average over tasks: "mean", "iqm" (interquartile mean) or "improvement".
    statistics = tuple(dict.fromkeys(average.statistic for average in comparison.task_averages))
    scale = design.catalog.task_scale(comparison.cells[0].measure)
    values: dict[Cell, FloatArray] = {}
    try:
        for group in comparison.run_groups:
            values |= lookup.values_by_seed(group.cells, group.seeds)
    except MissingTrialsError:
        return BenchmarkResult(rule=sampled_or_fixed, statistics=statistics, scale=scale, n_tasks=len(comparison.tasks))
    # For `improvement()`, pseudo-scores are values whose mean on a task is its probability of improvement. The
    # interquartile mean pools all tasks and has no value for one task, so each task shows its difference in means.
    values_to_compare = values if "iqm" in statistics else to_pseudo_scores(comparison, values)
    return BenchmarkResult(
        rule=sampled_or_fixed,
        statistics=statistics,
        scale=scale,
        n_tasks=len(comparison.tasks),
        tasks=tuple(_task_results(comparison, values_to_compare)),
        methods=tuple(_method_scores(comparison, values)),
    )


def _task_results(comparison: Comparison, values: dict[Cell, FloatArray]) -> Iterator[TaskResult]:
    """Yield each task's difference, with Welch's 95% confidence interval over its runs."""
    weights_by_task: dict[str, list[dict[Cell, float]]] = {task: [] for task in comparison.tasks}
    for group in comparison.run_groups:
        # A run group normally belongs to one task. Under `tasks: fixed` with only a few tasks, it spans all of them.
        for task in dict.fromkeys(comparison.task_by_cell[cell] for cell in group.cells):
            # The weights include a factor of 1 / number of tasks from the average, which is undone here.
            weights = group.difference.weights.items()
            weights_by_task[task].append(
                {
                    cell: weight * len(comparison.tasks)
                    for cell, weight in weights
                    if comparison.task_by_cell[cell] == task
                }
            )
    for task, weights_of_run_groups in weights_by_task.items():
        samples = [
            summarize_paired(evaluate_linear(LinearCombination(task, weights), values))
            for weights in weights_of_run_groups
        ]
        # `means` has one entry for each simulated study in a power analysis. Here it is a single number.
        estimate = comparison.difference.constant + float(sum(sample.means for sample in samples))
        n_runs = max(sample.n for sample in samples)
        if n_runs == 1:
            yield TaskResult(name=task, estimate=estimate, n_runs=n_runs)
            continue
        sample = summarize_independent(samples)
        half_width = float(HalfWidth(sample).at_level(0.025))  # 2.5% in each tail gives a 95% interval.
        yield TaskResult(
            name=task,
            estimate=estimate,
            n_runs=sample.n,
            standard_error=float(sample.standard_errors),
            ci=(estimate - half_width, estimate + half_width),
        )


def _method_scores(comparison: Comparison, values: Mapping[Cell, FloatArray]) -> Iterator[MethodScores]:
    """Yield the score of every run on every task, for each method in the comparison.

    A method is what the cells have in common apart from their task: `ours[pong]` and `ours[qbert]` belong to `ours`.
    """
    cells_by_method: dict[tuple[str, str, str], dict[str, Cell]] = {}
    for cell, task in comparison.task_by_cell.items():
        model, condition, measure = (name.replace(f"[{task}]", "") for name in cell)
        cells_by_method.setdefault((model, condition, measure), {})[task] = cell
    for (model, condition, measure), cells in cells_by_method.items():
        if len(cells) == len(comparison.tasks):
            yield MethodScores(
                label=".".join(filter(None, (model, condition))),
                measure=measure,
                scores=tuple(tuple(values[cells[task]].tolist()) for task in comparison.tasks),
            )
