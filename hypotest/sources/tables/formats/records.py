"""Read JSON into a sheet.

The supported layouts are JSON Lines, an array of objects, an object of columns, and a list inside a larger document.
Nested objects are flattened to column names such as `test.acc`. Numbers are kept as the text that the file has.

`ReadOptions` says what the plan expects in the file. `options.matches(name)` tells whether the plan may refer to a
column of that name. `options.matches_pattern(name)` considers only the plan's patterns, such as `acc.{seed}`.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.file_formats.text_tables import InvalidJsonError, iter_json_values
from hypotest.sources.tables.formats.sheets import (
    BEST_CHECKPOINT_FIELD,
    CHUNK_SIZE,
    DATASET_OR_MODEL_HEADER,
    LINE_COLUMN,
    RUN_STATE_HEADERS,
    TASK_GROUP_PREFIX,
    ReadOptions,
    Sheet,
    strip_entries_and_drop_blank_rows,
)
from hypotest.spec.errors import InputError, suggest_choices

_MAX_NESTING_DEPTH = 50
_MAX_BUFFERED_ROWS = CHUNK_SIZE // 10
_MAX_LIST_LENGTH = 10
"""The longest list that is kept as text. A longer list is read as "[...]", unless it may be a curve."""
MAX_UNUSED_NESTED_KEYS = 200
"""The most nested keys that get a column although the plan does not name them.

Without a limit, a log that has new keys in every row would give a huge number of columns.
"""


class JsonPairs(list[tuple[str, Any]]):
    """A JSON object as a list of keys and values, which preserves duplicate keys."""


NumberedObjects = Iterator[tuple[int, JsonPairs]]
"""JSON objects, each preceded by its line number."""

_DECODER = json.JSONDecoder(object_pairs_hook=JsonPairs, parse_float=str, parse_int=str, parse_constant=str)
_SEPARATOR = re.compile(r"(?:[\s,\[\]]+|(?:#|//)[^\n]*)*")
"""Matches the text between top-level objects: whitespace, commas, brackets and comments."""


class JsonSheetBuilder:
    """Collects the objects of any number of JSON files into one sheet."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._column_ids: dict[str, str] = {}
        """Maps each JSON key to the name of its column in the data frame, which is "0", "1" and so on."""
        self._chunks = [pl.DataFrame(schema={LINE_COLUMN: pl.Int64})]
        self._lines: list[int] = []
        self._rows: list[dict[str, Any]] = []
        self._kept_nested_keys: set[str] = set()
        self._unused_column_count = 0
        self._may_hold_curve = functools.cache(options.may_hold_curve)

    def add(self, path: Path, rows: NumberedObjects, line_offset: int) -> None:
        """Add the objects of one file. `line_offset` is added to their line numbers."""
        for line, json_object in rows:
            row = dict(json_object)
            has_unique_keys = len(row) == len(json_object)
            is_already_flat = has_unique_keys and {*map(type, row.values())} <= {str, type(None)}
            self._rows.append(
                row
                if is_already_flat
                else flatten_object(path, line, json_object, self._should_keep, self._may_hold_curve)
            )
            self._lines.append(line_offset + line)
            if len(self._rows) >= _MAX_BUFFERED_ROWS:
                self._flush()

    def build(self, path: Path) -> Sheet:
        """Return the sheet of all objects that were added."""
        self._flush()
        header = tuple(_replace_surrogates(name).strip() for name in self._column_ids)
        # The format has a number type of its own, so the decimal mark is always a point.
        return Sheet(
            path,
            header,
            strip_entries_and_drop_blank_rows(pl.concat(self._chunks, how="diagonal")),
            format_has_number_type=True,
        )

    def _should_keep(self, name: str) -> bool:
        """Return whether a nested key gets a column, and count it against the limit if the plan does not name it."""
        if name not in self._kept_nested_keys:
            is_named_in_plan = self._options.matches(name)
            # lm-evaluation-harness lists the tasks of a benchmark such as MMLU under these keys, so they are all kept.
            lists_benchmark_tasks = name.startswith(TASK_GROUP_PREFIX)
            if not (is_named_in_plan or lists_benchmark_tasks):
                if self._unused_column_count >= MAX_UNUSED_NESTED_KEYS:
                    return False
                self._unused_column_count += 1
            self._kept_nested_keys.add(name)
        return True

    def _flush(self) -> None:
        """Convert the buffered rows to a data frame."""
        columns = {LINE_COLUMN: pl.Series(self._lines, dtype=pl.Int64)}
        for key in dict.fromkeys(itertools.chain.from_iterable(self._rows)):
            entries = [row.get(key) for row in self._rows]
            if not "".join(filter(None, entries)).isascii():
                entries = [_replace_surrogates(entry) if entry else entry for entry in entries]
            columns[self._column_ids.setdefault(key, str(len(self._column_ids)))] = pl.Series(entries, dtype=pl.String)
        self._chunks.append(pl.DataFrame(columns))
        self._lines, self._rows = [], []


