"""Telling fractions from percent, and noticing a measure that mixes the two."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Inventory
from hypotest.sources.tables.formats.sheets import LINE, Sheet
from hypotest.spec.blocks import BLOCKS
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import NO_SHARES, Column
from hypotest.trials.measurements import TRIAL, cells_in, trial_name

_SCORES = r"acc|accuracy|top ?[15]|f1|auc|auroc|precision|recall|map|m?iou|dice|confidence|probe|success"
_OTHER_SHARES = r"value|score|err|error|ece|rate|wer|cer|[tf]pr"


class Clash(NamedTuple):
    """Two rows of one measure, of which `large` may be in percent and `small` a fraction."""

    small: dict[str, Any]
    large: dict[str, Any]


def is_share(name: str, column: Column, words: str = f"{_SCORES}|{_OTHER_SHARES}") -> bool:
    """Whether a measure is, by its name or its scale, a share of something."""
    named = column.is_called(name, words) and not column.is_called(name, NO_SHARES)
    return named or (column.scale == 0.01 and words != _SCORES)


def is_score(name: str, column: Column) -> bool:
    """Whether it is, by its name, a share such as accuracy."""
    return is_share(name, column, _SCORES)


def cannot_be_negative(name: str, column: Column) -> bool:
    """Return whether a measure's name rules out negative values, as that of a perplexity or a squared error does."""
    is_transformed = column.is_called(name, r"log|ln|neg|negative|delta|diff|difference|gain|gap|drop|change|minus|z")
    return column.is_called(name, r"perplexity|ppl|r?mse|mae|wer|cer|acc|accuracy|f1|auc|auroc") and not is_transformed


def scaled_twice(name: str, column: Column, numbers: pl.Series) -> bool:
    """Whether a score that the plan takes for percent looks like fractions already."""
    finite = numbers.filter(numbers.is_finite()).abs()
    return column.scale == 0.01 and is_score(name, column) and (finite > 0).any() and (finite <= 1).all()


def with_spans(inventory: Inventory, plan: Plan, values: pl.DataFrame, scores: pl.DataFrame | None) -> Inventory:
    """The inventory with what its measures' `values` show, and their `scores` of single examples."""

    def is_binary(name: str) -> bool:
        own = pl.Series() if scores is None else scores.filter(measure=name)["value"]
        return not own.is_empty() and any(own.is_in([0.0, top]).all() for top in (1.0, 100.0))

    spans = {
        name: span_of(name, plan.columns.get(name, Column()), values.filter(measure=name)["value"])
        for name in inventory.spans
    }
    return dataclasses.replace(inventory, spans=spans, binary=tuple(filter(is_binary, spans)))


def span_of(name: str, column: Column, values: pl.Series) -> tuple[float, float] | None:
    """The declared range; or else that of fractions or of percent, if the values suggest it."""
    if column.range:
        return column.range[0], column.range[1]
    finite = values.filter(values.is_finite())
    if finite.is_empty() or (finite < 0).any():
        return None
    if (finite <= 1).all():
        return 0.0, 1.0
    return (0.0, 100.0) if (finite <= 100).all() and is_score(name, column) else None


