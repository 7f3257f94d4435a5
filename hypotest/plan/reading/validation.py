"""Checking plain values against a dataclass of options, with messages for the person who typed them."""

import dataclasses
import re
import typing
from collections.abc import Collection, Mapping
from types import UnionType
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hypotest.plan.reading.file import KEY
from hypotest.plan.schema import adapter
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, blame, suggest
from hypotest.spec.options import key_of, writable_fields

T = TypeVar("T")


def validate(kind: type[T], values: Any, owner: str) -> T:
    """Build `kind` from a mapping. `owner` is how a message names it: `model "bn"`.

    A single value stands for a list of one, wherever a list is expected.
    """
    hints = typing.get_type_hints(kind)
    fields = {key_of(field.name): field for field in writable_fields(kind)}
    prepared = {}
    for key, value in mapping(values, fields, owner).items():
        hint = _form_for(value, hints[fields[key].name])
        if hint is Data and isinstance(value, str):
            value = {"name": value}
        if dataclasses.is_dataclass(hint) and value is not None and not dataclasses.is_dataclass(value):
            with blame(key):
                value = validate(typing.cast(type, hint), value, f'"{key}" of {owner}')
        elif typing.get_origin(hint) is tuple and isinstance(value, str | int | float):
            value = [value]
        prepared[key] = value
    try:
        return adapter(kind).validate_python(prepared)
    except ValidationError as error:
        detail = error.errors()[0]
        raise _explain(detail, fields[str(detail["loc"][0])].metadata, owner) from None


def mapping(values: Any, keys: Collection[str] | None, owner: str) -> dict[str, Any]:
    """`values` as a mapping that has no other keys than `keys`. Nothing at all counts as an empty mapping."""
    if values is None:
        return {}
    if not isinstance(values, dict):
        known = f" Its keys are: {', '.join(keys)}." if keys else ""
        remedy = f'Write "key: value" pairs, each with a space after the colon, on indented lines or in {{...}}.{known}'
        raise InputError(f"{owner} must be a mapping, not {shown(values)}.", remedy, where=())
    for key, value in values.items():
        if keys is None or key in keys:
            continue
        remedy = suggest(key, keys, "The keys here are")
        if "options" in keys:
            remedy += ' A function\'s arguments go under "options:", and are swept as options.NAME.'
        if value is None and ":" in key:
            remedy = "Put a space after the colon."
        elif value is None and (" " in key or key.isdigit()):
            remedy = "Inside {...} a comma ends a value: put text in quotes, lists in [...], and a point in decimals."
        raise InputError(f'{owner} has the unknown key "{key}".', remedy, where=(key, KEY))
    return values


def shown(value: Any) -> str:
    """A value as a message names it."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list" if value else "an empty list"
    return "empty" if value in (None, "") else f'"{value}"' if isinstance(value, str) else str(value)


def _form_for(value: Any, hint: Any) -> Any:
    """The member of a union that `value` is meant to be: its dataclass for a mapping, else the first."""
    forms = typing.get_args(hint) if typing.get_origin(hint) in (UnionType, typing.Union) else (hint,)
    return next((form for form in forms if dataclasses.is_dataclass(form) and isinstance(value, dict)), forms[0])


def _explain(detail: ErrorDetails, metadata: Mapping[str, Any], owner: str) -> InputError:
    # Inside a union, pydantic adds the name of the member that it tried.
    where, given = (detail["loc"][0], *(part for part in detail["loc"][1:] if isinstance(part, int))), detail["input"]
    key, meaning = where[0], metadata.get("description", "")
    if detail["type"] == "missing":
        return InputError(f'{owner} lacks "{key}".', f"Add {key}: {meaning[:1].lower()}{meaning[1:]}.", where=())
    wanted = re.sub(r"^\w+ should be |,.*parse.*|, got a .*", "", detail["msg"]).replace("a valid ", "a ")
    wanted = {"a integer": "a whole number", "a string": "text", "a tuple": "a value or a list"}.get(wanted, wanted)
    remedy = f"Correct it. {key}: {meaning[:1].lower()}{meaning[1:]}."
    if detail["type"] == "literal_error":
        remedy = suggest(given, re.findall(r"'([^']*)'", wanted), "The choices are")
        wanted = "one of its choices"
    elif detail["type"].endswith("too_short"):
        wanted = "filled in"
    elif isinstance(given, str) and re.fullmatch(r"[\d.]+ ?%|\d+,\d+", given):
        remedy = "Write a plain fraction with a decimal point: 0.05 for 5%."
    elif wanted == "text" and isinstance(given, dict | list):
        remedy = "Put the text in quotes."
    return InputError(f'"{key}" of {owner} must be {wanted}, but is {shown(given)}.', remedy, where=where)
