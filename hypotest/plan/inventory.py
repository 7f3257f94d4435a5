"""The names of a plan whose trials come from an outside table."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hypotest.plan.catalog import Catalog, Cell
from hypotest.plan.mentions import entries_of, mentions
from hypotest.plan.names import Names, family_of
from hypotest.plan.schema import Plan
from hypotest.spec.tables import NO_SHARES, Column

NO_CONDITION = ""

Mark = tuple[str, str, str, int, str]
"""A trial's model, condition, measure and seed, and a short digest of its value."""


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """What a table holds: each model's seeds and conditions, and each measure's span, where that is known."""

    seeds: dict[str, tuple[int, ...]]
    conditions: dict[str, tuple[str, ...]]
    spans: dict[str, tuple[float, float] | None]
    digest: str = ""
    """Of the trials that were taken from it."""
    marks: tuple[Mark, ...] = ()
    """One for each of those trials that has a value. They tell a value that was replaced from a gap that was filled."""


def marks_of(trials: Iterable[Mapping[str, Any]]) -> tuple[Mark, ...]:
    """The marks of trials, given as rows with the five trial columns."""
    return tuple(
        sorted(
            (row["model"], row["condition"], row["measure"], row["seed"], _short_digest(row["value"]))
            for row in trials
            if row["value"] is not None and math.isfinite(row["value"])
        )
    )


def _short_digest(value: float) -> str:
    # Twelve digits, since the mean of repeated rows may depend on their order in its last bits.
    return hashlib.sha256(f"{value + 0.0:.12g}".encode()).hexdigest()[:8]


class TableCatalog(Catalog):
    owner = "The table's"

    def __init__(self, plan: Plan, inventory: Inventory) -> None:
        self.plan = plan
        self.inventory = inventory
        self.models = Names(inventory.seeds)
        self.measures = Names(inventory.spans)
        self._conditions = {model: Names(names) for model, names in inventory.conditions.items()}
        self.whole_models = any(NO_CONDITION in names for names in inventory.conditions.values())
        self.owner = "The plan's" if plan.listed and self.whole_models else self.owner

    def seeds(self, model: str) -> tuple[int, ...]:
        return self.inventory.seeds[model]

    def seeds_are_declared(self, model: str) -> bool:
        return declared_seeds(self.plan, model) is not None

    def conditions(self, model: str) -> Names:
        return self._conditions[model]

    def identity(self, cell: Cell, seed: int) -> Hashable:
        return cell, seed

    def span(self, measure: str) -> tuple[float, float] | None:
        return self.inventory.spans[measure]

    def bounds(self, measure: str) -> tuple[float, float] | None:
        is_unbounded = self.plan.columns.get(measure, Column()).is_called(measure, NO_SHARES)
        return None if self.is_guessed(measure) and is_unbounded else self.span(measure)

    def is_guessed(self, measure: str) -> bool:
        return self.plan.columns.get(measure, Column()).range is None

    @cached_property
    def default_measure(self) -> str | None:
        """The table's only measure, or the only one that the plan names; if it names none, accuracy."""
        named = {*self.plan.columns, *(name for entry in entries_of(self.plan) for name in entry.measure)}
        wanted = {name.casefold() for name in named} or {"accuracy"}
        found = [name for name in self.measures if len(self.measures) == 1 or {name.casefold()} == wanted]
        return found[0] if len(found) == 1 else None


def presumed_inventory(plan: Plan) -> Inventory:
    """What a table that does not exist yet would hold, if it held just the names that the plan writes.

    Where the plan does not declare seeds, two stand in for them.
    """
    named = mentions(entries_of(plan))
    terms = sorted(named.bare | named.conditions)
    whole_models = plan.listed and not named.models and {*map(family_of, terms)} <= {*map(family_of, plan.listed)}
    models = list(plan.listed) or sorted(named.models) or ["model"]
    measures = {*plan.columns, *(name for name in named.measures if name not in map(family_of, plan.columns))}
    ranges = {name: plan.columns.get(name, Column()).range for name in sorted(measures) or ["value"]}
    return Inventory(
        seeds={model: declared_seeds(plan, model) or (0, 1) for model in models},
        conditions=dict.fromkeys(models, (NO_CONDITION,) if whole_models else tuple(terms)),
        spans={name: (span[0], span[1]) if span else None for name, span in ranges.items()},
    )


def declared_seeds(plan: Plan, model: str) -> tuple[int, ...] | None:
    """The seeds that the plan says a model of its table must have."""
    return (plan.listed[model].seeds if model in plan.listed else None) or plan.seeds
