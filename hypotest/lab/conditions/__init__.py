"""Conditions: each step turns one subject into another, so they compose. Each file here is the torch half of one."""

from hypotest.lab.conditions.kind import Means, apply
from hypotest.lab.data.splits import View
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions import KINDS, Condition, composed, steps
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.kind import Step
from hypotest.spec.kinds import require_halves

require_halves(__name__, KINDS, apply.registry)


def under(condition: Condition, subject: Subject, means: Means, done: int = 0) -> Subject:
    """The subject under a condition, of whose steps it has been through the first `done`."""
    listed = steps(condition)
    for position, step in enumerate(listed[done:], done):
        subject = apply(step, subject, listed[:position], means)
    return subject


def training_images(listed: tuple[Step, ...], split: str, subject: Subject, means: Means) -> tuple[View, Attack | None]:
    """What these steps make of a split before training, and the attack that is left to be made on each batch."""
    last = listed[-1] if listed else None
    attack = last if isinstance(last, Attack) and last.is_white_box else None
    return under(composed(listed[:-1] if attack else listed), subject, means).view(split), attack
