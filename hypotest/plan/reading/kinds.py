"""Read the conditions and measures of a plan that runs networks, choosing the options class for each entry.

The argument `entry_phrase` names the entry in error messages, as in 'condition "ablated"'. If an error's key path ends
in `ERROR_IS_IN_KEY_NAME`, the mistake is in the last key itself, and not in that key's value.
"""

from collections.abc import Mapping
from typing import Any

from hypotest.plan.names import lookup_name, suggest_known_names
from hypotest.plan.reading.file import ERROR_IS_IN_KEY_NAME
from hypotest.plan.reading.validation import validate_options
from hypotest.spec import measures
from hypotest.spec.conditions import STEP_KINDS, ComposedCondition, Condition, UnchangedCondition, steps
from hypotest.spec.conditions.ablate import Ablate
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.direction import DirectionStep
from hypotest.spec.conditions.swap import Swap
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.measures.base import Measure
from hypotest.spec.measures.custom import CustomMeasure

_STEP_KEYS = tuple(dict.fromkeys(kind.selector_key for kind in STEP_KINDS))
"""The YAML keys that select a kind of step, such as `ablate` or `attack`."""
_KINDS_WITH_KEYWORD_SWEEP = [kind for kind in STEP_KINDS if hasattr(kind, "sweep")]
"""The kinds of step that accept a keyword sweep, such as `sweep: each_layer`."""


def read_measure(entry: dict[str, Any], entry_phrase: str) -> Measure:
    """Read one entry of `measures` as the built-in or user-defined measure that it names."""
    name = entry.get("measure", "accuracy")
    if isinstance(name, str) and name in measures.BUILT_IN_MEASURES:
        return validate_options(type(measures.BUILT_IN_MEASURES[name]), entry, entry_phrase)
    if isinstance(name, str) and ".py" in name:
        return validate_options(CustomMeasure, entry, entry_phrase)
    remedy = (
        suggest_choices(name, measures.BUILT_IN_MEASURES, "The choices are")
        + " For your own measure, write file.py:function."
    )
    raise InputError(
        f'"measure" of {entry_phrase} is "{name}", which is not a known measure.',
        remedy,
        code="invalid_choice",
        where=("measure",),
    )


def read_condition(entry: dict[str, Any], entry_phrase: str) -> Condition:
    """Read one entry of `conditions` that is empty or a single step. `resolve_condition_lists` handles lists."""
    if not entry:
        return UnchangedCondition()
    keys = [key for key in entry if key in _STEP_KEYS]
    if len(keys) > 1:
        remedy = "Define each as a condition of its own, and combine them in a list, as in both: [first, second]."
        raise InputError(
            f"{entry_phrase} has both {keys[0]} and {keys[1]}, but an entry can define only one step.",
            remedy,
            code="several_steps_in_entry",
            where=(keys[1], ERROR_IS_IN_KEY_NAME),
        )
    kinds = [kind for kind in STEP_KINDS if kind.selector_key in keys]
    if not kinds:
        # No key names a kind of step, perhaps because the user forgot it. If the entry has an option of one of the
        # kinds with keyword sweeps, such as `ablate`, read it as that kind, so that validation names the missing key.
        matching_kinds = [kind for kind in _KINDS_WITH_KEYWORD_SWEEP if entry.keys() & _get_field_names(kind)]
        kinds = matching_kinds[:1]
    if not kinds:
        key = next(iter(entry))
        remedy = suggest_choices(
            key, _STEP_KEYS, "A condition is {}, a list of other conditions, or a mapping with one of these keys"
        )
        raise InputError(
            f'{entry_phrase} has the unknown key "{key}".',
            remedy,
            code="unknown_key",
            where=(key, ERROR_IS_IN_KEY_NAME),
        )
    if "sweep" in entry and kinds[0] not in _KINDS_WITH_KEYWORD_SWEEP:
        remedy = (
            "Only swap, ablate and add accept a keyword such as each_layer. Here, list the values, as in sweep: "
            "{options.layer: [a, b]}."
        )
        raise InputError(
            f'{entry_phrase} cannot take "sweep: {entry["sweep"]}".',
            remedy,
            code="keyword_sweep_unsupported",
            where=("sweep",),
        )
    if len(kinds) > 1 and isinstance(entry[keys[0]], str):
        return validate_options(_choose_kind(kinds, keys[0], entry[keys[0]], entry_phrase), entry, entry_phrase)
    return validate_options(kinds[0], entry, entry_phrase)


def _get_field_names(kind: type[Step]) -> set[str]:
    return set(vars(kind)["__dataclass_fields__"])


