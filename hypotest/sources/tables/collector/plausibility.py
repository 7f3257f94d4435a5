"""Check that a measure's values are plausible, and infer their range.

The main risk is a table that mixes percentages with fractions. The checks guess what a measure is from its name, and a
declared `range` overrides those guesses. Throughout, `name` is the measure's name and `options` holds its options.
`rows` has the columns "text" (as the table has it), "has_percent_sign", "unscaled_value" (the number in that text) and
"value" (that number times the measure's `scale`).
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl

from hypotest.plan.names import get_member_label
from hypotest.plan.schema import Plan
from hypotest.registration.inputs import TableInventory
from hypotest.sources.tables.catalog import known_range
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.flaws import Flaw
from hypotest.spec.notes import Note
from hypotest.spec.tables import ACCURACY_WORDS, UNBOUNDED_MEASURE_WORDS, TableMeasure
from hypotest.trials.measurements import TRIAL_COLUMNS, format_trial_name, unique_cells

_OTHER_PROPORTION_WORDS = r"value|score|err|error|ece|rate|wer|cer|[tf]pr"
"""Words in the name of a measure that is often a proportion."""
_ROUNDING_TOLERANCE = 1e-6


class PercentMismatch(NamedTuple):
    """Two rows of one measure, of which one looks like a fraction and the other like a percentage."""

    fraction_row: dict[str, Any]
    percent_row: dict[str, Any]


def is_proportion(name: str, options: TableMeasure) -> bool:
    """Return whether a measure's name, or a scale of 0.01, suggests that it is a proportion."""
    words = f"{ACCURACY_WORDS}|{_OTHER_PROPORTION_WORDS}"
    has_matching_name = options.name_has_word(name, words) and not options.name_has_word(name, UNBOUNDED_MEASURE_WORDS)
    return has_matching_name or options.scale == 0.01


def cannot_be_negative(name: str, options: TableMeasure) -> bool:
    """Return whether a measure's name rules out negative values, as perplexity and mean squared error do."""
    is_transformed = options.name_has_word(
        name, r"log|ln|neg|negative|delta|diff|difference|gain|gap|drop|change|minus|z"
    )
    return (
        options.name_has_word(name, r"perplexity|ppl|r?mse|mae|wer|cer|acc|accuracy|f1|auc|auroc")
        and not is_transformed
    )


def is_scaled_twice(name: str, options: TableMeasure, numbers: pl.Series) -> bool:
    """Return whether an accuracy-like measure has `scale: 0.01`, although its values already look like fractions."""
    finite = numbers.filter(numbers.is_finite()).abs()
    return options.scale == 0.01 and options.looks_like_accuracy(name) and (finite > 0).any() and (finite <= 1).all()


def add_measure_ranges(
    inventory: TableInventory, plan: Plan, scores: pl.DataFrame, example_scores: pl.DataFrame | None
) -> TableInventory:
    """Return a copy of the inventory with the range of each measure, and with the measures that are binary.

    Ranges are inferred from `scores`. A measure is binary if all its `example_scores` are 0 or 1, or all are 0 or 100.
    """

    def is_binary(name: str) -> bool:
        # Only an unweighted mean of per-example scores can be binary. A metric such as F1 cannot.
        if not plan.table_measures.get(name, TableMeasure()).is_mean_of_examples:
            return False
        values = pl.Series() if example_scores is None else example_scores.filter(measure=name)["value"]
        return not values.is_empty() and any(values.is_in([0.0, maximum]).all() for maximum in (1.0, 100.0))

    ranges = {
        name: infer_range(name, plan.table_measures.get(name, TableMeasure()), scores.filter(measure=name)["value"])
        for name in inventory.measure_ranges
    }
    return dataclasses.replace(inventory, measure_ranges=ranges, binary_measures=tuple(filter(is_binary, ranges)))


def infer_range(name: str, options: TableMeasure, values: pl.Series) -> tuple[float, float] | None:
    """Return the range that the measure declares or that its metric has.

    Without such a range, return (0, 1) or (0, 100) if the values suggest one of them, and None if they do not.
    """
    # If the plan names a metric, as in `measure: f1`, its range is never guessed from its values.
    if options.named_metric or known_range(options):
        return known_range(options)
    finite = values.filter(values.is_finite())
    if finite.is_empty() or (finite < 0).any():
        return None
    if (finite <= 1).all():
        return 0.0, 1.0
    return (0.0, 100.0) if (finite <= 100).all() and options.looks_like_accuracy(name) else None


