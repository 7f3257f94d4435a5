"""Telling fractions from percent, and noticing a measure that mixes the two."""

import dataclasses
from typing import Any, NamedTuple

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.registration.inventory import Inventory
from hypotest.spec.tables import NO_SHARES, Column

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
