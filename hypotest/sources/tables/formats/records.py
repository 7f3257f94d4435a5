"""Reading JSON Lines, a JSON array of objects, one object of columns, or a list inside a document, into a sheet."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.sources.tables.formats.sheets import (
    BEST_CHECKPOINT,
    CELLS_AT_ONCE,
    GROUPS,
    LINE,
    RUN_STATE,
    SUBJECT,
    Sheet,
    Wanted,
    tidied,
)
from hypotest.spec.errors import InputError, suggest

_DEEPEST = 50
_LONGEST_LIST = 10
MOST_UNNAMED = 200
"""So many nested keys that the plan does not name are kept. Logs may have new ones in every row."""


class Pairs(list[tuple[str, Any]]):
    """A JSON object with all its keys, also those that it repeats."""


Rows = Iterator[tuple[int, Pairs]]
"""Objects, each with its line."""

_DECODER = json.JSONDecoder(object_pairs_hook=Pairs, parse_float=str, parse_int=str, parse_constant=str)
_BETWEEN = re.compile(r"(?:[\s,\[\]]+|(?:#|//)[^\n]*)*")


class Records:
    """Gathers the objects of any number of files into one sheet."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._header: dict[str, str] = {}
        self._chunks = [pl.DataFrame(schema={LINE: pl.Int64})]
        self._lines: list[int] = []
        self._rows: list[dict[str, Any]] = []
        self._nested: set[str] = set()
        self._unnamed = 0

    def add(self, path: Path, rows: Rows, offset: int) -> None:
        for line, record in rows:
            row = dict(record)
            is_flat = len(row) == len(record) and {*map(type, row.values())} <= {str, type(None)}
            self._rows.append(row if is_flat else flat_record(path, line, record, self._keeps))
            self._lines.append(offset + line)
            if len(self._rows) >= CELLS_AT_ONCE // 10:
                self._flush()

    def sheet(self, path: Path) -> Sheet:
        self._flush()
        header = tuple(_encodable(name).strip() for name in self._header)
        return Sheet(path, header, tidied(pl.concat(self._chunks, how="diagonal")), typed=True)

    def _keeps(self, name: str) -> bool:
        if name not in self._nested:
            if not (self._wanted.may_name(name) or name.startswith(GROUPS)):
                if self._unnamed >= MOST_UNNAMED:
                    return False
                self._unnamed += 1
            self._nested.add(name)
        return True

    def _flush(self) -> None:
        columns = {LINE: pl.Series(self._lines, dtype=pl.Int64)}
        for key in dict.fromkeys(itertools.chain.from_iterable(self._rows)):
            cells = [row.get(key) for row in self._rows]
            if not "".join(filter(None, cells)).isascii():
                cells = [cell and _encodable(cell) for cell in cells]
            columns[self._header.setdefault(key, str(len(self._header)))] = pl.Series(cells, dtype=pl.String)
        self._chunks.append(pl.DataFrame(columns))
        self._lines, self._rows = [], []


def rows_of(path: Path, records: Rows, wanted: Wanted) -> Rows:
    """A single object may be a whole table, or hold one. Its rows then count from 1, in the place of lines."""
    if wanted.rows:
        inner = (with_outer_fields(path, _listed(path, n, own, wanted.rows), own, wanted) for n, own in records)
        return enumerate(itertools.chain.from_iterable(inner), 1)
    first = list(itertools.islice(records, 2))
    rows = table_in(first[0][1]) if len(first) == 1 else []
    if rows and any(
        "." in name and wanted.captures(name) for name in flat_record(path, 1, first[0][1], wanted.captures)
    ):
        rows = []  # its keys are numbers, as an index's are, but the plan reads them from the headers
    return enumerate(rows, 1) if rows else itertools.chain(first, records)


