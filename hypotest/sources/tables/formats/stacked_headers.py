"""Detect headers that span several rows, and unpivot such tables to long format.

Pivot tables and merged spreadsheet cells produce such stacked headers. Each row of the header is called a level. After
unpivoting, the sheet has one row per value and one column per level. The leading columns that identify a row, such as
"seed", are called the index, as in pandas.

Names are compared by their `header_key`, which ignores case and treats spaces, `_` and `-` alike.
"""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from hypotest.sources.tables.formats.numerals import is_number
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet, header_key
from hypotest.spec.formatting import strip_sweep_label

MAX_HEADER_LEVELS = 4
_Row = Sequence[str]
_TUPLE_ITEM = r"'([^']*)'|([-+.\w]+)"
"""Matches one item in the text of a Python tuple: a quoted string or a number."""


class HeaderLevel(NamedTuple):
    """One row of a stacked header: its name, which may be empty, and a label for each value column."""

    name: str
    labels: Sequence[str]


class StackedHeader(NamedTuple):
    """A header that spans several rows.

    Attributes:
        rows: The numbers of the header's rows, counting from 1.
        names: A name for every column. Only the names of columns that are not value columns are used.
        value_columns: The positions of the columns that the levels label.
        levels: The levels, from top to bottom.
    """

    rows: range
    names: _Row
    value_columns: Sequence[int]
    levels: Sequence[HeaderLevel]


def default_level_name(number: int) -> str:
    """Return the column name for a level that has no name. `number` counts from 1."""
    return f"header {number}"


def find_stacked_header(
    rows: Sequence[_Row], header_row: int, column_keys: Collection[str], condition_and_measure_keys: Collection[str]
) -> StackedHeader | None:
    """Return the stacked header that includes a given row, or None if that row is an ordinary header.

    Args:
        rows: The first rows of the file.
        header_row: The number of the row that looks most like a header, counting from 1.
        column_keys: The header keys of the columns that the plan expects.
        condition_and_measure_keys: The header keys of the plan's conditions and measures.
    """
    # These are the header keys of the columns that can belong to the index, such as "seed" and "model".
    index_keys = {*column_keys} - {*condition_and_measure_keys, "value"}
    nearby_rows = rows[max(0, header_row - 2) : header_row + MAX_HEADER_LEVELS]
    width = max((i + 1 for row in nearby_rows for i, field in enumerate(row) if field), default=0)
    rows = [[*row[:width], *[""] * (width - len(row))] for row in rows]

    def candidates() -> Iterator[StackedHeader | None]:
        yield from (_match_pandas_header(rows, last, column_keys) for last in range(header_row, len(rows) + 1))
        for first in range(header_row, max(0, header_row - MAX_HEADER_LEVELS), -1):
            yield _match_names_in_top_row(rows, first, index_keys, condition_and_measure_keys)
        yield _match_names_in_bottom_row(rows, header_row, condition_and_measure_keys)

    def is_plausible(stacked_header: StackedHeader) -> bool:
        """Return whether columns such as "seed" appear among the names, and not among the labels."""
        names = [name for i, name in enumerate(stacked_header.names) if i not in stacked_header.value_columns]
        names += [level.name for level in stacked_header.levels]
        labels = [label for level in stacked_header.levels for label in level.labels]
        has_index_key_in_names = bool(_known_labels(names, index_keys))
        has_index_key_in_labels = bool(_known_labels(labels, index_keys))
        return header_row in stacked_header.rows and has_index_key_in_names and not has_index_key_in_labels

    if width:
        for stacked_header in candidates():
            if stacked_header and is_plausible(stacked_header):
                return stacked_header
    return None


