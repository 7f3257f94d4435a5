"""Name and define the tasks of a benchmark, the averages over them, and the scales of their measures."""

from collections.abc import Iterable, Mapping

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.design import Design
from hypotest.reporting.grouping import group_by
from hypotest.spec.analysis import TaskScaleName
from hypotest.spec.formatting import InlineText, format_list

_MAX_LISTED_TASKS = 8
_STATISTIC_DEFINITIONS = {
    "mean": "The mean over each task’s runs, and then over the tasks.",
    "iqm": "The interquartile mean, which is the mean of the middle half of all runs on all tasks.",
    "improvement": "The probability that a run of the first method scores higher than a run of the second on the same "
    "task, averaged over the tasks. A tie counts as one half.",
}
_SCALE_DEFINITIONS: dict[TaskScaleName | None, str] = {
    "log": "Its natural logarithm is used, so its thresholds and results are logarithms too.",
    "normalised": "It is normalised on each task, so that the plan’s low score is 0 and its high score is 1.",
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
    """Return the models' names, with each method that is there for all tasks named once, as in `ours (on 8 tasks)`."""
    comparisons = [comparison for claim in design.hypotheses for comparison in claim.comparisons]
    task_of = {cell.model: task for comparison in comparisons for cell, task in comparison.task_of.items()}
    n_tasks = len(set(task_of.values()))

    def name_method(model: str) -> str:
        return model.replace(f"[{task_of[model]}]", "") if model in task_of else model

    names = []
    for members in group_by(models, name_method):
        has_all_tasks = len(members) == n_tasks > 1 and all(model in task_of for model in members)
        names += [f"{name_method(members[0])} (on {n_tasks:,} tasks)"] if has_all_tasks else members
    return names


def add_task_scales(
    definitions: Mapping[str, InlineText], cells: Iterable[Cell], catalog: Catalog
) -> dict[str, InlineText]:
    """Return the definitions, with a sentence added for each measure of `cells` that `task_scale` transforms."""
    extended = dict(definitions)
    for measure in dict.fromkeys(cell.measure for cell in cells):
        if sentence := _SCALE_DEFINITIONS.get(catalog.task_scale(measure)):
            extended[measure] = [definitions[measure], " ", sentence] if measure in definitions else sentence
    return extended
