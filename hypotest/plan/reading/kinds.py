"""The conditions and measures of a plan that runs its own trials, each read as the kind that it names."""

from collections.abc import Mapping
from typing import Any

from hypotest.plan.lookup import select, unknown
from hypotest.plan.reading.file import KEY
from hypotest.plan.reading.validation import validate
from hypotest.spec import measures
from hypotest.spec.conditions import KINDS, Composed, Condition, Unchanged, steps
from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.measures.kind import Measure
from hypotest.spec.measures.own import OwnMeasure

_KEYS = tuple(dict.fromkeys(kind.key for kind in KINDS))
_LAYERED = [kind for kind in KINDS if hasattr(kind, "sweep")]
"""The kinds that sweep their layers by a word."""


def read_measure(entry: dict[str, Any], owner: str) -> Measure:
    name = entry.get("measure", "accuracy")
    if isinstance(name, str) and name in measures.BUILT_IN:
        return validate(type(measures.BUILT_IN[name]), entry, owner)
    if isinstance(name, str) and ".py" in name:
        return validate(OwnMeasure, entry, owner)
    remedy = suggest(name, measures.BUILT_IN, "The choices are") + " One of your own is named file.py:function."
    raise InputError(f'"measure" of {owner} must be one of its choices, but is "{name}".', remedy, where=("measure",))


def read_condition(entry: dict[str, Any], owner: str) -> Condition:
    if not entry:
        return Unchanged()
    keys = [key for key in entry if key in _KEYS]
    if len(keys) > 1:
        remedy = "Give each a name of its own, and apply them in order with a list: both: [first, second]."
        raise InputError(f"{owner} has both {keys[0]} and {keys[1]}.", remedy, where=(keys[1], KEY))
    # An entry that has only the options of a swap is told that it lacks "swap".
    kinds = [kind for kind in KINDS if kind.key in keys] or [
        kind for kind in _LAYERED if entry.keys() & vars(kind)["__dataclass_fields__"]
    ][:1]
    if not kinds:
        key = next(iter(entry))
        remedy = suggest(key, _KEYS, "A condition is {}, a list of others, or has one of")
        raise InputError(f'{owner} has the unknown key "{key}".', remedy, where=(key, KEY))
    if "sweep" in entry and kinds[0] not in _LAYERED:
        remedy = "Only swaps and ablations sweep by a word. Here, list the values: sweep: {options.layer: [a, b]}."
        raise InputError(f'{owner} cannot take "sweep: {entry["sweep"]}".', remedy, where=("sweep",))
    if kinds[1:] and isinstance(given := entry[key := keys[0]], str):
        choices = {choice: kind for kind in kinds for choice in kind.choices()}
        own = [kind for kind in kinds if kind.is_own]
        if given not in choices and not (own and ".py" in given):
            problem = f'"{key}" of {owner} must be one of its choices, but is "{given}".'
            remedy = suggest(given, choices, "The choices are")
            raise InputError(problem, f"{remedy} One of your own is file.py:function." if own else remedy, where=(key,))
        kinds = [choices[given]] if given in choices else own
    return validate(kinds[0], entry, owner)


def with_lists(conditions: Mapping[str, Condition], lists: Mapping[str, list[Any]]) -> dict[str, Condition]:
    """`conditions`, and those that are lists of names. A list that names a family is a family with the same labels."""
    known = dict(conditions)

    def build(name: str, within: tuple[str, ...]) -> None:
        family: dict[str, tuple[Step, ...]] = {name: ()}
        for index, part in enumerate(lists[name]):
            if not isinstance(part, str) or part.partition("[")[0] in (*within, name):
                problem = "includes itself" if isinstance(part, str) else "must list the names of other conditions"
                remedy = "Define each step under a name of its own, then list those: both: [shuffled, same]."
                raise InputError(f'condition "{name}" {problem}.', remedy).at("conditions", name, index)
            if (other := part.partition("[")[0]) in lists and not select(other, list(known)):
                build(other, (*within, name))
            family = _extended(family, name, part, known, index)
        for member, listed in family.items():
            if sum(step.swept is not None for step in listed) + (member != name) > 1:
                raise _two_families(name)
            known[member] = Composed(steps=listed)

    for name in lists:
        if not select(name, list(known)):
            build(name, ())
    return known


def _extended(
    family: dict[str, tuple[Step, ...]], name: str, part: str, known: Mapping[str, Condition], index: int
) -> dict[str, tuple[Step, ...]]:
    found = select(part, list(known))
    if not found:
        problem = f'condition "{name}" lists "{part}", which is not a condition.'
        raise InputError(problem, unknown(part, "condition", list(known), "The plan's")).at("conditions", name, index)
    if None in found:
        return {member: listed + steps(known[found[None]]) for member, listed in family.items()}
    if name not in family:
        raise _two_families(name)
    return {f"{name}[{label}]": family[name] + steps(known[member]) for label, member in found.items()}


def _two_families(name: str) -> InputError:
    remedy = "Name single members of all but one, such as blend[0.5]."
    return InputError(f'condition "{name}" lists more than one family.', remedy).at("conditions", name)