def _match_pandas_header(rows: Sequence[_Row], last_row: int, column_keys: Collection[str]) -> StackedHeader | None:
    """Match the header that pandas writes: one row per level, and then a row that holds only the names of the index.

    For example:

        measure, loss, loss
        model,   a,    b
        seed,    ,
    """
    names = rows[last_row - 1]
    index_width = len(list(itertools.takewhile(bool, names)))
    has_only_index_names = 0 < index_width < len(names) and not any(names[index_width:])
    if not has_only_index_names or any(map(is_number, names)):
        return None
    rows_above = reversed(rows[: last_row - 1])
    # A level's row has a label above the first value column, and at most one name above the index.
    level_rows = list(
        itertools.takewhile(lambda row: row[index_width] and sum(map(bool, row[:index_width])) < 2, rows_above)
    )
    level_rows.reverse()
    if not 1 < len(level_rows) <= MAX_HEADER_LEVELS or not all(level_rows[-1][index_width:]):
        return None
    top_labels = level_rows[0][index_width:]
    top_labels_span_columns = all(top_labels) and _has_duplicates(top_labels)
    if not _known_labels(names, column_keys) and not top_labels_span_columns:
        return None  # This is a title or an ordinary header, followed by data in which one row has no values.
    levels = [HeaderLevel("".join(row[:index_width]), row[index_width:]) for row in level_rows]
    return StackedHeader(range(last_row - len(level_rows), last_row + 1), names, range(index_width, len(names)), levels)


def _match_names_in_top_row(
    rows: Sequence[_Row], first_row: int, index_keys: Collection[str], condition_and_measure_keys: Collection[str]
) -> StackedHeader | None:
    """Match a stacked header that has the column names, such as "seed", in its top row.

    For example:

        seed, a,    ,      b,
        ,     loss, error, loss, error

    A label in the top row must span several columns. Otherwise the top row is taken to be an ordinary header, and the
    second row to hold units of measurement, such as "%" or "ms".
    """
    top = rows[first_row - 1]
    index_columns = [i for i, name in enumerate(top) if header_key(name) in index_keys]

    def is_header_level(row: _Row) -> bool:
        numbers = list(filter(is_number, row))
        is_index_field_filled = [bool(row[i]) for i in index_columns]
        # Whole numbers can be labels, such as epochs or the k of top-k.
        numbers_are_labels = all(map(str.isdigit, numbers)) and not any(is_index_field_filled)
        return any(row[1:]) and not all(is_index_field_filled) and (numbers_are_labels or not numbers)

    level_rows = [top, *itertools.takewhile(is_header_level, rows[first_row : first_row + MAX_HEADER_LEVELS - 1])]
    if len(level_rows) < 2:
        return None
    # If the index has no name, pandas writes the name of each level into the first column.
    first_column = [row[0] for row in level_rows]
    has_level_names = not first_column[0] or bool(first_column[1] and _known_labels(first_column, index_keys))
    first_value_column = 1 if has_level_names else 0
    value_columns = [i for i, label in enumerate(level_rows[-1]) if label and i >= first_value_column]
    top_labels = list(_forward_fill([top[i] for i in value_columns]))
    lower_labels = [row[i] for row in level_rows[1:] for i in value_columns]
    if not top_labels[0] or not _has_duplicates(top_labels):
        return None
    # The labels must include one of the plan's conditions or measures. In the top row, it must span several columns.
    has_known_top_label = _has_duplicates(_known_labels(top_labels, condition_and_measure_keys))
    has_known_lower_label = bool(_known_labels(lower_labels, condition_and_measure_keys))
    if not (has_known_top_label or has_known_lower_label):
        return None
    levels = [HeaderLevel(row[0] if has_level_names else "", [row[i] for i in value_columns]) for row in level_rows]
    names = ["" if has_level_names else top[0], *top[1:]]
    return StackedHeader(range(first_row, first_row + len(level_rows)), names, value_columns, levels)


def _match_names_in_bottom_row(
    rows: Sequence[_Row], last_row: int, condition_and_measure_keys: Collection[str]
) -> StackedHeader | None:
    """Match a stacked header that has the column names, such as "seed", in its bottom row.

    For example:

        ,     loss, ,  error,
        seed, a,    b, a,     b

    The labels in the bottom row must repeat. Otherwise the rows above it are taken to be titles.
    """
    names = rows[last_row - 1]
    rows_above = reversed(rows[max(0, last_row - MAX_HEADER_LEVELS) : last_row - 1])
    upper_rows = list(itertools.takewhile(lambda row: not row[0] and len(set(row) - {""}) > 1, rows_above))
    upper_rows.reverse()
    # The index is the columns to the left of the first label.
    index_width = max((next(i for i, label in enumerate(row) if label) for row in upper_rows), default=len(names))
    value_columns = [i for i in range(index_width, len(names)) if names[i]]
    bottom_labels = [names[i] for i in value_columns]
    if not _has_duplicates(_known_labels(bottom_labels, condition_and_measure_keys)):
        return None
    if not all(row[value_columns[0]] for row in upper_rows):
        return None
    levels = [HeaderLevel("", [row[i] for i in value_columns]) for row in (*upper_rows, names)]
    return StackedHeader(range(last_row - len(upper_rows), last_row + 1), names, value_columns, levels)


