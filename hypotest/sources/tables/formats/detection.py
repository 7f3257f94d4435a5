"""Load one file of a table of results, and identify its format from its content.

Three of the plan's options say where in a file the table is. `rows` names the list in a JSON document, or the folder in
a zip archive, that holds the rows. `sheet` names the worksheets of a workbook. `line` selects the lines of a text log.
"""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from hypotest.file_formats.magic_bytes import detect_format, read_unpacked
from hypotest.file_formats.text_tables import starts_with_json_object
from hypotest.files import decode_text
from hypotest.plan.patterns import FileMatch
from hypotest.sources.tables.formats import archives, curves, event_files, text_logs, workbooks
from hypotest.sources.tables.formats.file_names import is_event_file
from hypotest.sources.tables.formats.records import (
    NumberedObjects,
    extract_rows,
    find_nested_tables,
    object_to_rows,
    parse_json_objects,
)
from hypotest.sources.tables.formats.sheets import (
    LINE_COLUMN,
    NoRowsError,
    ReadOptions,
    Sheet,
    make_sheet,
    strip_entries_and_drop_blank_rows,
)
from hypotest.sources.tables.formats.stacked_headers import unpivot_tuple_headers
from hypotest.spec.errors import InputError

_FORMAT_REMEDY = "Save it as CSV, TSV, JSON, Parquet or an Excel workbook."
MAX_FILE_BYTES = 1_000_000_000
MAX_PARQUET_BYTES = 2_000_000_000
MAX_PARQUET_ENTRIES = 200_000_000
_SIZE_REMEDY = "Export only the runs and columns that the plan needs."
_SUPPORTED_FILES_BY_OPTION = {"rows": "JSON files", "sheet": "workbooks", "line": "text files"}


def load_file(
    file: FileMatch, options: ReadOptions
) -> list[tuple[FileMatch, Sheet | str | NumberedObjects | event_files.EventFileScalars]]:
    """Load a file in whichever form is cheapest to combine with other files.

    Returns:
        One pair of file and content, or one pair per selected worksheet of a workbook. The content is a `Sheet` for
            Parquet, workbooks, text logs and .npy files, the unparsed text for CSV, an iterator of objects for JSON
            and archives, and the scalars for an event file.

    Raises:
        InputError: If the file is unreadable, damaged or too large, or if an option does not apply to its format.
    """
    path = file.path
    if is_event_file(path.name) and path.is_file():
        _reject_options(path, rows=options.rows, sheet=options.sheet, line=options.line)
        return [(file, event_files.read_event_file(file))]
    content = _read_bytes(path)
    file_format = detect_format(content)
    if file_format in ("zip", "xls", "parquet", "npy"):
        _reject_options(path, line=options.line)
    archive = archives.open_archive(path, content) if file_format == "zip" else None
    if file_format == "xls" or (archive and archives.is_workbook(archive)):
        _reject_options(path, rows=options.rows)
        if archive:
            # Fill in merged cells and mark formulas without a result, both of which the reader would miss.
            with archives.handle_archive_errors(path):
                content = workbooks.patch_workbook(archive, content)
        return list(workbooks.read_worksheets(file, content, options))
    _reject_options(path, sheet=options.sheet)
    if archive:
        return [(file, archives.read_archive_rows(path, archive, options))]
    if file_format == "npy":
        _reject_options(path, rows=options.rows)
        return [(file, curves.read_npy(path, content))]
    if file_format == "parquet":
        _reject_options(path, rows=options.rows)
        # pandas writes a header of several levels as tuples, such as "('loss', 'a')".
        return [(file, unpivot_tuple_headers(_read_parquet(path, content, options)))]
    text = decode_text(content).replace("\ufeff", "")  # Concatenated files may have several byte order marks.
    del content  # Free the bytes before the text is parsed.
    if options.line:
        _reject_options(path, rows=options.rows)
        return [(file, text_logs.read_text_log(path, text, options))]
    if not text or text.isspace():
        raise NoRowsError("this file is empty.", _FORMAT_REMEDY, code="no_rows", file=path)
    if "\0" in text:
        raise InputError(
            "this file is neither text nor in a supported binary format.",
            _FORMAT_REMEDY,
            code="file_not_text",
            file=path,
        )
    if starts_with_json_object(text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return [(file, extract_rows(path, parse_json_objects(path, text), options))]
    _reject_options(path, rows=options.rows)
    return [(file, text)]


def read_first_row_by_worksheet(path: Path) -> dict[str, tuple[str, ...]]:
    """Return the first non-blank row of each worksheet, or nothing if the file is not a workbook."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xls", ".ods")
    return workbooks.read_first_rows(_read_bytes(path)) if is_workbook else {}


def count_rows_by_nested_table(path: Path) -> dict[str, int]:
    """Return each value that the `rows` option could take for a file, with the number of rows that it selects."""
    if is_event_file(path.name):
        return {}
    content = _read_bytes(path)
    if detect_format(content) == "zip":
        archive = archives.open_archive(path, content)
        return {} if archives.is_workbook(archive) else archives.count_files_by_folder(archive)
    if path.suffix.lower() != ".json":
        return {}
    objects = [record for _, record in itertools.islice(parse_json_objects(path, decode_text(content)), 2)]
    # There is nothing to choose if the file has several objects, or if its only object can itself be read as rows.
    if len(objects) != 1 or object_to_rows(objects[0]):
        return {}
    return {name: len(rows) for name, rows in find_nested_tables(objects[0])}


def _reject_options(path: Path, **options: str | None) -> None:
    """Raise an error if any of these options is set, because they do not apply to the file's format."""
    for key, value in options.items():
        if value:
            raise InputError(
                f'the option "{key}" applies only to {_SUPPORTED_FILES_BY_OPTION[key]}, and {path} has another format.',
                f'Remove "{key}" from the plan.',
                code="option_for_other_format",
                where=(key,),
            )


def _read_bytes(path: Path) -> bytes:
    """Return a file's content, decompressed if it is gzipped."""
    try:
        return read_unpacked(path, MAX_FILE_BYTES, expected_content="a table", remedy=_SIZE_REMEDY)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"this compressed file is damaged: {error}.", "Export it again.", code="damaged_gzip", file=path
        ) from None
    except OSError as error:
        remedy = (
            "The path is relative to the plan's folder. "
            'It must name one file, or several files by a pattern such as "runs/*.csv".'
        )
        code = "file_not_found" if isinstance(error, FileNotFoundError) else "file_unreadable"
        raise InputError(
            f"the table {path} cannot be read: {error.strerror}.", remedy, code=code, where=("path",)
        ) from None


