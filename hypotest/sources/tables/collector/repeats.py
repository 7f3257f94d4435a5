"""Several rows of an outside table for one trial: which of them counts."""

import re
from datetime import datetime

import polars as pl

from hypotest.sources.tables.formats.sheets import LINE, Sheet, is_index
from hypotest.spec.errors import InputError
from hypotest.spec.tables import Table, words_of
from hypotest.spec.wording import listing
from hypotest.trials.measurements import TRIAL, trial_name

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
