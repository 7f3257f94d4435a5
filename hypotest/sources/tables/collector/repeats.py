"""Several rows of an outside table for one trial: which of them counts."""

import functools
import re
from collections.abc import Iterator, Mapping
from datetime import datetime

import polars as pl

from hypotest.plan.patterns import Match
from hypotest.sources.tables.formats import numerals
from hypotest.sources.tables.formats.sheets import (
    ARBITRARY,
    BEST_CHECKPOINT,
    LINE,
    LINES_A_FILE,
    SUBJECT,
    Sheet,
    is_index,
)
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import HIGHER_IS_BETTER, LOWER_IS_BETTER, Best, Table, has_word, is_progress, words_of
from hypotest.spec.wording import listing
from hypotest.trials.measurements import CELL, TRIAL, cells_in, trial_name

SCORE = [*TRIAL, "example"]
"""What one value belongs to. The example is empty where it is a whole trial's."""
_KEPT = [*SCORE, "cluster", "value", LINE]
_COUNTER = re.compile(
    r"(?:(?<![a-z])(?:rep|repeat|repetition|replicate|run|rerun|restart|retry|trial|attempt|try|draw|eval"
    r"|sample|generation|completion|rollout)s?"
    r"[ _.-]*(?:id|idx|index|no|nr|num|number)?|^(?:i|id|idx|index|#))$",
    re.IGNORECASE,
)
_MACHINE = re.compile(r"(?<![a-z])(host|hostname|node|machine)$", re.IGNORECASE)
_TIME = re.compile(r"created|started|finished|timestamp|date|(start|end)[ _]?time", re.IGNORECASE)


