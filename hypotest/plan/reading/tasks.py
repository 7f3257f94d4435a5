"""Fill in the defaults of a plan whose table has tasks, and check the options that need tasks.

A task is a data set or environment of a benchmark, on which each model is trained anew.
"""

from typing import Any

from hypotest.plan.patterns import capture_names
from hypotest.plan.schema import Plan
from hypotest.spec.errors import InputError
from hypotest.spec.format_history import features_of
from hypotest.spec.formatting import strip_sweep_label

_COLUMN_ROLES_BESIDES_TASK = ("model", "condition", "measure", "seed", "example", "cluster", "value")


def fill_task_defaults(values: dict[str, Any], format: int) -> dict[str, Any]:
    """Return a plan's top-level mapping with the defaults of `table.task` and `analysis.tasks` written out.

    Sections that are malformed are left for their own readers to report.
    """
    table = {"path": values["table"]} if isinstance(values.get("table"), str) else values.get("table")
    analysis = values.get("analysis") or {}
    if not isinstance(table, dict) or not isinstance(analysis, dict):
        return values
    # In plans that were locked before format 3 of hypotest's files, the placeholder {task} does not give the task.
    has_task_placeholder = features_of(format).has_task_placeholder
    if has_task_placeholder and not table.get("task") and _reads_task_from_placeholder(table, values.get("measures")):
        table = table | {"task": "task"}
    if not table.get("task"):
        return values
    return values | {"table": table, "analysis": analysis | {"tasks": analysis.get("tasks") or "sampled"}}


def _reads_task_from_placeholder(table: dict[str, Any], measures: Any) -> bool:
    """Return whether the plan reads the tasks with the placeholder {task}, from headers, paths or sheet names.

    The placeholder of a path or a sheet does not count if the plan has another use for it, as in
    `example: "{task}/{id}"` or `where: {task: gsm8k}`.
    """
    if "{task}" in str(measures):  # A measure takes the task from the headers, as in `column: "acc_{task}"`.
        return True
    placeholder_names = capture_names(f"{table.get('path')}/{table.get('sheet')}")
    if "task" not in placeholder_names:
        return False
    has_other_role = any(
        table.get(role) == "task" or "{task}" in str(table.get(role)) for role in _COLUMN_ROLES_BESIDES_TASK
    )
    filters = table.get("where")
    selects_one_task = isinstance(filters, dict) and isinstance(filters.get("task"), str | int | float)
    return not (has_other_role or selects_one_task)


def reject_task_scales_without_tasks(plan: Plan) -> None:
    """Raise `InputError` if a measure has a `task_scale`, but the plan has no tasks.

    That option makes a measure's values comparable between tasks, for example by taking their logarithm.
    """
    if plan.analysis.tasks:
        return
    for name, measure in (*plan.measures.items(), *plan.table_measures.items()):
        if getattr(measure, "task_scale", None):
            raise InputError(
                f'measure "{name}" has a "task_scale", but the plan has no tasks.',
                'In a table, name their column with "task". Otherwise add "analysis: {tasks: sampled}", which declares '
                'the members of a family to be tasks. Or remove "task_scale".',
                code="task_scale_without_tasks",
            ).at("measures", strip_sweep_label(name), "task_scale")