def find_percent_mismatch(
    name: str, options: TableMeasure, rows: pl.DataFrame, has_tasks: bool = False
) -> PercentMismatch | None:
    """Return two rows that suggest a mix of fractions and percentages, or None.

    `rows` are the trials of one measure. An accuracy-like measure without a scale or a range is suspect as soon as it
    has values on both sides of 1. Any other measure is suspect if there is a wide gap between its values below and
    above 1: a factor of more than 30 within one cell, or a factor of 50 to 200 between the medians of two cells.

    The tasks of a benchmark may differ in their levels, so if the plan `has_tasks`, only a wide gap within one task is
    suspect.
    """
    number = pl.col("unscaled_value")
    if (rows["unscaled_value"] < 0).any() and not options.looks_like_accuracy(name):
        return None  # A measure with negative values is neither a fraction nor a percentage.
    rows = rows.filter(number.is_finite() & (number > 0))
    rows = rows.sort("unscaled_value", "model", "condition", "seed")
    small = rows.filter(number <= 1)
    large = rows.filter(number > 1 + _ROUNDING_TOLERANCE)
    if small.is_empty() or large.is_empty() or (rows["unscaled_value"] > 100).any():
        return None
    if options.scale == 1 and not options.range and options.looks_like_accuracy(name) and not has_tasks:
        return PercentMismatch(small.row(-1, named=True), large.row(-1, named=True))
    cell_columns = ["model", "condition"]
    largest_small = small.unique(cell_columns, keep="last", maintain_order=True)
    smallest_large = large.unique(cell_columns, keep="first", maintain_order=True)
    # The join puts each cell's largest value up to 1 beside its smallest value above 1, which gets the suffix "_right".
    jumps = largest_small.join(smallest_large, on=cell_columns, maintain_order="left").filter(
        pl.col("unscaled_value_right") > 30 * number
    )
    if not jumps.is_empty():
        is_same_cell = (pl.col("model") == jumps["model"][0]) & (pl.col("condition") == jumps["condition"][0])
        return PercentMismatch(
            largest_small.filter(is_same_cell).row(0, named=True),
            smallest_large.filter(is_same_cell).row(0, named=True),
        )
    # The rows are sorted, so the middle row of each cell holds its median.
    medians = rows.filter(pl.int_range(pl.len()).over(cell_columns) == pl.len().over(cell_columns) // 2)
    for row in medians.filter(number <= 1).iter_rows(named=True):
        hundredfold_rows = medians.filter(
            (number > 1) & number.is_between(50 * row["unscaled_value"], 200 * row["unscaled_value"])
        )
        for hundredfold_row in hundredfold_rows.iter_rows(named=True):
            if not has_tasks or _task_of(hundredfold_row) == _task_of(row):
                return PercentMismatch(row, hundredfold_row)
    return None


def _task_of(row: dict[str, Any]) -> str:
    """Return the task of a row in a plan with tasks, such as "pong" for the model or condition `ours[pong]`."""
    return get_member_label(row["model"]) or get_member_label(row["condition"])


def check_percent_consistency(
    sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame, has_tasks: bool
) -> list[Note]:
    """Check whether a measure mixes percentages and fractions, and return any notes.

    A mix is an error if only some entries have a percent sign, or if the measure is a proportion without a declared
    range. Other measures may really differ a hundredfold, so they only get a note. If the plan `has_tasks`, only
    an accuracy-like measure counts as a proportion, because a benchmark's "score" is often the return in a game.
    """
    conversion_advice = "Write all of its values as fractions, or all as percentages."
    with_percent_sign = rows.filter("has_percent_sign")
    without_percent_sign = rows.filter(
        ~pl.col("has_percent_sign") & pl.col("unscaled_value").is_finite() & (pl.col("unscaled_value") != 0)
    )
    if not with_percent_sign.is_empty():
        if without_percent_sign.is_empty():
            return []
        problem = f'"{name}" mixes percentages and plain numbers: {without_percent_sign["text"][0]} here, '
        raise sheet.error_at_line(
            without_percent_sign[LINE_COLUMN][0],
            f"{problem}{with_percent_sign['text'][0]} on {sheet.describe_lines(with_percent_sign[LINE_COLUMN][:1])}.",
            conversion_advice,
            code="mixed_percent_signs",
        )
    # Among many examples that are scored in percent, some may score below 1 and look like fractions. So if the table
    # has many examples, check the mean of each trial instead.
    has_many_examples = (rows["example"] != "").any() and rows.n_unique("example") > DEFAULT_BLOCK_COUNT
    if has_many_examples:
        means = rows.group_by(TRIAL_COLUMNS).agg(pl.col("unscaled_value").mean(), pl.col(LINE_COLUMN).min())
        rows = means.with_columns(text=pl.format("{} on average", pl.col("unscaled_value").round_sig_figs(4)))
    mismatch = find_percent_mismatch(name, options, rows, has_tasks)
    if mismatch is None:
        return []
    fraction_row, percent_row = mismatch
    problem = f'"{name}" seems to mix percentages and fractions: '
    problem += f"{format_trial_name(fraction_row)} is {fraction_row['text']}, "
    problem += f"but {format_trial_name(percent_row)} is {percent_row['text']}"
    must_be_proportion = options.looks_like_accuracy(name) if has_tasks else is_proportion(name, options)
    if options.range or not must_be_proportion:
        return [Note("possibly_mixed_units", f"{problem}.")]
    remedy = (
        f"{conversion_advice} If the values are correct, declare the measure's range: "
        f"measures: {{{name}: {{range: [0, {100 * abs(options.scale):g}]}}}}."
    )
    raise sheet.error_at_line(
        fraction_row[LINE_COLUMN],
        f"{problem} on {sheet.describe_lines([percent_row[LINE_COLUMN]])}.",
        remedy,
        code="mixed_units",
    )


def find_implausible_values(sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame) -> Iterator[Flaw]:
    """Yield flaws for values that the measure is unlikely to take, such as an accuracy of -1.

    A measure with a declared range is not checked, because the range says that its values are intended.
    """
    if options.range:
        return
    number_by_grade = options.values  # For example, the grade "C" for correct may stand for 1.
    if number_by_grade:
        is_within_grades = pl.col("unscaled_value").is_between(
            min(number_by_grade.values()), max(number_by_grade.values())
        )
        outliers = rows.filter(pl.col("unscaled_value").is_finite() & ~is_within_grades)
        if not outliers.is_empty():
            first = outliers.row(0, named=True)
            problem = (
                f"On {sheet.describe_line(first[LINE_COLUMN])}, {format_trial_name(first)} is {first['text']}, "
                'which is outside the range of the numbers under "values".'
            )
            remedy = 'Add it to "values", or leave its entry empty. If it is a valid score, give the measure a "range".'
            yield Flaw(
                problem, remedy, code="value_beyond_grades", cells=unique_cells(outliers), where=("measures", name)
            )
        return
    negative = rows.filter(pl.col("unscaled_value").is_finite() & (pl.col("unscaled_value") < 0))
    # Scripts often write -1 for a run that failed. That is plausible if at most half of the values are negative.
    may_mark_failures = len(negative) <= len(rows) / 2 and options.looks_like_accuracy(name)
    if len(negative) and not may_mark_failures and options.scale > 0 and cannot_be_negative(name, options):
        first = negative.row(0, named=True)
        remedy = 'Rename the measure to what the column holds, or give it "scale: -1" or a "range".'
        if options.name_has_word(name, "perplexity|ppl"):
            remedy = (
                "To compute the perplexity from each example's log-likelihood, write "
                f"{name}: {{measure: perplexity, log_likelihood: {options.column or name}}}. {remedy}"
            )
        yield Flaw(
            f"On {sheet.describe_line(first[LINE_COLUMN])}, {format_trial_name(first)} is {first['text']}, "
            f'but "{name}" cannot be negative. '
            "The column may hold log-likelihoods or a negated score, for which higher is better.",
            remedy,
            code="impossible_negative_value",
            cells=unique_cells(rows),
            where=("measures", name),
        )
    if len(negative) and may_mark_failures:
        first = negative.row(0, named=True)
        yield Flaw(
            f"On {sheet.describe_line(first[LINE_COLUMN])}, {format_trial_name(first)} is {first['text']}, "
            "which may mark a failed run.",
            'If the run failed, leave its entry empty. If the measure can be negative, give it a "range".',
            code="negative_failure_marker",
            cells=unique_cells(negative),
            where=("measures", name),
        )
    if not rows["has_percent_sign"].any() and is_scaled_twice(name, options, rows["unscaled_value"]):
        yield Flaw(
            f'"{name}" has a scale of 0.01, which is meant for percentages, but none of its values is above 1.',
            'Remove "scale". If the values really are all below one percent, give the measure a "range".',
            code="scaled_twice",
            cells=unique_cells(rows),
            where=("measures", name, "scale"),
        )


def check_range(sheet: Sheet, name: str, options: TableMeasure, rows: pl.DataFrame) -> None:
    """Raise an error if a scaled value lies outside the measure's declared range."""
    if options.range is None:
        return
    low, high = options.range
    tolerance = _ROUNDING_TOLERANCE * (high - low)
    value = pl.col("value")
    outside = rows.filter(value.is_finite() & ~value.is_between(low - tolerance, high + tolerance))
    if not outside.is_empty():
        row = outside.row(0, named=True)
        problem = (
            f"{format_trial_name(row)} is {row['value']:g} after scaling, "
            f'but the range of "{name}" is {low:g} to {high:g}.'
        )
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            problem,
            'Correct the value, or the measure\'s "scale" or "range" in the plan.',
            code="value_out_of_range",
        )
