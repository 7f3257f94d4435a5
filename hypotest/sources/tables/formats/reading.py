"""Load one file, and identify its format from its content."""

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

_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_PARQUET_MAGIC = b"PAR1"
_GZIP_MAGIC = b"\x1f\x8b"

_FORMAT_REMEDY = "Save it as CSV, TSV, JSON, Parquet or an Excel workbook."
MOST_BYTES = 1_000_000_000
MOST_UNPACKED = 2_000_000_000
MOST_CELLS = 200_000_000
_SIZE_REMEDY = "Export only the runs and columns that the plan needs."


def contents(file: Match, options: Wanted) -> list[tuple[Match, Sheet | str | Rows]]:
    """Load a file in whichever form is cheapest to combine with other files.

    Returns:
        One pair of file and content, or one pair per selected worksheet of a workbook. The content is a `Sheet` for
            Parquet and workbooks, the unparsed text for CSV, and an iterator of objects for JSON and archives.

    Raises:
        InputError: If the file is unreadable, damaged or too large, or if an option does not apply to its format.
    """
    path = file.path
    content = _read_bytes(path)
    archive = archives.opened(path, content) if content.startswith(_ZIP_MAGIC) else None
    if content.startswith(_XLS_MAGIC) or (archive and archives.is_workbook(archive)):
        _reject_options(path, rows=options.rows)
        if archive:
            with archives.unpacking(path):
                content = workbooks.as_shown(archive, content)
        return list(workbooks.sheets_of(file, content, options))
    _reject_options(path, sheet=options.sheet)
    if archive:
        return [(file, archives.rows_in(path, archive, options))]
    if content.startswith(_PARQUET_MAGIC):
        _reject_options(path, rows=options.rows)
        return [(file, without_tuples(_read_parquet(path, content)))]
    text = decode(content).replace("\ufeff", "")
    del content
    if not text or text.isspace():
        raise NoRowsError("this file is empty.", _FORMAT_REMEDY, file=path)
    if "\0" in text:
        raise InputError("this file is not text.", _FORMAT_REMEDY, file=path)
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return [(file, rows_of(path, records_in(path, text), options))]
    _reject_options(path, rows=options.rows)
    return [(file, text)]


def sheets_in(path: Path) -> dict[str, tuple[str, ...]]:
    """Return the first non-blank row of each worksheet, or nothing if the file is not a workbook."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xls", ".ods")
    return workbooks.first_rows(_read_bytes(path)) if is_workbook else {}


def lists_of(path: Path) -> dict[str, int]:
    """Return each value that the `rows` option could take for a file, with the number of rows that it selects."""
    content = _read_bytes(path)
    if content.startswith(_ZIP_MAGIC):
        archive = archives.opened(path, content)
        return {} if archives.is_workbook(archive) else archives.folders_in(archive)
    if path.suffix.lower() != ".json":
        return {}
    objects = [record for _, record in itertools.islice(records_in(path, decode(content)), 2)]
    if len(objects) != 1 or table_in(objects[0]):
        return {}
    return {name: len(rows) for name, rows in lists_in(objects[0])}


def _reject_options(path: Path, **options: str | None) -> None:
    """Raise an error if any of these options is set, because they do not apply to the file's format."""
    for key, value in options.items():
        if value:
            kind = "JSON" if key == "rows" else "a workbook"
            raise InputError(f'"{key}" is for {kind}, which {path} is not.', "Remove it.", where=(key,))


def _read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if it is gzipped."""
    try:
        content = read_at_most(path, MOST_BYTES, "a table", _SIZE_REMEDY)
        if content.startswith(_GZIP_MAGIC):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"this compressed file is damaged: {error}.", "Export it again.", file=path) from None
    except OSError as error:
        remedy = 'Paths start at the plan\'s folder, and name a file, or several by a pattern such as "runs/*.csv".'
        raise InputError(f"the table {path} cannot be read: {error.strerror}.", remedy, where=("path",)) from None
    if len(content) > MOST_BYTES:
        raise InputError(f"this file unpacks to over {MOST_BYTES // 10**6:,} MB.", _SIZE_REMEDY, file=path)
    return content


def _read_parquet(path: Path, content: bytes) -> Sheet:
    """Read Parquet as text. Struct fields become columns such as `test.acc`, and types like lists are skipped."""

    def flatten(column: pl.Series, name: str) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype == pl.Struct:
            for part in column.struct.unnest():
                yield from flatten(part, f"{name}.{part.name}")
        elif not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object, pl.Duration):
            yield name, column.cast(pl.String)

    try:
        columns = [pair for column in _decompress_parquet(content, path) for pair in flatten(column, column.name)]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        problem = f"this Parquet file is damaged: {str(error).splitlines()[0]}."
        raise InputError(problem, "Export or download it again.", file=path) from None
    data = pl.DataFrame({str(i): column for i, (_, column) in enumerate(columns)}).with_row_index(LINE, 1)
    return sheet_of(path, [name for name, _ in columns], tidied(data))


def _decompress_parquet(content: bytes, path: Path) -> pl.DataFrame:
    """Decompress Parquet data, after checking its size in the footer.

    Both the number of entries and the bytes are limited, since long texts and nested values can make few entries large.
    """
    try:
        footer = parquet.read_metadata(io.BytesIO(content))
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OSError(error) from None
    size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
    if footer.num_rows * footer.num_columns > MOST_CELLS or size > MOST_UNPACKED:
        problem = f"this table unpacks to over {MOST_CELLS:,} cells or {MOST_UNPACKED // 10**9} GB."
        raise InputError(problem, _SIZE_REMEDY, file=path)
    return pl.read_parquet(io.BytesIO(content))
