"""Handle rows that record a failed example or run. Dropping them would favour the model that fails most often.

A failure is a row whose value is empty or not finite. It makes its trial invalid, unless the measure's `missing` option
gives failures a score. An empty entry is not a failure if its row was written to record another quantity. In a training
log, for example, most rows hold the loss and leave the test accuracy empty.

An entry is the text at one row and column of the table. A score is the value of one trial, or of one example in a
trial. `SCORE_KEY` lists the columns that identify it: model, condition, measure, seed and example.
"""

from collections.abc import Iterator, Mapping

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.repeats import SCORE_KEY
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, LINES_PER_FILE, RUN_STATE_HEADERS, Sheet
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, format_number
from hypotest.spec.notes import Note
from hypotest.spec.tables import TableOptions, is_progress_column
from hypotest.trials.manifest import MissingTrial
from hypotest.trials.measurements import CELL_COLUMNS, TRIAL_COLUMNS, format_trial_name, unique_cells

_UNFINISHED_STATES = (
    "started",
    "running",
    "cancelled",
    "canceled",
    "crashed",
    "killed",
    "aborted",
    "interrupted",
    "preempted",
)
_FAILED_STATES = ("error", "failed")
"""States that mean "unfinished" only if they describe a whole run. For one example, "failed" may be a wrong answer."""
_IS_FAILURE = ~pl.col("value").is_finite()
"""This covers empty entries too, because the caller gives the value NaN to the rows from `find_failed_rows`."""
_FILE_INDEX = pl.col(LINE_COLUMN) // LINES_PER_FILE
"""A row's line is stored as `file_index * LINES_PER_FILE + line_in_file`."""


def find_failed_rows(
    sheet: Sheet,
    empty: pl.DataFrame,
    filled: pl.DataFrame,
    unused_columns: Mapping[str, str],
    table: TableOptions,
    plan: Plan,
) -> pl.DataFrame:
    """Return the rows with an empty entry that count as failures in their trial.

    Args:
        sheet: The table as text.
        empty: The rows whose value is empty.
        filled: The rows that have a value.
        unused_columns: The header of each column that the plan does not read, by the column's position.
        table: The options with which the plan reads the sheet.
        plan: The plan.
    """
    empty = empty.filter(pl.col(LINE_COLUMN) % LINES_PER_FILE > 0)  # An empty file has a placeholder at line 0.
    if empty.is_empty():
        return empty
    # The table is taken for a training log if it has a column of epochs or steps, or if the plan picks its best row.
    ordering_header = table.order or ""  # The column that decides which of a run's rows is the first or the last.
    picks_best_row = bool(table.best)  # As in `best: {min: val_loss}`.
    is_log = any(map(is_progress_column, (*unused_columns.values(), ordering_header))) or picks_best_row

    # A score may have several rows, some empty and some filled. The option `repeats` says how such rows are merged,
    # and an empty one is a failure only if it could be used. "mean" uses every row. "first" and "last" may pick the
    # empty row, except in a training log.
    with_filled_repeat = empty.join(filled, on=SCORE_KEY, how="semi")
    if table.repeats in ("first", "last") and not is_log:
        with_filled_repeat = _drop_rows_of_other_quantities(sheet, with_filled_repeat, filled, unused_columns)
    elif table.repeats != "mean":
        with_filled_repeat = with_filled_repeat.clear()

    # If a score has no filled row, it is just absent. It becomes a failure only if `missing` can give it a score.
    # The exception is a measure with a column pattern such as `acc_{seed}` (it then has `roles_in_headers`), in a
    # table that is joined from several files. An empty entry there only means that the row's file lacks a column which
    # another file has.
    is_joined_from_files = bool(sheet.files)
    measures_with_missing_score = [
        name
        for name, options in plan.table_measures.items()
        if options.missing is not None and not (options.roles_in_headers and is_joined_from_files)
    ]
    without_filled_repeat = empty.join(filled, on=SCORE_KEY, how="anti").filter(
        pl.col("measure").is_in(measures_with_missing_score)
    )
    # If a cell has no value at all, its column is probably misnamed, so its empty rows are not scored as failures.
    without_filled_repeat = without_filled_repeat.join(filled, on=CELL_COLUMNS, how="semi")
    if table.repeats != "mean":
        # Keep one row for each score. In a log, several empty rows mean that the measure was never logged.
        without_filled_repeat = (
            without_filled_repeat.filter(pl.len().over(SCORE_KEY) == 1)
            if is_log
            else without_filled_repeat.unique(SCORE_KEY, maintain_order=True)
        )
    return pl.concat([with_filled_repeat, without_filled_repeat])


