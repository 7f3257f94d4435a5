"""How an option is declared: its default, its meaning and its limits in one place."""

import copy
import json
from dataclasses import MISSING, Field, asdict, field, fields, is_dataclass
from typing import Any, ClassVar


def key_of(field_name: str) -> str:
    """What a plan calls a field. `from`, `except` and `class` are words of Python, so their fields end in `_`."""
    return field_name.removesuffix("_")


class Arguments(dict[str, Any]):
    """The `options:` for a user's function, as a mapping that can be part of a key."""

    @property
    def text(self) -> str:
        """Unlike Python's equality, it tells 1 from 1.0 and from true, as the function may."""
        return json.dumps(self, sort_keys=True, ensure_ascii=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and self.text == Arguments(other).text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.text)


def arguments(options: dict[str, Any] | None) -> dict[str, Any]:
    """A copy to call a user's function with, which it is free to change."""
    return copy.deepcopy(dict(options or {}))


class Options:
    """Base of the dataclasses that a plan is checked against.

    An option added later must default to the behaviour that stood before it: plans stored in old locks are read
    through these classes, and take the default.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "allow_inf_nan": False,
        "alias_generator": key_of,
    }

    def _freeze_arguments(self) -> None:
        """Make the field `options` hashable. This is for a `__post_init__`."""
        given = vars(self)["options"]
        object.__setattr__(self, "options", Arguments(given) if given else None)


def as_written(options: Any) -> dict[str, Any]:
    """A dataclass as plain values, under the keys that a plan uses."""
    return asdict(options, dict_factory=lambda pairs: {key_of(name): value for name, value in pairs})


def changed_fields(options: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    return {f.name: getattr(options, f.name) for f in fields(options) if getattr(options, f.name) != f.default}


def without_defaults(value: Any) -> Any:
    """A dataclass as plain values, with only the options that are not at their defaults."""
    if is_dataclass(value):
        return {key_of(name): without_defaults(item) for name, item in changed_fields(value).items()}
    if isinstance(value, dict):
        return {name: without_defaults(item) for name, item in value.items()}
    return list(map(without_defaults, value)) if isinstance(value, tuple | list) else value


def option(description: str, default: Any = MISSING, **limits: float | str) -> Any:
    """A field, required unless it has a default. `limits` are pydantic's, such as `ge` and `min_length`."""
    return field(default=default, metadata={"description": description, **limits})


def internal(default: Any) -> Any:
    """A field that hypotest fills in when it reads a plan, and that a plan cannot write. The lock keeps it."""
    return field(default=default, metadata={"internal": True})


def writable_fields(kind: Any) -> list[Field[Any]]:
    """Return the fields of an options class that a plan may write."""
    return [own for own in fields(kind) if not own.metadata.get("internal")]
