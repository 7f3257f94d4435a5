"""List the differences between two versions of a plan, for error messages and for a report's amendments."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from hypotest.plan.schema import Plan
from hypotest.registration.entries import PlanVersion
from hypotest.registration.inputs import MISSING, InputChange
from hypotest.spec.errors import KeyPath
from hypotest.spec.options import HashableArguments, to_plan_dict


@dataclass(frozen=True)
class PlanChange:
    """One changed value in a plan.

    Attributes:
        where: The keys that lead to the value.
        before: The old value as text, or None if the value was added.
        after: The new value as text, or None if the value was removed.
    """

    where: KeyPath
    before: str | None
    after: str | None

    @property
    def dotted_path(self) -> str:
        return ".".join(map(str, self.where))

    def __str__(self) -> str:
        if self.before is None:
            return f"{self.dotted_path}: added {self.after}"
        if self.after is None:
            return f"{self.dotted_path}: removed"
        return f"{self.dotted_path}: {self.before} -> {self.after}"


def diff_plans(before: Plan, after: Plan) -> list[PlanChange]:
    """Return the differences between two plans."""
    # A table's `text` option lists the columns that its `where` filter compares as text, not as numbers. Locks of
    # format 1 did not store this option, so it is ignored if the earlier plan lacks it.
    if before.table and after.table and before.table.text is None:
        after = replace(after, table=replace(after.table, text=None))
    return list(_diff_values(_plan_as_written(before), _plan_as_written(after), where=()))


def diff_options(before: Any, after: Any) -> list[PlanChange]:
    """Return the differences between two options objects, such as two models or two conditions."""
    return list(_diff_values(to_plan_dict(before), to_plan_dict(after), where=()))


def diff_versions(before: PlanVersion, after: PlanVersion) -> list[PlanChange]:
    """Return the changes to the plan and to its inputs.

    If there are none, return the changes to the networks' layers, which an update of a library can cause.
    """
    input_changes = list(map(describe_input_change, after.input_changes))
    layer_changes = [
        *_diff_values(before.norm_layers_by_model, after.norm_layers_by_model, where=("norm layers",)),
        *_diff_values(_modules_by_name(before), _modules_by_name(after), where=("layers",)),
    ]
    return [*diff_plans(before.plan, after.plan), *input_changes] or layer_changes


def _modules_by_name(version: PlanVersion) -> dict[str, dict[str, Any]]:
    modules_by_model = version.modules_by_model
    return {
        model: {module.name: to_plan_dict(module) for module in modules} for model, modules in modules_by_model.items()
    }


def describe_input_change(change: InputChange) -> PlanChange:
    """Return a changed input as a `PlanChange`. Hashes are shortened, and package versions are shown in full."""
    shown_length = None if change.kind == "package" else 12
    # `MISSING` stands in for the hash of an absent file, program or package, so that it is shown as added or removed.
    before, after = (None if digest == MISSING else digest[:shown_length] for digest in (change.before, change.after))
    # An input has no keys in the plan, so its description takes the place of the key path.
    return PlanChange(where=(change.label,), before=before, after=after)


def format_flow_style(value: Any) -> str:
    """Format a plain value on one line in YAML's flow style, leaving out the options that are not set."""
    if isinstance(value, HashableArguments):
        return value.canonical_json
    if isinstance(value, dict):
        pairs = [f"{key}: {format_flow_style(item)}" for key, item in value.items() if item not in (None, (), {})]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, tuple | list):
        is_single_string = len(value) == 1 and isinstance(value[0], str)
        return format_flow_style(value[0]) if is_single_string else "[" + ", ".join(map(format_flow_style, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _plan_as_written(plan: Plan) -> dict[str, Any]:
    """Return the plan as nested dicts in the layout of its YAML file, so that changes have the paths users know."""
    values = to_plan_dict(plan)
    values["models"] |= values.pop("listed")  # The models whose results come from a table or a command.
    # A `Plan` holds commands and their result files in separate fields, but the file has them under each model.
    for name, command in values.pop("commands").items():
        values["models"][name] |= command | {"results": values["results"][name]}
    del values["results"]
    values["measures"] |= values.pop("columns")  # The measures that are read from a table's columns.
    return values


def _diff_values(before: Any, after: Any, where: KeyPath) -> Iterator[PlanChange]:
    # The exact type check excludes `HashableArguments`, the dict subclass that holds the arguments of a user's
    # function. Those are compared as a whole.
    if type(before) is dict and type(after) is dict:
        for key in before | after:
            yield from _diff_values(before.get(key), after.get(key), (*where, key))
    elif before != after:
        old_text, new_text = (None if value in (None, ()) else format_flow_style(value) for value in (before, after))
        yield PlanChange(where, old_text, new_text)