def find_clash(name: str, column: Column, rows: pl.DataFrame) -> Clash | None:
    """`rows` are one measure's trials, with each "number" as the file has it.

    A score such as accuracy is suspect if it lies on both sides of 1 at all, unless the plan gives it a scale
    or a range. Any other measure is if two values of one model and condition, or the medians of two, differ about
    a hundredfold across 1.
    """
    number = pl.col("number")
    if (rows["number"] < 0).any() and not is_score(name, column):  # it is then neither a fraction nor in percent
        return None
    rows = rows.filter(number.is_finite() & (number > 0))
    if not (rows["number"] <= 1).any() or not (rows["number"] > 1 + 1e-6).any() or (rows["number"] > 100).any():
        return None
    rows = rows.sort("number", "model", "condition", "seed")
    small, large = rows.filter(number <= 1), rows.filter(number > 1 + 1e-6)
    if column.scale == 1 and not column.range and is_score(name, column):
        return Clash(small.row(-1, named=True), large.row(-1, named=True))
    cell = ["model", "condition"]
    highest, lowest = (
        small.unique(cell, keep="last", maintain_order=True),
        large.unique(cell, keep="first", maintain_order=True),
    )
    within = highest.join(lowest, on=cell, maintain_order="left").filter(pl.col("number_right") > 30 * number)
    if not within.is_empty():
        same = (pl.col("model") == within["model"][0]) & (pl.col("condition") == within["condition"][0])
        return Clash(highest.filter(same).row(0, named=True), lowest.filter(same).row(0, named=True))
    middles = rows.filter(pl.int_range(pl.len()).over(cell) == pl.len().over(cell) // 2)
    for row in middles.filter(number <= 1).iter_rows(named=True):
        partners = middles.filter((number > 1) & number.is_between(50 * row["number"], 200 * row["number"]))
        if not partners.is_empty():
            return Clash(row, partners.row(0, named=True))
    return None


def check_units(sheet: Sheet, name: str, column: Column, rows: pl.DataFrame) -> list[str]:
    """Refuse a share that mixes percent and fractions. Other measures may well differ a hundredfold: a note."""
    one_unit = "Bring all its values to one unit."
    signed = rows.filter("percent")
    unsigned = rows.filter(~pl.col("percent") & pl.col("number").is_finite() & (pl.col("number") != 0))
    if not signed.is_empty():
        if unsigned.is_empty():
            return []
        problem = f'"{name}" mixes percent and plain numbers: {unsigned["text"][0]} here, '
        raise sheet.mistake(
            unsigned[LINE][0], f"{problem}{signed['text'][0]} on {sheet.lines(signed[LINE][:1])}.", one_unit
        )
    if (rows["example"] != "").any() and rows.n_unique("example") > BLOCKS:  # an item in percent may well score 0.5
        means = rows.group_by(TRIAL).agg(pl.col("number").mean(), pl.col(LINE).min())
        rows = means.with_columns(text=pl.format("{} on average", pl.col("number").round_sig_figs(4)))
    clash = find_clash(name, column, rows)
    if clash is None:
        return []
    small, large = clash
    problem = f'"{name}" seems to mix percent and fractions: {trial_name(small)} is {small["text"]}, '
    problem += f"but {trial_name(large)} is {large['text']}"
    if column.range or not is_share(name, column):
        return [f"{problem}."]
    remedy = f"{one_unit} If they are right as they are, give the measure a range: measures: {{{name}: {{range: "
    remedy += f"[0, {100 * abs(column.scale):g}]}}}}."
    raise sheet.mistake(small[LINE], f"{problem} on {sheet.lines([large[LINE]])}.", remedy)


def find_implausible_values(sheet: Sheet, name: str, column: Column, rows: pl.DataFrame) -> Iterator[Flaw]:
    """Values that a score such as accuracy hardly has. A declared range says that they are meant."""
    if column.range:
        return
    if column.values:
        grades = pl.col("number").is_between(min(column.values.values()), max(column.values.values()))
        for first in (odd := rows.filter(pl.col("number").is_finite() & ~grades)).head(1).iter_rows(named=True):
            problem = f"On {sheet.place(first[LINE])}, {trial_name(first)} is {first['text']}, beyond its grades."
            remedy = 'List it under "values", or empty its cell. If it is a score, give the measure a "range".'
            yield Flaw(problem, remedy, cells=cells_in(odd), where=("measures", name))
        return
    negative = rows.filter(pl.col("number").is_finite() & (pl.col("number") < 0))
    may_mark_failures = len(negative) <= len(rows) / 2 and is_score(name, column)
    if len(negative) and not may_mark_failures and column.scale > 0 and cannot_be_negative(name, column):
        first = negative.row(0, named=True)
        yield Flaw(
            f'On {sheet.place(first[LINE])}, {trial_name(first)} is {first["text"]}, but "{name}" cannot be negative. '
            "The column may hold log-likelihoods or a negated score, for which higher is better.",
            'Call the measure what the column holds, such as log_likelihood, or give it "scale: -1" or a "range".',
            cells=cells_in(rows),
            where=("measures", name),
        )
    if len(negative) and may_mark_failures:
        first = negative.row(0, named=True)
        yield Flaw(
            f"On {sheet.place(first[LINE])}, {trial_name(first)} is {first['text']}, which may mark a failed run.",
            'Empty its cell. If the measure can be negative, give it a "range".',
            cells=cells_in(negative),
            where=("measures", name),
        )
    if not rows["percent"].any() and scaled_twice(name, column, rows["number"]):
        yield Flaw(
            f'"{name}" has a scale of 0.01, as for percent, but none of its values in the table is above 1.',
            'Remove "scale". If they are all below one percent, give the measure a "range".',
            cells=cells_in(rows),
            where=("measures", name, "scale"),
        )


def check_range(sheet: Sheet, name: str, column: Column, rows: pl.DataFrame) -> None:
    if column.range is None:
        return
    low, high = column.range
    slack, value = 1e-6 * (high - low), pl.col("value")
    for row in rows.filter(value.is_finite() & ~value.is_between(low - slack, high + slack)).iter_rows(named=True):
        problem = f'{trial_name(row)} comes to {row["value"]:g}, outside the range of "{name}", {low:g} to {high:g}.'
        raise sheet.mistake(row[LINE], problem, 'Correct the value, or the measure\'s "scale" or "range" in the plan.')
