"""Read a table of texts and labels from JSON Lines, JSON, CSV, TSV or Parquet files.

The format of each file is detected from its contents. Line numbers are kept, so that errors can point to a row.
"""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.file_formats.signatures import detect_format, read_unpacked
from hypotest.file_formats.text_tables import (
    InvalidJsonError,
    find_csv_header,
    iter_json_values,
    starts_with_json_object,
    unlimited_csv_field_size,
)
from hypotest.files import decode_text
from hypotest.lab.data.file_trees import translate_read_errors
from hypotest.lab.data.labels import encode_labels, parse_label_cell
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.lab.data.readers import parquet
from hypotest.lab.data.split_names import LABEL_NAMES, NO_SPLIT, choose_splits, infer_split
from hypotest.lab.data.texts import TextRecords
from hypotest.lab.hub import HubRepository
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_TABLE_BYTES = 10**9
_TOO_LARGE_HINT = "Keep only the rows and columns that the plan needs."
_JSON_WHITESPACE = re.compile(r"[\s\ufeff]*")

NumberedRows = list[tuple[int, dict[str, Any]]]
"""Each row with its line number in the file or, if the format has no lines, its position counted from 1."""


def read_text_table(path: Path, options: DataOptions, tokenizer: HubRepository, are_prompts: bool) -> RawDataset:
    """Read and tokenise a table of texts.

    Args:
        path: One file, or a folder of files that are named for their splits.
        options: The plan's data options, which name the columns.
        tokenizer: The repository from which to load the tokenizer.
        are_prompts: Whether the labels are the next tokens of prompts instead of classes.

    Returns:
        The splits as record ids, together with the tokenised records.

    Raises:
        InputError: If a file cannot be parsed, or a column, text or label is missing or invalid.
    """
    assert options.text
    rows_by_split: dict[str, list[tuple[str, int, dict[str, Any]]]] = {}  # Tuples of (file, line, row).
    for split, files in parquet.group_files_by_split(_find_table_files(path), path).items():
        parquet.validate_shards(files, split)
        for file in files:
            for line, row in _read_rows(file, options.text[0]):
                row_split = split or infer_split(str(row.get("split", "")))
                rows_by_split.setdefault(row_split, []).append((str(file), line, row))
    if not rows_by_split:
        raise InputError(f"{path} has no rows.", "Check that the file is complete.", code="empty_data")
    if NO_SPLIT in rows_by_split and len(rows_by_split) > 1:
        stray_file, stray_line, _ = rows_by_split[NO_SPLIT][0]
        problem = f"{stray_file}, row {stray_line}: this belongs to no split, though other rows do."
        raise InputError(
            problem,
            'Name each file, or each row in a column "split", for train, validation or test.',
            code="row_without_split",
        )
    first_file, _, first_row = next(iter(rows_by_split.values()))[0]
    label_column = _choose_label_column(first_file, first_row, options)
    test_labels = (row.get(label_column) for _, _, row in rows_by_split.get("test", ()))
    if "validation" in rows_by_split and all(value in (None, "", -1, "-1") for value in test_labels):
        rows_by_split.pop("test", None)  # The test labels are withheld.
    splits, notes = choose_splits(rows_by_split, path, options)
    located_rows = [located_row for split in splits for located_row in rows_by_split[split]]
    rows = [row for _, _, row in located_rows]
    locations = [(file, line) for file, line, _ in located_rows]
    texts = TextRecords(rows, locations, options, tokenizer, are_prompts)
    if are_prompts:
        labels = texts.get_answer_tokens(label_column)
    else:
        (labels,) = encode_labels(
            [(str(path), map(parse_label_cell, texts.get_column(label_column)))], notes, texts.get_location
        )
    if options.truncate:
        notes.append(
            Note(
                "texts_truncated",
                f"Longer texts were cut to their {'last' if are_prompts else 'first'} {options.truncate:,} tokens.",
            )
        )
    # A text's record id is its position in `rows`, where the first split comes before the second, if there is one.
    first_split_size = len(rows_by_split[splits[0]])
    ids_by_split = np.split(np.arange(len(rows)), [first_split_size])
    raw_splits = []
    for split, record_ids in zip(splits, ids_by_split, strict=False):
        split_file, _, _ = rows_by_split[split][0]
        raw_splits.append(RawSplit(split_file, record_ids, labels[record_ids]))
    return replace(
        RawDataset.from_splits(raw_splits, notes, texts),
        flaws=list(texts.find_joined_answers(label_column)) if are_prompts else (),
    )


def _find_table_files(path: Path) -> list[Path]:
    """Return the table files at `path`. If some files in a folder are named for splits, the others are ignored."""
    if not path.exists():
        raise InputError(
            f"the data path {path} does not exist.", "Paths start at the plan's folder.", code="file_not_found"
        )
    if not path.is_dir():
        return [path]
    visible = (
        file for file in path.rglob("*") if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    tables = [file for file in visible if file.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)]
    selected = [file for file in tables if any(map(infer_split, file.relative_to(path).parts))] or tables
    if len({file.suffix for file in selected}) != 1:
        problem = f"{path} holds " + (
            f"tables of several formats: {format_list(selected, 4)}." if selected else "no table."
        )
        raise InputError(
            problem,
            "Name one file, or a folder with train.jsonl and test.jsonl.",
            code="mixed_table_formats" if selected else "no_table_files",
        )
    return selected


