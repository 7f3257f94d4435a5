"""Rows that record a failed sample or run. Leaving them out would flatter the model that fails most.

A failure is a row whose value is empty or not finite. It makes its trial invalid, unless the measure's `missing` gives
it a score. An empty cell is no failure where its row is about something else, as most rows of a training log are.
"""

from collections.abc import Iterator, Mapping

import polars as pl

from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.repeats import SCORE
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import LINE, LINES_A_FILE, RUN_STATE, Sheet
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import Table, is_progress
from hypotest.spec.wording import counted, listing, plain
from hypotest.trials.measurements import CELL, TRIAL, cells_in, trial_name

_UNFINISHED = (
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
_FAILED = ("error", "failed")
"""For a single example these states may be its outcome, so they count only as the state of a whole run."""
_IS_FAILURE = ~pl.col("value").is_finite()


def failed_rows(
    sheet: Sheet, empty: pl.DataFrame, filled: pl.DataFrame, spare: Mapping[str, str], table: Table, plan: Plan
) -> pl.DataFrame:
    """Return the rows with an empty cell that must take part in their trial, as failures.

    Args:
        sheet: The table.
        empty: The rows whose value is empty.
        filled: The other rows.
        spare: The columns that the plan does not read, with their headers.
        table: How the plan reads the table.
        plan: The plan.
    """
    empty = empty.filter(pl.col(LINE) % LINES_A_FILE > 0)  # Line 0 stands for a file that has no rows.
    if empty.is_empty():
        return empty
    is_log = any(map(is_progress, (*spare.values(), table.order or ""))) or bool(table.best)
    beside_values = empty.join(filled, on=SCORE, how="semi")
    if table.repeats in ("first", "last") and not is_log:
        beside_values = _without_other_records(sheet, beside_values, filled, spare)
    elif table.repeats != "mean":
        beside_values = beside_values.clear()

    # An empty cell on its own is a gap. It becomes a failure only where `missing` can give it a score. Among files
    # that have a key for each task, an empty cell means that the key is absent.
    scored = [
        name
        for name, column in plan.columns.items()
        if column.missing is not None and not (column.captures and sheet.files)
    ]
    alone = empty.join(filled, on=SCORE, how="anti").filter(pl.col("measure").is_in(scored))
    alone = alone.join(filled, on=CELL, how="semi")  # Without any value at all, the column is probably misnamed.
    if table.repeats != "mean":
        alone = alone.filter(pl.len().over(SCORE) == 1) if is_log else alone.unique(SCORE, maintain_order=True)
    return pl.concat([beside_values, alone])


def _without_other_records(
    sheet: Sheet, empty: pl.DataFrame, filled: pl.DataFrame, spare: Mapping[str, str]
) -> pl.DataFrame:
    """Leave out the rows that have a number or a flag in a column which no row with a value fills."""
    with_values = sheet.cells.filter(pl.col(LINE).is_in(filled[LINE].implode()))
    unused = [column for column in spare if (with_values[column] == "").all()]
    is_value = [pl.col(column).str.contains(f"{numerals.PLAIN}|^(?i:true|false)$") for column in unused]
    other_lines = sheet.cells.filter(pl.any_horizontal(False, *is_value))[LINE]
    of_other_measures = pl.col(LINE).is_in(filled[LINE].implode())
    return empty.filter(~pl.col(LINE).is_in(other_lines.implode()) & ~of_other_measures)


def passed_over(empty: pl.DataFrame, filled: pl.DataFrame, spare: Mapping[str, str]) -> Iterator[str]:
    """Note the empty cells that are no failures, and whose trial another row gives.

    A log has many rows that are about something else, so there only an empty cell after the last value is noted.
    """
    rows = empty.join(filled.group_by(SCORE).agg(last=pl.col(LINE).max()), on=SCORE).sort(*SCORE)
    if any(map(is_progress, spare.values())):
        rows = rows.filter(pl.col(LINE) > pl.col("last"))
    if not rows.is_empty():
        yield (
            f"Rows without a value were passed over for {counted(rows.n_unique(TRIAL), 'trial')} that other rows "
            f"give, such as {trial_name(rows.row(0, named=True))}."
        )


def with_missing_scores(rows: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """Give each failure the score that its measure's `missing` sets, if it sets one."""
    scores = {name: column.missing for name, column in plan.columns.items() if column.missing is not None}
    score = pl.col("measure").replace_strict(scores, default=None, return_dtype=pl.Float64)
    return rows.with_columns(value=pl.when(_IS_FAILURE & score.is_not_null()).then(score).otherwise("value"))


def gaps(sheet: Sheet, rows: pl.DataFrame) -> Iterator[tuple[str, str, str, int, str]]:
    """Yield each trial that still has a failure, with a sentence that says where it is and what to do."""
    for row in (
        rows.filter(_IS_FAILURE).sort(LINE).unique(TRIAL, keep="first", maintain_order=True).iter_rows(named=True)
    ):
        cause = (
            f"There is no score on {sheet.place(row[LINE])}. To give failures a score, add it to the measure, as in "
            '"missing: 0". To leave such rows out, use "where" with "not".'
        )
        yield row["model"], row["condition"], row["measure"], row["seed"], cause


def counts(rows: pl.DataFrame, plan: Plan) -> Iterator[str]:
    """Say for each model and condition how many of its samples or runs were given the score of `missing`."""
    totals = rows.group_by(CELL).agg(failed=_IS_FAILURE.sum(), total=pl.len()).sort(CELL)
    for name, column in plan.columns.items():
        cells = totals.filter(measure=name)
        if column.missing is None or not cells["failed"].sum():
            continue
        sides = (
            f"{failed:,} of {total:,} for {'.'.join(filter(None, (model, condition)))}"
            for model, condition, _, failed, total in cells.iter_rows()
        )
        noun = "samples" if plan.has_examples else "runs"
        yield f'Failed {noun} score {plain(column.missing)} on "{name}": {listing(sides, 20)}.'


def unfinished_runs(sheet: Sheet, filled: pl.DataFrame, spare: Mapping[str, str]) -> Iterator[Flaw]:
    """Flag the values of runs that the table itself marks as cancelled, crashed or still going."""
    for column, header in spare.items():
        if header.lower() not in RUN_STATE:
            continue
        rows = sheet.joined(filled, column)
        state = pl.col("cell").str.to_lowercase()
        is_of_whole_run = (pl.col("example") == "") | (state.n_unique().over(pl.col(LINE) // LINES_A_FILE) == 1)
        is_unfinished = state.is_in(_UNFINISHED) | (state.is_in(_FAILED) & is_of_whole_run)
        # A log may say "running" on every row but its last.
        ends_well = (~is_unfinished).sort_by(LINE).last().over(*SCORE, pl.col(LINE) // LINES_A_FILE)
        rows = rows.filter(is_unfinished & ~(ends_well & state.is_in(("started", "running"))))
        for first in rows.sort(LINE).head(1).iter_rows(named=True):
            yield Flaw(
                f"On {sheet.place(first[LINE])}, {trial_name(first)} is from a run whose {header} is "
                f'"{first["cell"]}".',
                f"Finish that run, or leave it out: where: {{{header}: {{not: {first['cell']}}}}}.",
                "unequal_progress",
                cells_in(rows),
                where=("table",),
            )
