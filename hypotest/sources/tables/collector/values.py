"""Convert the selected entries of a table to one number per trial, or per trial and example.

The entries pass through this module as data frames. Besides the columns that identify the trial and the example, they
acquire "text" (the entry), "has_percent_sign", "unscaled_value" (the text as a number) and "value" (after scaling).
An entry is the text at one row and column. `SCORE_KEY` lists the identifying columns: model, condition, measure, seed
and example. Throughout this module, `sheet` is a table's content, and `table` is the plan's options for reading it.
"""

import dataclasses
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector import attempts, failures, plausibility, predictions, repeats
from hypotest.sources.tables.collector.repeats import SCORE_KEY
from hypotest.sources.tables.collector.spelling import spelling_insensitive_key
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.numerals import DecimalMark, ParsedNumber
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.notes import Note
from hypotest.spec.tables import TableMeasure, TableOptions
from hypotest.trials.manifest import MissingTrial
from hypotest.trials.measurements import format_trial_name

_MARK_CHARACTERS: dict[DecimalMark, str] = {"point": ".", "comma": ","}


class SelectedEntries(NamedTuple):
    """The entries of one sheet that a design needs.

    Attributes:
        sheet: The table as text.
        table: The options with which the plan reads the sheet.
        entries: One row per entry, with its line, its trial, its example, and its text in "value".
        unused_columns: The header of each column that the plan does not read, by the column's position.
    """

    sheet: Sheet
    table: TableOptions
    entries: pl.DataFrame
    unused_columns: Mapping[str, str]


class ParsedScores(NamedTuple):
    """The numbers that were read from a table.

    Attributes:
        rows: One row per trial, or per trial and example, with its "value". A metric, such as F1, uses further
            columns as needed: the texts "prediction" and "label", the label of the "positive" class, a
            "numeric_label", a "weight", or the number of "attempts" of which "value" is the mean. If the predictions
            are texts, "value" is meaningless, except for accuracy.
        merged_count: The number of rows that were removed by merging repeats.
        notes: Notes for the report.
        flaws: The flaws that were found in the values.
        failed_trials: The trials whose score is empty or not finite.
    """

    rows: pl.DataFrame
    merged_count: int
    notes: list[Note]
    flaws: list[Flaw]
    failed_trials: list[MissingTrial]