def _choose_label_column(file: str, row: dict[str, Any], options: DataOptions) -> str:
    candidates = [name for name in row if name.lower() in (*LABEL_NAMES, "answer")]
    if options.label is None and len(candidates) != 1:
        problem = f"cannot tell which column of {file} holds the labels; it has {format_list(row)}."
        raise InputError(problem, "Name it in the plan: data: {..., label: COLUMN}.", code="ambiguous_column")
    return options.label or candidates[0]


def _read_rows(file: Path, column: str) -> NumberedRows:
    """Read one file, which may be gzipped. `column` is the text column, which helps to detect a CSV delimiter."""
    with translate_read_errors(file):
        content = read_unpacked(file, MAX_TABLE_BYTES, "texts", _TOO_LARGE_HINT)
    file_format = detect_format(content)
    if file_format == "parquet":
        return list(enumerate(parquet.read_rows(file), 1))
    text = decode_text(content).removeprefix("\ufeff")
    if "\0" in text or file_format == "zip":
        raise InputError(f"{file} is not text.", "Save it as JSON Lines, CSV or Parquet.", code="file_not_text")
    if starts_with_json_object(text):
        return list(_parse_json(file, text))
    with unlimited_csv_field_size():
        return list(_parse_delimited(file, text, column))


def _parse_json(file: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered rows of a series of JSON objects, as in JSON Lines, or of a JSON list of objects."""
    try:
        for line, value in iter_json_values(text, json.JSONDecoder(), _JSON_WHITESPACE):
            numbered_rows = enumerate(value, 1) if isinstance(value, list) else [(line, value)]
            for number, row in numbered_rows:
                if not isinstance(row, dict):
                    problem = f"{file}, row {number}: this is no JSON object."
                    raise InputError(problem, 'Write {"text": ..., "label": ...}.', code="row_not_object")
                yield number, row
    except InvalidJsonError as error:
        problem = f"{file}, row {error.line}: this is not valid JSON."
        raise InputError(problem, "Correct the line, or export the file again.", code="invalid_json") from None


def _parse_delimited(file: Path, text: str, column: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered rows of a CSV or TSV file, using the delimiter under which the header has `column`.

    Leading spaces in cells are kept, because they are part of a token, unless the header has one after its delimiters.
    """
    text = re.sub(r"\Asep=.(?=\n)", "", text)  # Excel may declare the delimiter in a first line.
    header_line = text.lstrip("\n").partition("\n")[0]
    # Prefer a delimiter that yields the text column, and then the one that yields the most columns.
    header = find_csv_header([header_line[:10_000]], lambda fields: (column in map(str.strip, fields), len(fields)))
    delimiter = header.delimiter
    names = [name.strip() for name in header.names]
    if column not in names:
        raise InputError(
            f'{file} has no column "{column}".',
            suggest_choices(column, names, "Its first line names"),
            code="unknown_column",
        )
    duplicates = [name for name in names if name and names.count(name) > 1]
    if duplicates:
        raise InputError(
            f'{file} has two columns called "{duplicates[0]}".', "Rename or remove one.", code="duplicate_column"
        )
    # GLUE's TSV files use no quoting, so a stray quote in them must not join rows. Quoting is turned off if every line
    # has the right number of tabs and some cell starts with a quote without being a well-formed quoted cell.
    lines = [line for line in text.split("\n") if line.strip()] if delimiter == "\t" else []
    is_rectangular = bool(lines) and all(line.count(delimiter) == len(names) - 1 for line in lines)
    if is_rectangular and not all(
        re.fullmatch(r'(?!").*|"([^"]|"")*"', cell) for line in lines for cell in line.split(delimiter)
    ):
        rows = _parse_csv_rows(file, text, len(names), delimiter=delimiter, quoting=csv.QUOTE_NONE)
    else:
        rows = _parse_csv_rows(
            file, text, len(names), delimiter=delimiter, skipinitialspace=f"{delimiter} " in header_line
        )
    for line, cells in rows[1:]:
        if [cell.strip() for cell in cells] != names:  # Concatenated files repeat the header.
            yield line, dict(zip(names, cells, strict=False))


def _parse_csv_rows(file: Path, text: str, num_columns: int, **dialect: Any) -> list[tuple[int, list[str]]]:
    """Parse the text with the given CSV dialect, and return each non-blank row's line number and cells."""
    reader = csv.reader(io.StringIO(text), strict=True, **dialect)
    remedy = 'Put each text that holds a delimiter in quotes, and double the quotes inside it: "a ""b"", c".'
    rows = []
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if any(cell.strip() for cell in cells[num_columns:]):
                    problem = (
                        f"{file}, row {line}: it has {format_count(len(cells), 'cell')}, but the header {num_columns}."
                    )
                    raise InputError(problem, remedy, code="too_many_cells")
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file}, row {line}: its quotes do not pair ({error}).", remedy, code="unbalanced_quotes"
        ) from None
    return rows
