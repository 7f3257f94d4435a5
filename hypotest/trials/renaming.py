"""Carrying stored trials over to an amended plan, which may call them by other names."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.spec.errors import InputError
from hypotest.trials.measurements import CELL, TRIALS, Measurements


def carry_over(measurements: Measurements, ran: Design, now: Design) -> Measurements:
    """The trials that `now` needs, under its names, from those that were run for `ran`.

    A trial is matched by what it is, so a condition that kept its name and changed its options is not mistaken for
    the old one.
    """
    remedy = 'Run "hypotest run" on the plan. It reuses all finished work.'
    # Of several names for one trial the last is taken, and only some have block sums, or details by class.
    cells = sorted(ran.cells, key=lambda cell: (cell in ran.in_blocks, cell in ran.shown_by_class))
    stored = {(ran.catalog.identity(cell, seed), seed): cell for cell, seed in ran.trials(cells)}
    kept = set(ran.trials())
    origins, heirs = {}, dict[Cell, Cell]()
    for cell, seed in now.trials():
        identity = now.catalog.identity(cell, seed)
        same_name = (cell, seed) in kept and ran.catalog.identity(cell, seed) == identity
        origin = cell if same_name else stored.get((identity, seed))
        if origin is None:
            problem = f"the amended plan needs trials that have not run, such as {cell.named(seed)}."
            raise InputError(problem, remedy, where=())
        if any(
            cell in new and origin not in old
            for new, old in ((now.in_blocks, ran.in_blocks), (now.by_example, ran.by_example))
        ) or any(own == cell and (origin, size) not in ran.in_batches for own, size in now.in_batches):
            problem = f"the amended plan needs a score for each example of {cell}, and none are stored."
            raise InputError(problem, remedy, where=())
        heirs[cell] = origin
        origins[cell.model] = origin.model
        origins |= dict(zip(now.catalog.sources(cell), ran.catalog.sources(origin), strict=False))
    return renamed(measurements, now, heirs, origins)


def renamed(
    measurements: Measurements, design: Design, cells: Mapping[Cell, Cell], models: Mapping[str, str]
) -> Measurements:
    """The design's trials. `cells` and `models` give, for each of its names, the one under which it is stored."""
    new = {f"new {column}": column for column in CELL}
    schema = {**{column: TRIALS[column] for column in (*CELL, "seed")}, **dict.fromkeys(new, pl.String())}
    names = pl.DataFrame([(*cells[cell], seed, *cell) for cell, seed in design.trials()], schema=schema, orient="row")

    def rename(table: pl.DataFrame) -> pl.DataFrame:
        joined = names.join(table, on=[*CELL, "seed"], maintain_order="left_right")
        return joined.drop(CELL).rename(new).select(table.columns)

    heirs = defaultdict(list)
    for cell, origin in cells.items():
        heirs[origin].append(cell)
    manifest = measurements.manifest
    manifest = dataclasses.replace(
        manifest,
        expected=design.expected,
        fingerprints=(),
        gaps=tuple((*heir, *gap[3:]) for gap in manifest.gaps for heir in heirs[Cell(*gap[:3])]),
        clustered=tuple(heir for cell in manifest.clustered for heir in heirs[Cell(*cell)]),
        models={name: manifest.models[origin] for name, origin in models.items() if origin in manifest.models},
        flaws=tuple(
            dataclasses.replace(flaw, cells=tuple(heir for cell in flaw.cells for heir in heirs[Cell(*cell)]), where=())
            for flaw in manifest.flaws
        ),
    )
    others = measurements.examples, measurements.details, measurements.blocks
    examples, details, blocks = (None if table is None else rename(table) for table in others)
    carried = Measurements(rename(measurements.trials), examples, manifest, details, blocks)
    return carried.signed() if measurements.intact else carried
