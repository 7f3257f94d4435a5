"""The `Sheet` type, which holds a table as text regardless of its file format, and helpers for column names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from hypotest.plan.patterns import FileMatch
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list, format_noun_list, strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.tables import is_progress_column

LINE_COLUMN = "line"
"""The name of the column that records which line of which file a row came from."""
LINES_PER_FILE = 2**32
"""In a table of several files, `LINE_COLUMN` holds `file_index * LINES_PER_FILE + line_in_file`."""
SEED_HEADER = re.compile(r"(?:seed|run|trial|rep)?[ _=#-]*([0-9]{1,18})", re.IGNORECASE)
"""Matches the header of a column that holds the values of one seed, such as `seed_3` or `3`."""

DATASET_OR_MODEL_HEADER = re.compile(
    r"(?<![a-z])(data(set)?|corpus|task|env|game|domain|lang(uage)?|subject|target|split|fold|benchmark|method|algorithm"
    r"|model|arch(itecture)?)s?([ _.](name|id|path))?$",
    re.IGNORECASE,
)
"""Matches the header of a column that says what was evaluated, such as the dataset, task or model."""
RUN_STATE_HEADERS = ("status", "state")
"""The columns in which MLflow, Weights & Biases and the Inspect framework record whether a run has finished."""
BEST_CHECKPOINT_FIELD = "best_model_checkpoint"
"""The field in which Hugging Face's Trainer names the checkpoint that it kept."""
TASK_GROUP_PREFIX = "group_subtasks."
"""The prefix of the keys under which lm-evaluation-harness lists the tasks of a group, such as MMLU."""
DATE_OR_RANDOM_ID = re.compile(
    r"\b[\da-f]{8}(?:-?[\da-f]{4}){4}[\da-f]{8}\b|(?<=run-)\d{8}_\d{6}-\w{8}\b"
    r"|\d{4}-?\d\d-?\d\d(?:[T_][\d:.+-]*\d)?|(?=[A-Za-z\d]*(?:\d[A-Za-z]|[A-Z]))[A-Za-z\d]{20,}"
)
"""Matches a date, a time or a random identifier in a file name."""

CHUNK_SIZE = 50_000
"""Roughly how many entries are processed at a time, to limit memory use."""
WHITESPACE = " \t\n\u00a0\u202f\u200b\ufeff"


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table in which every entry is text. An empty entry is an empty string.

    Headers may be blank or repeated, so columns are addressed by a column id: their position as text ("0", "1", ...).

    Attributes:
        path: The path of the file, or the pattern if there are several files.
        header: The header of each column.
        data: The entries, with one column per column id, plus `LINE_COLUMN`.
        format_has_number_type: Whether the format stores numbers as numbers, so that the decimal mark is always a
            point.
        delimiter: The delimiter of a CSV-like file, and otherwise empty.
        short_row_lines: The lines of rows that had fewer entries than other rows, and were padded with empty entries.
        header_level_columns: The ids of the columns that were made from a header with several rows ("levels", as in a
            pandas MultiIndex). Such a table is melted to one row per value, and each header row becomes a column.
            Several rows of `data` then come from the same line of the file.
        row_count_in_files: The number of rows before that reshaping. None means the same as in `data`.
        files: The files by index, if the table was assembled from a pattern or from named worksheets.
        per_file_column_count: How many of the last columns have one value for a whole file, because they come from its
            path or from its run's settings instead of its rows. For example, the pattern `runs/{seed}.csv` adds a
            column of seeds.
        original_lines: If rows were split into the steps of a curve, each step has its own number in `LINE_COLUMN`.
            This frame then gives the line in the file for each such number, in its column "original".
        notes: What the report should say about how the files were read.
    """

    path: Path
    header: tuple[str, ...]
    data: pl.DataFrame
    format_has_number_type: bool = False
    delimiter: str = ""
    short_row_lines: tuple[int, ...] = ()
    header_level_columns: tuple[str, ...] = ()
    row_count_in_files: int | None = None
    files: Sequence[FileMatch] = ()
    per_file_column_count: int = 0
    original_lines: pl.DataFrame | None = None
    notes: tuple[Note, ...] = ()

    def find_column(self, name: str) -> str | None:
        """Return the id of the column with this header, or None if there is no such column.

        An exact match is preferred, then a match that ignores case and spacing. Failing both, a column with a blank
        header can be found under the name that pandas gives it, such as "Unnamed: 0".

        Raises:
            InputError: If several columns match and their entries differ.
        """
        matches = [i for i, header in enumerate(self.header) if header == name]
        if not matches:
            matches = [i for i, header in enumerate(self.header) if header_key(header) == header_key(name)]
        if not matches:
            matches = [i for i, header in enumerate(self.header) if not header and name == f"Unnamed: {i}"]
        if any(not self.data[str(i)].equals(self.data[str(matches[0])]) for i in matches[1:]):
            column_numbers = format_list(i + 1 for i in matches)
            problem = f'the columns {column_numbers} have the same header, "{name}", but different entries.'
            raise InputError(
                problem, "Rename the columns that the plan should not read.", code="duplicate_column", file=self.path
            )
        return str(matches[0]) if matches else None

    def join_column(self, rows: pl.DataFrame, column: str) -> pl.DataFrame:
        """Add one of the sheet's columns to `rows`, matching by line. The new column is named "entry"."""
        return rows.join(self.data.select(LINE_COLUMN, entry=column).unique(LINE_COLUMN, keep="first"), on=LINE_COLUMN)

    def error_at_line(self, line: int, problem: str, remedy: str, *, code: str) -> InputError:
        """Return an error that points to a line of the table. For Parquet, the line is the row number.

        Line 0 stands for a file without rows, so the error then names only the file.
        """
        file_index, line = self._locate(line)
        return InputError(
            problem, remedy, code=code, file=self.files[file_index].path if self.files else self.path, line=line or None
        )

    def describe_line(self, line: object) -> str:
        """Describe a line for a message, as in "line 3 of the table".

        `line` is a value of `LINE_COLUMN`. It is typed as `object` to accept the result of `Series.min`.
        """
        assert isinstance(line, int)
        file_index, line = self._locate(line)
        return f"line {line} of {self.files[file_index].relative_path if self.files else 'the table'}"

    def describe_lines(self, lines: Iterable[int], limit: int = 8) -> str:
        """Describe up to `limit` lines for a message, or at most three if each needs a file name."""
        if self.original_lines is not None:  # Name each line of the file once, however many rows it became.
            curve_steps = self.original_lines.filter(pl.col(LINE_COLUMN).is_in(list(lines)))
            lines = curve_steps.unique("original", keep="first", maintain_order=True)[LINE_COLUMN]
        if self.files:
            return format_list(map(self.describe_line, lines), min(limit, 3))
        return format_noun_list("line", [self._locate(line)[1] for line in lines], limit)

    def _locate(self, line: int) -> tuple[int, int]:
        """Return the index of the file, and the line in that file, for a value of `LINE_COLUMN`."""
        if self.original_lines is not None:
            line = next(iter(self.original_lines.filter(pl.col(LINE_COLUMN) == line)["original"]), line)
        return divmod(line, LINES_PER_FILE)


