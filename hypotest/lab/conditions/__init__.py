"""Conditions: each step turns one subject into another, so they compose. Each file here is the torch half of one."""

import functools
from dataclasses import replace

from hypotest.lab.conditions.kind import Means, apply
from hypotest.lab.data.splits import View
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions import KINDS, Condition, composed, steps
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.kind import Step
from hypotest.spec.kinds import require_halves

require_halves(__name__, [kind for kind in KINDS if kind.is_applied], apply.registry)


def under(condition: Condition, subject: Subject, means: Means, done: int = 0) -> Subject:
    """The subject under a condition, of whose steps it has been through the first `done`."""
    listed, subject = steps(condition), with_others(subject, means)
    for position, step in enumerate(listed[done:], done):
        subject = apply(step, subject, listed[:position], means)
    return subject


def with_others(plain: Subject, means: Means) -> Subject:
    """The subject, able to give its network under other conditions. The last few are kept, with their outputs."""
    if plain.beside:
        return plain
    return replace(plain, beside=functools.lru_cache(4)(lambda listed: under(composed(listed), plain, means)))


def training_images(listed: tuple[Step, ...], split: str, subject: Subject, means: Means) -> tuple[View, Attack | None]:
    """What these steps make of a split before training, and the attack that is left to be made on each batch."""
    last = listed[-1] if listed else None
    attack = last if isinstance(last, Attack) and last.is_white_box else None
    return under(composed(listed[:-1] if attack else listed), subject, means).view(split), attack
