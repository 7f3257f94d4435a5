"""Telling what kind of file a table is by its content, and opening it."""

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from hypotest.files import decode, read_at_most
from hypotest.plan.patterns import Match
from hypotest.sources.tables.formats import archives, workbooks
from hypotest.sources.tables.formats.records import Rows, lists_in, records_in, rows_of, table_in
from hypotest.sources.tables.formats.sheets import LINE, NoRowsError, Sheet, Wanted, sheet_of, tidied
from hypotest.sources.tables.formats.stacked import without_tuples
from hypotest.spec.errors import InputError

_FORMATS = "Save it as CSV, TSV, JSON, Parquet or an Excel workbook."
MOST_BYTES = 1_000_000_000
MOST_UNPACKED = 2_000_000_000
MOST_CELLS = 200_000_000
_SMALLER = "Export only the runs and columns that the plan needs."


def contents(file: Match, wanted: Wanted) -> list[tuple[Match, Sheet | str | Rows]]:
    """A file's sheet, its delimited text or its records. Of a workbook, several sheets may be wanted."""
    path, content = file.path, _content(file.path)
    archive = archives.opened(path, content) if content.startswith(b"PK\x03\x04") else None
    if content.startswith(b"\xd0\xcf\x11\xe0") or (archive and archives.is_workbook(archive)):
        _refuse_idle(path, rows=wanted.rows)
        with archives.unpacking(path):
            content = workbooks.as_shown(archive, content) if archive else content
        return list(workbooks.sheets_of(file, content, wanted))
    _refuse_idle(path, sheet=wanted.sheet)
    if archive:
        return [(file, archives.rows_in(path, archive, wanted))]
    if content.startswith(b"PAR1"):
        _refuse_idle(path, rows=wanted.rows)
        return [(file, without_tuples(_parquet(path, content)))]
    text = decode(content).replace("\ufeff", "")
    del content
    if not text or text.isspace():
        raise NoRowsError("this file is empty.", _FORMATS, file=path)
    if "\0" in text:
        raise InputError("this file is not text.", _FORMATS, file=path)
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return [(file, rows_of(path, records_in(path, text), wanted))]
    _refuse_idle(path, rows=wanted.rows)
    return [(file, text)]


def sheets_in(path: Path) -> dict[str, tuple[str, ...]]:
    """The first row of each sheet that has one, if the file is a workbook."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xls", ".ods")
    return workbooks.first_rows(_content(path)) if is_workbook else {}


def lists_of(path: Path) -> dict[str, int]:
    """What `rows` could name in a file, each with its length."""
    if (content := _content(path)).startswith(b"PK\x03\x04"):
        archive = archives.opened(path, content)
        return {} if archives.is_workbook(archive) else archives.folders_in(archive)
    records = list(itertools.islice(records_in(path, decode(content)), 2)) if path.suffix.lower() == ".json" else []
    is_document = len(records) == 1 and not table_in(records[0][1])
    return {name: len(rows) for name, rows in lists_in(records[0][1])} if is_document else {}


def _refuse_idle(path: Path, **options: str | None) -> None:
    for key in filter(options.get, options):
        kind = "JSON" if key == "rows" else "a workbook"
        raise InputError(f'"{key}" is for {kind}, which {path} is not.', "Remove it.", where=(key,))


def _content(path: Path) -> bytes:
    try:
        content = read_at_most(path, MOST_BYTES, "a table", _SMALLER)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"this compressed file is damaged: {error}.", "Export it again.", file=path) from None
    except OSError as error:
        remedy = 'Paths start at the plan\'s folder, and name a file, or several by a pattern such as "runs/*.csv".'
        raise InputError(f"the table {path} cannot be read: {error.strerror}.", remedy, where=("path",)) from None
    if len(content) > MOST_BYTES:
        raise InputError(f"this file unpacks to over {MOST_BYTES // 10**6:,} MB.", _SMALLER, file=path)
    return content


def _parquet(path: Path, content: bytes) -> Sheet:
    def flat(column: pl.Series, name: str) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype == pl.Struct:
            for part in column.struct.unnest():
                yield from flat(part, f"{name}.{part.name}")
        elif not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object, pl.Duration):
            yield name, column.cast(pl.String)

    try:
        columns = [pair for column in _unpacked(content, path) for pair in flat(column, column.name)]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        problem = f"this Parquet file is damaged: {str(error).splitlines()[0]}."
        raise InputError(problem, "Export or download it again.", file=path) from None
    cells = pl.DataFrame({str(i): column for i, (_, column) in enumerate(columns)}).with_row_index(LINE, 1)
    return sheet_of(path, [name for name, _ in columns], tidied(cells))


def _unpacked(content: bytes, path: Path) -> pl.DataFrame:
    """Texts and nested values can make a table large that has few cells."""
    try:
        footer = parquet.read_metadata(io.BytesIO(content))
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OSError(error) from None
    size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
    if footer.num_rows * footer.num_columns > MOST_CELLS or size > MOST_UNPACKED:
        problem = f"this table unpacks to over {MOST_CELLS:,} cells or {MOST_UNPACKED // 10**9} GB."
        raise InputError(problem, _SMALLER, file=path)
    return pl.read_parquet(io.BytesIO(content))
