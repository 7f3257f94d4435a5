"""From the cells that a design asks of a table to one number for each trial."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector import failures, repeats, units
from hypotest.sources.tables.collector.repeats import SCORE
from hypotest.sources.tables.collector.spelling import value_key
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.numerals import Mark, Reading
from hypotest.sources.tables.formats.sheets import LINE, Sheet
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import Column, Table
from hypotest.trials.measurements import trial_name

_SIGNS: dict[Mark, str] = {"point": ".", "comma": ","}


class Asked(NamedTuple):
    """The cells that a design asks of one sheet, with their text as "value"."""

    sheet: Sheet
    table: Table
    cells: pl.DataFrame
    spare: Mapping[str, str]
    """The sheet's columns that the plan does not read, with their headers."""


class Scores(NamedTuple):
    rows: pl.DataFrame
    """One for each trial, or for each trial and example."""
    merged: int
    """The number of repeats that were merged away."""
    notes: list[str]
    flaws: list[Flaw]
    gaps: list[tuple[str, str, str, int, str]]
    """The trials that have no value because of a failed sample, each with a sentence on why."""


def scores_of(asked: Sequence[Asked], plan: Plan) -> Scores:
    """Read the value of each trial or example. The sheets share their numbering of lines."""
    notes, flaws, parts = list[str](), list[Flaw](), []
    for part, (sheet, table, cells, spare) in enumerate(asked):
        cells = _with_words_read(cells.rename({"value": "text"}), plan)
        words = cells["text"].filter(~cells["text"].str.contains("[0-9]")).unique()
        absent = pl.col("text").is_in([text for text in words if numerals.is_absent(text)]) & pl.col("number").is_null()
        empty, cells = cells.filter(absent), _with_numbers(sheet, cells.filter(~absent), table)
        failed = failures.failed_rows(sheet, empty, cells, spare, table, plan)
        notes += failures.passed_over(empty.join(failed, on=[LINE, *SCORE], how="anti"), cells, spare)
        flaws += failures.unfinished_runs(sheet, cells, spare)
        failed = failed.with_columns(number=math.nan, percent=False)
        parts.append(pl.concat([cells, failed]).with_columns(part=part))
    cells, sheet = pl.concat(parts), asked[-1].sheet
    parts = [cells.clear().with_columns(value=pl.col("number"))]
    for (name,), rows in sorted(cells.partition_by("measure", as_dict=True).items()):
        column = plan.columns.get(name, Column())
        notes += units.check_units(sheet, name, column, rows.filter(pl.col("number").is_not_nan()))
        flaws += units.find_implausible_values(sheet, name, column, rows)
        rows = rows.with_columns(value=_scaled(rows, column.scale))
        units.check_range(sheet, name, column, rows)
        parts.append(rows)
    cells, parts, counted_rows = pl.concat(parts).sort(LINE, maintain_order=True), [], []
    gaps: list[tuple[str, str, str, int, str]] = []
    for part, (sheet, table, _, spare) in enumerate(asked):
        rows = cells.filter(part=part)
        is_averaged = table.repeats == "mean"
        # A mean takes in every row, and the other rules one row for each score.
        counting = rows if is_averaged else repeats.merged(sheet, rows, table)
        counted_rows.append(counting.select(*SCORE, "value"))
        scored = failures.with_missing_scores(counting, plan)
        gaps += failures.gaps(sheet, scored)
        parts.append(repeats.merged(sheet, scored, table) if is_averaged else scored)
        flaws += repeats.flaws(sheet, rows, parts[-1], spare, table)
        notes += repeats.selection_notes(sheet, rows, spare, table)
    scores = pl.concat(parts)
    notes += failures.counts(pl.concat(counted_rows), plan)
    return Scores(scores, len(cells) - len(scores), notes, flaws, gaps)


