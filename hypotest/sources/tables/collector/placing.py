"""The rows of a sheet that say which trials they are, and the cells among them that a design asks for."""


import dataclasses
import re
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.design import Design
from hypotest.plan.predictions.mentions import Mentions, entries_of, mentions
from hypotest.plan.schema import Plan
from hypotest.sources.tables.catalog import declared_seeds
from hypotest.sources.tables.collector.layout import (
    Layout,
    lay_out,
)
from hypotest.sources.tables.collector.spelling import respelled
from hypotest.sources.tables.collector.values import Asked
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE, Sheet
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import family_of
from hypotest.trials.measurements import CELL


class Placed(NamedTuple):
    """`plan` has the sheet's table. `rows` have their seeds as numbers."""

    plan: Plan
    sheet: Sheet
    layout: Layout
    rows: pl.DataFrame
    passed_over: int
    found: list[str]
    """The measures that the table has."""
    sources: dict[str, str]
    """For each measure, what the table calls it."""

    def asked(self, design: Design) -> tuple[Asked, pl.DataFrame]:
        """The cells that the design asks for, and those of its models and conditions that have other seeds."""
        assert self.plan.table
        layout, cells = self.layout, _cells(self.layout, self.rows, design, self.sources)
        expected = pl.DataFrame(
            list({(*cell[:2], design.seeds_of(cell)) for cell in design.cells}),
            schema={"model": pl.String, "condition": pl.String, "seed": pl.List(pl.Int64)},
            orient="row",
        ).explode("seed")
        others = cells.filter(pl.col("value") != "").join(expected, on=expected.columns, how="anti")
        names = (c.condition if layout.across == "condition" else self.sources.get(c.measure) for c in design.cells)
        read = {layout.columns.get(name or "") for name in names}
        spare = {column: header for column, header in layout.free.items() if column not in read}
        cells = cells.join(expected, on=expected.columns, how="semi")
        return Asked(self.sheet, self.plan.table, cells, spare), others


def place(sheet: Sheet, plan: Plan) -> Placed:
    named = mentions(entries_of(plan))
    layout = _respelled(lay_out(sheet, plan, named), plan, named)
    rows, unplaced = _with_seeds(layout.rows if layout.seeds else _number_runs(layout.rows))
    passed_over = _check_unplaced(sheet, unplaced, plan, named, layout)
    if rows.is_empty():
        problem = "no row has both a seed and all the names of a trial."
        raise InputError(problem, 'Fill them in, or name other columns under "table" in the plan.', file=sheet.path)
    found = list(layout.columns) if layout.across == "measure" else sorted(rows["measure"].unique())
    return Placed(plan, sheet, layout, rows, passed_over, found, _measure_sources(sheet, found, plan))


def _respelled(layout: Layout, plan: Plan, named: Mentions) -> Layout:
    """The layout with the plan's spelling of each name. "spelled" keeps each row's own, for messages."""
    written = {
        "model": {*plan.listed, *named.models, *named.bare},
        "condition": named.conditions | named.bare,
        "measure": named.measures | {column.column or name for name, column in plan.columns.items()},
    }
    present = [role for role in CELL if role != layout.across]
    rows = layout.rows.with_columns(spelled=pl.concat_str(present, separator=" ", ignore_nulls=True))
    for role in present:
        rows = rows.with_columns(pl.col(role).replace(respelled(rows[role].drop_nulls().unique(), written[role])))
    names = respelled(layout.columns, written[layout.across or "measure"])
    if len(set(names.values())) < len(names):
        names = {name: name for name in names}
    return dataclasses.replace(layout, rows=rows, columns={names[n]: column for n, column in layout.columns.items()})


