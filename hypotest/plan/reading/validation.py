"""Validate plain values against an options class, and turn pydantic's errors into messages for a plan's author."""

import dataclasses
import re
import typing
from collections.abc import Collection, Mapping
from types import UnionType
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hypotest.plan.reading.file import ERROR_IS_IN_KEY_NAME
from hypotest.plan.schema import get_type_adapter
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, locate_errors_under, suggest_choices
from hypotest.spec.options import to_yaml_key, writable_fields

T = TypeVar("T")


def validate_options(options_class: type[T], values: Any, entry_phrase: str) -> T:
    """Build an instance of an options class from the values in a plan.

    Wherever a list is expected, a single value is accepted as a list of one.

    Args:
        options_class: The dataclass whose fields are the keys that the entry may have.
        values: The raw mapping, keyed by YAML keys.
        entry_phrase: How messages refer to the entry, such as `model "bn"`.

    Returns:
        The validated instance.

    Raises:
        InputError: If a key is unknown or missing, or if a value is invalid.
    """
    hints = typing.get_type_hints(options_class)
    fields = {to_yaml_key(field.name): field for field in writable_fields(options_class)}
    converted_values = {}
    for key, value in require_mapping(values, fields, entry_phrase).items():
        hint = _choose_union_member(value, hints[fields[key].name])
        if hint is DataOptions and isinstance(value, str):
            value = {"name": value}  # `data: digits` is short for `data: {name: digits}`.
        if dataclasses.is_dataclass(hint) and value is not None and not dataclasses.is_dataclass(value):
            with locate_errors_under(key):
                value = validate_options(typing.cast(type, hint), value, f'"{key}" of {entry_phrase}')
        elif typing.get_origin(hint) is tuple and isinstance(value, str | int | float):
            value = [value]
        converted_values[key] = value
    try:
        return get_type_adapter(options_class).validate_python(converted_values)
    except ValidationError as error:
        detail = error.errors()[0]
        invalid_key = str(detail["loc"][0])
        raise _to_input_error(detail, fields[invalid_key].metadata, entry_phrase) from None


def require_mapping(values: Any, keys: Collection[str] | None, entry_phrase: str) -> dict[str, Any]:
    """Return `values` after checking that it is a mapping whose keys are all in `keys`.

    If `keys` is None, any key is allowed. A `values` of None counts as an empty mapping. `entry_phrase` is how messages
    refer to the entry, such as `model "bn"`.
    """
    if values is None:
        return {}
    if not isinstance(values, dict):
        keys_hint = f" Its keys are: {', '.join(keys)}." if keys else ""
        remedy = (
            'Write "key: value" pairs with a space after each colon, either on indented lines or inside '
            f"{{...}}.{keys_hint}"
        )
        raise InputError(
            f"{entry_phrase} must be a mapping, not {describe_value(values)}.", remedy, code="not_a_mapping", where=()
        )
    for key, value in values.items():
        if keys is None or key in keys:
            continue
        remedy = suggest_choices(key, keys, "The allowed keys are")
        if "options" in keys:
            remedy += ' A function\'s arguments go under "options:", and are swept as options.NAME.'
        # A typo can turn other text into a key without a value. YAML reads `{lr:0.1}` as the key "lr:0.1", and `{lr:
        # 0,1}` as `lr: 0` followed by the key "1".
        if value is None and ":" in key:
            remedy = "Put a space after the colon."
        elif value is None and (" " in key or key.isdigit()):
            remedy = (
                "Inside {...}, a comma ends a value. Put text in quotes and lists in [...], and write decimals with a "
                "point."
            )
        # The marker makes the error point at the key itself, instead of at its value.
        where = (key, ERROR_IS_IN_KEY_NAME)
        raise InputError(f'{entry_phrase} has the unknown key "{key}".', remedy, code="unknown_key", where=where)
    return values


def describe_value(value: Any) -> str:
    """Describe a value for an error message."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list" if value else "an empty list"
    if value in (None, ""):
        return "empty"
    return f'"{value}"' if isinstance(value, str) else str(value)


def _choose_union_member(value: Any, hint: Any) -> Any:
    """Return the type as which `value` should be read, if the type hint allows several.

    A mapping is read as the union's dataclass, if it has one. Anything else is read as the union's first member.
    """
    alternatives = typing.get_args(hint) if typing.get_origin(hint) in (UnionType, typing.Union) else (hint,)
    if isinstance(value, dict):
        for alternative in alternatives:
            if dataclasses.is_dataclass(alternative):
                return alternative
    return alternatives[0]


def _to_input_error(detail: ErrorDetails, metadata: Mapping[str, Any], entry_phrase: str) -> InputError:
    """Reword one pydantic error, using the description in the `metadata` of the offending field."""
    key, *inner_location = detail["loc"]
    # Keep only list indices. For a union, pydantic also adds the name of the member type that it tried.
    where = (key, *(part for part in inner_location if isinstance(part, int)))
    value = detail["input"]
    description = metadata.get("description")
    explanation = f" From the reference: {description}." if description else ""
    if detail["type"] == "missing":
        return InputError(
            f'{entry_phrase} lacks "{key}".',
            f'Add "{key}".{explanation}',
            code="missing_key",
            where=(),
        )
    # Reduce a message such as "Input should be a valid integer, unable to parse ..." to what was expected.
    expected = re.sub(r"^\w+ should be |,.*parse.*|, got a .*", "", detail["msg"]).replace("a valid ", "a ")
    plain_wordings = {"a integer": "a whole number", "a string": "text", "a tuple": "a value or a list"}
    expected = plain_wordings.get(expected, expected)
    remedy = f'Correct the value of "{key}".{explanation}'
    code = "invalid_value"
    if detail["type"] == "literal_error":
        code = "invalid_choice"
        remedy = suggest_choices(value, re.findall(r"'([^']*)'", expected), "The choices are")
        expected = "one of the allowed values"
    elif detail["type"].endswith("too_short"):
        expected = "filled in"
    elif isinstance(value, str) and re.fullmatch(r"[\d.]+ ?%|\d+,\d+", value):
        remedy = "Write a plain number with a decimal point, such as 0.05 for 5%."
    elif expected == "text" and isinstance(value, dict | list):
        remedy = "Put the text in quotes."
    return InputError(
        f'"{key}" of {entry_phrase} must be {expected}, but is {describe_value(value)}.', remedy, code=code, where=where
    )
