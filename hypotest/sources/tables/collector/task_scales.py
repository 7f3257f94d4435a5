"""Apply the `task_scale` of a measure to the values of a table, or of a command's results.

`{low, high}` is applied here, so the stored trials are normalised. For `log`, the values are only checked, and the
analysis takes the logarithm. The *reference scores* of a task are its `low` and its `high`.
"""

from collections.abc import Sequence

import polars as pl

from hypotest.plan.names import get_member_label
from hypotest.plan.schema import Plan
from hypotest.sources.tables.collector.values import SelectedEntries, add_reference_column
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.tables import TableMeasure
from hypotest.spec.task_scale import ReferenceScores
from hypotest.trials.measurements import TRIAL_COLUMNS, format_trial_name

_TASK_AND_CONDITION = ["task", "condition"]
"""Rows that agree in these columns must have the same reference scores."""


def normalise_scores(scores: pl.DataFrame, selections: Sequence[SelectedEntries], plan: Plan) -> pl.DataFrame:
    """Return the scores with (value - low) / (high - low) in place of each value whose measure asks for that.

    A metric such as F1 is normalised once it is computed, so its rows only get the columns "low" and "high".

    Raises:
        InputError: If a task's reference score is missing or varies, or if its `high` is not above its `low`.
    """
    # The sheet is needed only to name a row's file and line in error messages. Any of the sheets can do that for any
    # row, because they were all read with the same list of files.
    sheet = selections[-1].sheet
    for name, options in plan.table_measures.items():
        references = options.task_scale
        if not isinstance(references, ReferenceScores) or scores.filter(measure=name).is_empty():
            continue
        rows = _add_tasks(scores.filter(measure=name).drop("low", "high", strict=False))
        for key, reference in (("low", references.low), ("high", references.high)):
            if isinstance(reference, str):
                by_task = _read_reference_scores(selections, name, reference, options)
                rows = rows.join(
                    by_task.rename({"reference": key}), on=_TASK_AND_CONDITION, how="left", maintain_order="left"
                )
                _reject_missing_reference(sheet, rows.filter(pl.col(key).is_null()), reference)
            else:
                rows = rows.with_columns(pl.lit(reference).alias(key))
        _reject_reversed_references(sheet, rows.filter(pl.col("high") <= pl.col("low")))
        if options.is_mean_of_rows:  # Each row has its own score, unlike for a metric such as F1.
            normalised = (pl.col("value") - pl.col("low")) / (pl.col("high") - pl.col("low"))
            rows = rows.with_columns(value=normalised).drop("low", "high")
        scores = pl.concat([scores.filter(pl.col("measure") != name), rows.drop("task")], how="diagonal_relaxed")
    return scores


def require_positive_under_log(sheet: Sheet, trials: pl.DataFrame, scores: pl.DataFrame, plan: Plan) -> None:
    """Raise an error if a trial has no logarithm. `scores` gives the lines that the trials come from."""
    log_scale_measures = [name for name, options in plan.table_measures.items() if options.task_scale == "log"]
    non_positive = trials.filter(
        pl.col("measure").is_in(log_scale_measures), pl.col("value").is_finite(), pl.col("value") <= 0
    )
    if not non_positive.is_empty():
        row = non_positive.row(0, named=True)
        raise sheet.error_at_line(
            scores.filter(**{key: row[key] for key in TRIAL_COLUMNS})[LINE_COLUMN][0],
            f'{format_trial_name(row)} is {row["value"]:g}, but "task_scale: log" needs values above 0.',
            'If the run failed, leave its entry empty. Otherwise use "task_scale: {low: ..., high: ...}", or compare '
            "the models with improvement(), which needs no scale.",
            code="log_of_non_positive",
        )


def _add_tasks(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the column "task". A model's name has its task in brackets, so `ppo[pong]` gives the task "pong"."""
    tasks = {model: get_member_label(model) for model in rows["model"].unique()}
    return rows.with_columns(task=pl.col("model").replace(tasks))


def _read_reference_scores(
    selections: Sequence[SelectedEntries], measure: str, header: str, options: TableMeasure
) -> pl.DataFrame:
    """Return each task's score in the column `header`, as "reference". It may be empty in some of a task's rows."""
    parts = []
    for sheet, table_options, entries, _unused_columns in selections:
        entries = entries.filter(measure=measure)
        if entries.is_empty():
            continue
        column = sheet.find_column(header)
        if column is None:
            remedy = suggest_choices(header, filter(None, sheet.header), "Its columns are")
            raise InputError(f'{sheet.path} has no column "{header}".', remedy, code="unknown_column").at(
                "measures", strip_sweep_label(measure), "task_scale"
            )
        is_metric = bool(options.named_metric)  # The plan names a metric, as in `measure: f1`.
        if is_metric:
            # The reference scores are values of the metric, so they do not share the entries' unit. Blanking "value"
            # makes `add_reference_column` ignore any percent signs in the entries.
            blank_entries = entries.with_columns(value=pl.lit(""))
            parts.append(add_reference_column(sheet, table_options, blank_entries, column, scale=1.0))
        else:
            parts.append(add_reference_column(sheet, table_options, entries, column, options.scale))
    rows = _add_tasks(pl.concat(parts)).filter(pl.col("reference").is_finite()).sort(LINE_COLUMN)
    rows = rows.with_columns(pl.col("reference", LINE_COLUMN).first().over(_TASK_AND_CONDITION).name.prefix("first_"))
    differing = rows.filter(pl.col("reference") != pl.col("first_reference"))
    if not differing.is_empty():
        row = differing.row(0, named=True)
        sheet = selections[-1].sheet
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            f'"{header}" is {row["reference"]} here, but {row["first_reference"]} for the same task on '
            f"{sheet.describe_line(row[f'first_{LINE_COLUMN}'])}.",
            'The "low" and "high" of a task must be the same for all its models and seeds. Correct one of the two.',
            code="reference_score_varies",
        )
    return rows.select(*_TASK_AND_CONDITION, "reference").unique()


def _reject_missing_reference(sheet: Sheet, rows: pl.DataFrame, header: str) -> None:
    if not rows.is_empty():
        row = rows.row(0, named=True)
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            f'{format_trial_name(row)} cannot be normalised, because no row of its task has a number in "{header}".',
            "Fill in that column, or leave the task out.",
            code="reference_score_missing",
        )


def _reject_reversed_references(sheet: Sheet, rows: pl.DataFrame) -> None:
    if not rows.is_empty():
        row = rows.row(0, named=True)
        raise sheet.error_at_line(
            row[LINE_COLUMN],
            f'{format_trial_name(row)} cannot be normalised, because its "high" ({row["high"]:g}) is not above its '
            f'"low" ({row["low"]:g}).',
            'Correct these scores, or swap "low" and "high" under "task_scale".',
            code="invalid_reference_scores",
        )