def _choose_kind(kinds: list[type[Step]], key: str, value: str, entry_phrase: str) -> type[Step]:
    """Return the kind that `value` selects among several that share one YAML key, such as `attack`."""
    kinds_by_value = {choice: kind for kind in kinds for choice in kind.selector_values()}
    if value in kinds_by_value:
        return kinds_by_value[value]
    custom_kinds = [kind for kind in kinds if kind.is_custom]
    if custom_kinds and ".py" in value:
        return custom_kinds[0]
    remedy = suggest_choices(value, kinds_by_value, "The choices are")
    if custom_kinds:
        remedy += " For your own function, write file.py:function."
    raise InputError(
        f'"{key}" of {entry_phrase} is "{value}", which is not one of the allowed values.',
        remedy,
        code="invalid_choice",
        where=(key,),
    )


def resolve_condition_lists(
    conditions: Mapping[str, Condition], lists: Mapping[str, list[Any]]
) -> dict[str, Condition]:
    """Return `conditions` together with the conditions that are written as lists of other conditions' names.

    `lists` holds the items of each such list, by the name of the condition that it defines.

    A list that names a sweep becomes a sweep with the same labels: if `blend` has the member `blend[0.5]`, then
    `both: [blend, noise]` has the member `both[0.5]`. A list may name at most one sweep.
    """
    resolved = dict(conditions)

    def resolve_list(name: str, ancestors: tuple[str, ...]) -> None:
        """Add the list `name` to `resolved`. `ancestors` are the lists that include it, which reveal a cycle."""
        steps_by_member: dict[str, tuple[Step, ...]] = {name: ()}
        for index, part in enumerate(lists[name]):
            if not isinstance(part, str) or _without_label(part) in (*ancestors, name):
                problem = "includes itself" if isinstance(part, str) else "must list the names of other conditions"
                remedy = (
                    "Define each step as a condition of its own, and then list their names, as in both: [shuffled, "
                    "same]."
                )
                raise InputError(
                    f'condition "{name}" {problem}.',
                    remedy,
                    code="circular_condition" if isinstance(part, str) else "invalid_condition_list",
                ).at("conditions", name, index)
            part_name = _without_label(part)
            if part_name in lists and not lookup_name(part_name, list(resolved)):
                resolve_list(part_name, (*ancestors, name))
            steps_by_member = _append_part(steps_by_member, name, part, resolved, index)
        for full_name, step_list in steps_by_member.items():
            # A keyword sweep such as `sweep: each_layer` is expanded only later, but it counts as a sweep too.
            sweep_count = sum(
                isinstance(step, Swap | Ablate | DirectionStep) and step.sweep is not None for step in step_list
            )
            is_family_member = full_name != name  # A member is called `name[label]`.
            if is_family_member:
                sweep_count += 1
            if sweep_count > 1:
                raise _multiple_sweeps_error(name)
            resolved[full_name] = ComposedCondition(steps=step_list)

    for name in lists:
        if not lookup_name(name, list(resolved)):
            resolve_list(name, ancestors=())
    return resolved


def _append_part(
    steps_by_member: dict[str, tuple[Step, ...]], name: str, part: str, resolved: Mapping[str, Condition], index: int
) -> dict[str, tuple[Step, ...]]:
    """Append the condition `part`, item `index` of the list `name`, to the steps collected for that list so far.

    `steps(condition)` returns a condition's steps as a tuple, whether it has none, one or several.
    """
    matches = lookup_name(part, list(resolved))
    if not matches:
        problem = f'condition "{name}" lists "{part}", which is not a condition.'
        raise InputError(
            problem,
            suggest_known_names(part, "condition", list(resolved), possessive="The plan's"),
            code="unknown_condition",
        ).at("conditions", name, index)
    # The matches are keyed by the labels of a family's members, or by None for a single condition.
    is_single_condition = None in matches
    if is_single_condition:
        return {
            full_name: step_list + steps(resolved[matches[None]]) for full_name, step_list in steps_by_member.items()
        }
    is_already_a_family = name not in steps_by_member
    if is_already_a_family:
        raise _multiple_sweeps_error(name)
    return {
        f"{name}[{label}]": steps_by_member[name] + steps(resolved[full_name]) for label, full_name in matches.items()
    }


def _without_label(name: str) -> str:
    """Return `blend` for `blend[0.5]`."""
    return name.partition("[")[0]


def _multiple_sweeps_error(name: str) -> InputError:
    remedy = "Keep one family, and name a single member of each of the others, such as blend[0.5]."
    return InputError(f'condition "{name}" lists more than one family.', remedy, code="several_families_in_list").at(
        "conditions", name
    )
