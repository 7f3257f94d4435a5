"""Check that a measure's values are plausible, and infer their range.

The main risk is a table that mixes percentages with fractions. The checks guess what a measure is from its name, and a
declared `range` overrides those guesses. Throughout, `name` is the measure's name and `column` holds its options.
In `rows`, "text" is what the table says, "number" is that text as parsed, "percent" is whether it had a percent sign,
and "value" is the number after scaling.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.registration.inputs import TableInventory
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.flaws import Flaw
from hypotest.spec.notes import Note
from hypotest.spec.tables import UNBOUNDED_MEASURE_WORDS, TableMeasure
from hypotest.trials.measurements import TRIAL_COLUMNS, format_trial_name, unique_cells

_ACCURACY_WORDS = r"acc|accuracy|top ?[15]|f1|auc|auroc|precision|recall|map|m?iou|dice|confidence|probe|success"
"""Words in the name of an accuracy-like measure, which is a fraction or a percentage."""
_OTHER_PROPORTION_WORDS = r"value|score|err|error|ece|rate|wer|cer|[tf]pr"
"""Words in the name of a measure that is often a proportion."""


class UnitMismatch(NamedTuple):
    """Two rows of one measure, where `small` looks like a fraction and `large` like a percentage."""

    small: dict[str, Any]
    large: dict[str, Any]


def is_proportion(name: str, column: TableMeasure) -> bool:
    """Return whether a measure's name, or a scale of 0.01, suggests that it is a proportion."""
    words = f"{_ACCURACY_WORDS}|{_OTHER_PROPORTION_WORDS}"
    has_matching_name = column.name_has_word(name, words) and not column.name_has_word(name, UNBOUNDED_MEASURE_WORDS)
    return has_matching_name or column.scale == 0.01


def is_accuracy_like(name: str, column: TableMeasure) -> bool:
    """Return whether a measure's name suggests a proportion such as accuracy, F1 or AUC. Its scale is ignored."""
    return column.name_has_word(name, _ACCURACY_WORDS) and not column.name_has_word(name, UNBOUNDED_MEASURE_WORDS)


def cannot_be_negative(name: str, column: TableMeasure) -> bool:
    """Return whether a measure's name rules out negative values, as perplexity and mean squared error do."""
    is_transformed = column.name_has_word(
        name, r"log|ln|neg|negative|delta|diff|difference|gain|gap|drop|change|minus|z"
    )
    return (
        column.name_has_word(name, r"perplexity|ppl|r?mse|mae|wer|cer|acc|accuracy|f1|auc|auroc") and not is_transformed
    )


def is_scaled_twice(name: str, column: TableMeasure, numbers: pl.Series) -> bool:
    """Return whether an accuracy-like measure has `scale: 0.01`, although its values already look like fractions."""
    finite = numbers.filter(numbers.is_finite()).abs()
    return column.scale == 0.01 and is_accuracy_like(name, column) and (finite > 0).any() and (finite <= 1).all()


def add_measure_ranges(
    inventory: TableInventory, plan: Plan, scores: pl.DataFrame, example_scores: pl.DataFrame | None
) -> TableInventory:
    """Return a copy of the inventory with the range of each measure, and with the measures that are binary.

    Ranges are inferred from `scores`. A measure is binary if all its `example_scores` are 0 or 1, or all are 0 or 100.
    """

    def is_binary(name: str) -> bool:
        values = pl.Series() if example_scores is None else example_scores.filter(measure=name)["value"]
        return not values.is_empty() and any(values.is_in([0.0, maximum]).all() for maximum in (1.0, 100.0))

    # `inventory.spans` maps each measure to its range, and `plan.columns` maps it to its options.
    ranges = {
        name: infer_range(name, plan.columns.get(name, TableMeasure()), scores.filter(measure=name)["value"])
        for name in inventory.spans
    }
    return dataclasses.replace(inventory, spans=ranges, binary=tuple(filter(is_binary, ranges)))


