"""Reading a file of results into cells of text, as people and their programs really save it."""

import csv
import dataclasses
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.plan.source import decode
from hypotest.spec.errors import InputError, listing

LINE = "line"
SEED_HEADER = re.compile(r"(?:seed|run|trial|rep)?[ _=#-]*([0-9]{1,18})", re.IGNORECASE)
"""The header of a column that holds one seed's values."""

_DELIMITERS = ",;\t|"
_LINES_TO_HEADER = 100
_CHUNK = 50_000
_SPACE = " \t\n\u00a0\u202f\u200b\ufeff"
_FORMATS = "Save it as CSV, TSV, Parquet or JSON Lines."


@dataclass(frozen=True, eq=False)
class Sheet:
    """`cells` has a column "0", "1", ... for each of `header`, and `LINE`. An empty cell is an empty string."""

    path: Path
    header: tuple[str, ...]
    cells: pl.DataFrame
    typed: bool = False
    """Whether a program wrote the numbers, so that a point is always the decimal mark."""

    def find(self, name: str) -> str | None:
        """The column of `cells` under that header. If none has it exactly, case and spacing do not count."""
        found = [i for i, header in enumerate(self.header) if header == name]
        found = found or [i for i, header in enumerate(self.header) if header_key(header) == header_key(name)]
        if any(not self.cells[str(i)].equals(self.cells[str(found[0])]) for i in found[1:]):
            problem = f'the columns {listing(i + 1 for i in found)} are all called "{name}", and they differ.'
            raise InputError(problem, "Rename all but the one that is meant.", file=self.path)
        return str(found[0]) if found else None

    def mistake(self, line: int, problem: str, remedy: str) -> InputError:
        """For Parquet, `line` is the row's number."""
        return InputError(problem, remedy, file=self.path, line=line)


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def header_key(text: str) -> str:
    return re.sub(r"[\s_-]+", " ", folded(text)).strip()


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """`expected` are names that the header may hold. They tell it from titles and notes above it."""
    try:
        content = path.read_bytes()
    except OSError as error:
        remedy = "Paths start at the plan's folder, and name one file."
        raise InputError(f"the table {path} cannot be read: {error.strerror}.", remedy, where=("path",)) from None
    if content.startswith(b"PAR1"):
        return _parquet(path, content)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError("this is a workbook or an archive, not a table of text.", _FORMATS, file=path)
    text = decode(content)
    if "\0" in text or not text.strip():
        raise InputError(f"this file is {'not text' if text.strip() else 'empty'}.", _FORMATS, file=path)
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json(path, text)
    return _delimited(path, text, {header_key(name) for name in expected})


def _sheet(path: Path, header: Sequence[str], cells: pl.DataFrame, *, typed: bool = False) -> Sheet:
    text = pl.exclude(LINE)
    cells = cells.with_columns(text.fill_null("").str.strip_chars(_SPACE))
    cells = cells.filter(pl.any_horizontal(text != "")) if header else cells.clear()
    if cells.is_empty():
        raise InputError("this table has no rows.", "Export the results again.", file=path)
    return Sheet(path, tuple(name.strip(_SPACE) for name in header), cells, typed)