def merged(sheet: Sheet, rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """One row for each trial, with the line that it comes from; for a mean, the first."""
    repeated = pl.len().over(SCORE) > 1
    twins = rows.filter(repeated)
    if twins.is_empty():
        return rows.select(_KEPT)
    unlike = twins.filter(pl.col("spelled").n_unique().over(SCORE) > 1)
    if (table.repeats == "error" and not table.best) or not unlike.is_empty():
        raise _repeated(sheet, twins if unlike.is_empty() else unlike)
    if table.repeats == "mean":
        one = twins.group_by(SCORE).agg(pl.col("cluster").first(), pl.col("value").sort().mean(), pl.col(LINE).min())
    elif table.ranking_column:
        one = _at_the_end(sheet, twins, table).unique(SCORE, keep="first", maintain_order=True).select(_KEPT)
    else:
        one = twins.unique(SCORE, keep="last" if table.repeats == "last" else "first", maintain_order=True).select(
            _KEPT
        )
    return pl.concat([rows.filter(~repeated).select(_KEPT), one])


def is_about_the_run(header: str, cells: pl.Series) -> bool:
    """Whether a column only counts the runs, or says where they ran."""
    return bool((_COUNTER.search(words_of(header)) and _counts(cells)) or _MACHINE.search(words_of(header)))


def _counts(cells: pl.Series) -> bool:
    """Whether the cells hold whole numbers without a gap, as `1`, `2`, `3` or `run-0`, `run-1` do."""
    numbers = cells.filter(cells != "").str.extract(r"^\D*([0-9]{1,9})(?:\.0)?$").cast(pl.Int64).unique().sort()
    return not numbers.has_nulls() and bool((numbers.diff().drop_nulls() == 1).all())


def _repeated(sheet: Sheet, twins: pl.DataFrame) -> InputError:
    first = twins.row(0, named=True)
    same = twins.filter(**{key: first[key] for key in SCORE})
    problem = f"{trial_name(first)} stands {len(same)} times, on {sheet.lines(same[LINE], 6)}"
    if same["spelled"].n_unique() > 1:
        spellings = listing(f'"{text.strip()}"' for text in same["spelled"].unique(maintain_order=True))
        remedy = "Case and the spelling of a number do not count. If these are different things, rename one."
        return sheet.mistake(same[LINE][1], f"{problem}, spelled {spellings}.", remedy)
    rows = sheet.cells.filter(pl.col(LINE).is_in(same[LINE].to_list()))
    differing = [
        name for index, name in enumerate(sheet.header) if rows[str(index)].n_unique() > 1 and not is_index(name)
    ]
    told = f"They differ in: {listing(differing, 8)}. " if differing else ""
    remedy = (
        f'{told}If they are different things, put that column into a name under "table", as in model: "{{a}}[{{b}}]". '
        'If they are items or tasks, name it as "example". '
        'Otherwise remove a row, pick rows with "where", or for true repeats write "repeats: first", last or mean. '
        'For the best epoch by a validation score, write "best: {min: COLUMN}" or "best: {max: COLUMN}".'
    )
    return sheet.mistake(same[LINE][1], f"{problem}.", remedy)


def _at_the_end(sheet: Sheet, twins: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Return each trial's rows with the lowest or highest value of `order` or `best`.

    Under `order` they must agree. Validation scores may tie, and one that is not a number is never the best.
    """
    column, takes_lowest = table.ranking_column, bool(table.best.min) if table.best else table.repeats == "first"
    if table.best:
        is_scored = pl.col("order").cast(pl.Float64, strict=False).is_finite().fill_null(False)
        twins = twins.filter(is_scored | ~is_scored.any().over(SCORE))
    places = {text: place_of(text) for text in twins["order"].unique(maintain_order=True)}
    kind = next(iter(places.values()))[0]
    for text in (text for text, place in places.items() if place[0] is None or place[0] != kind):
        remedy = "Order by numbers, or by times such as 2026-01-31T09:30, all with a time zone or all without."
        remedy = remedy if text else "Each row that holds a result must hold this too. Join the rows of one step."
        problem = f'"{text}" under "{column}" cannot tell {"which row is best" if table.best else "first from last"}.'
        raise sheet.mistake(twins.filter(order=text)[LINE][0], problem, remedy)
    order = pl.col("order").replace_strict({text: place[1] for text, place in places.items()}, return_dtype=pl.Float64)
    twins = twins.filter(order == (order.min() if takes_lowest else order.max()).over(SCORE))
    for row in () if table.best else twins.filter(pl.col("value").n_unique().over(SCORE) > 1).iter_rows(named=True):
        problem = f'{trial_name(row)} has several values with the same "{column}".'
        raise sheet.mistake(row[LINE], problem, "Remove a row, or order by another column.")
    return twins


def place_of(text: str) -> tuple[str | None, float]:
    """The kind of a number or time, and a number that orders those of one kind. The kind is None for other text."""
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?", text):
        return "number", float(text)
    try:
        time = datetime.fromisoformat(re.sub(r"(?<=[0-9])[ T](?=[0-9]:)", "T0", text).replace("/", "-"))
    except ValueError:
        return None, 0.0
    return ("zoned", time.timestamp()) if time.tzinfo else ("local", (time - datetime.min).total_seconds())


def flaws(
    sheet: Sheet, rows: pl.DataFrame, kept: pl.DataFrame, spare: Mapping[str, str], table: Table
) -> Iterator[Flaw]:
    """What merging `rows` into `kept` would hide. `spare` has the columns that the plan does not read, with headers.

    Rows among which a validation score chooses may differ in their steps and settings.
    """
    if len(kept) == len(rows):
        return
    yield from _from_other_files(sheet, rows)
    if table.best:
        yield from _unfair_selection(rows, table.best.column)
        yield from _worst_for_best(rows, table.best)
        for column in (column for column, header in spare.items() if SUBJECT.search(words_of(header))):
            yield from _mixed(sheet, _with_cells(sheet, rows, column), spare[column], table.repeats)
        return
    if table.order and table.order_is_checked:
        yield from _ordered_by_a_score(rows, table.order)
    if table.repeats == "last" and (checkpoints := sheet.find(BEST_CHECKPOINT)) and (steps := sheet.find("step")):
        yield from _not_the_kept_checkpoint(sheet, rows, kept, checkpoints, steps)
    ordering = {str(sheet.find(table.order)): table.order} if table.order and is_progress(table.order) else {}
    columns = {**ordering, **spare}
    progress = [column for column, header in columns.items() if is_progress(header)]
    # In the log of a run, each row has its own epoch or step. The numbers beside it may follow a schedule.
    is_log = table.repeats != "mean" and any(
        _with_cells(sheet, rows, c).n_unique([*SCORE, "cell"]) == len(rows) for c in progress
    )
    for column, header in columns.items():
        own = _with_cells(sheet, rows, column)
        if table.repeats != "mean" and not table.order and (column in progress or _TIME.search(header)):
            yield from _newest_first(own, header, table.repeats)
        if column not in progress:
            if not (
                is_about_the_run(header, own["cell"]) or (is_log and own["cell"].str.contains(numerals.PLAIN).all())
            ):
                yield from _mixed(sheet, own, header, table.repeats)
        elif table.repeats == "mean":
            ordered = own.sort(pl.col("cell").cast(pl.Float64, strict=False))
            ends = (ordered.unique(SCORE, keep="last"), ordered.unique(SCORE, keep="first"))
            yield from list(_unequal_progress(ends[0], header)) or _unequal_progress(ends[1], header)
        elif not ordering or column in ordering:
            yield from _unequal_progress(_with_cells(sheet, kept, column), header)


def selection_notes(sheet: Sheet, rows: pl.DataFrame, spare: Mapping[str, str], table: Table) -> Iterator[str]:
    """What a reader should know where each trial is the best of several rows."""
    if not table.best or ((sizes := rows.group_by(SCORE).len()["len"]) == 1).all():
        return
    told = f'Each trial is the best of its rows by "{table.best.column}"'
    worded = (column for column in spare if not sheet.cells[column].str.contains(numerals.PLAIN).any())
    varied = (
        (column, _with_cells(sheet, rows, column).filter(pl.col("cell").n_unique().over(SCORE) > 1))
        for column in worded
    )
    if settings := [f'"{spare[column]}"' for column, own in varied if len(own) and own.n_unique("cell") < len(sizes)]:
        yield f"{told}, whatever their {listing(settings, 5)}."


def _unfair_selection(rows: pl.DataFrame, order: str) -> Iterator[Flaw]:
    """The best of more rows is better, and the score by which it is chosen is flattered."""
    told, rows = f'Each trial is the best of its rows by "{order}"', rows.with_columns(size=pl.len().over(SCORE))
    for own in rows.partition_by("measure"):
        if own["size"].n_unique() > 1:
            yield Flaw(
                f"{told}, but they have from {own['size'].min()!s} to {own['size'].max()!s} rows. "
                "A run may have crashed.",
                'Finish that run, or pick as many rows of each with "where".',
                "unequal_progress",
                cells_in(own),
                where=("table", "best"),
            )
        if (own["order"].cast(pl.Float64, strict=False) == own["number"]).all():
            yield Flaw(
                f"{told}, which is also measured. That flatters it.",
                "Judge a score of other examples than those that choose.",
                "mixed_repeats",
                cells_in(own),
                flatters=True,
                where=("table", "best"),
            )


def _worst_for_best(rows: pl.DataFrame, best: Best) -> Iterator[Flaw]:
    """Flag the highest loss or the lowest accuracy. A negated loss, as scikit-learn writes it, is best when highest."""
    is_loss, is_gain = has_word(best.column, LOWER_IS_BETTER), has_word(best.column, HIGHER_IS_BETTER)
    is_negated = has_word(best.column, "neg|negative") or (rows["order"].cast(pl.Float64, strict=False) < 0).any()
    if is_loss != is_gain and is_loss == bool(best.max) and not is_negated:
        end, other = ("highest", "min") if best.max else ("lowest", "max")
        yield Flaw(
            f'Each trial is the row with the {end} "{best.column}", which is the worst of its run.',
            f"Write best: {{{other}: {best.column}}}.",
            "not_the_best",
            cells_in(rows),
            where=("table", "best"),
        )


def _ordered_by_a_score(rows: pl.DataFrame, order: str) -> Iterator[Flaw]:
    """Flag an `order` of fractional numbers that rise and fall within a run, as no step or time does."""
    number = pl.col("order").cast(pl.Float64, strict=False)
    change = number.sort_by(LINE).diff()
    runs = rows.group_by(SCORE).agg(
        is_fractional=(number % 1 > 0).any(), wavers=(change > 0).any() & (change < 0).any()
    )
    is_step_or_time = is_progress(order) or _TIME.search(order) or has_word(order, "time|runtime|seconds|elapsed")
    if not is_step_or_time and (runs["is_fractional"] & runs["wavers"]).any():
        yield Flaw(
            f'"order" is for steps and times, but "{order}" rises and falls within a run, as a score does.',
            f'Replace "repeats" and "order" by best: {{min: {order}}} or best: {{max: {order}}}.',
            cells=cells_in(rows),
            where=("table", "order"),
        )


def _not_the_kept_checkpoint(
    sheet: Sheet, rows: pl.DataFrame, kept: pl.DataFrame, checkpoints: str, steps: str
) -> Iterator[Flaw]:
    """Flag a last evaluation that differs from that of the checkpoint which Hugging Face's Trainer kept as the best."""
    best_step = pl.col("cell").str.extract(r"checkpoint-(\d+)\W*$")
    rows = sheet.joined(sheet.joined(rows, checkpoints).with_columns(best_step=best_step).drop("cell"), steps)
    of_best = rows.filter(pl.col("cell") == pl.col("best_step")).select(*SCORE, "best_step", "value")
    differing = of_best.join(kept, on=[*SCORE, "value"], how="anti").join(
        kept.join(of_best, on=[*SCORE, "value"], how="semi"), on=SCORE, how="anti"
    )
    for first in differing.sort(SCORE).head(1).iter_rows(named=True):
        yield Flaw(
            f"For {trial_name(first)} the Trainer kept the checkpoint of step {first['best_step']} as the best, but "
            '"repeats: last" takes a later evaluation.',
            'Read the kept checkpoints\' test scores, as from test_results.json. Or remove "rows" and "repeats", '
            'and read their validation scores from the column "best_metric".',
            "not_the_best",
            cells_in(differing),
            where=("table", "repeats"),
        )


def _from_other_files(sheet: Sheet, rows: pl.DataFrame) -> Iterator[Flaw]:
    """Files of one trial may differ in numbers, times and ids. Other words in their names may be tasks or settings."""

    def kind(file: Match) -> str:
        name = functools.reduce(lambda name, value: name.replace(value, ""), file.captures.values(), file.name)
        return re.sub(r"[\d\W_]+", " ", ARBITRARY.sub("", name)).strip()

    number = pl.col(LINE) // LINES_A_FILE
    rows = rows.filter(number.n_unique().over(SCORE) > 1) if sheet.files else rows.clear()
    kinds = {own: kind(sheet.files[own]) for own in rows.select(number.unique()).to_series()}
    if len(set(kinds.values())) < 2:
        return
    rows = rows.with_columns(kind=number.replace_strict(kinds)).filter(pl.col("kind").n_unique().over(SCORE) > 1)
    for first in rows.head(1).iter_rows(named=True):
        lines = rows.filter(**{key: first[key] for key in SCORE}).unique("kind", keep="first", maintain_order=True)[
            LINE
        ]
        yield Flaw(
            f"Rows of files with different names would count as repeats, such as {sheet.lines(lines, 2)}.",
            'Narrow the pattern, or capture what differs, as in "{task}", and give it a role or pick it with "where".',
            "mixed_repeats",
            cells_in(rows),
            where=("table", "repeats"),
        )


def _with_cells(sheet: Sheet, rows: pl.DataFrame, column: str) -> pl.DataFrame:
    return sheet.joined(rows.select(*SCORE, LINE), column)


def _mixed(sheet: Sheet, rows: pl.DataFrame, header: str, repeats: str) -> Iterator[Flaw]:
    """A setting takes the same few values under each seed, where a run's name, time or other result is new."""
    cell = pl.col("cell")
    rows = rows.filter(cell != "")
    if (rows["example"] != "").any():  # and the same ones for most examples, where their other scores do not
        kinds = rows.filter(pl.len().over(SCORE) > 1).group_by(SCORE).agg(cell.sort().str.join("\0"))
        alike = kinds.filter(4 * pl.len().over(*CELL, "cell") > 3 * pl.len().over(CELL))
        rows = rows.join(alike, on=SCORE, how="semi")
    rows = rows.filter(cell.n_unique().over(SCORE) > 1)
    if rows.is_empty() or rows.n_unique(SCORE) < 2:
        return
    is_numbers = rows["cell"].str.contains(numerals.PLAIN).all()
    few = rows["cell"].n_unique() <= max(rows.group_by(SCORE).len()["len"])
    recurring = 2 * rows.select(pl.col("seed").n_unique().over("cell") > 1).sum().item() > len(rows)
    if few or (recurring and not is_numbers):
        merging = "be averaged as if they were one" if repeats == "mean" else "count as one, and the others be left out"
        yield Flaw(
            f'Rows that differ in "{header}", as on {sheet.place(rows[LINE].min())}, would {merging}.',
            f'Pick one of its values with "where", or put the column into a name: model: "{{COLUMN}}[{{{header}}}]".',
            "mixed_repeats",
            cells_in(rows),
            where=("table", "repeats"),
        )


def _newest_first(rows: pl.DataFrame, header: str, keep: str) -> Iterator[Flaw]:
    """The flaw that the newest row comes first, as in many exports, while first and last are the file's.

    Many exports list the newest row first.
    """
    places = {text: place for text in rows["cell"].unique() if (place := place_of(text))[0]}
    at = pl.col("cell").replace_strict(
        {text: p[1] for text, p in places.items()}, default=None, return_dtype=pl.Float64
    )
    repeated = rows.with_columns(at=at).drop_nulls("at").sort(LINE).filter(pl.col("at").n_unique().over(SCORE) > 1)
    if len(repeated) and not (repeated.select(pl.col("at").diff().over(SCORE))["at"] > 0).any():
        yield Flaw(
            f'The table lists later values of "{header}" first, so "repeats: {keep}" would take the wrong end.',
            f'Add order: "{header}" under "table".',
            cells=cells_in(repeated),
            where=("table", "repeats"),
        )


def _unequal_progress(kept: pl.DataFrame, header: str) -> Iterator[Flaw]:
    numbered = kept.with_columns(at=pl.col("cell").cast(pl.Float64, strict=False)).drop_nulls("at").sort("at", *SCORE)
    for rows in numbered.partition_by("measure"):
        if (early := rows.row(0, named=True))["at"] != (late := rows.row(-1, named=True))["at"]:
            yield Flaw(
                f'The rows that count are not all from the same "{header}": {trial_name(early)} is from '
                f"{early['cell']}, but {trial_name(late)} from {late['cell']}. A run may have crashed.",
                'Finish that run, or pick one value with "where".',
                "unequal_progress",
                cells_in(rows),
                where=("table", "repeats"),
            )
