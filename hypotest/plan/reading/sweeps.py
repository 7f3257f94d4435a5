"""Writing out `sweep: {KEY: values}`: one entry becomes a family of entries."""

import itertools
import math
from collections.abc import Collection
from typing import Any

from hypotest.plan.names import member, members
from hypotest.plan.reading.file import MOST_DEPTH
from hypotest.plan.reading.validation import shown
from hypotest.spec.errors import InputError, blame

MOST_MEMBERS = 1000


def expand(name: str, entry: dict[str, Any], models: Collection[str]) -> dict[str, dict[str, Any]]:
    """The entry's members by name, or the entry alone if it sweeps no key. Several keys give every combination."""
    sweep = entry.get("sweep")
    if not isinstance(sweep, dict):
        return {name: entry}
    with blame("sweep"):
        axes = {key: _labelled(key, values, models) for key, values in sweep.items()}
        size = math.prod(len(axis) for axis in axes.values())
        if not axes or size > MOST_MEMBERS:
            problem = f"this sweep has {size if axes else 0:,} members."
            raise InputError(problem, f"Give it 1 to {MOST_MEMBERS:,}, as in sweep: {{blend: [0, 0.5, 1]}}.")
        family = {}
        for labels in itertools.product(*axes.values()):
            values = {key: value for key, value in entry.items() if key != "sweep"}
            for (key, axis), label in zip(axes.items(), labels, strict=True):
                with blame(key):
                    values = _with(values, key.split(".", MOST_DEPTH), axis[label])
            family[member(name, ", ".join(labels))] = values
        if len(family) < size:
            raise InputError("two members of this sweep get the same name.", "Use labels without commas.")
    return family


def _labelled(key: str, values: Any, models: Collection[str]) -> dict[str, Any]:
    """The values of one swept key by label. A family of models stands for its members, and keeps their labels."""
    if isinstance(values, str) and members(values, models):
        return members(values, models)
    if isinstance(values, dict) and values:
        return values
    if not isinstance(values, list) or not values or not all(isinstance(v, str | int | float) for v in values):
        raise InputError(
            f'the sweep over "{key}" needs a list of plain values, but has {shown(values)}.',
            "Write a list such as [0, 0.5, 1], or label each value: {short: {epochs: 2}, long: {epochs: 8}}.",
            where=(key,),
        )
    labelled = {str(value): value for value in values}
    if len(labelled) < len(values):
        raise InputError(f'the sweep over "{key}" repeats a value.', "List each value once.", where=(key,))
    return labelled


def _with(values: Any, path: list[str], value: Any) -> dict[str, Any]:
    """A copy of `values` with `value` set under the keys in `path`."""
    key, *rest = path
    if not isinstance(values, dict) or (key in values and not rest):
        raise InputError("this key is both set and swept.", "Keep it in the sweep alone.")
    return values | {key: _with(values.get(key, {}), rest, value) if rest else value}
