"""Write the plan for a call of `measure`, and read it as any other plan is read.

The plan is written as JSON, which is valid YAML. It lists the requested conditions under `show`, and tests no
hypothesis.

Two keys of a plan can refer to another condition. `like` names the condition for which a matched control is made, and
`from` names the one from which activations are patched in, or with whose outputs a measure compares.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hypotest.plan.names import lookup_name, suggest_known_names
from hypotest.plan.predictions.grammar import SUM_AND_MEAN
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_plan
from hypotest.plan.schema import Plan
from hypotest.registration.user_code import FUNCTION_KEYS
from hypotest.sources.networks import in_memory_objects as placeholders
from hypotest.sources.networks.in_memory_objects import InMemoryObjects, get_function_name
from hypotest.spec.conditions import STEP_KINDS
from hypotest.spec.conditions.direction import DirectionStep
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list, strip_sweep_label
from hypotest.spec.functions import is_function_reference, parse_function_reference
from hypotest.spec.options import to_yaml_key, writable_fields

DATA_KEYS = tuple(
    to_yaml_key(field.name)
    for field in writable_fields(DataOptions)
    # The excluded keys say where the examples and the tokenizer are, and which examples are tested. `measure` does not
    # need them, because it is given the examples and the tokenizer directly.
    if field.name not in ("name", "path", "function", "options", "tokenizer", "labels_of", "test_share")
)
"""The keys of a plan's `data` that `measure` takes as keyword arguments."""
_NON_DATA_KEYWORDS = ("conditions", "train", "tokenizer", "seed", "splits", "features", "accept", "device")
"""Other keyword arguments of `measure`, which an error about an unknown argument suggests along with `DATA_KEYS`."""
_STEP_KEYS = {kind.selector_key for kind in STEP_KINDS}
"""The keys that say which kind of step an entry is, such as `ablate` and `swap`."""
_VECTOR_KEYS = {kind.extra_data_key_path[0] for kind in STEP_KINDS if issubclass(kind, DirectionStep)}
"""The keys of steps whose value is a vector: `add` and `direction`.

A step's `extra_data_key_path` says under which key a plan names the file that the step reads, such as `("add",)`.
"""
_SINGLE_CONDITION_KEYS = {"sweep", "heads", "keep_only", "position", *_STEP_KEYS}
"""If a dict of dicts has one of these keys, it is a single condition, and not a dict from names to conditions."""
_EMPTY_CONDITION_NAME = "intact"


def build_plan(
    objects: InMemoryObjects,
    *,
    condition: Any,
    conditions: Any,
    measure: Any,
    seeds: Sequence[Any],
    splits: Any,
    features: Any,
    accept: Any,
) -> Plan:
    """Return the plan for the arguments of `measure`. The functions and vectors in them are added to `objects`.

    Raises:
        InputError: If an argument is not valid.
    """
    if not isinstance(conditions, Mapping | None) or conditions == {}:
        raise InputError(
            "conditions must be a dict from names to conditions, with at least one entry.",
            'Write conditions={"intact": {}, "ablated": {...}}. Pass a list of steps as condition.',
            code="not_a_mapping",
        )
    entries = _ConditionEntries(conditions or {}, set(_find_references([condition, conditions, measure])))
    measured_condition_names = list(conditions) if condition is None and conditions else [entries.add(condition)]
    measures = {
        name: entries.replace_inline_conditions_with_names(entry, ["from"])
        for name, entry in _build_measure_entries(measure).items()
    }
    values = {
        "format": 1,
        "data": _build_data_section(objects),
        "seeds": seeds,
        "splits": splits,
        "models": {
            placeholders.MODEL_NAME: {
                "architecture": placeholders.ARCHITECTURE,
                "checkpoint": placeholders.CHECKPOINT,
                "features": features,
            }
        },
        "conditions": entries.by_name,
        "measures": measures,
        "accept": accept,
        # A plan needs a hypothesis in order to be read. This one compares two constants, and is removed below.
        "hypotheses": {"placeholder": {"predict": "1 > 0"}},
        "show": {"measure": {"terms": [f"`{name}`" for name in measured_condition_names], "measure": list(measures)}},
    }
    text = json.dumps(_to_plan_value(values, (), objects), indent=0)
    return replace(load_plan(PlanFile(Path("measure.yaml"), text.encode())), hypotheses={})


