"""Reduce several rows for the same trial to one value, and check what that reduction may hide.

`merge_repeats` applies one of two options of the plan. `repeats` takes the "first" or "last" row, or the "mean" of the
rows. First and last refer to the order in the file, or to the column that `order` names. `best`, as in
`best: {min: val_loss}`, takes the row with the lowest or highest value in a column.

Rows that look like repeats may really be different tasks or hyperparameters, and the last row of a log may come from a
run that crashed. `find_merge_flaws` looks for signs of this in the columns that the plan does not read. A flaw's
`accept_name` is the name that a plan can list under `accept` to keep its verdicts despite that flaw.

The helpers that examine such a column receive its text in a column named "entry". The rows also have these columns:

- "original_spelling": The model, condition and measure as the table spells them.
- "ranking_entry": The text of the column that the plan's `order` or `best` option names.
- "unscaled_value" and "value": The result before and after the measure's `scale` is applied.
"""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

import polars as pl

from hypotest.plan.patterns import FileMatch
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import (
    BEST_CHECKPOINT_FIELD,
    DATASET_OR_MODEL_HEADER,
    DATE_OR_RANDOM_ID,
    LINE_COLUMN,
    LINES_PER_FILE,
    Sheet,
    is_index_header,
)
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.spec.tables import (
    HIGHER_IS_BETTER_WORDS,
    LOWER_IS_BETTER_WORDS,
    BestRowRule,
    TableOptions,
    has_word,
    is_progress_column,
    split_camel_case,
)
from hypotest.trials.measurements import CELL_COLUMNS, TRIAL_COLUMNS, format_trial_name, unique_cells

SCORE_KEY = [*TRIAL_COLUMNS, "example"]
"""The columns that identify one score: a trial and an example. The example is empty for a whole trial's value."""
_COLUMNS_KEPT_AFTER_MERGING = [*SCORE_KEY, "cluster", "value", LINE_COLUMN]
METRIC_COLUMNS = ("prediction", "label", "numeric_label", "weight", "attempts")
"""The further columns that the rows of a metric have. `values.ParsedScores` describes them."""
_RUN_COUNTER_HEADER = re.compile(
    r"(?:(?<![a-z])(?:rep|repeat|repetition|replicate|run|rerun|restart|retry|trial|attempt|try|draw|eval"
    r"|sample|generation|completion|rollout)s?"
    r"[ _.-]*(?:id|idx|index|no|nr|num|number)?|^(?:i|id|idx|index|#))$",
    re.IGNORECASE,
)
_MACHINE_HEADER = re.compile(r"(?<![a-z])(host|hostname|node|machine)$", re.IGNORECASE)
_TIME_HEADER = re.compile(r"created|started|finished|timestamp|date|(start|end)[ _]?time", re.IGNORECASE)


class SortKey(NamedTuple):
    """A parsed entry of the column that ranks repeated rows.

    Attributes:
        value_type: What the entry is, or None if it is neither a number nor a time.
        rank: The value to sort by, which is the number itself, or the time in seconds.
    """

    value_type: Literal["number", "time_with_zone", "time_without_zone"] | None
    rank: float


