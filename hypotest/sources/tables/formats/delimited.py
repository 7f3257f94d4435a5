"""Reading CSV and its kin into a sheet, as people and their programs really save them."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from hypotest.sources.tables.formats.numerals import is_number
from hypotest.sources.tables.formats.sheets import (
    CELLS_AT_ONCE,
    LINE,
    SEED_HEADER,
    SPACE,
    Sheet,
    header_key,
    sheet_of,
    tidied,
)
from hypotest.sources.tables.formats.stacked import MOST_LEVELS, find_stack, made_long
from hypotest.spec.errors import InputError

_DELIMITERS = ",;\t|"
_LINES_TO_HEADER = 100


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]


def read_delimited(path: Path, text: str, expected: Collection[str], possible: Collection[str]) -> Sheet:
    names = set(map(header_key, expected)), set(map(header_key, possible))
    with _cells_of_any_length():
        header = _header(text, *names)
        lines, rows = zip(*_first_rows(text, header), strict=True)
        stack = find_stack(rows, lines.index(header.line) + 1, *names)
        first, last = (lines[stack.rows[end] - 1] if stack else header.line for end in (0, -1))
        _check_above(path, text, header._replace(line=first))
        sheet = _delimited(path, text, _Header(header.delimiter, last, list(stack.names)) if stack else header)
        return made_long(sheet, stack) if stack else sheet


def starts_with_header(text: str, sheet: Sheet) -> bool:
    """Whether the text's first line is the sheet's whole header."""
    names = tuple(name.strip(SPACE) for name in _split(next(_lines(text)), sheet.delimiter))
    return names == sheet.header and not sheet.levels


def _first_rows(text: str, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that a stacked header may reach, without blank rows and comments. Each comes with its line."""
    for number, line in enumerate(itertools.islice(_lines(text), header.line + 2 * MOST_LEVELS), 1):
        cells = [cell.strip(SPACE) for cell in _split(line, header.delimiter)]
        if number == header.line or (any(cells) and not cells[0].startswith("#")):
            yield number, cells


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _delimited(path: Path, text: str, header: _Header) -> Sheet:
    lengths: dict[int, int] = {}
    rows = _rows(path, text, header, lengths)
    schema = {LINE: pl.Int64} | {str(i): pl.String for i in range(len(header.names))}
    chunks = [pl.DataFrame(schema=schema)]
    while chunk := list(itertools.islice(rows, 1000 + CELLS_AT_ONCE // len(schema))):
        chunks.append(tidied(pl.DataFrame(dict(zip(schema, zip(*chunk, strict=True), strict=True)), schema=schema)))
    cells = _without_inner_headers(path, [name.strip(SPACE) for name in header.names], pl.concat(chunks))
    longest = len(header.names) if not cells[LINE].is_in(list(lengths)).all() else max(lengths.values(), default=0)
    short = tuple(line for line, length in lengths.items() if length < longest)
    return dataclasses.replace(sheet_of(path, header.names, cells, header.delimiter), short=short)


def _lines(text: str) -> Iterator[str]:
    """Each line with its ending, without a second copy of the text."""
    return map(re.Match.group, re.finditer(r"[^\n]*\n|[^\n]+", text))


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def _header(text: str, expected: set[str], possible: set[str]) -> _Header:
    """The header is that one of the first lines which holds most expected names."""
    lines = itertools.islice(_lines(text), _LINES_TO_HEADER)
    candidates = []
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
        cells = _split(line.lstrip("#"), delimiter)
        keys = {header_key(cell) for cell in cells if cell.strip(SPACE)}
        seeds = sum(bool(SEED_HEADER.fullmatch(key)) and not key.isdigit() for key in keys)
        known = len(keys & expected)
        if not any(map(is_number, cells)):  # or else "run-1" and the plan's terms are the cells of a row
            known += seeds + (len(keys & possible) if known else 0)
        elif seeds > 2:
            known += seeds
        # Where no line holds a known name, the widest serves, for a message to list its columns.
        width = len(keys)
        if not any(map(is_number, cells)):  # an index has no name
            width = len(cells) if keys & possible else width + (width > 1 and not cells[0])
        rank = width > 1, known, (0, 0) if known else (not any(map(is_number, cells)), width), -number
        candidates.append((rank, _Header(delimiter, number, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _check_above(path: Path, text: str, header: _Header) -> None:
    """Titles and notes above the header are passed over. Results there, as sorting a file leaves them, are not."""
    width = sum(bool(name.strip(SPACE)) for name in header.names)
    for number, line in enumerate(itertools.islice(_lines(text), header.line - 1), 1):
        filled = [cell for cell in _split(line, header.delimiter) if cell.strip(SPACE)]
        if len(filled) >= max(2, min(3, width)) and any(map(is_number, filled)) and not filled[0].startswith("#"):
            problem = f"this looks like a row of results, but it stands above the header on line {header.line}."
            remedy = 'Keep one header, above all rows. If this line is a note, start it with "#".'
            raise InputError(problem, remedy, file=path, line=number)


def _rows(path: Path, text: str, header: _Header, lengths: dict[int, int]) -> Iterator[list[Any]]:
    """The rows below the header, each with its line in front and as many cells as the header has.

    For the line of each row that had fewer, `lengths` receives how many.
    """
    delimiter, start, width = header.delimiter, header.line, len(header.names)
    reader = csv.reader(itertools.islice(_lines(text), start, None), delimiter=delimiter, skipinitialspace=True)
    line = start + 1
    # A row with an empty cell to spare is shifted, if other rows end in an empty cell and have none to spare.
    spilled, ends_empty = None, False
    for row in reader:
        following = reader.line_num + start + 1
        if following > line + 1 and any(_holds_rows(cell, delimiter, width) for cell in row):
            problem = "a quote opens in this row and swallows the rows below."
            raise InputError(problem, "Close or remove it.", file=path, line=line)
        if len(row) == width:
            ends_empty = ends_empty or (not row[-1] and any(map(is_number, row)))
            yield [line, *row]
        elif row and not row[0].startswith("#"):
            if any(cell.strip(SPACE) for cell in row[width:]):
                raise _too_wide(path, header, line, len(row))
            if len(row) < width:
                lengths[line] = len(row)
            elif row[width - 1]:
                spilled = spilled or _too_wide(path, header, line, len(row))
            yield [line, *row[:width], *[""] * (width - len(row))]
        line = following
    if spilled and ends_empty:
        raise spilled


def _too_wide(path: Path, header: _Header, line: int, cells: int) -> InputError:
    problem = f"this row has {cells} cells, but the header on line {header.line} has {len(header.names)}."
    remedy = f'Give every column a name, and put quotes around any cell that holds "{header.delimiter}".'
    return InputError(problem, remedy, file=path, line=line)


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    """Whether a cell of several lines is really a run of rows, and not a note with line breaks."""
    later = cell.split("\n")[1:]
    return any(
        line.count(delimiter) >= max(1, width - 2) and any(map(is_number, line.split(delimiter))) for line in later
    )


def _without_inner_headers(path: Path, header: Sequence[str], cells: pl.DataFrame) -> pl.DataFrame:
    """Files that were joined end to end repeat their header. It must name the same columns in the same order."""
    if cells.is_empty():
        return cells
    names = [name.lower() for name in header]
    words = [name for name in names if name and not is_number(name)]
    known = pl.sum_horizontal(pl.exclude(LINE).str.to_lowercase().is_in(words)).alias("known")
    counts = pl.concat([part.select(known) for part in cells.iter_slices(CELLS_AT_ONCE)])["known"]
    repeats = []
    for line, *row in cells.filter(counts >= max(1, min(2, len(words)))).iter_rows():
        if [cell.lower() for cell in row] == names:
            repeats.append(line)
        elif len({cell.lower() for cell in row} & set(words)) > 1 and not any(map(is_number, row)):
            problem = "a second header stands here, with other columns or another order of them."
            raise InputError(problem, "Bring all rows under one header.", file=path, line=line)
    return cells.filter(~pl.col(LINE).is_in(repeats)) if repeats else cells