def _with_words_read(cells: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """The cells with a "number" where their measure's `values` has their text."""
    found = []
    for name, column in plan.columns.items():
        known = {value_key(word): number for word, number in column.values.items()}
        texts = cells.filter(measure=name)["text"].unique() if known else ()
        found += [(name, text, column.values.get(text, known.get(value_key(text)))) for text in texts]
    numbers = pl.DataFrame(found, {"measure": pl.String, "text": pl.String, "number": pl.Float64}, orient="row")
    return cells.join(numbers, on=["measure", "text"], how="left", maintain_order="left")


def _scaled(rows: pl.DataFrame, scale: float) -> pl.Series:
    """A percent sign says what "scale: 0.01" says, so the two are not applied one upon the other."""
    if abs(scale) != 0.01 and not rows["percent"].any():
        return rows["number"] * scale
    # Polars divides by multiplying with the reciprocal, which makes 70 into 0.7000000000000001.
    fractions = pl.Series(rows["number"].to_numpy() / 100)
    return fractions * (math.copysign(1, scale) if abs(scale) == 0.01 else scale)


def _with_numbers(sheet: Sheet, cells: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Plain numbers are read all at once, and the others text by text."""
    text = pl.col("text")
    is_plain = text.str.contains(numerals.PLAIN) & ~text.str.contains(numerals.TWO_WAYS)
    plain = cells["text"].filter(cells.select(is_plain).to_series())
    examples = [found for sign in ".," for found in plain.filter(plain.str.contains(sign, literal=True)).head(1)]
    others = cells.select(text.filter(~is_plain & pl.col("number").is_null()).unique(maintain_order=True))["text"]
    readings = {found: numerals.read_number(found) for found in (*examples, *others)}
    marks = _decimal_marks(sheet, readings, table)
    numbers = {}
    for found, reading in readings.items():
        try:
            numbers[found] = _number(found, reading, marks, sheet.typed, table.decimal)
        except InputError as error:
            row = cells.filter(text=found).row(0, named=True)
            raise sheet.mistake(row[LINE], f'{trial_name(row)} is "{found}", {error.problem}', error.remedy) from None
    number = (
        pl.when(is_plain)
        .then(text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
        .otherwise(text.replace_strict(numbers, default=None, return_dtype=pl.Float64))
    )
    return cells.with_columns(
        number=pl.coalesce("number", number), percent=text.is_in([t for t, r in readings.items() if r.percent])
    )


def _decimal_marks(sheet: Sheet, readings: dict[str, Reading], table: Table) -> dict[str, Mark]:
    """The decimal mark by which to read `1.234`, under ".", and `1,234`, under ",". Left out where that is open.

    One number with the other mark does not turn these into thousands: a hand may have typed it.
    """
    if table.decimal:
        return {".": "point" if sheet.typed else table.decimal, ",": table.decimal}
    shown = numerals.marks_shown(readings.values())
    if not shown and any(r.point != r.comma and not math.isnan(r.point or 0) for r in readings.values()):
        shown = _marks_elsewhere(sheet)
    settled: dict[str, Mark] = {}
    if len(shown) == 1:
        (mark,) = shown
        settled = dict.fromkeys(".," if any(map(numerals.shows_thousands, readings)) else _SIGNS[mark], mark)
    return settled | ({".": "point"} if sheet.typed else {})


def _marks_elsewhere(sheet: Sheet) -> set[Mark]:
    """The decimal marks of the cells that are no trials. Without any, it is a point, unless semicolons part them."""
    text = pl.exclude(LINE)
    plain = text.str.contains(numerals.PLAIN) & ~text.str.contains(numerals.TWO_WAYS)
    shown = {
        mark
        for mark, sign in _SIGNS.items()
        if any(sheet.cells.select((plain & text.str.contains(sign, literal=True)).any()).row(0))
    }
    if sheet.delimiter == ",":
        return {"point"}
    return shown if shown or sheet.delimiter == ";" else {"point"}


def _number(text: str, reading: Reading, marks: dict[str, Mark], typed: bool, declared: Mark | None) -> float:
    """The problem of an error raised here ends a sentence that starts by quoting `text`."""
    possible = {mark: number for mark in _SIGNS if (number := getattr(reading, mark)) is not None}
    if not possible:
        remedy = "Write one plain number in each cell, and leave the cell of a failed run empty. "
        remedy += 'For grades, give the measure their numbers: "values: {C: 1, I: 0}".'
        raise InputError("which is not a number.", remedy)
    if declared and declared not in possible and not (typed and "point" in possible):
        raise InputError(f'but the plan says "decimal: {declared}".', "Correct the one or the other.")
    point, comma = possible.get("point"), possible.get("comma")
    if point is None or comma is None or point == comma or math.isnan(point):
        return float(next(iter(possible.values())))
    mark = marks.get("," if "," in unicodedata.normalize("NFKC", text) else ".")
    if mark is None:
        remedy = 'Add "decimal: comma" or "decimal: point" under "table" in the plan.'
        raise InputError(f"which may be {point:g} or {comma:g}, and the other numbers do not settle it.", remedy)
    return float(possible[mark])






