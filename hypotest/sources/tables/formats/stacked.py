"""Headers of several rows, as pivot tables and merged cells leave them. Such a table is made long."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from hypotest.sources.tables.formats.numerals import is_number
from hypotest.sources.tables.formats.sheets import LINE, Sheet, header_key
from hypotest.spec.wording import family_of

MOST_LEVELS = 4
_Row = Sequence[str]
_TUPLE_ITEM = r"'([^']*)'|([-+.\w]+)"


class Level(NamedTuple):
    """One row of the header, with a label for each column of values. Its name may be empty."""

    name: str
    labels: Sequence[str]


class Stack(NamedTuple):
    """`levels` stand above the columns `values`. The other columns have their `names`. `rows` count from 1."""

    rows: range
    names: _Row
    values: Sequence[int]
    levels: Sequence[Level]


def unnamed_level(number: int) -> str:
    return f"header {number}"


def find_stack(rows: Sequence[_Row], line: int, expected: Collection[str], possible: Collection[str]) -> Stack | None:
    """The stacked header, if any, that row number `line` belongs to. `expected` and `possible` are header keys."""
    roles = {*expected} - {*possible, "value"}
    near = rows[max(0, line - 2) : line + MOST_LEVELS]
    width = max((i + 1 for row in near for i, cell in enumerate(row) if cell), default=0)
    rows = [[*row[:width], *[""] * (width - len(row))] for row in rows]

    def candidates() -> Iterator[Stack | None]:
        yield from (_over_index_names(rows, last, expected) for last in range(line, len(rows) + 1))
        for first in range(line, max(0, line - MOST_LEVELS), -1):
            yield _names_above(rows, first, roles, possible)
        yield _names_below(rows, line, possible)

    def fits(stack: Stack) -> bool:
        """Columns such as "seed" have names, and are not among the labels."""
        names = [name for i, name in enumerate(stack.names) if i not in stack.values]
        names += [level.name for level in stack.levels]
        labels = [label for level in stack.levels for label in level.labels]
        return line in stack.rows and bool(_among(names, roles)) and not _among(labels, roles)

    return next(filter(fits, filter(None, candidates())), None) if width else None


def _over_index_names(rows: Sequence[_Row], last: int, expected: Collection[str]) -> Stack | None:
    """The header as pandas writes it: the levels, each after its name, then a row with the index's names alone."""
    names = rows[last - 1]
    size = len(list(itertools.takewhile(bool, names)))
    if not 0 < size < len(names) or any(names[size:]) or any(map(is_number, names)):
        return None
    upwards = reversed(rows[: last - 1])
    above = list(itertools.takewhile(lambda row: row[size] and sum(map(bool, row[:size])) < 2, upwards))[::-1]
    if not 1 < len(above) <= MOST_LEVELS or not all(above[-1][size:]):
        return None
    if not _among(names, expected) and not (all(above[0][size:]) and _repeats(above[0][size:])):
        return None  # a title or a plain header, one more row, and one whose values are missing
    levels = [Level("".join(row[:size]), row[size:]) for row in above]
    return Stack(range(last - len(above), last + 1), names, range(size, len(names)), levels)


def _names_above(rows: Sequence[_Row], first: int, roles: Collection[str], possible: Collection[str]) -> Stack | None:
    """`seed, a, , b,` over `, loss, error, loss, error`. Below labels that span nothing, a row only gives units."""
    top = rows[first - 1]
    keys = [i for i, name in enumerate(top) if header_key(name) in roles]

    def is_level(row: _Row) -> bool:
        numbers, named = list(filter(is_number, row)), [bool(row[i]) for i in keys]
        are_labels = all(map(str.isdigit, numbers)) and not any(named)  # such as epochs, or the k of top-k
        return any(row[1:]) and not all(named) and (are_labels or not numbers)

    stacked = [top, *itertools.takewhile(is_level, rows[first : first + MOST_LEVELS - 1])]
    if len(stacked) < 2:
        return None
    # pandas puts the levels' names above an index that has none.
    indexed = not top[0] or bool(stacked[1][0] and _among([row[0] for row in stacked], roles))
    values = [i for i, cell in enumerate(stacked[-1]) if cell and i >= indexed]
    groups = list(_unmerged([top[i] for i in values]))
    below = [row[i] for row in stacked[1:] for i in values]
    if not (groups[0] and _repeats(groups) and (_repeats(_among(groups, possible)) or _among(below, possible))):
        return None
    levels = [Level(row[0] * indexed, [row[i] for i in values]) for row in stacked]
    return Stack(range(first, first + len(stacked)), [top[0] * (not indexed), *top[1:]], values, levels)


