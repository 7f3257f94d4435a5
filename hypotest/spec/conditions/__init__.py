"""Conditions: what is done to a finished network or its inputs. Each file here defines a kind of step."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.spec.conditions.kind import Step
from hypotest.spec.kinds import kinds_in, union_of
from hypotest.spec.options import Options

_ORDER = (
    "swap",
    "ablate",
    "like",
    "text",
    "adapt",
    "shuffle",
    "temperature",
    "transform",
    "modify",
    "attack",
    "corruption",
    "relabel",
)
KINDS = kinds_in(__name__, Step, _ORDER)  # type: ignore[type-abstract]

if TYPE_CHECKING:
    AnyStep = Step
else:
    AnyStep = union_of(KINDS)


@dataclass(frozen=True, kw_only=True)
class Unchanged(Options):
    """The network as it is: `{}` in a plan."""


@dataclass(frozen=True, kw_only=True)
class Composed(Options):
    """Several conditions, applied in order: a list of their names in a plan."""

    steps: tuple[AnyStep, ...]


Condition = AnyStep | Unchanged | Composed


def steps(condition: Condition) -> tuple[Step, ...]:
    """What a condition does, in order."""
    if isinstance(condition, Composed):
        return condition.steps
    return () if isinstance(condition, Unchanged) else (condition,)


def composed(listed: tuple[Step, ...]) -> Condition:
    """The reverse of `steps`, in the one form that equal conditions share."""
    return Composed(steps=listed) if len(listed) > 1 else listed[0] if listed else Unchanged()