def _read_parquet(path: Path, content: bytes, options: ReadOptions) -> Sheet:
    """Read Parquet as text. Struct fields become columns such as `test.acc`. Lists are skipped, except for curves."""

    def flatten(column: pl.Series, name: str) -> Iterator[tuple[str, pl.Series]]:
        if column.dtype == pl.Struct:
            for part in column.struct.unnest():
                yield from flatten(part, f"{name}.{part.name}")
        elif isinstance(column.dtype, pl.List | pl.Array):
            # A list of numbers is kept as JSON text if the plan may read it as a curve, with a value for each step.
            if column.dtype.inner.is_numeric() and options.may_hold_curve(name):
                items = column.cast(pl.List(pl.String)).list.eval(pl.element().fill_null("null"))
                yield name, "[" + items.list.join(", ") + "]"
        elif not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object, pl.Duration):
            yield name, column.cast(pl.String)

    try:
        columns = [
            pair for column in _read_parquet_if_small_enough(content, path) for pair in flatten(column, column.name)
        ]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        problem = f"this Parquet file is damaged: {str(error).splitlines()[0]}."
        raise InputError(problem, "Export or download it again.", code="damaged_parquet", file=path) from None
    # A sheet's data has the columns' positions as its keys. Their names are passed separately, as the header.
    data = pl.DataFrame({str(i): column for i, (_, column) in enumerate(columns)}).with_row_index(LINE_COLUMN, offset=1)
    return make_sheet(path, [name for name, _ in columns], strip_entries_and_drop_blank_rows(data))


def _read_parquet_if_small_enough(content: bytes, path: Path) -> pl.DataFrame:
    """Read Parquet data into a data frame, after checking the decompressed size that its footer states.

    The size in bytes is limited as well as the number of entries, since a single entry can hold a long text or list.
    """
    # pyarrow is imported late, because it is slow to load and the minimal installation for reviewers lacks it.
    import pyarrow as pa
    from pyarrow import parquet

    try:
        footer = parquet.read_metadata(io.BytesIO(content))
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OSError(error) from None
    size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
    if footer.num_rows * footer.num_columns > MAX_PARQUET_ENTRIES or size > MAX_PARQUET_BYTES:
        problem = (
            f"this table exceeds the limit of {MAX_PARQUET_ENTRIES:,} entries, "
            f"or of {MAX_PARQUET_BYTES // 10**9} GB when decompressed."
        )
        raise InputError(problem, _SIZE_REMEDY, code="file_too_large", file=path)
    return pl.read_parquet(io.BytesIO(content))
