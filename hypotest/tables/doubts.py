"""Warnings about rows of an outside table that were left out, or may have been misread."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from hypotest.plan.design import Design
from hypotest.spec.errors import counted, listing, suggest
from hypotest.tables import numerals
from hypotest.tables.layout import Layout
from hypotest.tables.sheets import LINE, Sheet, folded
from hypotest.tables.spelling import name_key
from hypotest.tables.trials import CELL

_MOST_ABSENT = 3
_STRAY = " .,;:!?*'\"`"


def unlisted_seeds(unlisted: pl.Series) -> Iterator[str]:
    if len(unlisted):
        yield (
            f"The table also has {counted(len(unlisted), 'seed')} that the plan does not list "
            f"({listing(unlisted, 8)}). They were not used."
        )


def absent_models(rows: pl.DataFrame, design: Design) -> Iterator[str]:
    """A model that the plan lists and the table lacks may not have run yet, or be spelled otherwise there."""
    held, used = set(rows["model"].unique()), design.models
    unused = sorted(held - set(used))
    for model in [model for model in used if model not in held][:_MOST_ABSENT]:
        others = f" {suggest(model, unused, 'The models that the plan does not use are')}" if unused else ""
        yield f'The table has no row of the model "{model}".{others}'


def filtered_seeds(layout: Layout, design: Design) -> Iterator[str]:
    """Where the plan lists no seeds, a filter on the runs' state makes n smaller, and a reader should know."""
    catalog = design.catalog
    seeds = numerals.read_seeds({seed for _, seed in layout.filtered_runs})
    keys = {model: name_key(model) for model in {model for model, _ in layout.filtered_runs} if model is not None}
    left_out = defaultdict(set)
    for model, seed in layout.filtered_runs:
        if seed in seeds:
            left_out[None if model is None else keys[model]].add(seeds[seed])
    lost = [
        f'{listing(sorted(gone), 8)} of "{model}"'
        for model in sorted(design.models)
        if not catalog.seeds_are_declared(model)
        and (gone := (left_out[None] | left_out[name_key(model)]) - {*catalog.seeds(model)})
    ]
    if lost:
        yield f'The plan lists no seeds, and "where" left out every row of these: {listing(lost, 5)}.'


def short_rows(sheet: Sheet, cells: pl.DataFrame) -> Iterator[str]:
    lines = cells.filter(pl.col(LINE).is_in(sheet.short))[LINE].unique().sort()
    if len(lines):
        yield (
            f"These lines of the table have fewer cells than others: {listing(lines, 8)}. The last cells were taken "
            "as empty. If an earlier one is lost or a line is cut off, its values are wrong."
        )


def look_alikes(rows: pl.DataFrame, design: Design) -> Iterator[str]:
    """Rows under a name that is the design's but for stray punctuation are not its trials, though they may be meant."""
    for role in (role for role in CELL if role in rows.columns):
        used = {getattr(cell, role) for cell in design.cells}
        meant = {folded(name): name for name in sorted(used) if name}
        for name in sorted({*rows[role].unique()} - used):
            if near := meant.get(folded(name).strip(_STRAY)):
                yield f'The table also has the {role} "{name}". Its rows were not counted under "{near}".'
