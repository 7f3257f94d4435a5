"""Resolve comparisons over the tasks of a benchmark, such as `mean(ours) > mean(base)` over 26 games.

Here `ours` is a family with one member per game, such as `ours[pong]`. If a plan sets `analysis.tasks`, each member of
a family inside `mean()`, `sum()`, `iqm()` (the interquartile mean) or `improvement()` (the probability of improvement)
counts as a task. Such a comparison is split into one run group for each model on each task. Each group holds its part
of the difference, and the analysis combines the parts as `tasks: sampled` or `tasks: fixed` requires.

Each use of one of those four functions is called an average here, and is listed in `Comparison.task_averages`. Its
`statistic` is "mean", "iqm" or "improvement". A sum is a multiple of the mean, so it counts as "mean".

The error messages start with a verb. The caller puts the entry's name in front, as in `hypothesis "gain" compares...`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.comparisons import Comparison, LinearCombination
from hypotest.plan.predictions.seeds import assign_seeds, resolve_shared_seeds
from hypotest.spec.analysis import MIN_FIXED_TASKS, AnalysisOptions
from hypotest.spec.errors import InputError, SourceExcerpt
from hypotest.spec.formatting import format_count, format_list


def split_by_task(
    comparison: Comparison, analysis: AnalysisOptions, catalog: Catalog, quote: SourceExcerpt
) -> Comparison:
    """Return a comparison over tasks with its run groups and seeds filled in.

    `quote` is the excerpt of the prediction that error messages show.
    """
    _check_same_tasks(comparison, quote)
    _check_statistics(comparison, analysis, quote)
    if analysis.tasks == "fixed" and len(comparison.tasks) < MIN_FIXED_TASKS:
        # There are too few tasks to treat each as a separate sample. The result is an ordinary comparison, in which
        # each seed's mean over the tasks is one observation.
        return assign_seeds(comparison, analysis, catalog, quote)
    groups = tuple(
        group for task in comparison.tasks for group in _run_groups_of_task(comparison, task, analysis, catalog, quote)
    )
    # The comparison gets the seeds of its smallest group. A group with a single run is treated as a constant, so it
    # is chosen only if every group has a single run.
    fewest_seeds = min((group.seeds for group in groups), key=lambda seeds: (len(seeds) == 1, len(seeds)))
    # `independent_groups` is the field behind `Comparison.run_groups`, and `task_rule` is "sampled" or "fixed".
    return replace(comparison, seeds=fewest_seeds, independent_groups=groups, task_rule=analysis.tasks)


def check_testable_over_tasks(comparison: Comparison, analysis: AnalysisOptions, catalog: Catalog) -> None:
    """Check that a hypothesis's comparison has enough tasks (`tasks: sampled`) or enough seeds (`tasks: fixed`)."""
    if comparison.is_over_sampled_tasks:
        if len(comparison.tasks) < 2:
            raise InputError(
                "makes a claim about new tasks, which needs results on at least two tasks, but it has only one.",
                'Add tasks, or write "analysis: {tasks: fixed}" for a claim about this task alone.',
                code="too_few_tasks",
            )
        return
    for group in comparison.run_groups:
        model = group.cells[0].model
        # A model that is one finished checkpoint does not vary between seeds. It counts as a constant, provided that
        # another model in the comparison has several seeds.
        is_constant_reference = catalog.is_single_network(model) and comparison.max_seeds > 1
        if len(group.seeds) < 2 and not is_constant_reference:
            raise InputError(
                f'has a single run of model "{model}", but "tasks: fixed" needs at least two seeds on every task.',
                'Run more seeds, or write "analysis: {tasks: sampled}", which needs only one.',
                code="single_run",
            )
    seed_counts = {cell: len(group.seeds) for group in comparison.run_groups for cell in group.cells}
    for average in comparison.task_averages:
        if average.statistic == "iqm" and len({seed_counts[cell] for cell in average.cells}) > 1:
            raise InputError(
                "takes the interquartile mean of tasks with different numbers of runs, which would weigh them "
                "unequally.",
                "Give every task the same number of runs, or use mean().",
                code="unequal_runs_per_task",
            )
        if (
            average.statistic != "mean"
            and analysis.examples == "sampled"
            and any(map(catalog.has_blocks, average.cells))  # The trials have results for blocks of examples.
        ):
            raise InputError(
                f'uses {average.statistic}() under "tasks: fixed", which cannot allow for the choice of test examples.',
                'Add "examples: fixed" under "analysis" for a claim about these test sets, or use mean().',
                code="statistic_needs_fixed_examples",
            )