def with_outer_fields(path: Path, rows: Iterable[Pairs], outer: Pairs, wanted: Wanted) -> Iterator[Pairs]:
    """Each row with those fields of its document that the plan names as columns, or that say what it is about.

    The document's results are left out, or they would stand in for those that a row lacks.
    """
    results = Wanted(wanted.possible)

    def is_shared(name: str) -> bool:
        is_about_run = bool(SUBJECT.search(name)) or name in (*RUN_STATE, BEST_CHECKPOINT)
        return (wanted.may_name(name) or is_about_run) and not results.may_name(name)

    shared = [pair for pair in flat_record(path, 1, outer, is_shared).items() if is_shared(pair[0])]
    for row in rows:
        own = dict(row) if shared else {}
        yield Pairs([*row, *(pair for pair in shared if pair[0].partition(".")[0] not in own and pair[0] not in own)])


def lists_in(record: Pairs, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, list[Pairs]]]:
    """The lists of objects in a document, and its objects of columns, under their names."""
    for key, value in record:
        if isinstance(value, Pairs):
            if rows := table_in(value):
                yield prefix + key, rows
            if depth < _DEEPEST:
                yield from lists_in(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, list) and all(isinstance(item, Pairs) for item in value):
            yield prefix + key, value


def _listed(path: Path, line: int, record: Pairs, name: str) -> list[Pairs]:
    for rows in (rows for found, rows in lists_in(record) if found == name):
        return rows
    remedy = suggest(name, (found for found, rows in lists_in(record) if rows), "Its lists of rows are")
    raise InputError(f'this document has no list of rows "{name}".', remedy, file=path, line=line)


def table_in(record: Pairs) -> list[Pairs]:
    """The rows of lists of one length, or of what pandas writes by columns or by index. The index has no name."""
    names, parts = [name for name, _ in record], [part for _, part in record]
    if {type(part) for part in parts} == {list} and len({len(part) for part in parts}) == 1:
        return [Pairs(zip(names, row, strict=True)) for row in zip(*parts, strict=True)]
    if {type(part) for part in parts} != {Pairs}:
        return []
    columns = [dict(part) for part in parts]
    index = dict.fromkeys(key for column in columns for key in column)
    if all(map(str.isdigit, index)) and list(map(len, columns)) == list(map(len, parts)):
        return [Pairs([("", key), *zip(names, (column.get(key) for column in columns), strict=True)]) for key in index]
    return [Pairs([("", name), *part]) for name, part in record] if all(map(str.isdigit, names)) else []


def flat_record(path: Path, line: int, record: Pairs, keeps: Callable[[str], bool]) -> dict[str, str | None]:
    """A record's cells by name. Nested objects give names such as `test.acc`, of which `keeps` chooses."""
    row: dict[str, str | None] = {}

    def take(pairs: Pairs, prefix: str, depth: int) -> None:
        for key, value in pairs:
            name = prefix + key
            if type(value) is Pairs and depth < _DEEPEST:
                take(value, f"{name}.", depth + 1)
            elif not depth or keeps(name):
                cell = value if value is None or type(value) is str else _as_text(value)
                if row.setdefault(name, cell) != cell:
                    problem = f'this row has two values for "{_encodable(name)}".'
                    raise InputError(problem, "Keep one of them.", file=path, line=line)

    take(record, "", 0)
    return row


def _as_text(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    is_plain = len(value) <= _LONGEST_LIST and all(type(item) is str for item in value)
    return f"[{', '.join(value) if is_plain else '...'}]"


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def records_in(path: Path, text: str) -> Rows:
    """Each object with its line, whether they stand one to a line, over several lines, or in one array.

    Comments may stand between them. One that shares its line with the last counts as on the next.
    """
    position, counted, line, last = 0, 0, 1, 0
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = f"this is not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}."
            raise InputError(problem, "Mend the line, or remove it if it was cut off.", file=path, line=line) from None
        if not isinstance(record, Pairs):
            remedy = 'Write one object on each line, as in {"seed": 0, "condition": "a", "value": 0.9}.'
            raise InputError("this is not a JSON object.", remedy, file=path, line=line)
        yield (last := max(line, last + 1)), record
