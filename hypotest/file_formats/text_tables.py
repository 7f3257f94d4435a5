"""Find the header and delimiter of CSV text, and split JSON text into values, keeping line numbers for errors."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

_DELIMITERS = ",;\t|"


class CsvHeader(NamedTuple):
    """The header of a delimited file: its delimiter, its line number (counted from 1) and its column names."""

    delimiter: str
    line: int
    names: list[str]


def find_csv_header(lines: Iterable[str], rank: Callable[[list[str]], tuple[object, ...]]) -> CsvHeader:
    """Split each line with each delimiter, and return the candidate whose fields rank highest.

    `csv.Sniffer` is not used, because it only counts how often characters occur. Titles, decimal commas and prose
    mislead it, whereas `rank` can look for the column names that the plan expects.

    Args:
        lines: The lines that may be the header. There must be at least one.
        rank: Returns a sort key for a line's fields. Ties go to the earliest line, and then to the comma.
    """
    candidates = (
        CsvHeader(delimiter, number, split_csv_line(line, delimiter))
        for number, line in enumerate(lines, 1)
        for delimiter in _DELIMITERS
    )
    return max(candidates, key=lambda candidate: rank(candidate.names))


def split_csv_line(line: str, delimiter: str) -> list[str]:
    """Return the fields of one line, without the spaces that follow a delimiter."""
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


@contextmanager
def unlimited_csv_field_size() -> Iterator[None]:
    """Temporarily lift the `csv` module's global limit on the length of a field."""
    previous_limit = csv.field_size_limit(2**31 - 1)  # The largest value that every platform accepts.
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


class InvalidJsonError(Exception):
    """A top-level JSON value cannot be parsed.

    Attributes:
        reason: What is wrong with it.
        start_line: The line on which the value starts.
        line: The line on which parsing failed.
    """

    def __init__(self, reason: str, start_line: int, line: int) -> None:
        super().__init__(reason)
        self.reason = reason
        self.start_line = start_line
        self.line = line


def starts_with_json_object(text: str) -> bool:
    """Return whether a text starts with a JSON object, alone (as in JSON Lines) or inside an array."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def iter_json_values(text: str, decoder: json.JSONDecoder, separator: re.Pattern[str]) -> Iterator[tuple[int, Any]]:
    """Yield (number of the line on which it starts, value) for each top-level value of a JSON text.

    Values may be one per line or span several lines. `json.loads` reads only a single value, and the readers of Polars
    and PyArrow give no line numbers and force one type on each column.

    Args:
        text: The text.
        decoder: Parses each value.
        separator: Matches the text to skip before each value. It must also match an empty text.

    Raises:
        InvalidJsonError: If a value cannot be parsed.
    """
    position = 0
    previous_start = 0
    line = 1
    while skipped := separator.match(text, position):
        start = skipped.end()
        if start == len(text):
            break
        line += text.count("\n", previous_start, start)
        previous_start = start
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidJsonError(error.msg, line, error.lineno) from None
        except RecursionError:
            raise InvalidJsonError("it is nested too deeply", line, line) from None
        yield line, value