def _run_groups_of_task(
    comparison: Comparison, task: str, analysis: AnalysisOptions, catalog: Catalog, quote: SourceExcerpt
) -> Iterator[Comparison]:
    """Yield the run groups of one task, each as a `Comparison` that holds that group's part of the difference.

    The difference's constant is divided equally among the tasks. The first group of each task gets that task's share.
    """
    weights = {
        cell: weight for cell, weight in comparison.difference.weights.items() if comparison.task_by_cell[cell] == task
    }
    if analysis.paired:
        # Cells with the same key form one group. A derived model belongs to the group of its origin, which is the
        # last of its chain of base models.
        keys: dict[Cell, Hashable] = {cell: catalog.model_and_bases(cell.model)[-1] for cell in weights}
    else:
        keys = catalog.run_group_keys(weights)
    weights_by_key: dict[Hashable, dict[Cell, float]] = defaultdict(dict)
    for cell, key in keys.items():
        weights_by_key[key][cell] = weights[cell]
    constant = comparison.difference.constant / len(comparison.tasks)
    for group_weights in weights_by_key.values():
        # Unless runs are unpaired, all models of a task need the same seeds, so that a missing run is noticed.
        cells_with_same_seeds = list(weights if analysis.paired else group_weights)
        yield replace(
            comparison,
            left=LinearCombination(comparison.left.label, group_weights, constant),
            right=LinearCombination(comparison.right.label),
            seeds=resolve_shared_seeds(cells_with_same_seeds, analysis, catalog, quote),
            task=task,
        )
        constant = 0.0


def _check_same_tasks(comparison: Comparison, quote: SourceExcerpt) -> None:
    """Check that every term of the comparison is part of an average, and that all averages cover the same tasks."""
    # An argument is what stands in the brackets, such as `ours` in `mean(ours)`. It maps each task to its cells.
    arguments = [argument for average in comparison.task_averages for argument in average.arguments]
    for argument in arguments:
        unshared_tasks = sorted(argument.keys() ^ set(comparison.tasks))
        if unshared_tasks:
            raise InputError(
                f"compares averages over different tasks. Only one of them has {format_list(unshared_tasks, 8)}.",
                "Give every model a result on every task, or leave those tasks out for all models.",
                code="different_tasks",
                quote=quote,
            )
    tasks_by_cell: dict[Cell, set[str]] = {cell: set() for cell in comparison.cells}
    for argument in arguments:
        for task, cells in argument.items():
            for cell in cells:
                tasks_by_cell[cell].add(task)
    for cell, tasks in tasks_by_cell.items():
        if len(tasks) != 1:
            raise InputError(
                f"combines an average over tasks with {cell}, which does not belong to exactly one of those tasks.",
                "Compare an average over tasks with another average over the same tasks, or with a number.",
                code="term_outside_tasks",
                quote=quote,
            )


def _check_statistics(comparison: Comparison, analysis: AnalysisOptions, quote: SourceExcerpt) -> None:
    """Check that `iqm()` and `improvement()` are used only in ways for which there is a test."""
    use_counts_by_cell = Counter(cell for average in comparison.task_averages for cell in average.cells)
    for average in comparison.task_averages:
        if average.statistic == "mean":
            continue
        if average.statistic == "iqm" and analysis.tasks == "sampled":
            raise InputError(
                "uses iqm(), which pools the runs of all tasks and so is a claim about these tasks only.",
                'Add "analysis: {tasks: fixed}", or use mean() or improvement() for a claim about new tasks.',
                code="iqm_needs_fixed_tasks",
                quote=quote,
            )
        if analysis.tasks == "fixed" and len(comparison.tasks) < MIN_FIXED_TASKS:
            raise InputError(
                f"uses {average.statistic}() on {format_count(len(comparison.tasks), 'task')}, but "
                f'"tasks: fixed" needs at least {MIN_FIXED_TASKS} for it.',
                "Use mean(), or add tasks.",
                code="too_few_tasks",
                quote=quote,
            )
        if any(use_counts_by_cell[cell] > 1 for cell in average.cells):
            raise InputError(
                f"uses the same runs twice in one comparison, which is not possible with {average.statistic}().",
                "Name each model once in the comparison.",
                code="runs_used_twice",
                quote=quote,
            )
