"""Write the report's definitions of a benchmark's tasks and averages, and shorten its lists of models."""

from collections.abc import Iterable

from hypotest.plan.design import Design
from hypotest.reporting.grouping import group_by
from hypotest.spec.formatting import InlineText, format_list

_MAX_LISTED_TASKS = 8
_STATISTIC_DEFINITIONS = {
    "mean": "The mean over each task’s runs, and then over the tasks.",
    "iqm": "The interquartile mean, which is the mean of the middle half of all runs on all tasks.",
    "improvement": "The probability that a run of the first method scores higher than a run of the second on the same "
    "task, averaged over the tasks. A tie counts as one half.",
}


def define_benchmark_names(design: Design) -> dict[str, InlineText]:
    """Return definitions of the tasks and of the averages over them that the hypotheses use, if there are any."""
    comparisons = [comparison for claim in design.hypotheses for comparison in claim.comparisons]
    tasks = dict.fromkeys(task for comparison in comparisons for task in comparison.tasks)
    if not tasks:
        return {}
    statistics = dict.fromkeys(average.statistic for comparison in comparisons for average in comparison.task_averages)
    return {
        "tasks": f"{format_list(tasks, _MAX_LISTED_TASKS)}.",
        **{f"{statistic}()": _STATISTIC_DEFINITIONS[statistic] for statistic in statistics},
    }


def shorten_model_list(models: Iterable[str], design: Design) -> list[str]:
    """Return the models' names, abbreviated where the list has one method on every task of a benchmark.

    A benchmark has one model for each method and task, such as `ours[mnli]`. If `models` includes `ours` on all eight
    tasks, those eight names are replaced by `ours (on 8 tasks)`.
    """
    comparisons = [comparison for claim in design.hypotheses for comparison in claim.comparisons]
    cell_task_pairs = [pair for comparison in comparisons for pair in comparison.task_by_cell.items()]
    task_by_model = {cell.model: task for cell, task in cell_task_pairs}
    n_tasks = len(set(task_by_model.values()))

    def strip_task(model: str) -> str:
        return model.replace(f"[{task_by_model[model]}]", "") if model in task_by_model else model

    names = []
    for members in group_by(models, strip_task):
        has_all_tasks = n_tasks > 1 and len(members) == n_tasks and all(model in task_by_model for model in members)
        names += [f"{strip_task(members[0])} (on {n_tasks:,} tasks)"] if has_all_tasks else members
    return names
