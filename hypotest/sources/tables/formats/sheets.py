"""A table as cells of text, whatever kind of file it came from."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from hypotest.plan.patterns import Match
from hypotest.spec.errors import InputError
from hypotest.spec.wording import family_of, listing, named

LINE = "line"
LINES_A_FILE = 2**32
"""In a table of several files, `LINE` is this times the file's number, plus the line in that file."""
SEED_HEADER = re.compile(r"(?:seed|run|trial|rep)?[ _=#-]*([0-9]{1,18})", re.IGNORECASE)
"""The header of a column that holds one seed's values."""

SUBJECT = re.compile(
    r"(?<![a-z])(data(set)?|corpus|task|env|game|domain|lang(uage)?|subject|target|split|fold|benchmark|method|algorithm"
    r"|model|arch(itecture)?)s?([ _.](name|id|path))?$",
    re.IGNORECASE,
)
"""The header of a column that says what a result is about."""
RUN_STATE = ("status", "state")
"""The headers under which Inspect, MLflow and Weights & Biases say whether a run has finished."""
BEST_CHECKPOINT = "best_model_checkpoint"
"""The field in which Hugging Face's Trainer names the checkpoint that it kept."""
GROUPS = "group_subtasks."
"""The keys under which lm-evaluation-harness lists the tasks of each group, such as MMLU's."""
ARBITRARY = re.compile(
    r"\b[\da-f]{8}(?:-?[\da-f]{4}){4}[\da-f]{8}\b|(?<=run-)\d{8}_\d{6}-\w{8}\b"
    r"|\d{4}-?\d\d-?\d\d(?:[T_][\d:.+-]*\d)?|(?=[A-Za-z\d]*(?:\d[A-Za-z]|[A-Z]))[A-Za-z\d]{20,}"
)
"""A time or a random id in a file's name."""

CELLS_AT_ONCE = 50_000
SPACE = " \t\n\u00a0\u202f\u200b\ufeff"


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
    levels: tuple[str, ...] = ()
    """Where a header of several rows was made long: the columns that hold its labels. Lines then repeat."""
    written_rows: int | None = None
    """The number of rows before that."""
    files: Sequence[Match] = ()
    """Where `path` is a pattern, the files by their numbers."""
    captured: int = 0
    """The number of columns, at the end, that come from the files' paths."""

    def find(self, name: str) -> str | None:
        """The column of `cells` under that header. If none has it exactly, case and spacing do not count.

        A column without a header goes by the name that pandas gives it, such as "Unnamed: 0", unless that is taken.
        """
        found = [i for i, header in enumerate(self.header) if header == name]
        found = found or [i for i, header in enumerate(self.header) if header_key(header) == header_key(name)]
        found = found or [i for i, header in enumerate(self.header) if not header and name == f"Unnamed: {i}"]
        if any(not self.cells[str(i)].equals(self.cells[str(found[0])]) for i in found[1:]):
            problem = f'the columns {listing(i + 1 for i in found)} are all called "{name}", and they differ.'
            raise InputError(problem, "Rename all but the one that is meant.", file=self.path)
        return str(found[0]) if found else None

    def joined(self, rows: pl.DataFrame, column: str) -> pl.DataFrame:
        """Return the rows with the text that their lines have in that column, as "cell"."""
        return rows.join(self.cells.select(LINE, cell=column).unique(LINE, keep="first"), on=LINE)

    def mistake(self, line: int, problem: str, remedy: str) -> InputError:
        """An error at a line of the file, which for Parquet is the row's number."""
        number, line = divmod(line, LINES_A_FILE)
        return InputError(problem, remedy, file=self.files[number].path if self.files else self.path, line=line or None)

    def place(self, line: object) -> str:
        """A line, as a report names it."""
        assert isinstance(line, int)
        number, line = divmod(line, LINES_A_FILE)
        return f"line {line} of {self.files[number].name if self.files else 'the table'}"

    def lines(self, lines: Iterable[int], most: int = 8) -> str:
        return listing(map(self.place, lines), min(most, 3)) if self.files else named("line", list(lines), most)


@dataclass(frozen=True)
class Wanted:
    """What a plan looks for in a file. The names tell the header from titles and notes above it."""

    expected: Collection[str] = ()
    """Names of columns."""
    possible: Collection[str] = ()
    """Names that may stand in the header or in the rows."""
    rows: str | None = None
    sheet: str | None = None

    def may_name(self, header: str) -> bool:
        key = header_key(header)
        return key in self._keys or family_of(key) in self._keys or self.captures(header)

    def captures(self, header: str) -> bool:
        return bool(self._captured.fullmatch(header))

    @cached_property
    def _keys(self) -> set[str]:
        return set(map(header_key, (*self.expected, *self.possible)))

    @cached_property
    def _captured(self) -> re.Pattern[str]:
        ends = (parts for name in self.expected if len(parts := re.split(r"\{\w+\}|\*", name)) > 1)
        return re.compile("|".join(f"{re.escape(p[0])}.*{re.escape(p[-1])}" for p in ends) or "(?!)", re.DOTALL)


class NoRowsError(InputError):
    """A file is empty, as that of a run is which has only begun."""


def is_index(header: str) -> bool:
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", header))


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def header_key(text: str) -> str:
    return re.sub(r"[\s_-]+", " ", folded(text)).strip()


def tidied(cells: pl.DataFrame) -> pl.DataFrame:
    """The cells without spaces around the cells, and without blank rows."""
    text = pl.exclude(LINE)
    if cells.width < 2:
        return cells.clear()
    return cells.with_columns(text.fill_null("").str.strip_chars(SPACE)).filter(pl.any_horizontal(text != ""))


def sheet_of(path: Path, header: Sequence[str], cells: pl.DataFrame, delimiter: str = "") -> Sheet:
    if cells.is_empty():
        raise NoRowsError("this table has no rows.", "Export the results again.", file=path)
    return Sheet(path, tuple(name.strip(SPACE) for name in header), cells, not delimiter, delimiter)
