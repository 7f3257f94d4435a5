"""Telling what kind of file a table is by its content, and reading it."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from hypotest.files import decode, read_at_most
from hypotest.sources.tables.formats.delimited import read_delimited
from hypotest.sources.tables.formats.records import read_records
from hypotest.sources.tables.formats.sheets import LINE, Sheet, sheet_of, tidied
from hypotest.sources.tables.formats.stacked import without_tuples
from hypotest.spec.errors import InputError
from hypotest.trials.parquet import read_parquet

_FORMATS = "Save it as CSV, TSV, Parquet or JSON Lines."
MOST_BYTES = 1_000_000_000
_SMALLER = "Export only the runs and columns that the plan needs."


def read_sheet(path: Path, expected: Collection[str], possible: Collection[str] = ()) -> Sheet:
    """`expected` are names of columns, and `possible` those that may stand in the header or in the rows.

    They tell the header from titles and notes above it.
    """
    content = _content(path)
    if content.startswith(b"PAR1"):
        return without_tuples(_parquet(path, content))
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError("this is a workbook or an archive, not a table of text.", _FORMATS, file=path)
    text = decode(content).replace("\ufeff", "")
    del content
    if not text or text.isspace() or "\0" in text:
        raise InputError(f"this file is {'not text' if text.strip() else 'empty'}.", _FORMATS, file=path)
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return without_tuples(read_records(path, text))
    return read_delimited(path, text, expected, possible)


def _content(path: Path) -> bytes:
    try:
        return read_at_most(path, MOST_BYTES, "a table", _SMALLER)
    except OSError as error:
        remedy = "Paths start at the plan's folder, and name one file."
        raise InputError(f"the table {path} cannot be read: {error.strerror}.", remedy, where=("path",)) from None


def _parquet(path: Path, content: bytes) -> Sheet:
    def flat(column: pl.Series, name: str) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype == pl.Struct:
            for part in column.struct.unnest():
                yield from flat(part, f"{name}.{part.name}")
        elif not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object, pl.Duration):
            yield name, column.cast(pl.String)

    try:
        columns = [pair for column in read_parquet(content, path, _SMALLER) for pair in flat(column, column.name)]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        problem = f"this Parquet file is damaged: {str(error).splitlines()[0]}."
        raise InputError(problem, "Export or download it again.", file=path) from None
    cells = pl.DataFrame({str(i): column for i, (_, column) in enumerate(columns)}).with_row_index(LINE, 1)
    return sheet_of(path, [name for name, _ in columns], tidied(cells))