def _parquet(path: Path, content: bytes) -> Sheet:
    def flat(column: pl.Series, name: str) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype == pl.Struct:
            for part in column.struct.unnest():
                yield from flat(part, f"{name}.{part.name}")
        elif not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object, pl.Duration):
            yield name, column.cast(pl.String)

    try:
        columns = [pair for column in pl.read_parquet(io.BytesIO(content)) for pair in flat(column, column.name)]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        problem = f"this Parquet file is damaged: {str(error).splitlines()[0]}."
        raise InputError(problem, "Export or download it again.", file=path) from None
    cells = pl.DataFrame({str(i): column for i, (_, column) in enumerate(columns)}).with_row_index(LINE, 1)
    return _sheet(path, [name for name, _ in columns], cells, typed=True)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with all its keys, also those that it repeats."""


def _json(path: Path, text: str) -> Sheet:
    columns: dict[str, dict[int, str | None]] = {}

    def take(pairs: _Pairs, prefix: str, row: int, line: int) -> None:
        for key, value in pairs:
            if isinstance(value, _Pairs):
                take(value, f"{prefix}{key}.", row, line)
                continue
            cell = None if value is None else str(value).encode(errors="replace").decode()
            if columns.setdefault(prefix + key, {}).setdefault(row, cell) != cell:
                problem = f'this row has two values for "{prefix}{key}".'
                raise InputError(problem, "Keep one of them.", file=path, line=line)

    lines: list[int] = []
    for line, record in _records(path, text):
        take(record, "", len(lines), line)
        lines.append(line)
    cells = {
        str(i): pl.Series([column.get(row) for row in range(len(lines))], dtype=pl.String)
        for i, column in enumerate(columns.values())
    }
    return _sheet(path, list(columns), pl.DataFrame({LINE: lines, **cells}), typed=True)


def _records(path: Path, text: str) -> Iterator[tuple[int, _Pairs]]:
    """Each object with its line, whether they stand one to a line, over several lines, or in one array."""
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs, parse_float=str, parse_int=str, parse_constant=str)
    between = re.compile(r"[\s,\[\]\ufeff]*")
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


def _delimited(path: Path, text: str, expected: set[str]) -> Sheet:
    delimiter, start, header = _header(text, expected)
    rows = _rows(path, text, delimiter, start, header)
    schema = {LINE: pl.Int64} | {str(i): pl.String for i in range(len(header))}
    chunks = [pl.DataFrame(schema=schema)]
    while chunk := list(itertools.islice(rows, _CHUNK)):
        chunks.append(pl.DataFrame(dict(zip(schema, zip(*chunk, strict=True), strict=True)), schema=schema))
    return _without_repeated_headers(_sheet(path, header, pl.concat(chunks)))


def _header(text: str, expected: set[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its cells: of the first lines, the one that holds most expected names."""
    lines = text.split("\n", _LINES_TO_HEADER)[:_LINES_TO_HEADER]
    candidates = []
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
        cells = next(csv.reader([line[:100_000].lstrip("#")], delimiter=delimiter, skipinitialspace=True), [])
        keys = {header_key(cell) for cell in cells if cell.strip(_SPACE)}
        numbered = sum(bool(SEED_HEADER.fullmatch(key)) and not key.isdigit() for key in keys)
        known = len(keys & expected) + numbered
        # Where no line holds a known name, the widest serves, for a message to list its columns.
        candidates.append(((len(keys) > 1, known, 0 if known else len(keys), -number), (delimiter, number, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _rows(path: Path, text: str, delimiter: str, start: int, header: list[str]) -> Iterator[list[Any]]:
    """The rows below the header, each with its line in front and as many cells as the header has."""
    body = "".join(text.split("\n", start)[start:])
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True)
    width, line = len(header), start + 1
    try:
        for row in reader:
            following = reader.line_num + start + 1
            if following > line + 1 and any(_holds_rows(cell, delimiter, width) for cell in row):
                raise csv.Error
            if len(row) == width:
                yield [line, *row]
            elif row and not row[0].startswith("#"):
                if any(cell.strip(_SPACE) for cell in row[width:]):
                    problem = f"this row has {len(row)} cells, but the header on line {start} has {width}."
                    remedy = f'Put quotes around any cell that holds "{delimiter}", such as a number.'
                    raise InputError(problem, remedy, file=path, line=line)
                yield [line, *row[:width], *[""] * (width - len(row))]
            line = following
    except csv.Error:
        problem = "a quote opens in this row and swallows the rows below."
        raise InputError(problem, "Close or remove it.", file=path, line=line) from None


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    """Whether a cell of several lines is really a run of rows, and not a note with line breaks."""
    later = cell.split("\n")[1:]
    return any(line.count(delimiter) == width - 1 and re.search("[0-9]", line) for line in later)


def _without_repeated_headers(sheet: Sheet) -> Sheet:
    """Files that were joined end to end repeat their header. It must name the columns in the same order."""
    names = [name.lower() for name in sheet.header]
    lowered = pl.exclude(LINE).str.to_lowercase()
    is_header = pl.all_horizontal(lowered.is_in([*names, ""])) & (pl.sum_horizontal(lowered != "") > 1)
    for line, *cells in sheet.cells.filter(is_header).iter_rows():
        if [cell.lower() for cell in cells] != names and sorted(cell.lower() for cell in cells) == sorted(names):
            problem = "the header is repeated here, with the columns in another order."
            raise sheet.mistake(line, problem, "Bring all rows into one order of columns.")
    same = pl.all_horizontal(pl.col(str(i)).str.to_lowercase() == name for i, name in enumerate(names))
    return dataclasses.replace(sheet, cells=sheet.cells.filter(~same))