def merge_repeats(sheet: Sheet, rows: pl.DataFrame, table: TableOptions) -> pl.DataFrame:
    """Return one row per score, with the line that it came from. A mean gets the first of its lines.

    Raises:
        InputError: If there are repeats and the plan has no rule for them, if repeats spell a model, condition
            or measure differently, or if the `order` or `best` column cannot decide between them.
    """
    metric_columns = [column for column in METRIC_COLUMNS if column in rows.columns]
    kept_columns = [*_COLUMNS_KEPT_AFTER_MERGING, *metric_columns]
    is_repeated = pl.len().over(SCORE_KEY) > 1
    repeated = rows.filter(is_repeated)
    if repeated.is_empty():
        return rows.select(kept_columns)
    spelled_differently = repeated.filter(pl.col("original_spelling").n_unique().over(SCORE_KEY) > 1)
    if not spelled_differently.is_empty():
        raise _repeats_error(sheet, spelled_differently)
    if table.repeats == "error" and not table.best:
        raise _repeats_error(sheet, repeated)
    if table.repeats == "mean":
        # Sorting makes the rounding of the mean independent of the order of the rows.
        reduced = repeated.group_by(SCORE_KEY).agg(
            pl.col("cluster", *metric_columns).first(), pl.col("value").sort().mean(), pl.col(LINE_COLUMN).min()
        )
    elif table.ranking_column:
        reduced = _top_ranked_rows(sheet, repeated, table).unique(SCORE_KEY, keep="first", maintain_order=True)
    else:
        reduced = repeated.unique(SCORE_KEY, keep="last" if table.repeats == "last" else "first", maintain_order=True)
    return pl.concat([rows.filter(~is_repeated).select(kept_columns), reduced.select(kept_columns)])


def is_run_metadata(header: str, entries: pl.Series) -> bool:
    """Return whether a column merely numbers the runs, or names the machine on which they ran."""
    return bool(
        (_RUN_COUNTER_HEADER.search(split_camel_case(header)) and _is_consecutive(entries))
        or _MACHINE_HEADER.search(split_camel_case(header))
    )


def _is_consecutive(entries: pl.Series) -> bool:
    """Return whether the entries are consecutive integers, such as `1`, `2`, `3` or `run-0`, `run-1`."""
    numbers = entries.filter(entries != "").str.extract(r"^\D*([0-9]{1,9})(?:\.0)?$").cast(pl.Int64).unique().sort()
    return not numbers.has_nulls() and bool((numbers.diff().drop_nulls() == 1).all())


def _repeats_error(sheet: Sheet, repeated: pl.DataFrame) -> InputError:
    """Return the error for the first score that has several rows, saying how those rows differ."""
    first = repeated.row(0, named=True)
    group = repeated.filter(**{key: first[key] for key in SCORE_KEY})
    problem = f"{format_trial_name(first)} appears {len(group)} times, on {sheet.describe_lines(group[LINE_COLUMN], 6)}"
    second_line = group[LINE_COLUMN][1]
    if group["original_spelling"].n_unique() > 1:
        spellings = format_list(f'"{text.strip()}"' for text in group["original_spelling"].unique(maintain_order=True))
        remedy = "Names are matched regardless of case and number format. If these are different, rename one."
        return sheet.error_at_line(
            second_line, f"{problem}, spelled {spellings}.", remedy, code="repeats_spelled_differently"
        )
    rows = sheet.data.filter(pl.col(LINE_COLUMN).is_in(group[LINE_COLUMN].to_list()))
    # The sheet's columns have the ids "0", "1" and so on. An index column, as pandas writes it, is ignored.
    differing = [
        name for index, name in enumerate(sheet.header) if rows[str(index)].n_unique() > 1 and not is_index_header(name)
    ]
    differences_text = f"They differ in: {format_list(differing, 8)}. " if differing else ""
    remedy = (
        f'{differences_text}If the rows are different models, make that column part of the name under "table", '
        'as in model: "{a}[{b}]". '
        'If they are independent runs, set "seed" to that column. '
        'If they are data sets or environments, set "task" to it, and if they are test items, set "example". '
        'If they are repeats of one trial, set "repeats" to first, last or mean. '
        'To take the best epoch by a validation score, add "best: {min: COLUMN}" or "best: {max: COLUMN}". '
        'Otherwise remove a row, or select rows with "where".'
    )
    return sheet.error_at_line(second_line, f"{problem}.", remedy, code="repeated_rows")


