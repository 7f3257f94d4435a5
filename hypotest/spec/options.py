"""Declare the options of a plan as dataclass fields.

`option` keeps the default, the description and the limits of a YAML key in one place. Validation, error messages, the
reference and the JSON schema are all derived from it.
"""

import copy
import json
from dataclasses import MISSING, Field, field, fields, is_dataclass
from typing import Any, ClassVar


def to_yaml_key(field_name: str) -> str:
    """Return the YAML key of a field. Fields named after Python keywords, such as `from_`, lose their underscore."""
    return field_name.removesuffix("_")


def stored_as(key: str) -> dict[str, str]:
    """Return metadata which says that a dataclass field is written to files under `key`, not under its Python name.

    This lets a field be renamed while users' locks, manifests and store keys stay valid. Pydantic reads the same
    metadata when it loads such a file.
    """
    return {"alias": key}


def _stored_name(dataclass_field: Field[Any]) -> str:
    return str(dataclass_field.metadata.get("alias", dataclass_field.name))


class HashableArguments(dict[str, Any]):
    """The `options:` of a user-defined function, as a dict that can be hashed and used in keys."""

    @property
    def canonical_json(self) -> str:
        """The arguments as sorted JSON, by which they are compared and hashed.

        Python treats 1, 1.0 and True as equal. JSON tells them apart, as the user's function might.
        """
        return json.dumps(self, sort_keys=True, ensure_ascii=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and self.canonical_json == HashableArguments(other).canonical_json

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.canonical_json)


def copy_arguments(options: dict[str, Any] | None) -> dict[str, Any]:
    """Return a deep copy of the arguments for a user-defined function, so that the function may modify them."""
    return copy.deepcopy(dict(options or {}))


class Options:
    """Base class of the dataclasses that a plan is validated against.

    A newly added option must default to the behaviour from before it existed. Plans stored in old locks are read
    through these classes, so they get the default. If a default changes later, pass the original one to `option` as
    `format_1_default`.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "allow_inf_nan": False,
        "alias_generator": to_yaml_key,
    }

    def _make_options_hashable(self) -> None:
        """Make the field `options` hashable. Subclasses that have this field call this from `__post_init__`."""
        function_arguments = vars(self)["options"]
        object.__setattr__(self, "options", HashableArguments(function_arguments) if function_arguments else None)


def to_plan_dict(options: Any) -> dict[str, Any]:
    """Convert a dataclass to nested dicts whose keys are those of plans and stored files."""
    return {
        to_yaml_key(_stored_name(dataclass_field)): _to_plain_value(getattr(options, dataclass_field.name))
        for dataclass_field in fields(options)
    }


def _to_plain_value(value: Any) -> Any:
    """Return a copy of a field's value in which every dataclass is a dict."""
    if is_dataclass(value):
        return to_plan_dict(value)
    if isinstance(value, dict):
        return type(value)({key: _to_plain_value(item) for key, item in value.items()})
    if isinstance(value, tuple):
        return tuple(map(_to_plain_value, value))
    if isinstance(value, list):
        return list(map(_to_plain_value, value))
    return value


def format_1_defaults(options_class: Any) -> dict[str, Any]:
    """Return the original default of each option of a class whose default has changed, by YAML key."""
    return {
        to_yaml_key(dataclass_field.name): dataclass_field.metadata["format_1_default"]
        for dataclass_field in fields(options_class)
        if "format_1_default" in dataclass_field.metadata
    }


def non_default_fields(options: Any) -> dict[str, Any]:
    """Return the fields of a dataclass whose values differ from their original defaults, by their stored names.

    Store keys are computed from these fields. Comparing with the original defaults, and not with the current ones,
    keeps existing keys valid when a default changes.
    """
    changed = {}
    for dataclass_field in fields(options):
        value = getattr(options, dataclass_field.name)
        if value != dataclass_field.metadata.get("format_1_default", dataclass_field.default):
            changed[_stored_name(dataclass_field)] = value
    return changed


def to_non_default_dict(value: Any) -> Any:
    """Convert dataclasses to nested dicts and lists, leaving out every option that is at its original default."""
    if is_dataclass(value):
        return {to_yaml_key(name): to_non_default_dict(item) for name, item in non_default_fields(value).items()}
    if isinstance(value, dict):
        return {name: to_non_default_dict(item) for name, item in value.items()}
    return list(map(to_non_default_dict, value)) if isinstance(value, tuple | list) else value


def option(description: str, default: Any = MISSING, *, format_1_default: Any = MISSING, **limits: float | str) -> Any:
    """Declare a field that a plan can set.

    Args:
        description: What the option means, as shown in the reference and in error messages.
        default: The default value. Without one, the option is required.
        format_1_default: The option's original default (that of format 1), if the default has changed since. An option
            with this value is left out of store keys. A plan in a lock that omits the option gets this value.
        **limits: Pydantic constraints, such as `ge=0` or `min_length=1`.

    Returns:
        A dataclass field.
    """
    metadata = {"description": description, **limits}
    if format_1_default is not MISSING:
        metadata["format_1_default"] = format_1_default
    return field(default=default, metadata=metadata)


def internal_option(default: Any, *, stored_as: str | None = None) -> Any:
    """Declare a field that a plan cannot set. hypotest fills it in when it reads the plan, and the lock stores it.

    `stored_as` is the field's key in locks and store keys, if that differs from its Python name.
    """
    alias = {"alias": stored_as} if stored_as else {}
    return field(default=default, metadata={"internal": True, **alias})


def writable_fields(options_class: Any) -> list[Field[Any]]:
    """Return the fields of an options class that a plan can set, which are all but the internal options."""
    return [candidate for candidate in fields(options_class) if not candidate.metadata.get("internal")]
