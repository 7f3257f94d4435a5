"""Combine the runs on a benchmark's tasks, for a comparison such as `mean(ours) > mean(base)`.

Here `ours` and `base` are two methods, each of which has its own runs on every task. The runs of one method on one task
form a run group (see `plan.predictions.tasks`). Under `tasks: sampled`, the groups are reduced to one difference per
task, and the test treats each task as one observation. Under `tasks: fixed`, each group is an independent sample, and
`stats.tasks` adds up their variances.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.stats import tasks as task_statistics
from hypotest.stats.differences import Differences, FloatArray
from hypotest.stats.samples import SampleSummary, summarize_paired
from hypotest.trials.measurements import TRIAL_COLUMNS, Measurements


def apply_log_scales(measurements: Measurements, catalog: Catalog) -> Measurements:
    """Return the measurements with the logarithm taken of every measure that has `task_scale: log`."""
    logged_measures = [measure for measure in catalog.measures if catalog.task_scale(measure) == "log"]
    if not logged_measures:
        return measurements
    is_logged = pl.col("measure").is_in(logged_measures)
    value = pl.col("value")
    trials = measurements.trials.with_columns(value=pl.when(is_logged).then(value.log()).otherwise(value))
    block_sums = measurements.block_sums
    if block_sums is not None:
        # The logarithm is linearised around the trial's value v (the delta method), so an example's score x becomes
        # log(v) + (x - v) / v. The expression below is the sum of that over the `size` examples of a block.
        trial_value = pl.col("trial_value")
        linearised = value / trial_value + pl.col("size") * (trial_value.log() - 1)
        block_sums = (
            block_sums.join(measurements.trials.rename({"value": "trial_value"}), on=TRIAL_COLUMNS, how="left")
            .with_columns(value=pl.when(is_logged).then(linearised).otherwise(value))
            .drop("trial_value")
        )
    return dataclasses.replace(measurements, trials=trials, block_sums=block_sums)


def to_pseudo_scores(comparison: Comparison, values: Mapping[Cell, FloatArray]) -> dict[Cell, FloatArray]:
    """Return each cell's values, with those inside `iqm()` or `improvement()` replaced by their pseudo-scores.

    These functions give the interquartile mean and the probability of improvement, which are not linear in the runs'
    scores. A pseudo-score is a number for each run, chosen so that the statistic is the plain mean of these numbers.
    The comparison can then be evaluated as a weighted sum of its cells, like any other.
    """
    scores = dict(values)
    task_by_cell = comparison.task_by_cell
    # `values` may not cover every task, because under the sign test a task is dropped if one of its runs diverged.
    measured_tasks = dict.fromkeys(task_by_cell[cell] for cell in values if cell in task_by_cell)
    # Each "average" is one call in the prediction, such as `iqm(ours)` or `improvement(ours, base)`. Each of its
    # `arguments` maps the name of a task to the cells that the argument stands for on that task.
    for average in comparison.task_averages:
        # `cells[i][j]` is the cell of argument i on task j. For these two functions, there is exactly one.
        cells = [[argument[task][0] for task in measured_tasks] for argument in average.arguments]
        if average.statistic == "iqm":
            scores.update(
                zip(
                    cells[0],
                    task_statistics.interquartile_pseudo_scores([values[cell] for cell in cells[0]]),
                    strict=True,
                )
            )
        elif average.statistic == "improvement":
            for first, second in zip(*cells, strict=True):
                scores[first], scores[second] = task_statistics.improvement_pseudo_scores(values[first], values[second])
    return scores


def differences_by_task(comparison: Comparison, group_differences: Sequence[Differences]) -> Differences:
    """Return each task's difference, averaged over its runs. Their mean is the comparison's estimate."""
    n_tasks = len(comparison.tasks)
    contributions: dict[str | None, list[float]] = defaultdict(list)
    for group, differences in zip(comparison.run_groups, group_differences, strict=True):
        contributions[group.task].append(differences.mean)
    # The weights of `mean()` have divided each group's values by the number of tasks, so that is undone here.
    values = np.array([n_tasks * math.fsum(means) for means in contributions.values()])
    # Differences count as equal if they agree to within the round-off error, which is the size of the numbers that were
    # subtracted times their relative precision. The finest precision of any group is used.
    magnitude = n_tasks * max(differences.max_magnitude for differences in group_differences)
    relative_precision = min(differences.round_off for differences in group_differences)
    return Differences(values, max_magnitude=magnitude, round_off=relative_precision)


def side_by_task(comparison: Comparison, side: LinearCombination, cell_means: Mapping[Cell, float]) -> FloatArray:
    """Return one side's value on each task, omitting the tasks that were dropped because a run diverged."""
    totals = {group.task: 0.0 for group in comparison.run_groups}
    for cell, weight in side.weights.items():
        if cell in cell_means:
            totals[comparison.task_by_cell[cell]] += weight * cell_means[cell]
    return np.array([side.constant + len(comparison.tasks) * total for total in totals.values()])


