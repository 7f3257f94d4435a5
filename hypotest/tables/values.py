"""From the cells that a design asks of a table to one number for each trial."""

import math
from typing import Any

import polars as pl

from hypotest.plan.catalog import Cell
from hypotest.plan.schema import Plan
from hypotest.spec.errors import InputError, listing
from hypotest.spec.tables import Column, Table
from hypotest.tables import numerals, units
from hypotest.tables.sheets import LINE, Sheet
from hypotest.tables.trials import CELL

_TRIAL = [*CELL, "seed"]


def trial_values(sheet: Sheet, cells: pl.DataFrame, plan: Plan) -> tuple[pl.DataFrame, int, list[str]]:
    """The trials, the number of repeated rows that were merged away, and warnings. An empty cell is no trial."""
    assert plan.table
    cells = cells.rename({"value": "text"})
    cells = cells.filter(
        pl.col("text").is_in([text for text in cells["text"].unique() if not numerals.is_absent(text)])
    )
    cells = _with_numbers(sheet, cells, plan.table)
    parts, warnings = [cells.clear().with_columns(value=pl.col("number"))], []
    for (name,), rows in sorted(cells.partition_by("measure", as_dict=True).items()):
        column = plan.columns.get(name, Column())
        warnings += _check_units(sheet, name, column, rows)
        # A percent sign says what "scale: 0.01" says, so the two are not applied one upon the other.
        scale = column.scale * (0.01 if rows["percent"].any() and column.scale != 0.01 else 1)
        parts.append(rows.with_columns(value=pl.col("number") / 100 if scale == 0.01 else pl.col("number") * scale))
        _check_range(sheet, name, column, parts[-1])
    trials = _merged(sheet, pl.concat(parts).sort(LINE, maintain_order=True), plan.table)
    return trials.sort(_TRIAL), len(cells) - len(trials), warnings


def _with_numbers(sheet: Sheet, cells: pl.DataFrame, table: Table) -> pl.DataFrame:
    readings = {text: numerals.read_number(text) for text in cells["text"].unique(maintain_order=True)}
    marks = {table.decimal} if table.decimal else numerals.marks_shown(readings.values())
    numbers = {}
    for text, (point, comma, _) in readings.items():
        if point is None and comma is None:
            row = cells.filter(text=text).row(0, named=True)
            remedy = "Write one plain number in each cell, and leave the cell of a failed run empty."
            raise sheet.mistake(row[LINE], f'{_named(row)} is "{text}", which is not a number.', remedy)
        if point is None or comma is None or point == comma or math.isnan(point):
            numbers[text] = comma if point is None else point
        elif "," not in text and (sheet.typed or "comma" not in marks):
            numbers[text] = point
        elif len(marks) == 1:
            numbers[text] = comma if "comma" in marks else point
        else:
            problem = f'"{text}" may be {point:g} or {comma:g}, and the other numbers do not settle it.'
            remedy = 'Add "decimal: comma" or "decimal: point" under "table" in the plan.'
            raise sheet.mistake(cells.filter(text=text)[LINE][0], problem, remedy)
    signs = [text for text, reading in readings.items() if reading.percent]
    number = pl.col("text").replace_strict(numbers, default=None, return_dtype=pl.Float64)
    return cells.with_columns(number=number, percent=pl.col("text").is_in(signs))


def _check_units(sheet: Sheet, name: str, column: Column, rows: pl.DataFrame) -> list[str]:
    """Refuse a share that mixes percent and fractions. Other measures may well differ a hundredfold: only warn."""
    one_unit = "Bring all its values to one unit."
    signed = rows.filter("percent")
    unsigned = rows.filter(~pl.col("percent") & pl.col("number").is_finite() & (pl.col("number") != 0))
    if not signed.is_empty():
        if unsigned.is_empty():
            return []
        problem = f'"{name}" mixes percent and plain numbers: {unsigned["text"][0]} here, '
        raise sheet.mistake(unsigned[LINE][0], f"{problem}{signed['text'][0]} on line {signed[LINE][0]}.", one_unit)
    clash = units.find_clash(name, column, rows)
    if clash is None:
        return []
    small, large = clash
    problem = f'"{name}" seems to mix percent and fractions: {_named(small)} is {small["text"]}, '
    problem += f"but {_named(large)} is {large['text']}"
    if not units.is_share(name, column):
        return [f"{problem}."]
    remedy = f"{one_unit} If they are right as they are, give the measure a range: measures: {{{name}: {{range: "
    remedy += f"[0, {100 * column.scale:g}]}}}}."
    raise sheet.mistake(small[LINE], f"{problem} on line {large[LINE]}.", remedy)