def _drop_rows_of_other_quantities(
    sheet: Sheet, empty: pl.DataFrame, filled: pl.DataFrame, unused_columns: Mapping[str, str]
) -> pl.DataFrame:
    """Drop the empty rows that were written to record another quantity, and so are not failures.

    Such a row either has a value for another measure, or has a number or boolean in a column that is empty in every
    filled row.
    """
    filled_sheet_rows = sheet.data.filter(pl.col(LINE_COLUMN).is_in(filled[LINE_COLUMN].implode()))
    other_quantity_columns = [column for column in unused_columns if (filled_sheet_rows[column] == "").all()]
    has_value_by_column = [
        pl.col(column).str.contains(f"{numerals.PLAIN_NUMBER}|^(?i:true|false)$") for column in other_quantity_columns
    ]
    # The `False` keeps the expression valid when there are no such columns.
    lines_of_other_quantities = sheet.data.filter(pl.any_horizontal(False, *has_value_by_column))[LINE_COLUMN]
    has_other_measure = pl.col(LINE_COLUMN).is_in(filled[LINE_COLUMN].implode())
    return empty.filter(~pl.col(LINE_COLUMN).is_in(lines_of_other_quantities.implode()) & ~has_other_measure)


def skipped_empty_notes(empty: pl.DataFrame, filled: pl.DataFrame, unused_columns: Mapping[str, str]) -> Iterator[Note]:
    """Yield a note on empty entries that were skipped because another row gives their trial a value.

    Most rows of a training log record other things, so in a log only empty entries after the last value are counted.
    """
    rows = empty.join(filled.group_by(SCORE_KEY).agg(last=pl.col(LINE_COLUMN).max()), on=SCORE_KEY).sort(*SCORE_KEY)
    if any(map(is_progress_column, unused_columns.values())):
        rows = rows.filter(pl.col(LINE_COLUMN) > pl.col("last"))
    if not rows.is_empty():
        yield (
            Note(
                "empty_rows_skipped",
                f"Rows without a value were skipped for {format_count(rows.n_unique(TRIAL_COLUMNS), 'trial')}, "
                f"such as {format_trial_name(rows.row(0, named=True))}, because other rows supply the value.",
            )
        )


def fill_failures(rows: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Give each failure the score in its measure's `missing` option, if that option is set."""
    scores = {name: options.missing for name, options in plan.table_measures.items() if options.missing is not None}
    score = pl.col("measure").replace_strict(scores, default=None, return_dtype=pl.Float64)
    return rows.with_columns(value=pl.when(_IS_FAILURE & score.is_not_null()).then(score).otherwise("value"))


def find_failed_trials(sheet: Sheet, rows: pl.DataFrame) -> Iterator[MissingTrial]:
    """Yield each trial that still has a failure, with a message that says where the failure is and what to do."""
    first_failures = rows.filter(_IS_FAILURE).sort(LINE_COLUMN).unique(TRIAL_COLUMNS, keep="first", maintain_order=True)
    for row in first_failures.iter_rows(named=True):
        cause = (
            f"The score on {sheet.describe_line(row[LINE_COLUMN])} is empty or not finite. To give failures a score, "
            'add an option such as "missing: 0" to the measure. To leave such rows out, use "where" with "not".'
        )
        yield MissingTrial(row["model"], row["condition"], row["measure"], row["seed"], cause)


def failure_count_notes(rows: pl.DataFrame, plan: Plan) -> Iterator[Note]:
    """Yield a note per measure on how many failures of each model and condition were given the `missing` score."""
    totals = rows.group_by(CELL_COLUMNS).agg(failed=_IS_FAILURE.sum(), total=pl.len()).sort(CELL_COLUMNS)
    for name, options in plan.table_measures.items():
        cell_totals = totals.filter(measure=name)
        if options.missing is None or not cell_totals["failed"].sum():
            continue
        descriptions = (
            f"{failed:,} of {total:,} for {'.'.join(filter(None, (model, condition)))}"
            for model, condition, _, failed, total in cell_totals.iter_rows()
        )
        noun = "samples" if plan.has_per_example_scores else "runs"
        yield Note(
            "failures_scored",
            f'Failed {noun} score {format_number(options.missing)} on "{name}": {format_list(descriptions, 20)}.',
        )


def find_unfinished_runs(sheet: Sheet, filled: pl.DataFrame, unused_columns: Mapping[str, str]) -> Iterator[Flaw]:
    """Yield a flaw if values come from runs that the table marks as cancelled, crashed or still running."""
    for column, header in unused_columns.items():
        if header.lower() not in RUN_STATE_HEADERS:
            continue
        rows = sheet.join_column(filled, column)  # This adds the column's text as "entry".
        state = pl.col("entry").str.to_lowercase()
        describes_whole_run = (pl.col("example") == "") | (state.n_unique().over(_FILE_INDEX) == 1)
        is_unfinished = state.is_in(_UNFINISHED_STATES) | (state.is_in(_FAILED_STATES) & describes_whole_run)
        # A log may say "running" on every row but its last.
        last_row_is_finished = (~is_unfinished).sort_by(LINE_COLUMN).last().over(*SCORE_KEY, _FILE_INDEX)
        rows = rows.filter(is_unfinished & ~(last_row_is_finished & state.is_in(("started", "running"))))
        if not rows.is_empty():
            first = rows.sort(LINE_COLUMN).row(0, named=True)
            yield Flaw(
                f"On {sheet.describe_line(first[LINE_COLUMN])}, "
                f"{format_trial_name(first)} is from a run whose {header} is "
                f'"{first["entry"]}".',
                f"Finish that run, or leave it out by adding where: {{{header}: {{not: {first['entry']}}}}}.",
                "unequal_progress",  # The flaw's name, which also covers results from different epochs.
                unique_cells(rows),
                where=("table",),
            )