class FixedTasks(NamedTuple):
    """The run groups of a comparison under `tasks: fixed`. `summarize` combines them into one estimate.

    Attributes:
        method_index_by_group: In `mean(ours) > mean(base)`, this is 0 for the groups of `ours` and 1 for those of
            `base`.
        seeds: The seeds of each group.
        min_standard_error: A lower limit for the standard error. It is needed for `improvement()`, whose estimated
            error is zero if one method wins every pair of runs, and is otherwise 0.
    """

    method_index_by_group: tuple[int, ...]
    seeds: tuple[tuple[int, ...], ...]
    min_standard_error: float

    @classmethod
    def from_comparison(cls, comparison: Comparison) -> "FixedTasks":
        groups = comparison.run_groups
        arguments = [argument for average in comparison.task_averages for argument in average.arguments]
        # An argument such as `ours - base` holds several methods, which have the same order on every task.
        method_numbers: dict[tuple[int, int], int] = {}
        method_of = {}
        for argument_index, argument in enumerate(arguments):
            for cells in argument.values():
                for position, cell in enumerate(cells):
                    method_of[cell] = method_numbers.setdefault((argument_index, position), len(method_numbers))
        n_runs = {cell: len(group.seeds) for group in groups for cell in group.cells}
        min_standard_error = 0.0
        for average in comparison.task_averages:
            if average.statistic == "improvement":
                n_pairs = math.prod(
                    min(n_runs[cell] for (cell,) in argument.values()) for argument in average.arguments
                )
                weight = abs(comparison.difference.weights[average.cells[0]])
                # The limit is the standard error that results if one method wins all pairs of runs but one.
                min_standard_error = max(
                    min_standard_error, weight * task_statistics.smallest_improvement_error(n_pairs)
                )
        return cls(
            method_index_by_group=tuple(method_of[group.cells[0]] for group in groups),
            seeds=tuple(group.seeds for group in groups),
            min_standard_error=min_standard_error,
        )

    def summarize(
        self, values: Sequence[FloatArray], positions: Sequence[NDArray[np.intp] | slice], tolerance: float
    ) -> SampleSummary:
        """Return the estimate and its standard error.

        Args:
            values: For each run group, its contribution to the difference in each of the selected seeds.
            positions: For each run group, the positions of the selected seeds among all of its seeds.
            tolerance: The round-off within which values are equal.
        """
        values_by_method: dict[int, list[dict[int, float]]] = defaultdict(list)
        for method, seeds, group_values, selected in zip(
            self.method_index_by_group, self.seeds, values, positions, strict=True
        ):
            if len(group_values) > 1:  # A group with a single run is treated as having no variance.
                values_by_method[method].append(dict(zip(np.array(seeds)[selected], group_values, strict=True)))
        totals_by_seed = []
        for values_by_task in values_by_method.values():
            # A method's results on different tasks are correlated if one network was scored on all of them. The
            # variance of each seed's total over the tasks includes any such correlation.
            shared_seeds = sorted(set.intersection(*(set(value_by_seed) for value_by_seed in values_by_task)))
            if len(shared_seeds) > 1:
                totals_by_seed.append(
                    np.array(
                        [math.fsum(value_by_seed[seed] for value_by_seed in values_by_task) for seed in shared_seeds]
                    )
                )
        summaries = [summarize_paired(group_values, tolerance) for group_values in values]
        return task_statistics.summarize_fixed_tasks(summaries, totals_by_seed, self.min_standard_error)