def parse_scores(selections: Sequence[SelectedEntries], plan: Plan) -> ParsedScores:
    """Parse, scale and check the entries, and merge repeated rows.

    Args:
        selections: The entries of each sheet. A row's line number also encodes the index of its file, so all sheets
            must have been read with the same list of files.
        plan: The plan.

    Returns:
        The value of each trial or example, with any notes and flaws.

    Raises:
        InputError: If an entry is not a number, is ambiguous or is out of range, or if repeated rows conflict.
    """
    notes: list[Note] = []
    flaws: list[Flaw] = []
    selections = [part for selection in selections for part in _separate_attempts(selection, plan)]
    # The entries of these measures are class names or free text, as for F1 or BLEU, and are not parsed as numbers.
    text_measures = {
        name: options
        for name, options in plan.table_measures.items()
        if options.metric and options.metric.predictions != "number"
    }

    # Parse each sheet's text. An empty entry becomes NaN if it records a failed run or example. Other empty entries
    # are dropped.
    parsed_parts = []
    for sheet_index, (sheet, table, entries, unused_columns) in enumerate(selections):
        entries = _apply_value_maps(entries.rename({"value": "text"}), plan)
        text_parts = [
            predictions.read_text_predictions(
                sheet,
                predictions.add_text_column(sheet, rows, str(text_measures[name].label_column), option_name="label"),
                text_measures[name],
            )
            for (name,), rows in entries.filter(pl.col("measure").is_in(list(text_measures)))
            .partition_by("measure", as_dict=True)
            .items()
        ]
        entries = entries.filter(~pl.col("measure").is_in(list(text_measures)))
        texts_without_digits = entries["text"].filter(~entries["text"].str.contains("[0-9]")).unique()
        missing_markers = [text for text in texts_without_digits if numerals.is_missing_value(text)]
        is_empty = pl.col("text").is_in(missing_markers) & pl.col("unscaled_value").is_null()
        empty = entries.filter(is_empty)
        filled = _parse_numbers(sheet, entries.filter(~is_empty), table)
        failed = failures.find_failed_rows(sheet, empty, filled, unused_columns, table, plan)
        notes += failures.skipped_empty_notes(
            empty.join(failed, on=[LINE_COLUMN, *SCORE_KEY], how="anti"), filled, unused_columns
        )
        flaws += failures.find_unfinished_runs(sheet, pl.concat([filled, *text_parts], how="diagonal"), unused_columns)
        failed = failed.with_columns(unscaled_value=math.nan, has_percent_sign=False)
        numbers = _add_labels_and_weights(sheet, table, pl.concat([filled, failed]), plan)
        parsed_parts.append(pl.concat([numbers, *text_parts], how="diagonal").with_columns(sheet_index=sheet_index))
    parsed = pl.concat(parsed_parts, how="diagonal")

    # Check and scale each measure, across all sheets. The sheets share one list of files, so error messages can use
    # the last sheet to name the file and line of any row.
    last_sheet = selections[-1].sheet
    # The first part is empty. It supplies the columns if there are no rows at all.
    scaled_parts = [parsed.clear().with_columns(value=pl.col("unscaled_value"))]
    for (name,), rows in sorted(parsed.partition_by("measure", as_dict=True).items()):
        options = plan.table_measures.get(name, TableMeasure())
        # `named_metric` is a metric that the plan asks for by name, as in `measure: f1`. Unlike `metric`, it is None
        # for pass@k and for a weighted mean, whose entries are scores.
        entries_are_predictions = bool(options.named_metric)
        if entries_are_predictions:  # They are not scores, so the measure's name says nothing about their range.
            findings = list(predictions.check_texts(last_sheet, name, options, rows))
            notes += [finding for finding in findings if isinstance(finding, Note)]
            flaws += [finding for finding in findings if isinstance(finding, Flaw)]
        elif options.counts_attempts:
            attempts.require_binary_attempts(last_sheet, rows)
            rows = rows.with_columns(attempts=pl.len().over(SCORE_KEY))
        else:
            rows_without_failures = rows.filter(pl.col("unscaled_value").is_not_nan())
            notes += plausibility.check_percent_consistency(
                last_sheet, name, options, rows_without_failures, has_tasks=bool(plan.analysis.tasks)
            )
            flaws += plausibility.find_implausible_values(last_sheet, name, options, rows)
        value = (
            _percentages_to_fractions(rows) * options.scale
            if entries_are_predictions
            else _apply_scale(rows, options.scale)
        )
        rows = rows.with_columns(value=value)
        plausibility.check_range(last_sheet, name, options, rows)
        scaled_parts.append(rows)
    scaled = pl.concat(scaled_parts, how="diagonal").sort(LINE_COLUMN, maintain_order=True)

    # Merge each sheet's repeated rows.
    merged_parts = []
    used_parts = []
    failed_trials: list[MissingTrial] = []
    for sheet_index, (sheet, table, _, unused_columns) in enumerate(selections):
        rows = scaled.filter(sheet_index=sheet_index)
        # Under `repeats: mean`, failed rows get the measure's `missing` score first, and all rows are then averaged.
        # The other rules pick one row first, which gets that score if it failed.
        is_averaged = table.repeats == "mean"
        if is_averaged:
            predictions.reject_averaged_predictions(sheet, rows, plan)
        used_rows = rows if is_averaged else repeats.merge_repeats(sheet, rows, table)
        used_parts.append(used_rows.select(*SCORE_KEY, "value"))
        rows_with_failures_filled = failures.fill_failures(used_rows, plan)
        failed_trials += failures.find_failed_trials(sheet, rows_with_failures_filled)
        merged_rows = (
            repeats.merge_repeats(sheet, rows_with_failures_filled, table) if is_averaged else rows_with_failures_filled
        )
        merged_parts.append(merged_rows)
        flaws += repeats.find_merge_flaws(sheet, rows, merged_rows, unused_columns, table)
        # The option `best` picks one of the repeated rows. It gets a note if they differ in a hyperparameter.
        notes += repeats.best_row_notes(sheet, rows, unused_columns, table)
    scores = pl.concat(merged_parts)
    notes += failures.failure_count_notes(pl.concat(used_parts), plan)
    notes += attempts.unequal_attempt_notes(scores)
    return ParsedScores(
        predictions.add_positive_labels(scores, plan), len(scaled) - len(scores), notes, flaws, failed_trials
    )