def extract_rows(path: Path, json_objects: NumberedObjects, options: ReadOptions) -> NumberedObjects:
    """Return the rows of the table, given the top-level objects of a JSON file.

    Normally each object is a row. If `options.rows` names a list inside the objects, or if the file's only object is
    itself a table, the rows are taken from there and are numbered from 1 instead of by line.
    """
    if options.rows:
        row_lists = (
            add_document_fields(path, _get_nested_table(path, line, document, options.rows), document, options)
            for line, document in json_objects
        )
        return enumerate(itertools.chain.from_iterable(row_lists), 1)
    first_objects = list(itertools.islice(json_objects, 2))
    if len(first_objects) == 1:
        _, document = first_objects[0]
        rows = object_to_rows(document)
        # An object such as {"acc": {"0": 0.9, "1": 0.8}} looks like a pandas data frame with two rows. But if the plan
        # has a column pattern that matches its keys, such as `acc.{seed}`, it is read as a single row.
        if rows and not _has_nested_key_matching_pattern(path, document, options):
            return enumerate(rows, 1)
    return itertools.chain(first_objects, json_objects)


def _has_nested_key_matching_pattern(path: Path, document: JsonPairs, options: ReadOptions) -> bool:
    fields = flatten_object(path, line=1, json_object=document, should_keep=options.matches_pattern)
    return any("." in name and options.matches_pattern(name) for name in fields)


def add_document_fields(
    path: Path, rows: Iterable[JsonPairs], document: JsonPairs, options: ReadOptions
) -> Iterator[JsonPairs]:
    """Yield each row, extended with fields of the document that contains it.

    For example, each row of {"model": "a", "log": [ROW, ROW]} gets the field "model". A field is added if the plan
    names it as a column, or if it gives the run's data set, model, status or best checkpoint. A row's own field of the
    same name takes precedence. A field that holds a result is never added, because a row that lacks its own result
    would then appear to have one.
    """
    # A field holds a result if it is named after one of the plan's conditions or measures. These options serve only to
    # recognise such names.
    result_matcher = ReadOptions(column_names=options.conditions_and_measures)

    def applies_to_all_rows(name: str) -> bool:
        describes_run = bool(DATASET_OR_MODEL_HEADER.search(name)) or name in (
            *RUN_STATE_HEADERS,
            BEST_CHECKPOINT_FIELD,
        )
        return (options.matches(name) or describes_run) and not result_matcher.matches(name)

    document_fields = flatten_object(path, line=1, json_object=document, should_keep=applies_to_all_rows)
    shared = [(name, value) for name, value in document_fields.items() if applies_to_all_rows(name)]
    for row in rows:
        row_fields = dict(row) if shared else {}
        # A nested field such as `eval.model` is also left out if the row has its own `eval`.
        inherited = [
            (name, value)
            for name, value in shared
            if name.partition(".")[0] not in row_fields and name not in row_fields
        ]
        yield JsonPairs([*row, *inherited])


def find_nested_tables(
    json_object: JsonPairs, prefix: str = "", nesting_depth: int = 0
) -> Iterator[tuple[str, list[JsonPairs]]]:
    """Yield the dotted name and the rows of each list of objects, or object of columns, inside a document."""
    for key, value in json_object:
        if isinstance(value, JsonPairs):
            if rows := object_to_rows(value):
                yield prefix + key, rows
            if nesting_depth < _MAX_NESTING_DEPTH:
                yield from find_nested_tables(value, f"{prefix}{key}.", nesting_depth + 1)
        elif isinstance(value, list) and all(isinstance(item, JsonPairs) for item in value):
            yield prefix + key, value


