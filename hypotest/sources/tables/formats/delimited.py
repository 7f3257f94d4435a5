"""Read CSV and similar text into a sheet.

The delimiter and the header's line are detected, so a file may begin with titles and notes. Anything that could put a
value in the wrong column, such as a stray quote or an extra delimiter, is an error. The `csv` module parses the rows,
because Polars reports neither the line of a row nor how many fields it had.
"""

import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.file_formats.text_tables import CsvHeader, find_csv_header, split_csv_line, unlimited_csv_field_size
from hypotest.sources.tables.formats.numerals import is_number, is_spreadsheet_error
from hypotest.sources.tables.formats.sheets import (
    CHUNK_SIZE,
    LINE_COLUMN,
    SEED_HEADER,
    WHITESPACE,
    Sheet,
    header_key,
    make_sheet,
    strip_entries_and_drop_blank_rows,
)
from hypotest.sources.tables.formats.stacked_headers import MAX_HEADER_LEVELS, find_stacked_header, unpivot_sheet
from hypotest.spec.errors import InputError

_MAX_LINES_TO_HEADER = 100
"""How many lines at the top of a file are searched for the header."""


def read_delimited(
    path: Path, text: str, column_names: Collection[str], conditions_and_measures: Collection[str]
) -> Sheet:
    """Parse delimited text, and locate its header by the names that the plan uses.

    Args:
        path: The file, for messages.
        text: Its content.
        column_names: The names of the columns that the plan expects.
        conditions_and_measures: The names of the plan's conditions and measures. They appear in the header only if the
            table has a column for each of them.
    """
    # A name's key is the form in which it is compared: it ignores case, and treats spaces, "_" and "-" alike.
    column_keys = set(map(header_key, column_names))
    condition_and_measure_keys = set(map(header_key, conditions_and_measures))
    with unlimited_csv_field_size():
        header = _find_header(text, column_keys, condition_and_measure_keys)
        lines, rows = zip(*_rows_near_header(text, header), strict=True)
        # A stacked header spans several rows, such as one of conditions above one of measures.
        stacked = find_stacked_header(rows, lines.index(header.line) + 1, column_keys, condition_and_measure_keys)
        if not stacked:
            _require_no_data_above(path, text, header)
            return _read_body(path, text, header)
        # `stacked.rows` holds the positions of the header's rows within `rows`, counting from 1.
        first_line = lines[stacked.rows[0] - 1]
        last_line = lines[stacked.rows[-1] - 1]
        _require_no_data_above(path, text, header._replace(line=first_line))
        # Read the body as if the header were a single row, with one name for each column, on its last line.
        sheet = _read_body(path, text, CsvHeader(header.delimiter, line=last_line, names=list(stacked.names)))
        return unpivot_sheet(sheet, stacked)


def starts_with_header(text: str, sheet: Sheet) -> bool:
    """Return whether the first line of the text is the sheet's complete header."""
    names = tuple(name.strip(WHITESPACE) for name in split_csv_line(next(_iter_lines(text)), sheet.delimiter))
    has_multi_row_header = bool(sheet.header_level_columns)
    return names == sheet.header and not has_multi_row_header


def _starts_comment(first_field: str) -> bool:
    """Return whether a row is a comment. A row that starts with an error such as `#DIV/0!` is data."""
    return first_field.startswith("#") and not is_spreadsheet_error(first_field)


