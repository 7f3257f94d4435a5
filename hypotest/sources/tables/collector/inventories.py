"""The names that a table holds, and the part of them that a lock records."""

from collections.abc import Mapping, Sequence

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.design import Design
from hypotest.plan.lookup import select
from hypotest.plan.names import natural
from hypotest.plan.predictions.mentions import entries_of, mentions, writes
from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Inventory, Runs
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.sources.tables.collector.layout import Layout
from hypotest.sources.tables.collector.placing import Placed
from hypotest.sources.tables.formats.sheets import LINE
from hypotest.spec.wording import family_of


def inventory_of(placed: Placed, seen: Runs) -> Inventory:
    """Every name in the table. A model has the seeds of all its rows, so that a gap in one condition shows."""
    plan, layout, rows = placed.plan, placed.layout, placed.rows
    if layout.across == "condition":
        held = {model: list(layout.columns) for model in rows["model"].unique()}
    else:
        held = dict(rows.group_by("model").agg(pl.col("condition").unique()).iter_rows())
    seeds = dict(rows.group_by("model").agg(pl.col("seed").unique().sort()).iter_rows())
    models = list(plan.listed) or sorted(seeds, key=natural)
    everywhere = sorted({name for names in held.values() for name in names}, key=natural) or [NO_CONDITION]

    def conditions(model: str) -> tuple[str, ...]:
        """One that only other models have is missing here. But families may differ, as networks do in their layers."""
        own = set(held.get(model, ()))
        families = set(map(family_of, own))
        return tuple(name for name in everywhere if name in own or family_of(name) not in families)

    anywhere = tuple(sorted(rows["seed"].unique()))
    by_model = {model: conditions(model) for model in models}
    first = 1 if _counts_from_one(plan, seeds) else 0
    declared = {model: tuple(first + seed for seed in declared_seeds(plan, model) or ()) for model in models}
    return Inventory(
        seeds={model: declared[model] or tuple(seeds.get(model, anywhere)) for model in models},
        conditions=by_model,
        runs={} if plan.analysis.paired else _unpaired_seeds(layout, rows, by_model, plan, seen),
        spans=dict.fromkeys(placed.sources),
    )


def _counts_from_one(plan: Plan, seeds: Mapping[str, Sequence[int]]) -> bool:
    """Return whether the table numbers the runs of `seeds: N` from 1 to N.

    It must have neither seed 0 nor any beyond N, or the author could choose which runs to leave out.
    """
    if not (plan.table and plan.table.seeds_are_counted and plan.analysis.paired):
        return False
    is_named = writes(plan)
    models = [model for model in seeds if is_named(family_of(model))] or list(seeds)
    counts = {model: len(declared) for model in models if (declared := declared_seeds(plan, model))}
    if not all(min(seeds[model]) >= 1 and max(seeds[model]) <= count for model, count in counts.items()):
        return False
    is_growing = bool(counts and plan.analysis.looks)
    return is_growing or any(max(seeds[model]) == count for model, count in counts.items())


def used(whole: Inventory, design: Design) -> Inventory:
    """The part of the inventory from which the same design follows."""
    named, models = mentions(entries_of(design.plan)), {cell.model for cell in design.cells}
    models |= {model for name in named.models for model in select(name, list(whole.seeds)).values()}
    measures = {cell.measure for cell in design.cells}
    measures |= {measure for name in named.measures for measure in select(name, list(whole.spans)).values()}
    pairs = {(cell.model, cell.condition) for cell in design.cells}
    return Inventory(
        seeds={model: seeds for model, seeds in whole.seeds.items() if model in models},
        conditions={
            model: tuple(name for name in names if (model, name) in pairs)
            for model, names in whole.conditions.items()
            if model in models
        },
        runs={
            model: {name: seeds for name, seeds in runs.items() if (model, name) in pairs}
            for model, runs in whole.runs.items()
            if model in models
        },
        spans=dict.fromkeys(name for name in whole.spans if name in measures),
    )


def _unpaired_seeds(
    layout: Layout, rows: pl.DataFrame, conditions: Mapping[str, Sequence[str]], plan: Plan, seen: Runs
) -> Runs:
    """The seeds of each model and condition, in the order in which looks take them.

    Those that were `seen` by the last run come first, so that a table may grow by any seeds in any place.
    """
    listed = _one_a_run(layout, rows).group_by("model", "condition").agg(pl.col("seed").unique().sort())
    found = {(model, condition): seeds for model, condition, seeds in listed.iter_rows()}

    def counted(model: str, condition: str) -> tuple[int, ...]:
        """A count of seeds stands for so many runs, whichever they are."""
        declared, own = declared_seeds(plan, model), found.get((model, condition), [])
        if declared and declared != tuple(range(len(declared))):
            return declared
        places, count = {seed: i for i, seed in enumerate(seen.get(model, {}).get(condition, ()))}, len(declared or own)
        own = sorted(own, key=lambda seed: places.get(seed, len(places)))[:count]
        return *(own if plan.analysis.looks else sorted(own)), *range(-1, len(own) - count - 1, -1)

    return {model: {name: counted(model, name) for name in names} for model, names in conditions.items()}


def _one_a_run(layout: Layout, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that stand for a run. Where sets of runs lie side by side, the shorter ones end in empty cells.

    An empty cell before that end is a run that failed, unless the set shares no row with another, as in a pivot table.
    """
    if layout.across == "condition":
        columns = layout.columns.items()
        rows = pl.concat(rows.with_columns(condition=pl.lit(name), value=column) for name, column in columns)
    elif layout.seeds != "headers":
        return rows
    filled, names = pl.col("value") != "", ("model", "condition")
    place = pl.col(LINE if layout.across else "seed")
    rows = rows.with_columns(is_shared=filled & (filled.sum().over(place) > 1))
    return rows.filter(
        filled | (pl.col("is_shared").any().over(names) & (place < place.filter(filled).max().over(names)))
    )