def _names_below(rows: Sequence[_Row], last: int, possible: Collection[str]) -> Stack | None:
    """`, loss, , error,` over `seed, a, b, a, b`. Above columns that can be told apart, a row is only a title."""
    names, upwards = rows[last - 1], reversed(rows[max(0, last - MOST_LEVELS) : last - 1])
    above = list(itertools.takewhile(lambda row: not row[0] and len(set(row) - {""}) > 1, upwards))[::-1]
    size = max((next(i for i, cell in enumerate(row) if cell) for row in above), default=len(names))
    values = [i for i in range(size, len(names)) if names[i]]
    if not _repeats(_among([names[i] for i in values], possible)) or not all(row[values[0]] for row in above):
        return None
    levels = [Level("", [row[i] for i in values]) for row in (*above, names)]
    return Stack(range(last - len(above), last + 1), names, values, levels)


def _among(labels: _Row, known: Collection[str]) -> list[str]:
    """The labels that are known, themselves or by their family."""
    return [key for key in map(header_key, labels) if key in known or family_of(key) in known]


def _repeats(labels: _Row) -> bool:
    return len(set(labels)) < len(labels)


def _unmerged(labels: _Row) -> Iterator[str]:
    before = ""
    for label in labels:
        yield (before := label or before)


def made_long(sheet: Sheet, stack: Stack) -> Sheet:
    """One row for each cell of values, with a column for each level."""
    keys = [i for i in range(len(stack.names)) if i not in stack.values]
    values = list(map(str, stack.values))
    is_note = (pl.sum_horizontal(pl.exclude(LINE) != "") == 1) & pl.col("0").str.contains(r"^\D")
    long = sheet.cells.filter(~is_note).unpivot(values, index=[LINE, *map(str, keys)])
    labels = [pl.col("variable").replace_strict(values, list(_unmerged(level.labels))) for level in stack.levels]
    columns = {str(i): column for i, column in enumerate([*(pl.col(str(i)) for i in keys), *labels, pl.col("value")])}
    named = (level.name or unnamed_level(number) for number, level in enumerate(stack.levels, 1))
    return dataclasses.replace(
        sheet,
        header=(*(stack.names[i] for i in keys), *named, "value"),
        cells=long.select(LINE, **columns).sort(LINE, maintain_order=True),
        levels=tuple(columns)[len(keys) : -1],
        written_rows=len(sheet.cells),
    )


def without_tuples(sheet: Sheet) -> Sheet:
    """The sheet with its levels parted.

    In Parquet and JSON, pandas joins them into one name, such as `('loss', 'a')`.
    """
    is_tuple = re.compile(rf"(?=.*')\((?:{_TUPLE_ITEM})(?:, (?:{_TUPLE_ITEM}))+\)").fullmatch
    parts = [list(map("".join, re.findall(_TUPLE_ITEM, name))) if is_tuple(name) else [name] for name in sheet.header]
    values = [i for i, own in enumerate(parts) if any(own[1:])]
    if len({len(parts[i]) for i in values}) != 1 or len(values) < 2:
        return sheet
    levels = [Level("", labels) for labels in zip(*(parts[i] for i in values), strict=True)]
    return made_long(sheet, Stack(range(0), [own[0] for own in parts], values, levels))