def _build_data_section(objects: InMemoryObjects) -> dict[str, Any]:
    for key in objects.data_options:
        if key not in DATA_KEYS:
            remedy = suggest_choices(key, (*DATA_KEYS, *_NON_DATA_KEYWORDS), "Its keyword arguments are")
            raise InputError(f'measure has no argument "{key}".', remedy, code="unknown_option")
    # Without training examples, all the examples form the test split.
    section: dict[str, Any] = {"test_share": 1} if objects.train is None else {}
    if objects.tokenizer is not None:
        section |= {"path": placeholders.TEXT_TABLE, "text": "text", "tokenizer": placeholders.TOKENIZER}
    elif "text" in objects.data_options:
        raise InputError("text is given, but no tokenizer.", "Pass tokenizer= too.", code="missing_tokenizer")
    else:
        section |= {"function": placeholders.DATA_FUNCTION, "normalize": "none"}
    section |= objects.data_options
    if objects.listed_clusters is not None:
        section["cluster"] = "cluster"
    return section


class _ConditionEntries:
    """The entries of the plan's `conditions`.

    In a plan, one condition refers to another only by name. A condition that the caller writes in place, in a list of
    steps or under `like` or `from`, therefore gets an entry of its own.

    Args:
        named_conditions: The conditions that the caller has named.
        references: The names that the caller wrote under `from` or `like`. A new entry must not take one of these
            names, because the caller may have meant something else by it, such as a column of the data.
    """

    def __init__(self, named_conditions: Mapping[str, Any], references: Collection[str]) -> None:
        self._references = references
        self.by_name: dict[str, Any] = dict.fromkeys(named_conditions)  # The caller's names are reserved first.
        self._given_names = list(map(str, named_conditions))
        for name, condition in named_conditions.items():
            self.by_name[name] = self._to_entry(condition)

    def add(self, condition: Any) -> str:
        """Return the name of a condition, after giving it an entry unless it is a name already."""
        if isinstance(condition, str):
            if not lookup_name(strip_sweep_label(condition), self._given_names):
                remedy = 'Write a step as a dict, such as {"swap": "same_class"}, or define the name under conditions.'
                if self._given_names:
                    # A list of the names is introduced by "The given conditions are".
                    remedy = suggest_known_names(condition, "condition", self._given_names, possessive="The given")
                raise InputError(f'there is no condition "{condition}".', remedy, code="unknown_condition")
            return condition
        name = _make_unique(_name_condition(condition), (*self.by_name, *self._references))
        self.by_name[name] = None  # Reserve the name, because `_to_entry` may add further entries.
        self.by_name[name] = self._to_entry(condition)
        return name

    def _to_entry(self, condition: Any) -> Any:
        if isinstance(condition, str):
            return [self.add(condition)]
        if isinstance(condition, list | tuple):
            return [self.add(step) for step in condition]
        if not isinstance(condition, Mapping | None):
            remedy = (
                'Write a step as a dict, such as {"swap": "same_class"}, {"modify": function} or {"add": vector}. '
                "Inputs and labels go together in one argument, as (inputs, labels)."
            )
            problem = f"a condition is of type {type(condition).__name__}, but must be a dict or a list of dicts."
            raise InputError(problem, remedy, code="not_a_mapping")
        entry = dict(condition or {})
        if (
            entry
            and all(isinstance(value, Mapping) for value in entry.values())
            and not entry.keys() & _SINGLE_CONDITION_KEYS
        ):
            problem = f"a condition has the keys {format_list(entry)}, which seem to be the names of conditions."
            raise InputError(problem, "Pass conditions with their names as conditions=.", code="unknown_key")
        return self.replace_inline_conditions_with_names(
            entry, ["like", "from"] if entry.get("ablate") == "patch" else ["like"]
        )

    def replace_inline_conditions_with_names(self, entry: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
        """Return the entry with each condition that is written in place under one of `keys` replaced by a name."""
        return {
            key: self.add(value) if key in keys and isinstance(value, Mapping | list | tuple) else value
            for key, value in entry.items()
        }


def _find_references(value: Any, is_reference: bool = False) -> Iterator[str]:
    """Yield the texts under every key `from` and `like` in nested dicts and lists, including those of sweeps."""
    if isinstance(value, str) and is_reference:
        yield strip_sweep_label(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _find_references(item, is_reference or key in ("from", "like"))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_references(item, is_reference)


def _name_condition(condition: Any) -> str:
    """Name a condition after the key of its step, such as "ablate"."""
    if not isinstance(condition, Mapping | None):
        return "condition"
    if not condition:
        return _EMPTY_CONDITION_NAME
    swept_keys = condition["sweep"] if isinstance(condition.get("sweep"), Mapping) else ()
    return next((key for key in (*condition, *swept_keys) if key in _STEP_KEYS), "condition")


def _build_measure_entries(measure: Any) -> dict[str, Any]:
    """Return the entries of the plan's `measures`, each named after its kind or its function."""
    entries: dict[str, Any] = {}
    if measure is None:
        return entries
    for item in measure if isinstance(measure, list | tuple) and measure else [measure]:
        entry = item if isinstance(item, Mapping) else {"measure": item}
        kind = entry.get("measure")
        if callable(kind):
            name = get_function_name(kind)
        elif isinstance(kind, str) and is_function_reference(kind):
            name = parse_function_reference(kind).name
        else:
            name = kind if isinstance(kind, str) and kind.isidentifier() else "measure"
        # "sum" and "mean" are functions in a prediction, and so cannot name a measure.
        entries[_make_unique(name, (*entries, *SUM_AND_MEAN))] = entry
    return entries


def _make_unique(name: str, taken_names: Collection[str]) -> str:
    """Return `name`, or the first of `name_2`, `name_3` and so on that is not taken."""
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken_names) + 2))
    return next(candidate for candidate in candidates if candidate not in taken_names)