def _separate_attempts(selection: SelectedEntries, plan: Plan) -> Iterator[SelectedEntries]:
    """Move any entries of pass@k measures into a second selection, because their repeated rows are always averaged."""
    is_attempt = pl.col("measure").is_in(
        [name for name, options in plan.table_measures.items() if options.counts_attempts]
    )
    attempt_entries = selection.entries.filter(is_attempt)
    if attempt_entries.is_empty():
        yield selection
    else:
        yield selection._replace(entries=selection.entries.filter(~is_attempt))
        yield selection._replace(entries=attempt_entries, table=dataclasses.replace(selection.table, repeats="mean"))


def _add_labels_and_weights(sheet: Sheet, table: TableOptions, rows: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Add the "label", "numeric_label" or "weight" to the numbers of each measure that needs one."""
    for name, options in plan.table_measures.items():
        header = options.label_column or options.weight
        if not header or not (rows["measure"] == name).any():
            continue
        assert options.metric
        key = "weight" if options.weight else "label"
        # Drop the empty columns, such as "label" and "weight", that these rows got from measures earlier in the loop.
        own_rows = rows.filter(measure=name).drop(repeats.METRIC_COLUMNS, strict=False)
        own_rows = predictions.add_text_column(sheet, own_rows, header, option_name=key)
        if options.metric.labels == "class":
            predictions.reject_unlabelled(sheet, own_rows.filter(label=""), header)
            own_rows = own_rows.with_columns(predictions.rename_classes(own_rows["label"], options))
        else:
            numbers = _parse_required_numbers(sheet, table, own_rows, key, header)
            own_rows = own_rows.drop(key).with_columns(numbers.alias("weight" if options.weight else "numeric_label"))
        rows = pl.concat([rows.filter(pl.col("measure") != name), own_rows], how="diagonal")
    return rows


def _parse_required_numbers(sheet: Sheet, table: TableOptions, rows: pl.DataFrame, key: str, header: str) -> pl.Series:
    """Return the numbers in the column `key`, which is "label" or "weight". Each must be finite."""
    texts_without_digits = rows[key].filter(~rows[key].str.contains("[0-9]")).unique()
    missing_markers = list(filter(numerals.is_missing_value, texts_without_digits))
    predictions.reject_unlabelled(sheet, rows.filter(pl.col(key).is_in(missing_markers)), header)
    # Error messages name the measure, so the column's header takes its place.
    parsed = _parse_numbers(
        sheet,
        rows.with_columns(text=pl.col(key), measure=pl.lit(header), unscaled_value=pl.lit(None, pl.Float64)),
        table,
    )
    numbers = _percentages_to_fractions(parsed)
    invalid = parsed.filter(~numbers.is_finite() | ((numbers < 0) & (key == "weight")))
    if not invalid.is_empty():
        raise sheet.error_at_line(
            invalid[LINE_COLUMN][0],
            f'"{invalid["text"][0]}" in the column "{header}" cannot be a {key}.',
            "Labels and weights must be finite numbers, and a weight cannot be negative.",
            code="invalid_label_or_weight",
        )
    return numbers


def _percentages_to_fractions(rows: pl.DataFrame) -> pl.Series:
    """Return each row's number, divided by 100 if that row has a percent sign."""
    return rows["unscaled_value"] / rows["has_percent_sign"].replace_strict(
        {True: 100.0, False: 1.0}, return_dtype=pl.Float64
    )


def add_reference_column(
    sheet: Sheet, table: TableOptions, entries: pl.DataFrame, column: str, scale: float
) -> pl.DataFrame:
    """Add the number in another column of each entry's row, scaled like the entry, as "reference".

    `column` is the position of that column in the sheet, written as text, such as "3". Entries whose row is empty in
    that column are left out.
    """
    header = sheet.header[int(column)]
    rows = sheet.join_column(entries, column).rename({"entry": "text"})
    missing_markers = [text for text in rows["text"].unique() if numerals.is_missing_value(text)]
    # Error messages name the measure, so the column's header takes its place.
    rows = rows.filter(~pl.col("text").is_in(missing_markers)).with_columns(
        measure=pl.lit(header), unscaled_value=pl.lit(None, pl.Float64)
    )
    rows = _parse_numbers(sheet, rows, table)
    values_have_percent_signs = entries["value"].str.contains("%").any()
    rows_in_other_unit = rows.filter(
        pl.col("has_percent_sign") != values_have_percent_signs, pl.col("unscaled_value") != 0
    )
    if not rows_in_other_unit.is_empty():
        raise sheet.error_at_line(
            rows_in_other_unit[LINE_COLUMN][0],
            f'only one of "{header}" and the values that it normalises is written with a percent sign.',
            "Write both as fractions, or both as percentages.",
            code="mixed_percent_signs",
        )
    return rows.with_columns(reference=_apply_scale(rows, scale))


def _apply_value_maps(entries: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Add "unscaled_value" for each text that a measure's `values` option maps to a number. It is null elsewhere."""
    mapped = []
    for name, options in plan.table_measures.items():
        if not options.values or options.named_metric:  # For a metric such as F1, the numbers only identify classes.
            continue
        number_by_key = {spelling_insensitive_key(word): number for word, number in options.values.items()}
        for text in entries.filter(measure=name)["text"].unique():
            mapped.append((name, text, options.values.get(text, number_by_key.get(spelling_insensitive_key(text)))))
    numbers = pl.DataFrame(
        mapped, {"measure": pl.String, "text": pl.String, "unscaled_value": pl.Float64}, orient="row"
    )
    return entries.join(numbers, on=["measure", "text"], how="left", maintain_order="left")


def _apply_scale(rows: pl.DataFrame, scale: float) -> pl.Series:
    """Return the numbers times `scale`. If any of them has a percent sign, all are divided by 100 too.

    Percent signs and `scale: 0.01` mean the same, so together they divide by 100 only once.
    """
    if abs(scale) != 0.01 and not rows["has_percent_sign"].any():
        return rows["unscaled_value"] * scale
    # Polars divides by multiplying with the reciprocal, which makes 70 into 0.7000000000000001.
    fractions = pl.Series(rows["unscaled_value"].to_numpy() / 100)
    return fractions * (math.copysign(1, scale) if abs(scale) == 0.01 else scale)


def _parse_numbers(sheet: Sheet, entries: pl.DataFrame, table: TableOptions) -> pl.DataFrame:
    """Fill in "unscaled_value" and "has_percent_sign".

    Plain numbers such as `0.95` are cast in bulk. Other texts, such as `95%`, are parsed one by one.
    """
    text = pl.col("text")
    # A plain number has at most one point or comma. It is ambiguous if that could separate thousands, as in `1,234`.
    is_plain = text.str.contains(numerals.PLAIN_NUMBER) & ~text.str.contains(numerals.AMBIGUOUS_NUMBER)
    plain = entries["text"].filter(entries.select(is_plain).to_series())
    # One plain number with a point and one with a comma are enough to show which decimal marks are in use.
    samples = [sample for mark in ".," for sample in plain.filter(plain.str.contains(mark, literal=True)).head(1)]
    needs_parsing = ~is_plain & pl.col("unscaled_value").is_null()
    other_texts = entries.select(text.filter(needs_parsing).unique(maintain_order=True))["text"]
    parsed_texts = {entry: numerals.parse_number(entry) for entry in (*samples, *other_texts)}
    mark_by_separator = _choose_decimal_marks(sheet, parsed_texts, table)
    numbers = {}
    for entry, parsed in parsed_texts.items():
        try:
            numbers[entry] = _resolve_number(
                entry, parsed, mark_by_separator, sheet.format_has_number_type, table.decimal
            )
        except InputError as error:
            row = entries.filter(text=entry).row(0, named=True)
            raise sheet.error_at_line(
                row[LINE_COLUMN],
                f'{format_trial_name(row)} is "{entry}", {error.problem}',
                error.remedy,
                code=error.code,
            ) from None
    number = (
        pl.when(is_plain)
        .then(text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
        .otherwise(text.replace_strict(numbers, default=None, return_dtype=pl.Float64))
    )
    percent_texts = [entry for entry, parsed in parsed_texts.items() if parsed.has_percent_sign]
    return entries.with_columns(
        unscaled_value=pl.coalesce("unscaled_value", number), has_percent_sign=text.is_in(percent_texts)
    )


def _choose_decimal_marks(
    sheet: Sheet, parsed_texts: dict[str, ParsedNumber], table: TableOptions
) -> dict[str, DecimalMark]:
    """Decide how to read the ambiguous numbers `1.234` and `1,234`.

    A decimal comma elsewhere, as in `0,5`, is not enough to read `1.234` as 1234, because that number may have been
    typed by hand. The table must also have a number with an unambiguous thousands separator.

    Returns:
        The decimal mark to assume, keyed by the character in the number ("." or ","). A key is absent if the table
        does not settle the question.
    """
    # `table.decimal` is the decimal mark that the plan declares, if any.
    # Formats such as Parquet store numbers as numbers, and those always have a decimal point.
    if table.decimal:
        return {".": "point" if sheet.format_has_number_type else table.decimal, ",": table.decimal}
    marks_in_use = numerals.infer_decimal_marks(parsed_texts.values())
    has_ambiguous_number = any(map(_is_ambiguous, parsed_texts.values()))
    if not marks_in_use and has_ambiguous_number:
        marks_in_use = _marks_in_sheet(sheet)
    mark_by_separator: dict[str, DecimalMark] = {}
    if len(marks_in_use) == 1:
        (mark,) = marks_in_use
        characters = ".," if any(map(numerals.has_thousands_separator, parsed_texts)) else _MARK_CHARACTERS[mark]
        mark_by_separator = dict.fromkeys(characters, mark)
    if sheet.format_has_number_type:
        mark_by_separator["."] = "point"
    return mark_by_separator


def _is_ambiguous(parsed: ParsedNumber) -> bool:
    """Return whether a text gives one number with a decimal point and another with a decimal comma."""
    # "nan" is NaN either way, but needs its own check because NaN != NaN.
    is_nan = parsed.with_decimal_point is not None and math.isnan(parsed.with_decimal_point)
    return parsed.with_decimal_point != parsed.with_decimal_comma and not is_nan


def _marks_in_sheet(sheet: Sheet) -> set[DecimalMark]:
    """Return the decimal marks that are used anywhere in the sheet.

    A comma-delimited file is always taken to use a point. If no number in the file shows the mark, a point is assumed
    too, except in a semicolon-delimited file, for which the result is empty.
    """
    text = pl.exclude(LINE_COLUMN)  # This selects every column of the sheet itself.
    is_plain = text.str.contains(numerals.PLAIN_NUMBER) & ~text.str.contains(numerals.AMBIGUOUS_NUMBER)
    marks_in_use = {
        mark
        for mark, character in _MARK_CHARACTERS.items()
        if any(sheet.data.select((is_plain & text.str.contains(character, literal=True)).any()).row(0))
    }
    if sheet.delimiter == ",":
        return {"point"}
    return marks_in_use if marks_in_use or sheet.delimiter == ";" else {"point"}


def _resolve_number(
    text: str,
    parsed: ParsedNumber,
    mark_by_separator: dict[str, DecimalMark],
    format_has_number_type: bool,
    declared_mark: DecimalMark | None,
) -> float:
    """Choose between the two interpretations of a text.

    Raises:
        InputError: If the text is not a number, contradicts the declared mark, or stays ambiguous. The message is the
            end of a sentence, which the caller begins by quoting `text`.
    """
    interpretations: dict[DecimalMark, float | None] = {
        "point": parsed.with_decimal_point,
        "comma": parsed.with_decimal_comma,
    }
    number_by_mark = {mark: number for mark, number in interpretations.items() if number is not None}
    if not number_by_mark:
        remedy = (
            "Each entry must be a single number, or be empty if the run failed. If the column holds grades, "
            'give the measure a number for each, as in "values: {C: 1, I: 0}".'
        )
        raise InputError("which is not a number.", remedy, code="not_a_number")
    # A format that stores numbers as numbers gives them a decimal point, whatever the plan declares for text.
    may_be_typed_number = format_has_number_type and "point" in number_by_mark
    if declared_mark and declared_mark not in number_by_mark and not may_be_typed_number:
        raise InputError(
            f'but the plan says "decimal: {declared_mark}".',
            'Correct the number, or change "decimal" in the plan.',
            code="decimal_mark_mismatch",
        )
    point, comma = number_by_mark.get("point"), number_by_mark.get("comma")
    if point is None or comma is None or point == comma or math.isnan(point):
        return float(next(iter(number_by_mark.values())))
    mark = mark_by_separator.get("," if "," in unicodedata.normalize("NFKC", text) else ".")
    if mark is None:
        remedy = 'Add "decimal: comma" or "decimal: point" under "table" in the plan.'
        raise InputError(
            f"which may be {point:g} or {comma:g}, and the other numbers do not show which decimal mark is used.",
            remedy,
            code="ambiguous_decimal_mark",
        )
    return float(number_by_mark[mark])