@dataclass(frozen=True)
class ReadOptions:
    """What a plan expects to find in a file of results.

    A reader looks for the expected names to identify the header row, because a file may have titles and notes above it.

    Attributes:
        column_names: Column names that the plan expects. They may be patterns, such as `acc_{seed}`.
        conditions_and_measures: The names of the plan's conditions and measures. They are headers if the table has a
            column for each of them, and entries if it has one row for each value.
        rows: The list in a JSON document, or the folder in an archive, that holds the rows.
        sheet: The name of the worksheet to read, or a pattern of names.
        line: If the files are text logs, the pattern of the lines that are rows, such as "step {step} loss {loss}".
        beside: The path, relative to each file of results, of a YAML or JSON file whose keys become further columns.
        curve_columns: The columns of results in which a list of numbers stands for one row per step.
        ranking_column: The column that decides which of a run's rows is used.
        takes_last_row: Whether the plan uses the last row of each run.
    """

    column_names: Collection[str] = ()
    conditions_and_measures: Collection[str] = ()
    rows: str | None = None
    sheet: str | None = None
    line: str | None = None
    beside: str | None = None
    curve_columns: Collection[str] = ()
    ranking_column: str | None = None
    takes_last_row: bool = False

    def matches(self, header: str) -> bool:
        """Return whether the plan may refer to this header.

        For example, `acc[0]` matches the name `acc[0]`, the family name `acc` and the pattern `acc[{seed}]`.
        """
        key = header_key(header)
        return key in self._header_keys or strip_sweep_label(key) in self._header_keys or self.matches_pattern(header)

    def may_hold_curve(self, header: str) -> bool:
        """Return whether a list in this column may have to be expanded into one row for each step of a curve.

        This applies to the columns that the plan may refer to, such as `loss: [0.9, 0.5]`, and to those that count
        the steps, such as `epoch: [1, 2]`.
        """
        if not self.curve_columns:
            return False
        return self.matches(header) or is_progress_column(header)  # A progress column counts steps or epochs.

    def matches_pattern(self, header: str) -> bool:
        """Return whether a header has the prefix and suffix of one of the expected patterns."""
        return bool(self._pattern_regex.fullmatch(header))

    @cached_property
    def _header_keys(self) -> set[str]:
        return set(map(header_key, (*self.column_names, *self.conditions_and_measures)))

    @cached_property
    def _pattern_regex(self) -> re.Pattern[str]:
        alternatives = []
        for name in self.column_names:
            literals = re.split(r"\{\w+\}|\*", name)
            if len(literals) > 1:
                alternatives.append(f"{re.escape(literals[0])}.*{re.escape(literals[-1])}")
        return re.compile("|".join(alternatives) or "(?!)", re.DOTALL)  # "(?!)" never matches.


class NoRowsError(InputError):
    """A file has no rows, for example because its run has only just started."""


def is_index_header(header: str) -> bool:
    """Return whether a header is one that pandas writes for an unnamed index."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", header))


def normalize_text(text: str) -> str:
    """Normalise the Unicode form, case and whitespace of a text."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def header_key(text: str) -> str:
    """Return a key for comparing headers, which ignores case and treats spaces, `_` and `-` alike."""
    return re.sub(r"[\s_-]+", " ", normalize_text(text)).strip()


def strip_entries_and_drop_blank_rows(data: pl.DataFrame) -> pl.DataFrame:
    """Strip the whitespace around each entry, replace nulls by empty strings, and drop blank rows."""
    text = pl.exclude(LINE_COLUMN)
    if data.width < 2:  # It has no column besides `LINE_COLUMN`.
        return data.clear()
    return data.with_columns(text.fill_null("").str.strip_chars(WHITESPACE)).filter(pl.any_horizontal(text != ""))


def make_sheet(path: Path, header: Sequence[str], data: pl.DataFrame, delimiter: str = "") -> Sheet:
    """Build a sheet, or raise `NoRowsError`.

    Without a delimiter, the file's format is assumed to store numbers as numbers instead of as text, as Parquet does.
    """
    if data.is_empty():
        raise NoRowsError("this table has no rows.", "Export the results again.", code="no_rows", file=path)
    names = tuple(name.strip(WHITESPACE) for name in header)
    return Sheet(path, names, data, format_has_number_type=not delimiter, delimiter=delimiter)
