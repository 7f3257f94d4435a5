"""Combine the files of a table into one sheet.

The parts of a path that a pattern captures, such as `{seed}` in `runs/{seed}/log.csv`, become extra columns. So
do the settings in a file beside each result file, which the plan's `beside` option names.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl

from hypotest.plan.patterns import FileMatch
from hypotest.sources.tables.formats import event_files
from hypotest.sources.tables.formats.curves import expand_curves
from hypotest.sources.tables.formats.delimited import read_delimited, starts_with_header
from hypotest.sources.tables.formats.detection import load_file
from hypotest.sources.tables.formats.file_names import is_event_file, without_host_name
from hypotest.sources.tables.formats.records import JsonSheetBuilder
from hypotest.sources.tables.formats.settings import Settings, choose_setting_columns, read_settings
from hypotest.sources.tables.formats.sheets import (
    LINE_COLUMN,
    LINES_PER_FILE,
    NoRowsError,
    ReadOptions,
    Sheet,
    header_key,
)
from hypotest.sources.tables.formats.stacked_headers import unpivot_tuple_headers
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note

_FILE_INDEX = pl.col(LINE_COLUMN) // LINES_PER_FILE
"""The index of the file that a row comes from. `LINE_COLUMN` holds `file_index * LINES_PER_FILE + line_in_file`."""
_MAX_PENDING_CHARACTERS = 5_000_000
"""How much CSV text is buffered before it is parsed."""


def read_sheet(
    path: Path,
    files: Sequence[FileMatch],
    options: ReadOptions,
    should_skip: Callable[[FileMatch, InputError], bool] = lambda file, error: False,
    all_files: list[FileMatch] | None = None,
) -> Sheet:
    """Read one or more files into a single sheet.

    Args:
        path: The path or pattern by which messages refer to the table.
        files: The files to read.
        options: The names of the columns, conditions and measures that the plan expects, and what to read of each
            file, such as which worksheets.
        should_skip: Called with a file that cannot be read, and the error. If it returns True, the file is left out.
        all_files: A list to which the files are appended. Sheets that are read with the same list have distinct file
            indices, so that their line numbers do not collide.

    Returns:
        The rows of all files, with columns matched by name.

    Raises:
        InputError: If a file cannot be read and is not skipped.
    """
    batch_reader = _BatchReader(options, should_skip, [] if all_files is None else all_files)
    first_file_index = len(batch_reader.files)
    for file in files:
        batch_reader.add(file)
    sheets = batch_reader.finish(path)
    is_single_plain_file = (
        len(batch_reader.files) == len(files) == 1 and files[0].path == path and not batch_reader.files[0].captures
    )
    # If the files are text logs, `options.line` is the pattern of the lines to read. Raise if no line matched it.
    if options.line and not sheets and batch_reader.no_rows_error:
        raise batch_reader.no_rows_error
    if is_single_plain_file and not options.beside:
        if sheets:
            return expand_curves(sheets[0], options)
        if batch_reader.no_rows_error:
            raise batch_reader.no_rows_error
        raise NoRowsError("this table has no rows.", "Export the results again.", code="no_rows", file=path)
    file_indices = [
        index for index in range(first_file_index, len(batch_reader.files)) if index not in batch_reader.skipped
    ]
    sheet = dataclasses.replace(_concatenate(path, sheets), files=batch_reader.files, notes=tuple(batch_reader.notes))
    sheet = expand_curves(sheet, options)
    settings = {
        index: batch_reader.settings[batch_reader.files[index].path] for index in file_indices if options.beside
    }
    setting_columns = {
        header: [settings[index].get(key) for index in file_indices]
        for header, key in choose_setting_columns(settings, batch_reader.files, sheet.header, options).items()
    }
    return _add_file_columns(sheet, file_indices, setting_columns)


class _BatchReader:
    """Reads files in batches where possible, because every Polars data frame has a fixed cost.

    Attributes:
        files: The files so far, by index. Each selected worksheet of a workbook counts as a file.
        skipped: The indices of the files that were left out because of an error.
        no_rows_error: The error of the most recent file that had no rows.
        settings: The settings of each file, by the file's path, if the plan has `beside`.
        notes: What the report should say about how the files were read.
    """

    def __init__(
        self, options: ReadOptions, should_skip: Callable[[FileMatch, InputError], bool], files: list[FileMatch]
    ) -> None:
        self._options = options
        self._should_skip = should_skip
        self.files = files
        self.skipped: set[int] = set()
        self.no_rows_error: NoRowsError | None = None
        self.settings: dict[Path, Settings] = {}
        self.notes: list[Note] = []
        self._event_logs: dict[int, event_files.EventFileScalars] = {}
        self._json_builder = JsonSheetBuilder(options)
        self._sheets: list[Sheet] = []
        self._pending_texts: dict[str, dict[int, str]] = defaultdict(dict)
        """CSV texts that are not parsed yet, keyed by their first line and then by file index."""
        self._pending_characters = 0

    def add(self, file: FileMatch) -> None:
        """Load a file. Parsing of CSV is deferred, so that it can be batched."""
        if is_event_file(file.path.name):
            # The name of a TensorBoard event file includes the machine's host name, which messages should not show.
            file = without_host_name(file)
        self.files.append(file)
        with self._handle_file_errors(len(self.files) - 1):
            if self._options.beside:
                self.settings[file.path] = read_settings(file.path, self._options.beside, self._options)
            # Most files load as one item. A workbook gives one item per worksheet, each of which counts as a file and
            # gets its own index. The first item reuses the index that the file was just given.
            for position, (loaded_file, content) in enumerate(load_file(file, self._options)):
                if position == 0:
                    self.files[-1] = loaded_file
                else:
                    self.files.append(loaded_file)
                file_index = len(self.files) - 1
                if isinstance(content, str):
                    first_line = content[: content.find("\n")]
                    self._pending_texts[first_line][file_index] = content
                    self._pending_characters += len(content)
                elif isinstance(content, Sheet):
                    self._add_sheet(content, [file_index], line_offsets=[0])
                elif isinstance(content, event_files.EventFileScalars):
                    self._event_logs[file_index] = content
                else:
                    self._json_builder.add(file.path, content, file_index * LINES_PER_FILE)
        if self._pending_characters > _MAX_PENDING_CHARACTERS:
            self._parse_pending()

    def finish(self, path: Path) -> list[Sheet]:
        """Parse what is still pending, and return all sheets. The objects of all JSON files form a single sheet."""
        self._parse_pending()
        self._add_event_logs()
        json_sheet = self._json_builder.build(path)
        if json_sheet.data.is_empty():
            return list(self._sheets)
        # pandas writes a header of several rows to JSON as tuples, such as `('loss', 'a')`. If the sheet has such
        # headers, it is reshaped to one row per value.
        return [*self._sheets, unpivot_tuple_headers(json_sheet)]

    def _add_event_logs(self) -> None:
        """Convert the event files to sheets. This comes last, because a later file may resume an earlier one."""
        dropped_count = 0
        for file_index, log in event_files.drop_abandoned_steps(self._event_logs).items():
            dropped_count += len(self._event_logs[file_index].scalars) - len(log.scalars)
            self._add_sheet(event_files.event_log_to_sheet(log, self._options), [file_index], line_offsets=[0])
        if dropped_count:
            text = (
                "Where a run was resumed from an earlier step, its later event file counts. "
                f"This left out {format_count(dropped_count, 'logged value')}."
            )
            self.notes.append(Note("resumed_runs", text))

    def _parse_pending(self) -> None:
        for texts in self._pending_texts.values():
            if len(texts) == 1 or not self._try_parse_together(texts):
                for file_index, text in texts.items():
                    with self._handle_file_errors(file_index):
                        self._add_sheet(self._parse_csv(file_index, text), [file_index], line_offsets=[0])
        self._pending_texts.clear()
        self._pending_characters = 0

    def _try_parse_together(self, texts: dict[int, str]) -> bool:
        """Parse CSV texts with the same first line as a single text, and return whether that succeeded.

        After a failure, the caller parses the texts separately, so that the error names the right file.
        """
        first, *others = (text if text.endswith("\n") else f"{text}\n" for text in texts.values())
        # Repeated headers become blank lines, which preserves the line numbers.
        parts = [first, *(text[text.index("\n") :] for text in others)]
        with suppress(InputError):
            sheet = self._parse_csv(next(iter(texts)), "".join(parts))
            if starts_with_header(first, sheet):
                line_offsets = [0, *itertools.accumulate(part.count("\n") for part in parts[:-1])]
                self._add_sheet(sheet, list(texts), line_offsets)
                return True
        return False

    def _parse_csv(self, file_index: int, text: str) -> Sheet:
        # The names of the plan's conditions and measures are headers if the table has a column for each of them.
        return read_delimited(
            self.files[file_index].path, text, self._options.column_names, self._options.conditions_and_measures
        )

    def _add_sheet(self, sheet: Sheet, file_indices: Sequence[int], line_offsets: Sequence[int]) -> None:
        """Store a sheet, renumbering its lines so that each identifies a file and a line within that file.

        `line_offsets` gives the number of lines in the sheet that precede each of the files.
        """

        def renumber(lines: np.typing.ArrayLike) -> pl.Series:
            lines = np.asarray(lines, dtype=np.int64)
            file_positions = np.searchsorted(line_offsets, lines) - 1
            shifts = np.array(file_indices) * LINES_PER_FILE - line_offsets
            return pl.Series(LINE_COLUMN, shifts[file_positions] + lines)

        data = sheet.data.with_columns(renumber(sheet.data[LINE_COLUMN]))
        # A short row had fewer entries than the other rows, and was padded with empty ones.
        self._sheets.append(
            dataclasses.replace(sheet, data=data, short_row_lines=tuple(renumber(sheet.short_row_lines)))
        )

    @contextmanager
    def _handle_file_errors(self, file_index: int) -> Iterator[None]:
        """Tolerate a file without rows, and skip a faulty file if the caller allows that."""
        try:
            yield
        except NoRowsError as error:
            self.no_rows_error = error
        except InputError as error:
            if not self._should_skip(self.files[file_index], error):
                raise
            self.skipped.add(file_index)


def _concatenate(path: Path, sheets: Sequence[Sheet]) -> Sheet:
    """Concatenate the rows of several sheets, matching columns by header.

    If a header occurs several times in each sheet, the first occurrences are matched with each other, then the second,
    and so on. In a sheet's data frame, a column's name (its id) is its position as text: "0", "1", ...
    """
    column_ids: dict[tuple[str, int], str] = {}
    header: list[str] = []
    parts = [pl.DataFrame(schema={LINE_COLUMN: pl.Int64})]
    level_columns: dict[str, None] = {}  # An ordered set of the columns that hold the labels of a multi-row header.
    for sheet in sheets:
        occurrences = Counter[str]()
        new_ids = {}
        for position, name in enumerate(sheet.header):
            key = header_key(name)  # The key ignores case, and treats spaces, `_` and `-` alike.
            occurrences[key] += 1
            if (key, occurrences[key]) not in column_ids:
                column_ids[key, occurrences[key]] = str(len(column_ids))
                header.append(name)
            new_ids[str(position)] = column_ids[key, occurrences[key]]
        parts.append(sheet.data.rename(new_ids))
        level_columns |= dict.fromkeys(new_ids[column] for column in sheet.header_level_columns)
    # The delimiter is later used to infer the decimal mark: a comma implies a decimal point, whereas a semicolon is
    # used with either mark. Files with different delimiters allow no such inference, so they count as semicolons.
    delimiters = {sheet.delimiter for sheet in sheets} - {""}
    return Sheet(
        path,
        tuple(header),
        pl.concat(parts, how="diagonal").select(LINE_COLUMN, *column_ids.values()),
        format_has_number_type=all(sheet.format_has_number_type for sheet in sheets),
        delimiter=";" if len(delimiters) > 1 else "".join(delimiters),
        short_row_lines=tuple(line for sheet in sheets for line in sheet.short_row_lines),
        header_level_columns=tuple(level_columns),
        # A sheet has its own `row_count_in_files` only if reshaping changed its number of rows.
        row_count_in_files=sum(sheet.row_count_in_files or len(sheet.data) for sheet in sheets),
    )


def _add_file_columns(
    sheet: Sheet, file_indices: Sequence[int], setting_columns: Mapping[str, Sequence[str | None]]
) -> Sheet:
    """Add the columns that have one entry for each file: its settings, and the parts of its path that were captured.

    A file without rows gets one empty row at line 0, so that its run is reported as missing. If a column in the files
    has the same name as a captured part, that column is renamed.
    """
    files = sheet.files
    capture_names = list(dict.fromkeys(name for index in file_indices for name in files[index].captures))
    captured_columns = ([files[index].captures.get(name) for index in file_indices] for name in capture_names)
    per_file_columns = {
        str(position): entries
        for position, entries in enumerate([*setting_columns.values(), *captured_columns], start=len(sheet.header))
    }
    per_file = pl.DataFrame(
        {"file": file_indices, **per_file_columns},
        schema={"file": pl.Int64, **dict.fromkeys(per_file_columns, pl.String)},
    )
    data = per_file.join(sheet.data.with_columns(file=_FILE_INDEX), on="file", how="left", maintain_order="left_right")
    data = data.with_columns(
        pl.col(LINE_COLUMN).fill_null(pl.col("file") * LINES_PER_FILE), pl.col(pl.String).fill_null("")
    )
    capture_keys = set(map(header_key, capture_names))
    other_headers = (
        f"{name} in the file" if header_key(name) in capture_keys else name
        for name in (*sheet.header, *setting_columns)
    )
    data = data.select(*sheet.data.columns, *per_file_columns)
    return dataclasses.replace(
        sheet, header=(*other_headers, *capture_names), data=data, per_file_column_count=len(per_file_columns)
    )