def _to_plan_value(value: Any, key_path: tuple[str, ...], objects: InMemoryObjects) -> Any:
    """Return a value as plain dicts, lists and scalars, with placeholders for functions and vectors.

    Args:
        value: The value to convert.
        key_path: The keys that lead to it, such as `("conditions", "steered", "add")`.
        objects: Keeps the functions and vectors.
    """
    keys_in_entry = key_path[2:]  # The first two keys are the section and the entry's name.
    is_swept = keys_in_entry[:1] == ("sweep",)
    # This is the option that the value belongs to, such as "add" in `sweep: {add: {first: VALUE}}`.
    option_path = keys_in_entry[1:] if is_swept else keys_in_entry
    last_key = key_path[-1] if key_path else ""
    key = option_path[0] if option_path else last_key
    is_list_of_sweep_values = is_swept and len(keys_in_entry) == 2
    # The `options` of a user's function reach it as they are written, so they must be plain values already.
    is_function_argument = key.partition(".")[0] == "options"
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_list_of_sweep_values and not isinstance(value, Mapping):
        value = _label_sweep_values(value, key)
    if isinstance(value, Mapping):
        names = [str(name.item() if hasattr(name, "item") else name) for name in value]
        items = zip(names, value.values(), strict=True)
        return {name: _to_plan_value(item, (*key_path, name), objects) for name, item in items}
    if key in _VECTOR_KEYS and keys_in_entry and not is_list_of_sweep_values:
        return objects.add_vector(value)
    if isinstance(value, list | tuple | range) or (isinstance(value, set | frozenset) and not is_function_argument):
        return [_to_plan_value(item, (*key_path, str(index)), objects) for index, item in enumerate(value)]
    if hasattr(value, "tolist") and (is_list_of_sweep_values or not is_function_argument or value.ndim == 0):
        return value.tolist()
    if callable(value) and key in FUNCTION_KEYS:
        return objects.add_function(value)
    if is_function_argument:
        remedy = "Bind other arguments to the function itself, with functools.partial."
    else:
        remedy = "Write layers by their names in module.named_modules(), and other values as numbers, texts or lists."
    raise InputError(f'"{key}" holds a value of type {type(value).__name__}.', remedy, code="invalid_value")


def _label_sweep_values(values: Any, key: str) -> Any:
    """Label the functions of a sweep by their names, and its vectors by their positions."""
    if not isinstance(values, Iterable) or any(isinstance(item, str | os.PathLike) for item in values):
        return values
    if key in _VECTOR_KEYS:
        return dict(enumerate(values))
    if key not in FUNCTION_KEYS:
        return values
    members: dict[str, Any] = {}
    for function in values:
        members[_make_unique(get_function_name(function), members)] = function
    return members