def _check_range(sheet: Sheet, name: str, column: Column, rows: pl.DataFrame) -> None:
    if column.range is None:
        return
    low, high = column.range
    slack, value = 1e-6 * (high - low), pl.col("value")
    for row in rows.filter(value.is_finite() & ~value.is_between(low - slack, high + slack)).iter_rows(named=True):
        problem = f'{_named(row)} comes to {row["value"]:g}, outside the range of "{name}", {low:g} to {high:g}.'
        raise sheet.mistake(row[LINE], problem, 'Correct the value, or the measure\'s "scale" or "range" in the plan.')


def _merged(sheet: Sheet, rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    repeated = pl.len().over(_TRIAL) > 1
    twins = rows.filter(repeated)
    if twins.is_empty():
        return rows.select(*_TRIAL, "value")
    unlike = twins.filter(pl.col("spelled").n_unique().over(_TRIAL) > 1)
    if table.repeats == "error" or not unlike.is_empty():
        raise _repeated(sheet, twins if unlike.is_empty() else unlike)
    if table.repeats == "mean":
        merged = twins.group_by(_TRIAL).agg(pl.col("value").sort().mean())
    else:
        twins = _in_order(sheet, twins, table.order) if table.order else twins
        merged = twins.unique(_TRIAL, keep=table.repeats, maintain_order=True).select(*_TRIAL, "value")
    return pl.concat([rows.filter(~repeated).select(*_TRIAL, "value"), merged])


def _repeated(sheet: Sheet, twins: pl.DataFrame) -> InputError:
    first = twins.row(0, named=True)
    same = twins.filter(**{key: first[key] for key in _TRIAL})
    problem = f"{_named(first)} stands {len(same)} times, on lines {listing(same[LINE], 6)}"
    if same["spelled"].n_unique() > 1:
        spellings = listing(f'"{text.strip()}"' for text in same["spelled"].unique(maintain_order=True))
        remedy = "Give different things names that differ in more than case, and spell one thing one way."
        return sheet.mistake(same[LINE][1], f"{problem}, spelled {spellings}.", remedy)
    rows = sheet.cells.filter(pl.col(LINE).is_in(same[LINE].to_list()))
    differing = [name for index, name in enumerate(sheet.header) if rows[str(index)].n_unique() > 1]
    told = f"They differ in: {listing(differing, 8)}. " if differing else ""
    remedy = f'{told}Remove a row, pick rows with "where", or write "repeats: first", last or mean under "table".'
    return sheet.mistake(same[LINE][1], f"{problem}.", remedy)


def _in_order(sheet: Sheet, twins: pl.DataFrame, column: str) -> pl.DataFrame:
    """Sorted by a column of numbers, or of times that start with the year."""
    order = pl.col("order")
    if twins["order"].cast(pl.Float64, strict=False).is_not_null().all():
        twins = twins.with_columns(order.cast(pl.Float64))
    else:
        for row in twins.filter(~order.str.contains(r"^\d{4}-\d\d-\d\d")).iter_rows(named=True):
            problem = f'"{row["order"]}" under "{column}" cannot tell first from last.'
            raise sheet.mistake(row[LINE], problem, "Order by numbers, or by times such as 2026-01-31T09:30.")
    for row in twins.filter(pl.col("value").n_unique().over(*_TRIAL, "order") > 1).iter_rows(named=True):
        problem = f'{_named(row)} has several values with the same "{column}".'
        raise sheet.mistake(row[LINE], problem, "Remove a row, or order by another column.")
    return twins.sort("order")


def _named(row: dict[str, Any]) -> str:
    return f"{Cell(*(row[key] for key in CELL))} for seed {row['seed']}"
