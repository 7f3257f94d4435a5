"""Options of conditions. A condition is a sequence of steps that act on a trained network or on its inputs.

Start with `base.py`, which defines `Step` and the base classes that several kinds share. Most other modules define one
kind of step and are discovered automatically. Their torch implementations are under `lab/conditions`, in files of the
same names. Five modules support them: `network_structure.py` describes a network's layers, `ablation.py` resolves an
ablation against those layers, `statistics.py` describes where replacement normalisation statistics come from,
`positions.py` describes the tokens at which a step acts, and `direction.py` has the base class of the two steps that
add a direction to activations or project it out of them.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.spec.conditions.base import Step
from hypotest.spec.kinds import discover_kinds, make_union_type
from hypotest.spec.options import Options

# The order in which the reference documentation lists the kinds of step.
_ORDER = (
    "swap",
    "ablate",
    "ablate_direction",
    "add",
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
STEP_KINDS = discover_kinds(__name__, Step, _ORDER)  # type: ignore[type-abstract]

# Pydantic needs the union of the concrete classes to read a lock. A type checker cannot compute that union.
if TYPE_CHECKING:
    AnyStep = Step
else:
    AnyStep = make_union_type(STEP_KINDS)


@dataclass(frozen=True, kw_only=True)
class UnchangedCondition(Options):
    """The condition with no steps, which a plan writes as `{}`."""


@dataclass(frozen=True, kw_only=True)
class ComposedCondition(Options):
    """A sequence of steps, which a plan writes as a list of the names of other conditions."""

    steps: tuple[AnyStep, ...]


Condition = AnyStep | UnchangedCondition | ComposedCondition


def steps(condition: Condition) -> tuple[Step, ...]:
    """Return the steps of a condition, in the order in which they are applied."""
    if isinstance(condition, ComposedCondition):
        return condition.steps
    return () if isinstance(condition, UnchangedCondition) else (condition,)


def condition_from_steps(step_list: tuple[Step, ...]) -> Condition:
    """Return the simplest condition that has these steps, so that equal conditions get the same representation."""
    if not step_list:
        return UnchangedCondition()
    if len(step_list) == 1:
        return step_list[0]
    return ComposedCondition(steps=step_list)
