"""Expand an entry that has `sweep: {KEY: values}` into one entry per value.

The resulting entries are the members of the sweep, and are named `NAME[label]`.
"""

import itertools
import math
from collections.abc import Collection
from typing import Any

from hypotest.plan.names import member_name, sweep_members
from hypotest.plan.reading.file import MAX_PLAN_DEPTH
from hypotest.plan.reading.validation import describe_value
from hypotest.spec.errors import InputError, errors_under

MAX_SWEEP_MEMBERS = 1000


def expand_sweep(name: str, entry: dict[str, Any], models: Collection[str]) -> dict[str, dict[str, Any]]:
    """Expand the sweep of one entry. Sweeping several keys gives every combination of their values.

    Args:
        name: The name of the entry.
        entry: Its raw options.
        models: The names of the plan's models, over which the entry may sweep.

    Returns:
        The raw options of each member by its full name, or `{name: entry}` if the entry sweeps no key.

    Raises:
        InputError: If the sweep is malformed or too large, or if two members get the same name.
    """
    sweep = entry.get("sweep")
    if not isinstance(sweep, dict):
        return {name: entry}
    with errors_under("sweep"):
        axes = {key: _values_by_label(key, values, models) for key, values in sweep.items()}
        size = math.prod(len(axis) for axis in axes.values())
        if not axes or size > MAX_SWEEP_MEMBERS:
            problem = f"this sweep has {size if axes else 0:,} members."
            raise InputError(
                problem,
                f"Give it 1 to {MAX_SWEEP_MEMBERS:,}, as in sweep: {{blend: [0, 0.5, 1]}}.",
                code="invalid_sweep_size",
            )
        entries = {}
        for labels in itertools.product(*axes.values()):
            values = {key: value for key, value in entry.items() if key != "sweep"}
            for (key, axis), label in zip(axes.items(), labels, strict=True):
                with errors_under(key):
                    values = _set_nested(values, key.split(".", maxsplit=MAX_PLAN_DEPTH), axis[label])
            entries[member_name(name, ", ".join(labels))] = values
        if len(entries) < size:
            raise InputError(
                "two members of this sweep get the same name.",
                "Use labels without commas.",
                code="duplicate_member_name",
            )
    return entries


def _values_by_label(key: str, values: Any, models: Collection[str]) -> dict[str, Any]:
    """Return the values of one swept key by label. The name of a sweep of models stands for its members and labels."""
    if isinstance(values, str) and sweep_members(values, models):
        return sweep_members(values, models)
    if isinstance(values, dict) and values:
        return values
    if not isinstance(values, list) or not values or not all(isinstance(value, str | int | float) for value in values):
        raise InputError(
            f'the sweep over "{key}" needs a list of plain values, but has {describe_value(values)}.',
            "Write a list such as [0, 0.5, 1], or label each value: {short: {epochs: 2}, long: {epochs: 8}}.",
            code="invalid_sweep_values",
            where=(key,),
        )
    labelled = {str(value): value for value in values}
    if len(labelled) < len(values):
        raise InputError(
            f'the sweep over "{key}" repeats a value.',
            "List each value once.",
            code="duplicate_sweep_value",
            where=(key,),
        )
    return labelled


def _set_nested(values: Any, path: list[str], value: Any) -> dict[str, Any]:
    """Return a copy of `values` with `value` set at the nested keys in `path`."""
    key, *rest = path
    if not isinstance(values, dict) or (key in values and not rest):
        raise InputError("this key is both set and swept.", "Keep it in the sweep alone.", code="key_set_and_swept")
    return values | {key: _set_nested(values.get(key, {}), rest, value) if rest else value}
