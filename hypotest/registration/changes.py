"""List the differences between two versions of a plan, for error messages and for a report's amendments."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from hypotest.plan.schema import Plan
from hypotest.registration.entries import Version
from hypotest.registration.inputs import MISSING, InputChange
from hypotest.spec.errors import Where
from hypotest.spec.options import Arguments, as_written


@dataclass(frozen=True)
class Change:
    """One changed value in a plan.

    Attributes:
        where: The keys that lead to the value.
        before: The old value as text, or None if the value was added.
        after: The new value as text, or None if the value was removed.
    """

    where: Where
    before: str | None
    after: str | None

    @property
    def place(self) -> str:
        return ".".join(map(str, self.where))

    def __str__(self) -> str:
        if self.before is None:
            return f"{self.place}: added {self.after}"
        return f"{self.place}: removed" if self.after is None else f"{self.place}: {self.before} -> {self.after}"


def changes(before: Plan, after: Plan) -> list[Change]:
    """Return the differences between two plans."""
    if before.table and after.table and before.table.text is None:  # Locks of format 1 did not store quotations.
        after = replace(after, table=replace(after.table, text=None))
    return list(_diff_values(_plan_as_written(before), _plan_as_written(after), ()))


def differences(before: Any, after: Any) -> list[Change]:
    """Return the differences between two options objects, such as two models or two conditions."""
    return list(_diff_values(as_written(before), as_written(after), ()))


def version_changes(before: Version, after: Version) -> list[Change]:
    """Return the changes to the plan and to its inputs.

    If there are none, return the changes to the networks' layers, which an update of a library can cause.
    """
    input_changes = list(map(input_change, after.input_changes))
    layer_changes = [
        *_diff_values(before.layers, after.layers, ("norm layers",)),
        *_diff_values(_parts_by_name(before), _parts_by_name(after), ("layers",)),
    ]
    return [*changes(before.plan, after.plan), *input_changes] or layer_changes


def _parts_by_name(version: Version) -> dict[str, dict[str, Any]]:
    return {model: {part.name: as_written(part) for part in parts} for model, parts in version.parts.items()}


def input_change(change: InputChange) -> Change:
    """Return a changed input as a `PlanChange`. Hashes are shortened, and package versions are shown in full."""
    length = None if change.kind == "package" else 12
    before, after = (None if digest == MISSING else digest[:length] for digest in (change.before, change.after))
    return Change((change.label,), before, after)


def flow(value: Any) -> str:
    """Format a plain value on one line in YAML's flow style, leaving out the options that are not set."""
    if isinstance(value, Arguments):
        return value.text
    if isinstance(value, dict):
        pairs = [f"{key}: {flow(item)}" for key, item in value.items() if item not in (None, (), {})]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, tuple | list):
        is_single_string = len(value) == 1 and isinstance(value[0], str)
        return flow(value[0]) if is_single_string else "[" + ", ".join(map(flow, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _plan_as_written(plan: Plan) -> dict[str, Any]:
    """Return the plan as nested dicts in the layout of its YAML file, so that changes have the paths users know."""
    values = as_written(plan)
    values["models"] |= values.pop("listed")
    for name, command in values.pop("commands").items():
        values["models"][name] |= command | {"results": values["results"][name]}
    del values["results"]
    values["measures"] |= values.pop("columns")
    return values


def _diff_values(before: Any, after: Any, where: Where) -> Iterator[Change]:
    # The exact type check excludes `Arguments`, a subclass of dict that is compared as a whole.
    if type(before) is dict and type(after) is dict:
        for key in before | after:
            yield from _diff_values(before.get(key), after.get(key), (*where, key))
    elif before != after:
        yield Change(where, *(None if value in (None, ()) else flow(value) for value in (before, after)))