def infer_range(name: str, column: TableMeasure, values: pl.Series) -> tuple[float, float] | None:
    """Return the declared range, or else (0, 1) or (0, 100) if the values suggest one of them, or else None."""
    if column.range:
        return column.range[0], column.range[1]
    finite = values.filter(values.is_finite())
    if finite.is_empty() or (finite < 0).any():
        return None
    if (finite <= 1).all():
        return 0.0, 1.0
    return (0.0, 100.0) if (finite <= 100).all() and is_accuracy_like(name, column) else None


def find_unit_mismatch(name: str, column: TableMeasure, rows: pl.DataFrame) -> UnitMismatch | None:
    """Return two rows that suggest a mix of fractions and percentages, or None.

    `rows` are the trials of one measure, with the unscaled values in "number". An accuracy-like measure without a scale
    or a range is suspect as soon as it has values on both sides of 1. Any other measure is suspect if its values jump
    across 1: by a factor above 30 within one cell, or by a factor of 50 to 200 between the medians of two cells.
    """
    number = pl.col("number")
    if (rows["number"] < 0).any() and not is_accuracy_like(name, column):  # It is neither a fraction nor a percentage.
        return None
    rows = rows.filter(number.is_finite() & (number > 0))
    if not (rows["number"] <= 1).any() or not (rows["number"] > 1 + 1e-6).any() or (rows["number"] > 100).any():
        return None
    rows = rows.sort("number", "model", "condition", "seed")
    small = rows.filter(number <= 1)
    large = rows.filter(number > 1 + 1e-6)
    if column.scale == 1 and not column.range and is_accuracy_like(name, column):
        return UnitMismatch(small.row(-1, named=True), large.row(-1, named=True))
    cell_columns = ["model", "condition"]
    largest_small = small.unique(cell_columns, keep="last", maintain_order=True)
    smallest_large = large.unique(cell_columns, keep="first", maintain_order=True)
    # After the join, "number" is a cell's largest value up to 1, and "number_right" is its smallest value above 1.
    jumps = largest_small.join(smallest_large, on=cell_columns, maintain_order="left").filter(
        pl.col("number_right") > 30 * number
    )
    if not jumps.is_empty():
        is_same_cell = (pl.col("model") == jumps["model"][0]) & (pl.col("condition") == jumps["condition"][0])
        return UnitMismatch(
            largest_small.filter(is_same_cell).row(0, named=True),
            smallest_large.filter(is_same_cell).row(0, named=True),
        )
    # The rows are sorted, so the middle row of each cell holds its median.
    medians = rows.filter(pl.int_range(pl.len()).over(cell_columns) == pl.len().over(cell_columns) // 2)
    for row in medians.filter(number <= 1).iter_rows(named=True):
        partners = medians.filter((number > 1) & number.is_between(50 * row["number"], 200 * row["number"]))
        if not partners.is_empty():
            return UnitMismatch(row, partners.row(0, named=True))
    return None


def check_units(sheet: Sheet, name: str, column: TableMeasure, rows: pl.DataFrame) -> list[Note]:
    """Check whether a measure mixes percentages and fractions, and return any notes.

    A mix is an error if only some entries have a percent sign, or if the measure is a proportion without a declared
    range. Other measures may really differ a hundredfold, so they only get a note.
    """
    unit_remedy = "Bring all its values to one unit."
    with_percent_sign = rows.filter("percent")
    without_percent_sign = rows.filter(~pl.col("percent") & pl.col("number").is_finite() & (pl.col("number") != 0))
    if not with_percent_sign.is_empty():
        if without_percent_sign.is_empty():
            return []
        problem = f'"{name}" mixes percent and plain numbers: {without_percent_sign["text"][0]} here, '
        raise sheet.error_at_line(
            without_percent_sign[LINE_COLUMN][0],
            f"{problem}{with_percent_sign['text'][0]} on {sheet.describe_lines(with_percent_sign[LINE_COLUMN][:1])}.",
            unit_remedy,
            code="mixed_percent_signs",
        )
    # A single example may well score 0.5 percent, so with many examples, compare the means of the trials.
    if (rows["example"] != "").any() and rows.n_unique("example") > DEFAULT_BLOCK_COUNT:
        means = rows.group_by(TRIAL_COLUMNS).agg(pl.col("number").mean(), pl.col(LINE_COLUMN).min())
        rows = means.with_columns(text=pl.format("{} on average", pl.col("number").round_sig_figs(4)))
    mismatch = find_unit_mismatch(name, column, rows)
    if mismatch is None:
        return []
    small, large = mismatch
    problem = f'"{name}" seems to mix percent and fractions: {format_trial_name(small)} is {small["text"]}, '
    problem += f"but {format_trial_name(large)} is {large['text']}"
    if column.range or not is_proportion(name, column):
        return [Note("possibly_mixed_units", f"{problem}.")]
    remedy = f"{unit_remedy} If they are right as they are, give the measure a range: measures: {{{name}: {{range: "
    remedy += f"[0, {100 * abs(column.scale):g}]}}}}."
    raise sheet.error_at_line(
        small[LINE_COLUMN], f"{problem} on {sheet.describe_lines([large[LINE_COLUMN]])}.", remedy, code="mixed_units"
    )


def find_implausible_values(sheet: Sheet, name: str, column: TableMeasure, rows: pl.DataFrame) -> Iterator[Flaw]:
    """Yield flaws for values that the measure is unlikely to take, such as an accuracy of -1.

    A measure with a declared range is not checked, because the range says that its values are intended.
    """
    if column.range:
        return
    if column.values:  # It maps grades, such as "C" for correct, to numbers.
        is_within_grades = pl.col("number").is_between(min(column.values.values()), max(column.values.values()))
        outliers = rows.filter(pl.col("number").is_finite() & ~is_within_grades)
        if not outliers.is_empty():
            first = outliers.row(0, named=True)
            problem = (
                f"On {sheet.describe_line(first[LINE_COLUMN])}, {format_trial_name(first)} is {first['text']}, "
                "beyond its grades."
            )
            remedy = 'List it under "values", or empty its cell. If it is a score, give the measure a "range".'
            yield Flaw(
                problem, remedy, code="value_beyond_grades", cells=unique_cells(outliers), where=("measures", name)
            )
        return
    negative = rows.filter(pl.col("number").is_finite() & (pl.col("number") < 0))
    may_mark_failures = len(negative) <= len(rows) / 2 and is_accuracy_like(name, column)
    if len(negative) and not may_mark_failures and column.scale > 0 and cannot_be_negative(name, column):
        first = negative.row(0, named=True)
        yield Flaw(
            f"On {sheet.describe_line(first[LINE_COLUMN])}, {format_trial_name(first)} is {first['text']}, "
            f'but "{name}" cannot be negative. '
            "The column may hold log-likelihoods or a negated score, for which higher is better.",
            'Call the measure what the column holds, such as log_likelihood, or give it "scale: -1" or a "range".',
            code="impossible_negative_value",
            cells=unique_cells(rows),
            where=("measures", name),
        )
    if len(negative) and may_mark_failures:
        first = negative.row(0, named=True)
        yield Flaw(
            f"On {sheet.describe_line(first[LINE_COLUMN])}, {format_trial_name(first)} is {first['text']}, "
            "which may mark a failed run.",
            'Empty its cell. If the measure can be negative, give it a "range".',
            code="negative_failure_marker",
            cells=unique_cells(negative),
            where=("measures", name),
        )
    if not rows["percent"].any() and is_scaled_twice(name, column, rows["number"]):
        yield Flaw(
            f'"{name}" has a scale of 0.01, as for percent, but none of its values in the table is above 1.',
            'Remove "scale". If they are all below one percent, give the measure a "range".',
            code="scaled_twice",
            cells=unique_cells(rows),
            where=("measures", name, "scale"),
        )


def check_range(sheet: Sheet, name: str, column: TableMeasure, rows: pl.DataFrame) -> None:
    """Raise an error if a scaled value lies outside the measure's declared range."""
    if column.range is None:
        return
    low, high = column.range
    tolerance = 1e-6 * (high - low)
    value = pl.col("value")
    outside = rows.filter(value.is_finite() & ~value.is_between(low - tolerance, high + tolerance))
    if not outside.is_empty():
        row = outside.row(0, named=True)
        problem = (
            f'{format_trial_name(row)} comes to {row["value"]:g}, outside the range of "{name}", {low:g} to {high:g}.'
        )
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            problem,
            'Correct the value, or the measure\'s "scale" or "range" in the plan.',
            code="value_out_of_range",
        )
