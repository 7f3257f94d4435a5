"""Reading a file of results into cells of text, as people and their programs really save it."""

import csv
import dataclasses
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from hypotest.plan.source import decode
from hypotest.spec.errors import InputError, listing
from hypotest.tables.numerals import is_number

LINE = "line"
SEED_HEADER = re.compile(r"(?:seed|run|trial|rep)?[ _=#-]*([0-9]{1,18})", re.IGNORECASE)
"""The header of a column that holds one seed's values."""

_DELIMITERS = ",;\t|"
_LINES_TO_HEADER = 100
_CELLS_AT_ONCE = 50_000
_DEEPEST = 50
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
    delimiter: str = ""
    short: tuple[int, ...] = ()
    """The lines of rows that have fewer cells than others. Their last cells count as empty."""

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


def read_sheet(path: Path, expected: Collection[str], possible: Collection[str] = ()) -> Sheet:
    """`expected` are names of columns, and `possible` those that may stand in the header or in the rows.

    They tell the header from titles and notes above it.
    """
    content = _content(path)
    if content.startswith(b"PAR1"):
        return _parquet(path, content)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError("this is a workbook or an archive, not a table of text.", _FORMATS, file=path)
    text = decode(content).replace("\ufeff", "")
    del content
    if not text or text.isspace() or "\0" in text:
        raise InputError(f"this file is {'not text' if text.strip() else 'empty'}.", _FORMATS, file=path)
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json(path, text)
    with _cells_of_any_length():
        return _delimited(path, text, _header(text, set(map(header_key, expected)), set(map(header_key, possible))))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        remedy = "Paths start at the plan's folder, and name one file."
        raise InputError(f"the table {path} cannot be read: {error.strerror}.", remedy, where=("path",)) from None


def _tidied(cells: pl.DataFrame) -> pl.DataFrame:
    """Without spaces around the cells, and without blank rows."""
    text = pl.exclude(LINE)
    if cells.width < 2:
        return cells.clear()
    return cells.with_columns(text.fill_null("").str.strip_chars(_SPACE)).filter(pl.any_horizontal(text != ""))


def _sheet(path: Path, header: Sequence[str], cells: pl.DataFrame, delimiter: str = "") -> Sheet:
    if cells.is_empty():
        raise InputError("this table has no rows.", "Export the results again.", file=path)
    return Sheet(path, tuple(name.strip(_SPACE) for name in header), cells, not delimiter, delimiter)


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
    return _sheet(path, [name for name, _ in columns], _tidied(cells))


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with all its keys, also those that it repeats."""


def _json(path: Path, text: str) -> Sheet:
    header: dict[str, str] = {}
    chunks = [pl.DataFrame(schema={LINE: pl.Int64})]
    records, plain = _records(path, text), not re.search(r"\\u[dD]", text)
    while chunk := list(itertools.islice(records, _CELLS_AT_ONCE // 10)):
        rows = [(plain and _if_flat(record)) or _flat_record(path, line, record) for line, record in chunk]
        columns = {LINE: pl.Series([line for line, _ in chunk], dtype=pl.Int64)}
        for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
            columns[header.setdefault(key, str(len(header)))] = pl.Series([r.get(key) for r in rows], dtype=pl.String)
        chunks.append(pl.DataFrame(columns))
    return _sheet(path, list(header), _tidied(pl.concat(chunks, how="diagonal")))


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


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _delimited(path: Path, text: str, header: _Header) -> Sheet:
    _check_above(path, text, header)
    lengths: dict[int, int] = {}
    rows = _rows(path, text, header, lengths)
    schema = {LINE: pl.Int64} | {str(i): pl.String for i in range(len(header.names))}
    chunks = [pl.DataFrame(schema=schema)]
    while chunk := list(itertools.islice(rows, 1000 + _CELLS_AT_ONCE // len(schema))):
        chunks.append(_tidied(pl.DataFrame(dict(zip(schema, zip(*chunk, strict=True), strict=True)), schema=schema)))
    cells = _without_inner_headers(path, [name.strip(_SPACE) for name in header.names], pl.concat(chunks))
    longest = len(header.names) if not cells[LINE].is_in(list(lengths)).all() else max(lengths.values(), default=0)
    short = tuple(line for line, length in lengths.items() if length < longest)
    return dataclasses.replace(_sheet(path, header.names, cells, header.delimiter), short=short)


def _lines(text: str) -> Iterator[str]:
    """Each line with its ending, without a second copy of the text."""
    return map(re.Match.group, re.finditer(r"[^\n]*\n|[^\n]+", text))


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def _header(text: str, expected: set[str], possible: set[str]) -> _Header:
    """Of the first lines, the one that holds most expected names."""
    lines = itertools.islice(_lines(text), _LINES_TO_HEADER)
    candidates = []
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
        cells = _split(line.lstrip("#"), delimiter)
        keys = {header_key(cell) for cell in cells if cell.strip(_SPACE)}
        seeds = sum(bool(SEED_HEADER.fullmatch(key)) and not key.isdigit() for key in keys)
        known = len(keys & expected)
        if not any(map(is_number, cells)):  # or else "run-1" and the plan's terms are the cells of a row
            known += seeds + (len(keys & possible) if known else 0)
        elif seeds > 2:
            known += seeds
        # Where no line holds a known name, the widest serves, for a message to list its columns.
        rank = len(keys) > 1, known, 0 if known else len(keys), -number
        candidates.append((rank, _Header(delimiter, number, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _check_above(path: Path, text: str, header: _Header) -> None:
    """Titles and notes above the header are passed over. Results there, as sorting a file leaves them, are not."""
    width = sum(bool(name.strip(_SPACE)) for name in header.names)
    for number, line in enumerate(itertools.islice(_lines(text), header.line - 1), 1):
        filled = [cell for cell in _split(line, header.delimiter) if cell.strip(_SPACE)]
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
            if any(cell.strip(_SPACE) for cell in row[width:]):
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
    counts = pl.concat([part.select(known) for part in cells.iter_slices(_CELLS_AT_ONCE)])["known"]
    repeats = []
    for line, *row in cells.filter(counts >= max(1, min(2, len(words)))).iter_rows():
        if [cell.lower() for cell in row] == names:
            repeats.append(line)
        elif len({cell.lower() for cell in row} & set(words)) > 1 and not any(map(is_number, row)):
            problem = "a second header stands here, with other columns or another order of them."
            raise InputError(problem, "Bring all rows under one header.", file=path, line=line)
    return cells.filter(~pl.col(LINE).is_in(repeats)) if repeats else cells
