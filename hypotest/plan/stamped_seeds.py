"""Seeds that come from a timestamp. They count up from a first seed, which a stand-in takes the place of until then."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hypotest.plan.schema import Plan

STAND_IN = 2_071_828_182
_FIRST_SEEDS = range(10**7, 2 * 10**9)
"""They lie above those of pilots, and fit the 32 bits that many programs give a seed."""


def first_seed(signature: int) -> int:
    digest = hashlib.sha256(str(signature).encode()).hexdigest()
    return _FIRST_SEEDS[int(digest, 16) % len(_FIRST_SEEDS)]


def count_from(first: int | None, seeds: tuple[int, ...] | None) -> bool:
    """Whether the seeds count up from `first`, with none left out."""
    return first is not None and bool(seeds) and seeds == tuple(range(first, first + len(seeds or ())))


def all_seeds(plan: Plan) -> Iterator[tuple[int, ...] | None]:
    yield plan.seeds
    yield from (model.seeds for model in plan.models.values())
    yield from (model.seeds for model in plan.listed.values())


def awaits_stamp(plan: Plan) -> bool:
    return any(count_from(STAND_IN, seeds) for seeds in all_seeds(plan))


def with_first_seed(plan: Plan, first: int | None) -> Plan:
    """The plan with its real seeds, if those are known."""
    if first is None:
        return plan

    def drawn(owner: Any) -> Any:
        if not count_from(STAND_IN, owner.seeds):
            return owner
        return replace(owner, seeds=tuple(range(first, first + len(owner.seeds))))

    models, listed = ({name: drawn(model) for name, model in own.items()} for own in (plan.models, plan.listed))
    return replace(plan, seeds=drawn(plan).seeds, models=models, listed=listed)
