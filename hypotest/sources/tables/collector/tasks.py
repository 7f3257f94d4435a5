"""Turn each method of a table with a `task` column into a family of models, one for each task.

A *method* is a name in the table's model column. The rows of the method `ours` on the task `cifar10` belong to the
model `ours[cifar10]`. The part in brackets is the name's *label*, so here `get_member_label` gives a model's task, and
`strip_sweep_label` gives its method. This module also decides which tasks every method must have.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import polars as pl

from hypotest.plan.names import get_member_label, member_name, natural_sort_key
from hypotest.plan.predictions.mentions import find_mentioned_names
from hypotest.plan.schema import Plan
from hypotest.sources.tables.catalog import models_on_tasks
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet, normalize_text
from hypotest.spec.formatting import format_count, format_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.tables import has_word, is_task_column

_MAX_EXAMPLES_THAT_MAY_BE_TASKS = 200


class BenchmarkModels(NamedTuple):
    """The models that a table with tasks must hold, and notes on the tasks that were left out."""

    models: list[str]
    notes: list[Note]


def name_models_by_task(sheet: Sheet, rows: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Replace the method in the column "model" by `method[task]`. A row that lacks either gets an empty name.

    The new column "lacks_task" marks the rows that have a method but no task.
    """
    plan_methods = set(map(normalize_text, _methods_in_plan(plan)))
    for method in rows["model"].unique(maintain_order=True):
        name_without_label = strip_sweep_label(method)
        if name_without_label != method and normalize_text(name_without_label) in plan_methods:
            raise sheet.error_at_line(
                rows.filter(model=method)[LINE_COLUMN][0],
                f'the model "{method}" has a label in square brackets, but when the option "task" is set, the '
                "brackets are reserved for the name of the task.",
                'Name the models without square brackets, as in model: "{method}_{size}".',
                code="label_beside_task",
            )
    task = pl.col("task").fill_null("")
    has_both = (pl.col("model") != "") & (task != "")
    return rows.with_columns(
        lacks_task=(pl.col("model") != "") & (task == ""),
        model=pl.when(has_both).then(pl.format("{}[{}]", "model", task)).otherwise(pl.lit("")),
    )


def model_names_for_listed_tasks(plan: Plan) -> set[str]:
    """Return the name `method[task]` for each of the plan's methods and each task that `table.tasks` lists.

    If the plan names no method, the default name "model" is used.
    """
    tasks = plan.table.tasks if plan.table else ()
    return {member_name(method, task) for method in _methods_in_plan(plan) or {"model"} for task in tasks}


def find_benchmark_models(sheet: Sheet, rows: pl.DataFrame, plan: Plan) -> BenchmarkModels:
    """Return every method on every task, so that a task that one method lacks shows as missing.

    Unless the plan lists the tasks, they are all those on which the table has any of the plan's methods.
    """
    assert plan.table
    table_models = sorted(rows["model"].unique(), key=natural_sort_key)
    table_methods = list(dict.fromkeys(map(strip_sweep_label, table_models)))
    used_methods = _methods_in_plan(plan).intersection(table_methods) or set(table_methods)
    table_tasks = set(map(get_member_label, table_models))
    summary_names = _find_summary_names(table_tasks)
    tasks = list(plan.table.tasks)
    # A plan lists its tasks either under `table.tasks`, or by giving all of its models names such as `ours[cifar10]`.
    if not plan.lists_tasks:
        used_models = [model for model in table_models if strip_sweep_label(model) in used_methods]
        used_models = [model for model in used_models if get_member_label(model) not in summary_names]
        _reject_possible_averages(sheet, rows, used_models)
        tasks = sorted(set(map(get_member_label, used_models)), key=natural_sort_key)
    # This gives `method[task]` for each method and task. A listed model that already names its task is kept as it is.
    models = models_on_tasks(list(plan.table_models) or table_methods, tasks)

    left_out_tasks = table_tasks - set(map(get_member_label, models))
    notes = []
    if left_out_tasks & summary_names:
        names = format_list(f'"{name}"' for name in sorted(left_out_tasks & summary_names))
        notes.append(Note("summary_tasks_dropped", f"These seem to summarise the tasks, and were left out: {names}."))
    if left_out_tasks - summary_names:
        reason = "that the plan does not list" if plan.lists_tasks else "for which the plan's models have no rows"
        count = format_count(len(left_out_tasks - summary_names), "task")
        notes.append(Note("unused_tasks", f"The table also has {count} {reason}. Those results were not used."))
    return BenchmarkModels(models, notes)


def tasks_as_examples_notes(rows: pl.DataFrame, plan: Plan) -> Iterator[Note]:
    """Yield a note if the examples seem to be data sets with several runs each, for which `task` has more power."""
    table = plan.table
    # `table.example` names the column that identifies the examples, as in `dataset` or `{dataset}`.
    if not table or table.task or not table.example:
        return
    header_suggests_tasks = is_task_column(table.example.strip("{}"))
    if not header_suggests_tasks:
        return
    if rows["seed"].n_unique() > 1 and rows["example"].n_unique() <= _MAX_EXAMPLES_THAT_MAY_BE_TASKS:
        yield Note(
            "examples_may_be_tasks",
            f'"example: {table.example}" treats each seed as one trained model that is scored on all the examples. If '
            f'the models were trained anew on each, write "task: {table.example}" instead, and compare them as in '
            '"mean(ours) > mean(base)". That usually needs far fewer seeds.',
        )


def _methods_in_plan(plan: Plan) -> set[str]:
    """Return the names in the plan that may be methods. A term without a `model.` prefix may also be a condition."""
    mentioned = find_mentioned_names(plan)
    return set(map(strip_sweep_label, (*plan.table_models, *mentioned.models, *mentioned.terms_without_model)))


def _find_summary_names(tasks: Collection[str]) -> set[str]:
    """Return the names such as "Average". Names such as "std" and "max" count only beside an average."""
    averages = set(filter(numerals.is_average_label, tasks))
    return averages | set(filter(numerals.is_summary_label, tasks)) if averages else set()


def _reject_possible_averages(sheet: Sheet, rows: pl.DataFrame, models: Collection[str]) -> None:
    """Raise an error for a task with a name such as "GLUE avg", which may or may not be an average of the others."""
    for model in models:
        if has_word(get_member_label(model), r"avg|averages?|geomean|mean|median|overall"):
            raise sheet.error_at_line(
                rows.filter(model=model)[LINE_COLUMN][0],
                f'the task "{get_member_label(model)}" may be a summary of the other tasks, '
                "which would then count twice.",
                'List the real tasks as "tasks" under "table", or leave this one out with "where".',
                code="task_may_be_summary",
            )