def _get_nested_table(path: Path, line: int, json_object: JsonPairs, name: str) -> list[JsonPairs]:
    """Return the rows of the nested table called `name`, or raise an error that lists the alternatives."""
    for table_name, rows in find_nested_tables(json_object):
        if table_name == name:
            return rows
    remedy = suggest_choices(
        name, (table_name for table_name, rows in find_nested_tables(json_object) if rows), "Its lists of rows are"
    )
    raise InputError(
        f'this JSON document has no list of rows called "{name}".',
        remedy,
        code="unknown_row_list",
        file=path,
        line=line,
    )


def object_to_rows(json_object: JsonPairs) -> list[JsonPairs]:
    """Return the rows of an object that represents a whole table, or an empty list for any other object.

    The object may hold lists of equal length, or be a pandas data frame with `orient="columns"` or `orient="index"`.
    The pandas index becomes a column with an empty name.
    """
    names = [name for name, _ in json_object]
    values = [value for _, value in json_object]
    value_types = {type(value) for value in values}
    if value_types == {list} and len({len(value) for value in values}) == 1:
        return [JsonPairs(zip(names, row, strict=True)) for row in zip(*values, strict=True)]
    if value_types != {JsonPairs}:
        return []
    columns = [dict(value) for value in values]
    index = dict.fromkeys(key for column in columns for key in column)
    has_unique_keys = list(map(len, columns)) == list(map(len, values))
    if all(map(str.isdigit, index)) and has_unique_keys:  # {column: {index: value}}
        return [
            JsonPairs([("", key), *zip(names, (column.get(key) for column in columns), strict=True)]) for key in index
        ]
    if all(map(str.isdigit, names)):  # {index: {column: value}}
        return [JsonPairs([("", name), *fields]) for name, fields in json_object]
    return []


def flatten_object(
    path: Path,
    line: int,
    json_object: JsonPairs,
    should_keep: Callable[[str], bool],
    may_hold_curve: Callable[[str], bool] = lambda name: False,
) -> dict[str, str | None]:
    """Flatten an object to a row of text.

    A nested field gets a name like `test.acc`, and is included only if `should_keep` returns True for that name. A
    long list is kept in full only if `may_hold_curve` returns True.
    """
    row: dict[str, str | None] = {}

    def add_fields(pairs: JsonPairs, prefix: str, nesting_depth: int) -> None:
        for key, value in pairs:
            name = prefix + key
            if type(value) is JsonPairs and nesting_depth < _MAX_NESTING_DEPTH:
                add_fields(value, f"{name}.", nesting_depth + 1)
            elif nesting_depth == 0 or should_keep(name):
                entry = value if value is None or type(value) is str else _as_text(value, may_hold_curve(name))
                if row.setdefault(name, entry) != entry:
                    problem = f'this row has two different values for the key "{_replace_surrogates(name)}".'
                    raise InputError(problem, "Remove one of them.", code="duplicate_json_key", file=path, line=line)

    add_fields(json_object, prefix="", nesting_depth=0)
    return row


def _as_text(value: object, may_be_curve: bool) -> str:
    """Convert a boolean or a list to text. A nested list becomes "[...]", as does a long one that cannot be a curve."""
    if not isinstance(value, list):
        return str(value)
    if may_be_curve and {*map(type, value)} <= {str, type(None)}:
        return f"[{', '.join('null' if item is None else item for item in value)}]"
    is_plain = len(value) <= _MAX_LIST_LENGTH and all(type(item) is str for item in value)
    return f"[{', '.join(value) if is_plain else '...'}]"


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can express but UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def parse_json_objects(path: Path, text: str) -> NumberedObjects:
    """Yield each top-level object of a JSON text, preceded by its line number.

    Objects may be one per line, span several lines, or sit in an array, and may have comments between them. Line
    numbers identify rows, so an object that shares a line with the previous object gets the next number.
    """
    row_number = 0
    try:
        for line, json_object in iter_json_values(text, _DECODER, _SEPARATOR):
            if not isinstance(json_object, JsonPairs):
                remedy = 'Write one object on each line, as in {"seed": 0, "condition": "a", "value": 0.9}.'
                raise InputError("this is not a JSON object.", remedy, code="not_a_json_object", file=path, line=line)
            row_number = line if line > row_number else row_number + 1
            yield row_number, json_object
    except InvalidJsonError as error:
        problem = f"this is not valid JSON: {error.reason}."
        remedy = "Correct the line, or remove it if it was not written completely."
        raise InputError(problem, remedy, code="invalid_json", file=path, line=error.start_line) from None