def _with_seeds(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that say which trials they are, with their seeds as numbers; and the other rows."""
    seeds = numerals.read_seeds(rows["seed"].unique())
    names = [pl.col(role) != "" for role in ("model", "measure") if role in rows.columns]
    if "condition" in rows.columns:
        names.append(pl.col("condition").is_not_null())
    placed = pl.all_horizontal(pl.col("seed").is_in(list(seeds)), *names)
    whole = rows.filter(placed).with_columns(pl.col("seed").replace_strict(seeds, default=None, return_dtype=pl.Int64))
    return whole, rows.filter(~placed)


def _check_unplaced(sheet: Sheet, rows: pl.DataFrame, plan: Plan, named: Mentions, layout: Layout) -> int:
    """Refuse a row that may be one of the design's trials, but does not say which. Returns the number of the others.

    Where the plan lists the seeds, a row that lacks one can be passed over: if it was needed, a trial is missing.
    """
    cells = [str(index) for index in range(len(sheet.header)) if str(index) in rows.columns]
    models = _models_in_play(rows["model"].unique(), named, layout)
    for row in rows.filter(pl.col("model").is_in(models)).iter_rows(named=True):
        texts = [row[column] for column in cells if row[column]] if cells else [row["seed"], row["value"]]
        is_note = (len(texts) == 1 and not numerals.read_seeds(texts)) or "".join(texts).startswith("# ")
        is_rule = all(re.fullmatch(r":?[-–—=]+:?", text) for text in texts)
        if is_note or is_rule or any(map(numerals.is_summary, (row["seed"], *texts[:1]))):
            continue
        absent = {role: row.get(role) == "" for role in ("model", "measure")}
        absent |= {"seed": numerals.is_absent_key(row["seed"]), "condition": row.get("condition", "") is None}
        lacks = list(filter(absent.get, absent))
        if not lacks:
            remedy = 'Give every run a whole number as its seed, or leave such rows out with "where" under "table".'
            raise sheet.mistake(row[LINE], f'the seed "{row["seed"]}" is not a whole number.', remedy)
        if not plan.lists_seeds and not declared_seeds(plan, row["model"]):
            remedy = "Fill it in, also where a spreadsheet had merged cells, or remove the row. "
            remedy += 'If it is no result, you may instead list the "seeds" in the plan.'
            raise sheet.mistake(row[LINE], f"this row has no {' and no '.join(lacks)}.", remedy)
    return rows[LINE].n_unique()


def _models_in_play(models: Iterable[str], named: Mentions, layout: Layout) -> list[str]:
    """The models that the plan names, themselves or by their family, and the empty name.

    If it names none, any may be meant.
    """
    has_conditions = layout.across == "condition" or (layout.rows["condition"] != NO_CONDITION).any()
    written = named.models if has_conditions else named.bare
    return [model for model in models if not written or not model or {model, family_of(model)} & written]


def _measure_sources(sheet: Sheet, found: list[str], plan: Plan) -> dict[str, str]:
    declared = {name: column.column or name for name, column in plan.columns.items()}
    for name, source in declared.items():
        if source not in found and not plan.commands:  # another command may write it
            remedy = suggest(source, found, "Its measures are")
            raise InputError(f'{sheet.path} has no "{source}".', remedy).at("measures", name, "column")
    return {name: name for name in found if name not in declared.values()} | declared


def _cells(layout: Layout, rows: pl.DataFrame, design: Design, sources: dict[str, str]) -> pl.DataFrame:
    """One row for each cell of the table that the design asks for, with its text as "value"."""
    wanted = pl.DataFrame(
        [(cell.model, cell.condition, sources.get(cell.measure), cell.measure) for cell in design.cells],
        schema=dict.fromkeys([*CELL, "name"], pl.String),
        orient="row",
    )
    keys = [role for role in CELL if role != layout.across]
    kept = [LINE, "order", "spelled", "seed", "example", "cluster", *keys]
    rows = rows.join(wanted, on=keys, how="semi")
    if layout.across:
        parts = [
            rows.select(*kept, pl.lit(name, pl.String).alias(layout.across), value=layout.columns.get(name, pl.lit("")))
            for name in wanted[layout.across].unique()
        ]
        rows = pl.concat(parts)
    joined = rows.select(*dict.fromkeys([*kept, *CELL]), "value").join(wanted, on=CELL)
    return joined.drop("measure").rename({"name": "measure"}).sort(LINE, *CELL, "seed")


def _number_runs(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows that have no seed, each with its place among those of its names."""
    return rows.with_columns(seed=pl.int_range(pl.len()).over(role for role in CELL if role in rows).cast(pl.String))
