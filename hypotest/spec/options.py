"""How an option is declared: its default, its meaning and its limits in one place."""

from dataclasses import MISSING, field
from typing import Any, ClassVar


class Options:
    """Base of the dataclasses that a plan is checked against.

    An option added later must default to the behaviour that stood before it: plans stored in old locks are read
    through these classes, and take the default.
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


def option(description: str, default: Any = MISSING, **limits: float) -> Any:
    """A field, required unless it has a default. `limits` are pydantic's: `gt`, `ge`, `lt`, `le`, `min_length`."""
    return field(default=default, metadata={"description": description, **limits})
