"""Reading JSON Lines, a JSON array of objects, or one object of columns, into a sheet."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.sources.tables.formats.sheets import CELLS_AT_ONCE, LINE, Sheet, sheet_of, tidied
from hypotest.spec.errors import InputError

_DEEPEST = 50


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with all its keys, also those that it repeats."""


def read_records(path: Path, text: str) -> Sheet:
    header: dict[str, str] = {}
    chunks = [pl.DataFrame(schema={LINE: pl.Int64})]
    records, plain = _rows(_records(path, text)), not re.search(r"\\u[dD]", text)
    while chunk := list(itertools.islice(records, CELLS_AT_ONCE // 10)):
        rows = [(plain and _if_flat(record)) or _flat_record(path, line, record) for line, record in chunk]
        columns = {LINE: pl.Series([line for line, _ in chunk], dtype=pl.Int64)}
        for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
            columns[header.setdefault(key, str(len(header)))] = pl.Series([r.get(key) for r in rows], dtype=pl.String)
        chunks.append(pl.DataFrame(columns))
    return sheet_of(path, list(header), tidied(pl.concat(chunks, how="diagonal")))


def _rows(records: Iterator[tuple[int, _Pairs]]) -> Iterator[tuple[int, _Pairs]]:
    """A single object may be a whole table. Its rows then count from 1, in the place of lines."""
    first = list(itertools.islice(records, 2))
    rows = _table_in(first[0][1]) if len(first) == 1 else []
    return enumerate(rows, 1) if rows else itertools.chain(first, records)


def _table_in(record: _Pairs) -> list[_Pairs]:
    """The rows of lists of one length, or of what pandas writes by columns or by index. The index has no name."""
    names, parts = [name for name, _ in record], [part for _, part in record]
    if {type(part) for part in parts} == {list} and len({len(part) for part in parts}) == 1:
        return [_Pairs(zip(names, row, strict=True)) for row in zip(*parts, strict=True)]
    if {type(part) for part in parts} != {_Pairs}:
        return []
    columns = [dict(part) for part in parts]
    index = dict.fromkeys(key for column in columns for key in column)
    if all(map(str.isdigit, index)) and list(map(len, columns)) == list(map(len, parts)):
        return [_Pairs([("", key), *zip(names, (column.get(key) for column in columns), strict=True)]) for key in index]
    return [_Pairs([("", name), *part]) for name, part in record] if all(map(str.isdigit, names)) else []


def _if_flat(record: _Pairs) -> dict[str, str | None] | None:
    """The common record, which has no nesting, no booleans and no key twice, needs no walk."""
    row = dict(record)
    return row if len(row) == len(record) and {*map(type, row.values())} <= {str, type(None)} else None


def _flat_record(path: Path, line: int, record: _Pairs) -> dict[str, str | None]:
    """A record's cells by name. Nested objects give names such as `test.acc`."""
    row: dict[str, str | None] = {}

    def take(pairs: _Pairs, prefix: str, depth: int) -> None:
        for key, value in pairs:
            name = prefix + _encodable(key)
            if isinstance(value, _Pairs) and depth < _DEEPEST:
                take(value, f"{name}.", depth + 1)
                continue
            cell = None if value is None else "[...]" if isinstance(value, list) else _encodable(str(value))
            if row.setdefault(name, cell) != cell:
                raise InputError(f'this row has two values for "{name}".', "Keep one of them.", file=path, line=line)

    take(record, "", 0)
    return row


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _records(path: Path, text: str) -> Iterator[tuple[int, _Pairs]]:
    """Each object with its line, whether they stand one to a line, over several lines, or in one array.

    Comments may stand between them.
    """
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=str, parse_int=str, parse_constant=str)
    between = re.compile(r"(?:[\s,\[\]]+|(?:#|//)[^\n]*)*")
    position, counted, line = 0, 0, 1
    while (gap := between.match(text, position)) and gap.end() < len(text):
        line, counted = line + text.count("\n", counted, gap.end()), gap.end()
        try:
            record, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            problem = f"this is not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}."
            raise InputError(problem, "Mend the line, or remove it if it was cut off.", file=path, line=line) from None
        if not isinstance(record, _Pairs):
            remedy = 'Write one object on each line, as in {"seed": 0, "condition": "a", "value": 0.9}.'
            raise InputError("this is not a JSON object.", remedy, file=path, line=line)
        yield line, record
