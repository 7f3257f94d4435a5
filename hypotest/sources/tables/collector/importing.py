"""From an outside table to the trials of a plan. What is ambiguous is refused, and what is left out is counted."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from hypotest.plan.catalog import NO_CONDITION
from hypotest.plan.design import Design
from hypotest.plan.lookup import select
from hypotest.plan.predictions.mentions import Mentions, entries_of, mentions
from hypotest.plan.predictions.resolution import resolve
from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Inventory, Runs, marks_of
from hypotest.sources.tables.catalog import TableCatalog, declared_seeds
from hypotest.sources.tables.collector import doubts, units, unpaired
from hypotest.sources.tables.collector.layout import (
    Layout,
    expected_headers,
    lay_out,
    misspelled_columns,
    possible_headers,
)
from hypotest.sources.tables.collector.spelling import respelled
from hypotest.sources.tables.collector.values import trial_values
from hypotest.sources.tables.files import table_path
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.reading import read_sheet
from hypotest.sources.tables.formats.sheets import LINE, Sheet
from hypotest.spec.errors import InputError, blame, suggest
from hypotest.spec.tables import Column
from hypotest.spec.wording import family_of
from hypotest.trials.manifest import Manifest, TableRecord
from hypotest.trials.measurements import CELL, TRIALS, Measurements


class Imported(NamedTuple):
    """`inventory` has only the names that `design` uses. The manifest of `measurements` names no run yet."""

    design: Design
    inventory: Inventory
    measurements: Measurements
    hints: tuple[str, ...] = ()
    """Hints for the author alone, since they name rows that the plan does not use."""


def import_table(plan: Plan, folder: Path, seen: Runs | None = None) -> Imported:
    """`seen` are the unpaired runs that the table had when it was last read."""
    named = mentions(entries_of(plan))
    path = table_path(plan, folder)
    with blame("table"):
        sheet = read_sheet(path, expected_headers(plan), possible_headers(plan, named))
        layout = _respelled(lay_out(sheet, plan, named), plan, named)
    rows, unplaced = _with_seeds(layout.rows if layout.seeds else unpaired.numbered(layout.rows))
    passed_over = _check_unplaced(sheet, unplaced, plan, named, layout)
    if rows.is_empty():
        problem = "no row has both a seed and all the names of a trial."
        raise InputError(problem, 'Fill them in, or name other columns under "table" in the plan.', file=path)
    sources = _measure_sources(sheet, layout, rows, plan)
    whole = _inventory(layout, rows, plan, sources, seen or {})
    try:
        design = resolve(plan, TableCatalog(plan, whole))
    except InputError as error:
        error.remedy += "".join(f"\n{hint}" for hint in misspelled_columns(sheet, plan))
        raise

    cells = _cells(layout, rows, design, sources)
    expected = pl.DataFrame(
        list({(*cell[:2], design.seeds_of(cell)) for cell in design.cells}),
        schema={"model": pl.String, "condition": pl.String, "seed": pl.List(pl.Int64)},
        orient="row",
    ).explode("seed")
    others = cells.filter(pl.col("value") != "").join(expected, on=expected.columns, how="anti")
    read = {
        layout.columns.get(cell.condition if layout.across == "condition" else sources[cell.measure])
        for cell in design.cells
    }
    spare = {column: header for column, header in layout.free.items() if column not in read}
    cells = cells.join(expected, on=expected.columns, how="semi")
    trials, merged, warnings, flaws = trial_values(sheet, cells, plan, spare)
    absent = doubts.absent_models(rows, design)
    warnings += [*absent, *doubts.unlisted_seeds(others, plan), *doubts.filtered_seeds(layout, design)]
    flaws += [*doubts.look_alikes(rows, design, bool(layout.seeds)), *doubts.short_rows(sheet, cells)]
    if not layout.seeds:
        flaws += unpaired.not_runs(sheet, cells, spare)
        flaws += unpaired.sorted_runs(trials, bool(plan.analysis.looks or len(others)))
    record = TableRecord(
        rows=sheet.written_rows or len(sheet.cells),
        filtered=layout.filtered,
        unplaced=passed_over,
        merged=merged,
        warnings=tuple(warnings),
    )
    wanted = tuple((*cell, design.seeds_of(cell)) for cell in design.cells)
    manifest = Manifest(run="", expected=wanted, table=record, flaws=tuple(flaws))
    measurements = Measurements(trials.select(TRIALS.names()).cast(TRIALS), None, manifest).signed()
    marks = marks_of(trials.iter_rows(named=True))
    inventory = dataclasses.replace(_used(whole, design, named, trials), digest=measurements.digest, marks=marks)
    hints = tuple(f"{note} {hint}" for note, hint in absent.items() if hint)
    return Imported(resolve(plan, TableCatalog(plan, inventory)), inventory, measurements, hints)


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


def _measure_sources(sheet: Sheet, layout: Layout, rows: pl.DataFrame, plan: Plan) -> dict[str, str]:
    """For each measure, what the table calls it."""
    found = list(layout.columns) if layout.across == "measure" else sorted(rows["measure"].unique())
    declared = {name: column.column or name for name, column in plan.columns.items()}
    for name, source in declared.items():
        if source not in found:
            remedy = suggest(source, found, "Its measures are")
            raise InputError(f'{sheet.path} has no "{source}".', remedy, where=("measures", name, "column"))
    return {name: name for name in found if name not in declared.values()} | declared


def _inventory(layout: Layout, rows: pl.DataFrame, plan: Plan, measures: Iterable[str], seen: Runs) -> Inventory:
    """Every name in the table. A model has the seeds of all its rows, so that a gap in one condition shows."""
    if layout.across == "condition":
        held = {model: list(layout.columns) for model in rows["model"].unique()}
    else:
        held = dict(rows.group_by("model").agg(pl.col("condition").unique()).iter_rows())
    seeds = dict(rows.group_by("model").agg(pl.col("seed").unique().sort()).iter_rows())
    models = list(plan.listed) or sorted(seeds, key=_natural)
    everywhere = sorted({name for names in held.values() for name in names}, key=_natural) or [NO_CONDITION]

    def conditions(model: str) -> tuple[str, ...]:
        """One that only other models have is missing here. But families may differ, as networks do in their layers."""
        own = set(held.get(model, ()))
        families = set(map(family_of, own))
        return tuple(name for name in everywhere if name in own or family_of(name) not in families)

    anywhere = tuple(sorted(rows["seed"].unique()))
    by_model = {model: conditions(model) for model in models}
    return Inventory(
        seeds={model: declared_seeds(plan, model) or tuple(seeds.get(model, anywhere)) for model in models},
        conditions=by_model,
        runs={} if plan.analysis.paired else unpaired.runs_of(layout, rows, by_model, plan, seen),
        spans=dict.fromkeys(measures),
    )


def _natural(name: str) -> list[tuple[float, str]]:
    """Sorts `layer[2]` before `layer[10]`."""
    return [
        (float(digits or "inf"), digits or text)
        for digits, text in re.findall(r"([0-9]+(?:\.[0-9]+)?)|([^0-9]+)", name)
    ]


def _cells(layout: Layout, rows: pl.DataFrame, design: Design, sources: dict[str, str]) -> pl.DataFrame:
    """One row for each cell of the table that the design asks for, with its text as "value"."""
    wanted = pl.DataFrame(
        [(cell.model, cell.condition, sources[cell.measure], cell.measure) for cell in design.cells],
        schema=dict.fromkeys([*CELL, "name"], pl.String),
        orient="row",
    )
    keys = [role for role in CELL if role != layout.across]
    kept = [LINE, "order", "spelled", "seed", *keys]
    rows = rows.join(wanted, on=keys, how="semi")
    if layout.across:
        parts = [
            rows.select(*kept, pl.lit(name).alias(layout.across), value=pl.col(layout.columns[name]))
            for name in wanted[layout.across].unique()
        ]
        rows = pl.concat(parts)
    joined = rows.select(LINE, "order", "spelled", "seed", *CELL, "value").join(wanted, on=CELL)
    return joined.drop("measure").rename({"name": "measure"}).sort(LINE, *CELL, "seed")


def _used(whole: Inventory, design: Design, named: Mentions, trials: pl.DataFrame) -> Inventory:
    """The part of the inventory from which the same design follows."""
    models = {cell.model for cell in design.cells}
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
        spans={
            name: units.span_of(name, design.plan.columns.get(name, Column()), trials.filter(measure=name)["value"])
            for name in whole.spans
            if name in measures
        },
    )