def _rows_near_header(text: str, header: CsvHeader) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and fields of each row that a multi-row header may include, except blanks and comments."""
    for number, line in enumerate(itertools.islice(_iter_lines(text), header.line + 2 * MAX_HEADER_LEVELS), 1):
        fields = [field.strip(WHITESPACE) for field in split_csv_line(line, header.delimiter)]
        if number == header.line or (any(fields) and not _starts_comment(fields[0])):
            yield number, fields


def _read_body(path: Path, text: str, header: CsvHeader) -> Sheet:
    """Read the rows below the header into a sheet."""
    short_row_lengths: dict[int, int] = {}
    rows = _parse_rows(path, text, header, short_row_lengths)
    schema = {LINE_COLUMN: pl.Int64} | {str(i): pl.String for i in range(len(header.names))}
    chunks = [pl.DataFrame(schema=schema)]
    # A chunk has about `CHUNK_SIZE` fields, and at least 1000 rows however wide the table is.
    while chunk := list(itertools.islice(rows, 1000 + CHUNK_SIZE // len(schema))):
        columns = dict(zip(schema, zip(*chunk, strict=True), strict=True))
        chunks.append(strip_entries_and_drop_blank_rows(pl.DataFrame(columns, schema=schema)))
    data = _drop_repeated_headers(path, [name.strip(WHITESPACE) for name in header.names], pl.concat(chunks))
    # If every row has fewer fields than the header, compare the rows with the longest row instead.
    all_rows_are_short = data[LINE_COLUMN].is_in(list(short_row_lengths)).all()
    longest = max(short_row_lengths.values(), default=0) if all_rows_are_short else len(header.names)
    short_row_lines = tuple(line for line, length in short_row_lengths.items() if length < longest)
    return dataclasses.replace(make_sheet(path, header.names, data, header.delimiter), short_row_lines=short_row_lines)


def _iter_lines(text: str) -> Iterator[str]:
    """Iterate over the lines, including their endings, without copying the whole text."""
    return map(re.Match.group, re.finditer(r"[^\n]*\n|[^\n]+", text))


def _find_header(text: str, column_keys: set[str], condition_and_measure_keys: set[str]) -> CsvHeader:
    """Find the header's line and delimiter, by trying each delimiter on each of the first lines.

    The best candidate has several columns and holds the most names from the plan. If no line holds such a name, the
    widest line without numbers is chosen, so that a later error can list its columns. Ties go to the earliest line.
    """

    def rank(fields: list[str]) -> tuple[object, ...]:
        keys = {header_key(field) for field in fields if field.strip(WHITESPACE)}
        has_numbers = any(map(is_number, fields))
        # A table may have a column for each seed, with headers such as "seed_1" or "run-1".
        seed_header_count = sum(bool(SEED_HEADER.fullmatch(key)) and not key.isdigit() for key in keys)
        known_name_count = len(keys & column_keys)
        # In a line with numbers, "run-1" or a condition's name is more likely to be data than a header, unless the
        # line has three or more fields like "seed_1".
        if not has_numbers:
            if known_name_count:
                known_name_count += len(keys & condition_and_measure_keys)
            known_name_count += seed_header_count
        elif seed_header_count > 2:
            known_name_count += seed_header_count
        width = len(keys)
        if not has_numbers:
            # Blank fields are not among the keys, but a column of row labels often has a blank header and must count.
            if keys & condition_and_measure_keys:
                width = len(fields)
            elif width > 1 and not fields[0]:
                width += 1
        has_several_columns = width > 1
        # The width matters only among lines that have no name from the plan.
        fallback_rank = (0, 0) if known_name_count else (not has_numbers, width)
        return has_several_columns, known_name_count, fallback_rank

    lines = itertools.islice(_iter_lines(text), _MAX_LINES_TO_HEADER)
    # A header may be written as a comment, as `numpy.savetxt` does.
    return find_csv_header((line.lstrip("#") for line in lines), rank)


def _require_no_data_above(path: Path, text: str, header: CsvHeader) -> None:
    """Raise an error if a row of results is above the header, as happens when a file is sorted. Notes are allowed."""
    width = sum(bool(name.strip(WHITESPACE)) for name in header.names)
    min_fields_of_a_result = max(2, min(3, width))
    for number, line in enumerate(itertools.islice(_iter_lines(text), header.line - 1), 1):
        filled = [field for field in split_csv_line(line, header.delimiter) if field.strip(WHITESPACE)]
        looks_like_result = len(filled) >= min_fields_of_a_result and any(map(is_number, filled))
        if looks_like_result and not _starts_comment(filled[0]):
            problem = f"this looks like a row of results, but it is above the header on line {header.line}."
            remedy = 'Move the header above all rows of results. If this line is a note, start it with "#".'
            raise InputError(problem, remedy, code="data_above_header", file=path, line=number)


def _parse_rows(path: Path, text: str, header: CsvHeader, short_row_lengths: dict[int, int]) -> Iterator[list[Any]]:
    """Yield each row below the header as its line number, followed by exactly as many fields as the header has.

    A row with too few fields is padded, and its length is stored under its line number in `short_row_lengths`.
    """
    delimiter = header.delimiter
    header_line = header.line
    width = len(header.names)
    csv_reader = csv.reader(
        itertools.islice(_iter_lines(text), header_line, None), delimiter=delimiter, skipinitialspace=True
    )
    line = header_line + 1
    # An extra empty field is usually a harmless trailing delimiter. But if other rows leave the last column empty, a
    # row that fills the last column and has an extra field has probably been shifted by an unquoted delimiter.
    shifted_row_error = None
    last_column_can_be_empty = False
    for row in csv_reader:
        next_line = csv_reader.line_num + header_line + 1
        spans_several_lines = next_line > line + 1
        if spans_several_lines and any(_contains_rows(field, delimiter, width) for field in row):
            problem = "a quotation mark in this row is not closed, so the rows below would be read as part of it."
            raise InputError(
                problem, "Close or remove the quotation mark.", code="unclosed_quote", file=path, line=line
            )
        if len(row) == width:
            last_column_can_be_empty = last_column_can_be_empty or (not row[-1] and any(map(is_number, row)))
            yield [line, *row]
        elif row and not _starts_comment(row[0]):
            if any(field.strip(WHITESPACE) for field in row[width:]):
                raise _too_many_fields_error(path, header, line, len(row))
            if len(row) < width:
                short_row_lengths[line] = len(row)
            elif row[width - 1]:
                shifted_row_error = shifted_row_error or _too_many_fields_error(path, header, line, len(row))
            yield [line, *row[:width], *[""] * (width - len(row))]
        line = next_line
    if shifted_row_error and last_column_can_be_empty:
        raise shifted_row_error


def _too_many_fields_error(path: Path, header: CsvHeader, line: int, field_count: int) -> InputError:
    problem = f"this row has {field_count} fields, but the header on line {header.line} has {len(header.names)}."
    remedy = f'Give every column a name, and put quotes around any field that contains "{header.delimiter}".'
    return InputError(problem, remedy, code="too_many_fields", file=path, line=line)


def _contains_rows(field: str, delimiter: str, width: int) -> bool:
    """Return whether a multi-line field looks like rows swallowed by a stray quote, and not like a note."""
    later_lines = field.split("\n")[1:]
    # A complete row has `width - 1` delimiters. A line that is one field short still counts as a row.
    min_delimiters_of_a_row = max(1, width - 2)
    return any(
        line.count(delimiter) >= min_delimiters_of_a_row and any(map(is_number, line.split(delimiter)))
        for line in later_lines
    )


def _drop_repeated_headers(path: Path, header: Sequence[str], data: pl.DataFrame) -> pl.DataFrame:
    """Drop the copies of the header that concatenating files leaves behind. A header that differs is an error."""
    if data.is_empty():
        return data
    names = [name.lower() for name in header]
    words = [name for name in names if name and not is_number(name)]
    header_word_count = pl.sum_horizontal(pl.exclude(LINE_COLUMN).str.to_lowercase().is_in(words)).alias("header_words")
    counts = pl.concat([part.select(header_word_count) for part in data.iter_slices(CHUNK_SIZE)])["header_words"]
    header_lines = []
    # Only a row with two of the header's words, or with its only word, can be a header.
    for line, *row in data.filter(counts >= max(1, min(2, len(words)))).iter_rows():
        if [field.lower() for field in row] == names:
            header_lines.append(line)
        elif len({field.lower() for field in row} & set(words)) > 1 and not any(map(is_number, row)):
            problem = "this line is a second header, whose columns differ from the first header's in name or order."
            raise InputError(
                problem,
                "Give all rows the same columns, under a single header.",
                code="conflicting_headers",
                file=path,
                line=line,
            )
    return data.filter(~pl.col(LINE_COLUMN).is_in(header_lines)) if header_lines else data