def _known_labels(labels: _Row, known_keys: Collection[str]) -> list[str]:
    """Return the header keys of the labels that are in `known_keys`. `net[0.1]` also counts if `net` is in them."""
    return [key for key in map(header_key, labels) if key in known_keys or strip_sweep_label(key) in known_keys]


def _has_duplicates(labels: _Row) -> bool:
    return len(set(labels)) < len(labels)


def _forward_fill(labels: _Row) -> Iterator[str]:
    """Replace each empty label by the previous label, which undoes the merging of spreadsheet cells."""
    current = ""
    for label in labels:
        current = label or current
        yield current


def unpivot_sheet(sheet: Sheet, stacked_header: StackedHeader) -> Sheet:
    """Return the sheet with one row per value and one column per level. Rows that hold only a footnote are dropped."""
    index_columns = [i for i in range(len(stacked_header.names)) if i not in stacked_header.value_columns]
    value_ids = list(map(str, stacked_header.value_columns))
    # The data frame's columns have the ids "0", "1" and so on, apart from `LINE_COLUMN`, which records where in the
    # file each row came from. A footnote has text in the first column and nothing else.
    is_footnote = (pl.sum_horizontal(pl.exclude(LINE_COLUMN) != "") == 1) & pl.col("0").str.contains(r"^\D")
    long = sheet.data.filter(~is_footnote).unpivot(value_ids, index=[LINE_COLUMN, *map(str, index_columns)])
    # In the column "variable", `unpivot` has put the id of the column that each value came from.
    labels = [
        pl.col("variable").replace_strict(value_ids, list(_forward_fill(level.labels)))
        for level in stacked_header.levels
    ]
    expressions = [*(pl.col(str(i)) for i in index_columns), *labels, pl.col("value")]
    columns = {str(i): expression for i, expression in enumerate(expressions)}
    level_names = (level.name or default_level_name(number) for number, level in enumerate(stacked_header.levels, 1))
    return dataclasses.replace(
        sheet,
        header=(*(stacked_header.names[i] for i in index_columns), *level_names, "value"),
        data=long.select(LINE_COLUMN, **columns).sort(LINE_COLUMN, maintain_order=True),
        header_level_columns=tuple(columns)[len(index_columns) : -1],  # Those between the index and "value".
        row_count_in_files=len(sheet.data),
    )


def unpivot_tuple_headers(sheet: Sheet) -> Sheet:
    """Unpivot a sheet whose headers are tuples such as `('loss', 'a')`, and return any other sheet unchanged.

    pandas writes a stacked header in this form to Parquet and JSON.
    """
    # A column that identifies the rows has only a first item, which is its name, as in `('seed', '')`.
    parts = [_parse_tuple_header(name) for name in sheet.header]
    value_columns = [i for i, name_parts in enumerate(parts) if any(name_parts[1:])]
    if len({len(parts[i]) for i in value_columns}) != 1 or len(value_columns) < 2:
        return sheet
    levels = [HeaderLevel("", labels) for labels in zip(*(parts[i] for i in value_columns), strict=True)]
    names = [name_parts[0] for name_parts in parts]
    no_rows = range(0)  # This header takes up no rows of the file.
    return unpivot_sheet(sheet, StackedHeader(no_rows, names, value_columns, levels))


def _parse_tuple_header(name: str) -> list[str]:
    """Return the items of a header that is a tuple with at least one quoted text, or else the header as one item."""
    is_tuple = re.fullmatch(rf"\((?:{_TUPLE_ITEM})(?:, (?:{_TUPLE_ITEM}))+\)", name)
    if not is_tuple or "'" not in name:
        return [name]
    # The pattern has one group for each type of item, and only one of them matches.
    return ["".join(groups) for groups in re.findall(_TUPLE_ITEM, name)]
