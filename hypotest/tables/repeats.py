"""Several rows of an outside table for one trial: which of them counts, and what that choice may hide."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

import polars as pl

from hypotest.spec.errors import InputError, listing
from hypotest.spec.tables import Table
from hypotest.tables.sheets import LINE, Sheet, is_index
from hypotest.tables.trials import TRIAL, trial_name

_KEPT = [*TRIAL, "value", LINE]
_PROGRESS = re.compile(r"(?<![a-z])(epoch|step|iter|iteration|round|update)s?$", re.IGNORECASE)


def merged(sheet: Sheet, rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """One row for each trial, with the line that it comes from; for a mean, the first."""
    repeated = pl.len().over(TRIAL) > 1
    twins = rows.filter(repeated)
    if twins.is_empty():
        return rows.select(_KEPT)
    unlike = twins.filter(pl.col("spelled").n_unique().over(TRIAL) > 1)
    if table.repeats == "error" or not unlike.is_empty():
        raise _repeated(sheet, twins if unlike.is_empty() else unlike)
    if table.repeats == "mean":
        one = twins.group_by(TRIAL).agg(pl.col("value").sort().mean(), pl.col(LINE).min())
    else:
        twins = _in_order(sheet, twins, table.order, table.repeats) if table.order else twins
        one = twins.unique(TRIAL, keep=table.repeats, maintain_order=True).select(_KEPT)
    return pl.concat([rows.filter(~repeated).select(_KEPT), one])


def doubts(
    sheet: Sheet, rows: pl.DataFrame, kept: pl.DataFrame, spare: Mapping[str, str], order: str | None
) -> Iterator[str]:
    """About taking the first or last of `rows`. `spare` has the columns that the plan does not read, with headers."""
    if len(kept) == len(rows) or not sheet.cells[LINE].is_unique().all():
        return
    most, is_used = max(rows.group_by(TRIAL).len()["len"]), sheet.cells[LINE].is_in(rows[LINE].implode())
    ordering = {str(sheet.find(order)): order} if order and _PROGRESS.search(order) else {}
    for column, header in {**ordering, **spare}.items():
        texts = sheet.cells.select(LINE, cell=column)
        if _PROGRESS.search(header):
            yield from _unequal_progress(kept.join(texts, on=LINE), header)
            continue
        # A setting takes a few values again and again, where a run's name or time is new in each row.
        kinds = texts.filter(is_used)["cell"].unique()
        if not 1 < len(kinds) <= most:
            continue
        found = rows.select(*TRIAL, LINE).join(texts, on=LINE)
        if (found.group_by(TRIAL).agg(pl.col("cell").n_unique())["cell"] > 1).sum() > 1:
            yield (
                f'Rows that were taken for repeats of one trial differ in "{header}" ({listing(kinds.sort(), 5)}), and '
                'only one of them counts. If they are different things, name that column under "table".'
            )


def _unequal_progress(kept: pl.DataFrame, header: str) -> Iterator[str]:
    numbered = kept.with_columns(at=pl.col("cell").cast(pl.Float64, strict=False)).drop_nulls("at").sort("at", *TRIAL)
    for rows in numbered.partition_by("measure"):
        if (early := rows.row(0, named=True))["at"] != (late := rows.row(-1, named=True))["at"]:
            yield (
                f'The rows that count are not all from the same "{header}": {trial_name(early)} is from '
                f"{early['cell']}, but {trial_name(late)} from {late['cell']}. A run may have stopped early."
            )
            return


def _repeated(sheet: Sheet, twins: pl.DataFrame) -> InputError:
    first = twins.row(0, named=True)
    same = twins.filter(**{key: first[key] for key in TRIAL})
    problem = f"{trial_name(first)} stands {len(same)} times, on lines {listing(same[LINE], 6)}"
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
        'Otherwise remove a row, pick rows with "where", or write "repeats: first", last or mean.'
    )
    return sheet.mistake(same[LINE][1], f"{problem}.", remedy)


def _in_order(sheet: Sheet, twins: pl.DataFrame, column: str, keep: str) -> pl.DataFrame:
    """Each trial's rows that come first, or last, by a column of numbers or of times. They must agree."""
    places = {text: _place(text) for text in twins["order"].unique(maintain_order=True)}
    kind = next(iter(places.values()))[0]
    for text in (text for text, place in places.items() if place[0] is None or place[0] != kind):
        remedy = "Order by numbers, or by times such as 2026-01-31T09:30, all with a time zone or all without."
        problem = f'"{text}" under "{column}" cannot tell first from last.'
        raise sheet.mistake(twins.filter(order=text)[LINE][0], problem, remedy)
    order = pl.col("order").replace_strict({text: place[1] for text, place in places.items()}, return_dtype=pl.Float64)
    twins = twins.filter(order == (order.min() if keep == "first" else order.max()).over(TRIAL))
    for row in twins.filter(pl.col("value").n_unique().over(TRIAL) > 1).iter_rows(named=True):
        problem = f'{trial_name(row)} has several values with the same "{column}".'
        raise sheet.mistake(row[LINE], problem, "Remove a row, or order by another column.")
    return twins


def _place(text: str) -> tuple[str | None, float]:
    """The kind of a number or time, and a number that orders those of one kind. The kind is None for other text."""
    if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?", text):
        return "number", float(text)
    try:
        time = datetime.fromisoformat(re.sub(r"(?<=[0-9])[ T](?=[0-9]:)", "T0", text).replace("/", "-"))
    except ValueError:
        return None, 0.0
    return ("zoned", time.timestamp()) if time.tzinfo else ("local", (time - datetime.min).total_seconds())