def _top_ranked_rows(sheet: Sheet, repeated: pl.DataFrame, table: TableOptions) -> pl.DataFrame:
    """Return each score's rows that have the lowest or highest value in the `order` or `best` column.

    Rows that tie in the `order` column must have the same result. Rows that tie in the `best` column may differ, and
    a row whose entry there is not a number is never the best.
    """
    header = table.ranking_column
    takes_lowest = bool(table.best.min) if table.best else table.repeats == "first"
    if table.best:
        is_number = pl.col("ranking_entry").cast(pl.Float64, strict=False).is_finite().fill_null(False)
        # If none of a score's rows has a number, they are all kept, so that the loop below raises an error.
        repeated = repeated.filter(is_number | ~is_number.any().over(SCORE_KEY))
    sort_keys = {text: parse_sort_key(text) for text in repeated["ranking_entry"].unique(maintain_order=True)}
    first_type = next(iter(sort_keys.values())).value_type
    for text, (value_type, _) in sort_keys.items():
        if value_type is not None and value_type == first_type:
            continue
        if text:
            remedy = (
                "The column must hold only numbers, or only times such as 2026-01-31T09:30. "
                "Either all of the times or none of them must have a time zone."
            )
        else:
            remedy = "Every row with a result needs a value in this column. If a step has several rows, combine them."
        purpose = "find the best row" if table.best else "put the rows in order"
        problem = f'the value "{text}" in the column "{header}" cannot be used to {purpose}.'
        raise sheet.error_at_line(
            repeated.filter(ranking_entry=text)[LINE_COLUMN][0], problem, remedy, code="unsortable_order_value"
        )
    ranks = {text: rank for text, (_, rank) in sort_keys.items()}
    row_rank = pl.col("ranking_entry").replace_strict(ranks, return_dtype=pl.Float64)
    top_rows = repeated.filter(row_rank == (row_rank.min() if takes_lowest else row_rank.max()).over(SCORE_KEY))
    if not table.best:
        conflicting = top_rows.filter(pl.col("value").n_unique().over(SCORE_KEY) > 1)
        if not conflicting.is_empty():
            row = conflicting.row(0, named=True)
            problem = f'{format_trial_name(row)} has different values in rows with the same "{header}".'
            raise sheet.error_at_line(
                row[LINE_COLUMN], problem, "Remove a row, or order by another column.", code="tied_order_values"
            )
    return top_rows


def parse_sort_key(text: str) -> SortKey:
    """Parse a number or a time, so that it can be sorted among values of the same type."""
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?", text):
        return SortKey("number", float(text))
    try:
        # Accept slashes in the date, and an hour of one digit.
        time = datetime.fromisoformat(re.sub(r"(?<=[0-9])[ T](?=[0-9]:)", "T0", text).replace("/", "-"))
    except ValueError:
        return SortKey(value_type=None, rank=0.0)
    if time.tzinfo:
        return SortKey("time_with_zone", time.timestamp())
    return SortKey("time_without_zone", (time - datetime.min).total_seconds())


