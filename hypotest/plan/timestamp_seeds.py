"""Derive seeds from the digital signature of a timestamp, for `seeds: {count: N, from: timestamp}`.

The author cannot know the signature before the plan is locked, and so cannot pick favourable seeds. The seeds are
consecutive integers. Until the timestamp exists, they start at `PLACEHOLDER_FIRST_SEED`.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hypotest.plan.schema import Plan

PLACEHOLDER_FIRST_SEED = 2_071_828_182
"""An arbitrary number above `_POSSIBLE_FIRST_SEEDS`, so that no timestamp can give it."""
_POSSIBLE_FIRST_SEEDS = range(10**7, 2 * 10**9)
"""These lie above the seeds of pilots, and fit into the 32 bits to which many programs limit a seed."""


def derive_first_seed(signature: int) -> int:
    """Return the first seed, derived from a hash of the timestamp's signature."""
    digest = hashlib.sha256(str(signature).encode()).hexdigest()
    return _POSSIBLE_FIRST_SEEDS[int(digest, 16) % len(_POSSIBLE_FIRST_SEEDS)]


def are_consecutive_from(first: int | None, seeds: tuple[int, ...] | None) -> bool:
    """Return whether `seeds` is a non-empty sequence of consecutive integers that starts at `first`."""
    return first is not None and bool(seeds) and seeds == tuple(range(first, first + len(seeds or ())))


def iter_seed_lists(plan: Plan) -> Iterator[tuple[int, ...] | None]:
    """Yield the plan-wide seeds, and then the seeds of each model."""
    yield plan.seeds
    yield from (model.seeds for model in plan.models.values())
    yield from (model.seeds for model in plan.table_models.values())  # The models whose results are read from files.


def has_placeholder_seeds(plan: Plan) -> bool:
    """Return whether the plan has seeds that are still waiting for a timestamp."""
    return any(are_consecutive_from(PLACEHOLDER_FIRST_SEED, seeds) for seeds in iter_seed_lists(plan))


def with_first_seed(plan: Plan, first: int | None) -> Plan:
    """Return the plan with its placeholder seeds replaced by seeds that start at `first`, unless `first` is None."""
    if first is None:
        return plan

    def with_real_seeds(options: Any) -> Any:
        if not are_consecutive_from(PLACEHOLDER_FIRST_SEED, options.seeds):
            return options
        return replace(options, seeds=tuple(range(first, first + len(options.seeds))))

    models = {name: with_real_seeds(model) for name, model in plan.models.items()}
    table_models = {name: with_real_seeds(model) for name, model in plan.table_models.items()}
    return replace(plan, seeds=with_real_seeds(plan).seeds, models=models, table_models=table_models)
