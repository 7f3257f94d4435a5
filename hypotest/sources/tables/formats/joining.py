"""One sheet from a table's files. What a pattern captures of their paths becomes columns."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl

from hypotest.plan.patterns import Match
from hypotest.sources.tables.formats.delimited import read_delimited, starts_with_header
from hypotest.sources.tables.formats.reading import contents
from hypotest.sources.tables.formats.records import Records
from hypotest.sources.tables.formats.sheets import LINE, LINES_A_FILE, NoRowsError, Sheet, Wanted, header_key
from hypotest.sources.tables.formats.stacked import without_tuples
from hypotest.spec.errors import InputError

_NUMBER = pl.col(LINE) // LINES_A_FILE
_TEXT_AT_ONCE = 5_000_000


def read_sheet(
    path: Path,
    files: Sequence[Match],
    wanted: Wanted,
    forgives: Callable[[Match, InputError], bool] = lambda file, error: False,
    known: list[Match] | None = None,
) -> Sheet:
    """The table that messages call `path`. A faulty file that `forgives` accepts is left out.

    Sheets that share the list of `known` files share their numbering of lines.
    """
    reader = _Reader(wanted, forgives, [] if known is None else known)
    start = len(reader.files)
    for file in files:
        reader.add(file)
    sheets = reader.sheets(path)
    if len(reader.files) == len(files) == 1 and files[0].path == path and not reader.files[0].captures:
        if not sheets:
            raise reader.empty or NoRowsError("this table has no rows.", "Export the results again.", file=path)
        return sheets[0]
    numbers = [number for number in range(start, len(reader.files)) if number not in reader.faulty]
    return _with_captures(_aligned(path, sheets), reader.files, numbers)


class _Reader:
    """Files are parsed together where they can be, as each table of Polars has a fixed cost."""

    def __init__(self, wanted: Wanted, forgives: Callable[[Match, InputError], bool], files: list[Match]) -> None:
        self._wanted, self._forgives, self.files = wanted, forgives, files
        self.faulty: set[int] = set()
        self.empty: NoRowsError | None = None
        self._records, self._sheets = Records(wanted), list[Sheet]()
        self._texts: dict[str, dict[int, str]] = defaultdict(dict)
        self._waiting = 0

    def add(self, file: Match) -> None:
        self.files.append(file)
        with self._reading(len(self.files) - 1):
            for position, (part, content) in enumerate(contents(file, self._wanted)):
                self.files[len(self.files) - (not position) :] = [part]
                number = len(self.files) - 1
                if isinstance(content, str):
                    self._texts[content[: content.find("\n")]][number] = content
                    self._waiting += len(content)
                elif isinstance(content, Sheet):
                    self._keep(content, [number], [0])
                else:
                    self._records.add(file.path, content, number * LINES_A_FILE)
        if self._waiting > _TEXT_AT_ONCE:
            self._parse_texts()

    def sheets(self, path: Path) -> list[Sheet]:
        self._parse_texts()
        records = self._records.sheet(path)
        return [*self._sheets, *([without_tuples(records)] if len(records.cells) else [])]

    def _parse_texts(self) -> None:
        for texts in self._texts.values():
            if len(texts) == 1 or not self._parsed_together(texts):
                for number, text in texts.items():
                    with self._reading(number):
                        self._keep(self._parsed(number, text), [number], [0])
        self._texts.clear()
        self._waiting = 0

    def _parsed_together(self, texts: dict[int, str]) -> bool:
        """They have the same first line. If one has a mistake, they are left to be read singly, which names it."""
        first, *others = (text if text.endswith("\n") else f"{text}\n" for text in texts.values())
        parts = [first, *(text[text.index("\n") :] for text in others)]
        with suppress(InputError):
            if starts_with_header(first, sheet := self._parsed(next(iter(texts)), "".join(parts))):
                self._keep(sheet, list(texts), [0, *itertools.accumulate(part.count("\n") for part in parts[:-1])])
                return True
        return False

    def _parsed(self, number: int, text: str) -> Sheet:
        return read_delimited(self.files[number].path, text, self._wanted.expected, self._wanted.possible)

    def _keep(self, sheet: Sheet, numbers: Sequence[int], starts: Sequence[int]) -> None:
        """`starts` has the number of lines before each of these files."""

        def placed(lines: np.typing.ArrayLike) -> pl.Series:
            own = np.searchsorted(starts, lines := np.asarray(lines, dtype=np.int64)) - 1
            return pl.Series(LINE, (np.array(numbers) * LINES_A_FILE - starts)[own] + lines)

        cells = sheet.cells.with_columns(placed(sheet.cells[LINE]))
        self._sheets.append(dataclasses.replace(sheet, cells=cells, short=tuple(placed(sheet.short))))

    @contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        try:
            yield
        except NoRowsError as error:
            self.empty = error
        except InputError as error:
            if not self._forgives(self.files[number], error):
                raise
            self.faulty.add(number)


def _aligned(path: Path, sheets: Sequence[Sheet]) -> Sheet:
    """The rows of all, with the columns of one name under each other."""
    columns: dict[tuple[str, int], str] = {}
    header, parts, levels = list[str](), [pl.DataFrame(schema={LINE: pl.Int64})], dict[str, None]()
    for sheet in sheets:
        seen, renamed = Counter[str](), {}
        for position, name in enumerate(sheet.header):
            seen[key := header_key(name)] += 1
            renamed[str(position)] = columns.setdefault((key, seen[key]), str(len(columns)))
            header += [name] * (len(columns) - len(header))
        parts.append(sheet.cells.rename(renamed))
        levels |= dict.fromkeys(renamed[column] for column in sheet.levels)
    # Where files differ in their delimiter, the decimal mark is as open as it is between semicolons.
    delimiters = {sheet.delimiter for sheet in sheets} - {""}
    return Sheet(
        path,
        tuple(header),
        pl.concat(parts, how="diagonal").select(LINE, *columns.values()),
        typed=all(sheet.typed for sheet in sheets),
        delimiter=";" if len(delimiters) > 1 else "".join(delimiters),
        short=tuple(line for sheet in sheets for line in sheet.short),
        levels=tuple(levels),
        written_rows=sum(sheet.written_rows or len(sheet.cells) for sheet in sheets),
    )


def _with_captures(sheet: Sheet, files: Sequence[Match], numbers: Sequence[int]) -> Sheet:
    """A file without rows gets one without values, at line 0, so that its run shows as missing."""
    names = list(dict.fromkeys(name for number in numbers for name in files[number].captures))
    added = {str(len(sheet.header) + i): [files[n].captures.get(name) for n in numbers] for i, name in enumerate(names)}
    known = pl.DataFrame({"file": numbers, **added}, schema={"file": pl.Int64, **dict.fromkeys(added, pl.String)})
    cells = known.join(sheet.cells.with_columns(file=_NUMBER), on="file", how="left", maintain_order="left_right")
    cells = cells.with_columns(pl.col(LINE).fill_null(pl.col("file") * LINES_A_FILE), pl.col(pl.String).fill_null(""))
    taken = set(map(header_key, names))
    own = (f"{name} in the file" if header_key(name) in taken else name for name in sheet.header)
    cells = cells.select(*sheet.cells.columns, *added)
    return dataclasses.replace(sheet, header=(*own, *names), cells=cells, files=files, captured=len(names))