def find_merge_flaws(
    sheet: Sheet, rows: pl.DataFrame, merged_rows: pl.DataFrame, unused_columns: Mapping[str, str], table: TableOptions
) -> Iterator[Flaw]:
    """Yield the flaws that merging repeated rows would hide.

    With `best`, the rows are expected to differ in their steps and hyperparameters, since a validation score chooses
    among them. Such differences are then not flaws, except in a column whose header suggests a data set or a model.

    Args:
        sheet: The table as text.
        rows: The rows before merging.
        merged_rows: The rows after merging.
        unused_columns: The header of each column that the plan does not read, by column id. A column's id is its index
            in the sheet as text, such as "3".
        table: The options with which the plan reads the sheet.
    """
    if len(merged_rows) == len(rows):
        return
    yield from _check_file_names(sheet, rows)
    if table.best:
        yield from _check_selection_bias(rows, table.best.column)
        yield from _check_best_direction(rows, table.best)
        for column_id, header in unused_columns.items():
            if DATASET_OR_MODEL_HEADER.search(split_camel_case(header)):
                yield from _check_mixed_hyperparameters(
                    sheet, _join_sheet_column(sheet, rows, column_id), header, table.repeats
                )
        return
    # Plans that were locked in format 1 or 2 were allowed to order rows by a score, such as a loss. For them,
    # `rejects_order_by_scores` is false, which skips this check.
    if table.order and table.rejects_order_by_scores:
        yield from _check_order_column(rows, table.order)
    if table.repeats == "last":
        checkpoint_column = sheet.find_column(BEST_CHECKPOINT_FIELD)
        step_column = sheet.find_column("step") if checkpoint_column else None
        if checkpoint_column and step_column:
            yield from _check_trainer_checkpoint(sheet, rows, merged_rows, checkpoint_column, step_column)

    # A "progress column" is one that holds the epoch or step. The loop below examines the columns that the plan does
    # not read, and also the `order` column if it is a progress column.
    order_columns = (
        {str(sheet.find_column(table.order)): table.order} if table.order and is_progress_column(table.order) else {}
    )
    columns = {**order_columns, **unused_columns}
    progress_columns = [column_id for column_id, header in columns.items() if is_progress_column(header)]
    # In a training log, each row of a run has a different epoch or step.
    is_log = table.repeats != "mean" and any(
        _join_sheet_column(sheet, rows, column_id).n_unique([*SCORE_KEY, "entry"]) == len(rows)
        for column_id in progress_columns
    )
    for column_id, header in columns.items():
        joined = _join_sheet_column(sheet, rows, column_id)
        if (
            table.repeats != "mean"
            and not table.order
            and (column_id in progress_columns or _TIME_HEADER.search(header))
        ):
            yield from _check_newest_first(joined, header, table.repeats)
        if column_id not in progress_columns:
            # Numbers that vary within a log, such as the learning rate, may just follow a schedule.
            may_follow_schedule = is_log and joined["entry"].str.contains(numerals.PLAIN_NUMBER).all()
            if not is_run_metadata(header, joined["entry"]) and not may_follow_schedule:
                yield from _check_mixed_hyperparameters(sheet, joined, header, table.repeats)
        elif table.repeats == "mean":
            # Averaged runs should end at the same step, and also start at the same step.
            ordered = joined.sort(pl.col("entry").cast(pl.Float64, strict=False))
            unequal_ends = list(_check_equal_progress(ordered.unique(SCORE_KEY, keep="last"), header))
            yield from unequal_ends or _check_equal_progress(ordered.unique(SCORE_KEY, keep="first"), header)
        elif not order_columns or column_id in order_columns:
            yield from _check_equal_progress(_join_sheet_column(sheet, merged_rows, column_id), header)


def best_row_notes(
    sheet: Sheet, rows: pl.DataFrame, unused_columns: Mapping[str, str], table: TableOptions
) -> Iterator[Note]:
    """Yield a note if the `best` option chooses among rows that differ in a non-numeric hyperparameter."""
    if not table.best:
        return
    rows_per_score = rows.group_by(SCORE_KEY).len()["len"]
    if (rows_per_score == 1).all():
        return
    hyperparameters = []
    for column_id, header in unused_columns.items():
        if sheet.data[column_id].str.contains(numerals.PLAIN_NUMBER).any():
            continue
        varying = _join_sheet_column(sheet, rows, column_id).filter(pl.col("entry").n_unique().over(SCORE_KEY) > 1)
        # A column with at least as many values as there are scores is more likely a name or a time.
        if len(varying) and varying.n_unique("entry") < len(rows_per_score):
            hyperparameters.append(f'"{header}"')
    if hyperparameters:
        rule = f'Each trial is the best of its rows by "{table.best.column}"'
        yield Note("best_across_hyperparameters", f"{rule}. Those rows differ in {format_list(hyperparameters, 5)}.")


