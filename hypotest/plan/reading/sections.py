"""Read a section of named entries, and the `data` and `seeds` keys that models can share.

An entry that has `sweep: {KEY: values}` is expanded into one entry per value. The resulting entries are the members of
the sweep, and are named `NAME[label]`.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from hypotest.plan.names import member_name, sweep_members
from hypotest.plan.predictions import grammar
from hypotest.plan.reading.file import ERROR_IS_IN_KEY_NAME, MAX_PLAN_DEPTH
from hypotest.plan.reading.validation import describe_value, require_mapping, validate_options
from hypotest.plan.schema import ENTRY_NOUNS
from hypotest.plan.timestamp_seeds import PLACEHOLDER_FIRST_SEED
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, locate_errors_under

T = TypeVar("T")

MAX_SEEDS = 10_000
MAX_SECTION_ENTRIES = 5_000

MAX_SWEEP_MEMBERS = 1000


def read_section(
    values: dict[str, Any],
    section: str,
    models: Collection[str],
    build: Callable[[dict[str, Any], str], T],
    allowed_keys: Collection[str] | None = None,
) -> dict[str, T]:
    """Read one section of the plan, expanding each sweep into its members.

    Args:
        values: The plan's top-level mapping.
        section: The key of the section, such as "models".
        models: The names of the plan's models, over which an entry may sweep.
        build: Builds an entry from its raw options and the phrase by which messages refer to it.
        allowed_keys: The only keys that an entry may have, or None to allow any. An entry may still sweep other keys,
            which then only label the members.

    Returns:
        The entries by name, in the plan's order.

    Raises:
        InputError: If a name, a sweep or an entry is invalid, or if there are too many entries.
    """
    entries = {}
    with locate_errors_under(section):
        for name, entry in require_mapping(values.get(section), keys=None, entry_phrase=f'"{section}"').items():
            with locate_errors_under(name):
                check_entry_name(name, section)
                keys_with_sweep = (*allowed_keys, "sweep") if allowed_keys else allowed_keys
                entry = require_mapping(entry, keys_with_sweep, f'{ENTRY_NOUNS[section]} "{name}"')
                if allowed_keys:  # `build` is given only these keys, so it could not report a malformed "sweep".
                    with locate_errors_under("sweep"):
                        require_mapping(entry.get("sweep"), keys=None, entry_phrase='"sweep"')
                for full_name, options in expand_sweep(name, entry, models).items():
                    options = {
                        key: value for key, value in options.items() if allowed_keys is None or key in allowed_keys
                    }
                    entries[full_name] = build(options, f'{ENTRY_NOUNS[section]} "{full_name}"')
                if len(entries) > MAX_SECTION_ENTRIES:
                    problem = f'the sweeps expand "{section}" to more than {MAX_SECTION_ENTRIES:,} entries.'
                    raise InputError(
                        problem,
                        "Sweep over fewer values, or split the plan.",
                        code="too_many_entries",
                        where=(ERROR_IS_IN_KEY_NAME,),  # Point at the entry's name, and not at its options.
                    )
    return entries


def check_entry_name(name: str, section: str) -> None:
    """Raise `InputError` if `name` could not be used in a prediction."""
    if not name or name != name.strip() or not name.isprintable() or set(name) & set("[]`"):
        problem = f'"{name}" cannot be the name of a {ENTRY_NOUNS[section]}.'
        remedy = (
            "Use a name without backticks, square brackets, or spaces at its ends. "
            "Square brackets are reserved for the members of a sweep, such as a[1]."
        )
        raise InputError(problem, remedy, code="invalid_entry_name", where=(ERROR_IS_IN_KEY_NAME,))
    if section == "measures" and name in grammar.SUM_AND_MEAN:
        raise InputError(
            f'a measure cannot be called "{name}", because {name}() is a function in predictions.',
            "Rename this measure.",
            code="reserved_measure_name",
            where=(ERROR_IS_IN_KEY_NAME,),
        )


def read_data_and_seeds(values: dict[str, Any], owner: str) -> dict[str, Any]:
    """Read `data` and `seeds`, where present, from the top level of the plan or from a model that overrides them.

    `owner` is the phrase by which messages refer to that plan or model.
    """
    options: dict[str, Any] = {}
    if "data" in values:
        with locate_errors_under("data"):
            data = values["data"]
            options["data"] = validate_options(
                DataOptions, {"name": data} if isinstance(data, str) else data, f'"data" of {owner}'
            )
    if "seeds" in values:
        with locate_errors_under("seeds"):
            options["seeds"] = _read_seeds(values["seeds"])
    return options


def _read_seeds(value: Any) -> tuple[int, ...]:
    """Read `seeds`, which is a count, a list or `{count: N, from: timestamp}`, and return the sorted seeds."""
    if isinstance(value, dict):
        count = _digits_to_int(value.get("count"))
        if value.keys() != {"count", "from"} or value["from"] != "timestamp" or not isinstance(count, int):
            raise InputError(
                'when "seeds" is a mapping, it needs exactly a whole number as "count", and "from: timestamp".',
                'Write "seeds: 10", or "seeds: {count: 10, from: timestamp}".',
                code="invalid_seeds",
            )
        if count < 2:
            problem = (
                "seeds that are derived from a timestamp show that the runs came after it only if the results depend "
                f"on the seed. Checking that takes a count of at least 2, not {count}."
            )
            raise InputError(
                problem,
                'Write "seeds: {count: 10, from: timestamp}".',
                code="too_few_timestamp_seeds",
                where=("count",),
            )
        # These placeholders are replaced once the plan has its timestamp.
        return tuple(PLACEHOLDER_FIRST_SEED + seed for seed in _read_seeds(count))
    value = _digits_to_int(value)
    if isinstance(value, int) and 1 <= value <= MAX_SEEDS:
        return tuple(range(value))
    seeds = [_digits_to_int(seed) for seed in value] if isinstance(value, list) else []
    if not 1 <= len(seeds) <= MAX_SEEDS or not all(isinstance(seed, int) and 0 <= seed < 2**63 for seed in seeds):
        raise InputError(
            f"seeds must be a count from 1 to {MAX_SEEDS:,}, or a list of whole numbers from 0 up.",
            'Write "seeds: 10" for 0 to 9, or "seeds: [42, 43, 44]".',
            code="invalid_seeds",
        )
    seed, count = Counter(seeds).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"seed {seed} is listed {count} times.",
            "List each seed once. Repeating a seed repeats its result, and adds no evidence.",
            code="duplicate_seed",
        )
    return tuple(sorted(seeds))


def _digits_to_int(value: Any) -> Any:
    """Convert a quoted whole number to an int, and return any other value unchanged."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 20 else value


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
    with locate_errors_under("sweep"):
        swept = {key: _values_by_label(key, values, models) for key, values in sweep.items()}
        size = math.prod(len(by_label) for by_label in swept.values())
        if not swept or size > MAX_SWEEP_MEMBERS:
            problem = f"this sweep has {size if swept else 0:,} members."
            raise InputError(
                problem,
                f"A sweep needs 1 to {MAX_SWEEP_MEMBERS:,} members, as in sweep: {{blend: [0, 0.5, 1]}}.",
                code="invalid_sweep_size",
            )
        entries = {}
        for labels in itertools.product(*swept.values()):
            member_options = {key: value for key, value in entry.items() if key != "sweep"}
            for (key, by_label), label in zip(swept.items(), labels, strict=True):
                with locate_errors_under(key):
                    member_options = _set_nested(
                        member_options, key.split(".", maxsplit=MAX_PLAN_DEPTH), by_label[label]
                    )
            entries[member_name(name, ", ".join(labels))] = member_options
        if len(entries) < size:
            raise InputError(
                "two members of this sweep get the same name.",
                "Use labels without commas.",
                code="duplicate_member_name",
            )
    return entries


def _values_by_label(key: str, values: Any, models: Collection[str]) -> dict[str, Any]:
    """Return the values of one swept key, by label.

    `values` is a list, a mapping from labels to values, or the name of a family of models. For example, "net" gives
    `{"1": "net[1]", "2": "net[2]"}` if those are its members.
    """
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
    """Return a copy of `values` with `value` set at the nested keys in `path`.

    A mapping is merged with one that is already there, so an entry can set some `options` and sweep others.
    """
    key, *rest = path
    if not rest and isinstance(value, dict) and isinstance(values, dict) and isinstance(values.get(key), dict):
        for inner_key, inner_value in value.items():
            values = _set_nested(values, [key, inner_key], inner_value)
        return dict(values)
    if not isinstance(values, dict) or (key in values and not rest):
        raise InputError(
            f'"{key}" is set both in the entry and in its sweep.', "Remove one of the two.", code="key_set_and_swept"
        )
    return values | {key: _set_nested(values.get(key, {}), rest, value) if rest else value}
