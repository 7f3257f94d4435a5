"""What differs between two versions of a plan."""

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
    """The value at `where` was `before` and is `after`. None is for what did not, or does not, exist."""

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
    if before.table and after.table and before.table.text is None:  # a lock of format 1 kept no quotes
        after = replace(after, table=replace(after.table, text=None))
    return list(_walk(_as_written(before), _as_written(after), ()))


def differences(one: Any, other: Any) -> list[Change]:
    """The changes between two entries of a section."""
    return list(_walk(as_written(one), as_written(other), ()))


def version_changes(before: Version, after: Version) -> list[Change]:
    """The changes to the plan and to its inputs. Failing those, other layers, as after an update of a library."""
    code = list(map(input_change, after.input_changes))
    layers = [*_walk(before.layers, after.layers, ("norm layers",)), *_walk(_parts(before), _parts(after), ("layers",))]
    return [*changes(before.plan, after.plan), *code] or layers


def _parts(version: Version) -> dict[str, dict[str, Any]]:
    return {model: {part.name: as_written(part) for part in parts} for model, parts in version.parts.items()}


def input_change(change: InputChange) -> Change:
    length = None if change.kind == "package" else 12
    before, after = (None if digest == MISSING else digest[:length] for digest in (change.before, change.after))
    return Change((change.label,), before, after)


def flow(value: Any) -> str:
    """Plain values on one line, in YAML's flow style, without the options that are not set."""
    if isinstance(value, Arguments):
        return value.text
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items() if item not in (None, (), {})) + "}"
        )
    if isinstance(value, tuple | list):
        single = len(value) == 1 and isinstance(value[0], str)
        return flow(value[0]) if single else "[" + ", ".join(map(flow, value)) + "]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _as_written(plan: Plan) -> dict[str, Any]:
    values = as_written(plan)
    values["models"] |= values.pop("listed")
    for name, command in values.pop("commands").items():
        values["models"][name] |= command | {"results": values["results"][name]}
    del values["results"]
    values["measures"] |= values.pop("columns")
    return values


def _walk(before: Any, after: Any, where: Where) -> Iterator[Change]:
    if type(before) is dict and type(after) is dict:  # not a function's arguments, which are compared as a whole
        for key in before | after:
            yield from _walk(before.get(key), after.get(key), (*where, key))
    elif before != after:
        yield Change(where, *(None if value in (None, ()) else flow(value) for value in (before, after)))