def _check_selection_bias(rows: pl.DataFrame, best_column: str) -> Iterator[Flaw]:
    """Flag two biases of `best`: runs with unequal numbers of rows, and choosing the row by the tested measure."""
    rule = f'Each trial is the best of its rows by "{best_column}"'
    rows = rows.with_columns(n_rows_of_score=pl.len().over(SCORE_KEY))
    for measure_rows in rows.partition_by("measure"):
        row_counts = measure_rows["n_rows_of_score"]
        if row_counts.n_unique() > 1:
            yield Flaw(
                f"{rule}, but the trials have between {row_counts.min()!s} and "
                f"{row_counts.max()!s} rows to choose from. A run may have crashed.",
                'Finish that run, or use "where" to select the same number of rows from every run.',
                accept_name="unequal_progress",
                cells=unique_cells(measure_rows),
                where=("table", "best"),
            )
        if (measure_rows["ranking_entry"].cast(pl.Float64, strict=False) == measure_rows["unscaled_value"]).all():
            yield Flaw(
                f"{rule}, which is also the measure that is tested. This makes the results look better than they are.",
                "Choose the best row by a validation score, and test a score on separate examples.",
                accept_name="mixed_repeats",
                cells=unique_cells(measure_rows),
                only_inflates_scores=True,  # This flaw can make the results look better, but never worse.
                where=("table", "best"),
            )


def _check_best_direction(rows: pl.DataFrame, best: BestRowRule) -> Iterator[Flaw]:
    """Flag a `best` option that picks the highest loss or the lowest accuracy.

    A negated loss, as scikit-learn writes it, is correctly maximised.
    """
    lower_is_better = has_word(best.column, LOWER_IS_BETTER_WORDS)
    higher_is_better = has_word(best.column, HIGHER_IS_BETTER_WORDS)
    is_negated = (
        has_word(best.column, "neg|negative") or (rows["ranking_entry"].cast(pl.Float64, strict=False) < 0).any()
    )
    has_clear_direction = lower_is_better != higher_is_better
    picks_highest = bool(best.max)
    picks_worst = picks_highest if lower_is_better else not picks_highest
    if has_clear_direction and picks_worst and not is_negated:
        extreme, correct_key = ("highest", "min") if best.max else ("lowest", "max")
        yield Flaw(
            f'Each trial is the row with the {extreme} "{best.column}", which is the worst of its run.',
            f"Write best: {{{correct_key}: {best.column}}}.",
            accept_name="not_the_best",
            cells=unique_cells(rows),
            where=("table", "best"),
        )


def _check_order_column(rows: pl.DataFrame, order: str) -> Iterator[Flaw]:
    """Flag an `order` column of fractional numbers that rise and fall within a run, which steps and times never do."""
    number = pl.col("ranking_entry").cast(pl.Float64, strict=False)
    change = number.sort_by(LINE_COLUMN).diff()
    runs = rows.group_by(SCORE_KEY).agg(
        is_fractional=(number % 1 > 0).any(), rises_and_falls=(change > 0).any() & (change < 0).any()
    )
    is_step_or_time = (
        is_progress_column(order) or _TIME_HEADER.search(order) or has_word(order, "time|runtime|seconds|elapsed")
    )
    if not is_step_or_time and (runs["is_fractional"] & runs["rises_and_falls"]).any():
        yield Flaw(
            f'"order" must name a column of steps or times, but "{order}" rises and falls within a run, like a score.',
            f'Replace "repeats" and "order" by best: {{min: {order}}} or best: {{max: {order}}}.',
            code="order_is_a_score",
            cells=unique_cells(rows),
            where=("table", "order"),
        )


def _check_trainer_checkpoint(
    sheet: Sheet, rows: pl.DataFrame, merged_rows: pl.DataFrame, checkpoint_column: str, step_column: str
) -> Iterator[Flaw]:
    """Flag a log of Hugging Face's Trainer whose last result is not that of the checkpoint that it kept as the best."""
    best_step = pl.col("entry").str.extract(r"checkpoint-(\d+)\W*$")
    rows = sheet.join_column(
        sheet.join_column(rows, checkpoint_column).with_columns(best_step=best_step).drop("entry"), step_column
    )
    best_rows = rows.filter(pl.col("entry") == pl.col("best_step")).select(*SCORE_KEY, "best_step", "value")
    # The best step may have several rows. A score is flagged only if none of them has the value that was taken.
    agreeing = merged_rows.join(best_rows, on=[*SCORE_KEY, "value"], how="semi")
    differing = best_rows.join(merged_rows, on=[*SCORE_KEY, "value"], how="anti").join(
        agreeing, on=SCORE_KEY, how="anti"
    )
    if not differing.is_empty():
        first = differing.sort(SCORE_KEY).row(0, named=True)
        yield Flaw(
            f"For {format_trial_name(first)}, Hugging Face's Trainer kept the checkpoint of step {first['best_step']} "
            'as the best, but "repeats: last" takes a later evaluation.',
            "Read the kept checkpoints' test scores, for example from test_results.json. "
            'Or remove "rows" and "repeats", and read their validation scores from the column "best_metric".',
            accept_name="not_the_best",
            cells=unique_cells(differing),
            where=("table", "repeats"),
        )


def _check_file_names(sheet: Sheet, rows: pl.DataFrame) -> Iterator[Flaw]:
    """Flag repeats that come from files with different words in their names, which may be tasks or hyperparameters.

    The files of true repeats may differ only in numbers, dates and ids.
    """

    def name_words(file: FileMatch) -> str:
        """Return the file's name without dates, ids, numbers, and the parts that placeholders like {seed} match."""
        name = file.relative_path
        for value in file.captures.values():
            name = name.replace(value, "")
        return re.sub(r"[\d\W_]+", " ", DATE_OR_RANDOM_ID.sub("", name)).strip()

    if not sheet.files:
        return
    # The lines of the file with index i are numbered from i * LINES_PER_FILE.
    file_index = pl.col(LINE_COLUMN) // LINES_PER_FILE
    rows = rows.filter(file_index.n_unique().over(SCORE_KEY) > 1)
    words_by_file = {index: name_words(sheet.files[index]) for index in rows.select(file_index.unique()).to_series()}
    if len(set(words_by_file.values())) < 2:
        return
    rows = rows.with_columns(name_words=file_index.replace_strict(words_by_file))
    rows = rows.filter(pl.col("name_words").n_unique().over(SCORE_KEY) > 1)
    if not rows.is_empty():
        first = rows.row(0, named=True)
        first_score_rows = rows.filter(**{key: first[key] for key in SCORE_KEY})
        lines = first_score_rows.unique("name_words", keep="first", maintain_order=True)[LINE_COLUMN]
        yield Flaw(
            f"Rows of files with different names would count as repeats, such as {sheet.describe_lines(lines, 2)}.",
            'Narrow the path\'s pattern. Or capture the part that differs with a placeholder such as "{task}", '
            'and then use it in a name or select one of its values with "where".',
            accept_name="mixed_repeats",
            cells=unique_cells(rows),
            where=("table", "repeats"),
        )


def _join_sheet_column(sheet: Sheet, rows: pl.DataFrame, column_id: str) -> pl.DataFrame:
    """Return the score key and line of each row, with the text of one of the sheet's columns as "entry"."""
    return sheet.join_column(rows.select(*SCORE_KEY, LINE_COLUMN), column_id)


def _check_mixed_hyperparameters(sheet: Sheet, rows: pl.DataFrame, header: str, repeats_rule: str) -> Iterator[Flaw]:
    """Flag repeats that differ in a column that looks like a hyperparameter or a task.

    Such a column takes the same few values under every seed. A column that holds a run's name, its time or another
    metric has a new value in almost every row.
    """
    entry = pl.col("entry")
    rows = rows.filter(entry != "")
    if (rows["example"] != "").any():
        # In a table with a row for each example, a column of other results, such as a confidence, may have few values
        # too. But only a hyperparameter has the same values, such as {0.1, 0.01}, in the repeats of most examples.
        # So keep a score only if its repeats have the same values as those of over 3/4 of the scores in its cell.
        value_sets = rows.filter(pl.len().over(SCORE_KEY) > 1).group_by(SCORE_KEY).agg(entry.sort().str.join("\0"))
        n_scores_with_same_values = pl.len().over(*CELL_COLUMNS, "entry")
        n_scores_in_cell = pl.len().over(CELL_COLUMNS)
        typical = value_sets.filter(4 * n_scores_with_same_values > 3 * n_scores_in_cell)
        rows = rows.join(typical, on=SCORE_KEY, how="semi")
    rows = rows.filter(entry.n_unique().over(SCORE_KEY) > 1)
    if rows.is_empty() or rows.n_unique(SCORE_KEY) < 2:
        return
    is_numeric = rows["entry"].str.contains(numerals.PLAIN_NUMBER).all()
    most_repeats_of_one_score = max(rows.group_by(SCORE_KEY).len()["len"])
    has_few_values = rows["entry"].n_unique() <= most_repeats_of_one_score
    recurring_row_count = rows.select(pl.col("seed").n_unique().over("entry") > 1).sum().item()
    recurs_across_seeds = 2 * recurring_row_count > len(rows)
    if has_few_values or (recurs_across_seeds and not is_numeric):
        consequence = (
            "be averaged as repeats of one trial"
            if repeats_rule == "mean"
            else "count as repeats, of which only one is used"
        )
        yield Flaw(
            f'Rows that differ in "{header}", as on {sheet.describe_line(rows[LINE_COLUMN].min())}, '
            f"would {consequence}.",
            'Select one value of that column with "where", '
            f'or make it part of a name, as in model: "{{COLUMN}}[{{{header}}}]". '
            f'If it holds the data sets of a benchmark, add task: "{header}" under "table".',
            accept_name="mixed_repeats",
            cells=unique_cells(rows),
            where=("table", "repeats"),
        )


def _check_newest_first(rows: pl.DataFrame, header: str, repeats_rule: str) -> Iterator[Flaw]:
    """Flag a table that lists the newest rows first, as many exports do, since "first" and "last" follow file order."""
    ranks = {}
    for text in rows["entry"].unique():
        value_type, rank = parse_sort_key(text)
        if value_type:
            ranks[text] = rank
    sort_key = pl.col("entry").replace_strict(ranks, default=None, return_dtype=pl.Float64)
    repeated = (
        rows.with_columns(progress=sort_key)
        .drop_nulls("progress")
        .sort(LINE_COLUMN)
        .filter(pl.col("progress").n_unique().over(SCORE_KEY) > 1)
    )
    changes = repeated.select(pl.col("progress").diff().over(SCORE_KEY))["progress"]
    if len(repeated) and not (changes > 0).any():
        yield Flaw(
            f'The table lists later values of "{header}" first, so "repeats: {repeats_rule}" would take the wrong row.',
            f'Add order: "{header}" under "table".',
            code="newest_rows_first",
            cells=unique_cells(repeated),
            where=("table", "repeats"),
        )


def _check_equal_progress(one_row_per_score: pl.DataFrame, header: str) -> Iterator[Flaw]:
    """Flag a measure whose values do not all come from the same epoch or step."""
    numbered = (
        one_row_per_score.with_columns(progress=pl.col("entry").cast(pl.Float64, strict=False))
        .drop_nulls("progress")
        .sort("progress", *SCORE_KEY)
    )
    for rows in numbered.partition_by("measure"):
        earliest = rows.row(0, named=True)
        latest = rows.row(-1, named=True)
        if earliest["progress"] != latest["progress"]:
            yield Flaw(
                f'The results are not all from the same "{header}": {format_trial_name(earliest)} is from '
                f"{earliest['entry']}, but {format_trial_name(latest)} is from {latest['entry']}. "
                "A run may have crashed.",
                f'Finish that run, or select one value of "{header}" with "where".',
                accept_name="unequal_progress",
                cells=unique_cells(rows),
                where=("table", "repeats"),
            )
