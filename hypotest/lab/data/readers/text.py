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
from typing import Any, NamedTuple

import numpy as np

from hypotest.file_formats.magic_bytes import detect_format, read_unpacked
from hypotest.file_formats.text_tables import (
    InvalidJsonError,
    find_csv_header,
    iter_json_values,
    starts_with_json_object,
    unlimited_csv_field_size,
)
from hypotest.files import decode_text
from hypotest.lab.data.clusters import parse_cluster_names
from hypotest.lab.data.file_trees import translate_read_errors
from hypotest.lab.data.labels import parse_label_entry
from hypotest.lab.data.prompts import PromptRecords
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.lab.data.readers import parquet
from hypotest.lab.data.split_names import LABEL_NAMES, NO_SPLIT, choose_splits, find_mentioned_split
from hypotest.lab.data.texts import TextRecords
from hypotest.lab.hub import HubRepository
from hypotest.lab.targets import get_target_type
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_count, format_list

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_TABLE_BYTES = 10**9
_TOO_LARGE_HINT = "Keep only the rows and columns that the plan needs."
_JSON_WHITESPACE = re.compile(r"[\s\ufeff]*")

NumberedRows = list[tuple[int, dict[str, Any]]]
"""Each row with its line number in the file or, if the format has no lines, its position counted from 1."""


class LocatedRow(NamedTuple):
    """A row of a table, with the file and the line that it comes from."""

    file: str
    line: int
    values: dict[str, Any]


def read_text_table(
    path: Path, options: DataOptions, tokenizer_repository: HubRepository, are_prompts: bool
) -> RawDataset:
    """Read and tokenise a table of texts.

    Args:
        path: One file, or a folder of files that are named for their splits.
        options: The plan's data options, which name the columns.
        tokenizer_repository: The repository from which to load the tokenizer.
        are_prompts: Whether the texts are for a language model. Any labels are then answers instead of classes.

    Returns:
        The tokenised texts ("records"), and the splits, which refer to those texts by their ids.

    Raises:
        InputError: If a file cannot be parsed, or a column, text or label is missing or invalid.
    """
    assert options.text
    first_text_column = options.text[0]  # Pairs of texts have two columns.
    rows_by_split: dict[str, list[LocatedRow]] = {}
    # `group_files_by_split` and `validate_shards` do not parse the files, so they suit formats other than Parquet too.
    for split, files in parquet.group_files_by_split(_find_table_files(path), path).items():
        parquet.validate_shards(files, split)
        for file in files:
            for line, row in _read_rows(file, first_text_column):
                # If the name of the file gives no split, a column called "split" may give one for each row.
                row_split = find_mentioned_split(str(row.get("split", ""))) if split == NO_SPLIT else split
                rows_by_split.setdefault(row_split, []).append(LocatedRow(str(file), line, row))
    if not rows_by_split:
        raise InputError(f"{path} has no rows.", "Check that the file is complete.", code="empty_data")
    if NO_SPLIT in rows_by_split and len(rows_by_split) > 1:
        first_without_split = rows_by_split[NO_SPLIT][0]
        raise InputError(
            f"{first_without_split.file}, row {first_without_split.line}: this row is not assigned to a split, "
            "although other rows are.",
            'Put "train", "validation" or "test" in the name of each file, or in a column called "split".',
            code="row_without_split",
        )
    return read_text_rows(rows_by_split, path, options, tokenizer_repository, are_prompts)


def read_text_rows(
    rows_by_split: dict[str, list[LocatedRow]],
    path: Path | str,
    options: DataOptions,
    tokenizer_repository: HubRepository,
    are_prompts: bool,
) -> RawDataset:
    """Do the work of `read_text_table` for rows that have been parsed. Messages say that they come from `path`."""
    first_row = next(iter(rows_by_split.values()))[0]
    label_column = _choose_label_column(first_row.file, first_row.values, options, are_prompts)
    # A row is usable if it has a label, or needs none. Hugging Face marks withheld labels with -1.
    has_usable_test_rows = any(
        label_column is None or test_row.values.get(label_column) not in (None, "", -1, "-1")
        for test_row in rows_by_split.get("test", ())
    )
    if "validation" in rows_by_split and not has_usable_test_rows:
        rows_by_split.pop("test", None)  # The test labels are withheld, so the validation split is used.
    # `splits` names the training and the test split, or else a single split that will be divided later.
    splits, notes = choose_splits(rows_by_split, path, options)
    located_rows = [located_row for split in splits for located_row in rows_by_split[split]]
    rows = [located_row.values for located_row in located_rows]
    locations = [(located_row.file, located_row.line) for located_row in located_rows]
    texts: TextRecords
    if are_prompts:
        texts = PromptRecords(rows, locations, options, tokenizer_repository, label_column)
        labels, flaws = texts.labels, texts.flaws  # A prompt's label is the first token of its answer.
    else:
        assert label_column
        texts, flaws = TextRecords(rows, locations, options, tokenizer_repository, are_prompts=False), []
        (labels,) = get_target_type(options.targets).read(
            [(str(path), map(parse_label_entry, texts.get_column(label_column)))], notes, texts.get_location
        )
    notes += texts.notes
    # A text's record id is its position in `rows`, where the first split comes before the second, if there is one.
    first_split_size = len(rows_by_split[splits[0]])
    ids_by_split = np.split(np.arange(len(rows)), [first_split_size])
    clusters = None
    if options.cluster:
        clusters = parse_cluster_names(texts.get_column(options.cluster), options.cluster, texts.get_location)
    raw_splits = []
    # With a single split, the second array of `ids_by_split` is empty and is not used.
    for split, record_ids in zip(splits, ids_by_split, strict=False):
        split_file = rows_by_split[split][0].file
        cluster_names = None if clusters is None else clusters[record_ids]
        raw_splits.append(RawSplit(split_file, record_ids, labels[record_ids], cluster_names=cluster_names))
    return replace(RawDataset.from_splits(raw_splits, notes, texts), flaws=flaws)


def _find_table_files(path: Path) -> list[Path]:
    """Return the table files at `path`. If some files in a folder are named for splits, the others are ignored."""
    if not path.exists():
        raise InputError(
            f"the data path {path} does not exist.",
            "Check the path. A relative path starts at the folder that contains the plan.",
            code="file_not_found",
        )
    if not path.is_dir():
        return [path]
    visible = (
        file for file in path.rglob("*") if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    tables = [file for file in visible if file.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)]
    selected = [file for file in tables if any(map(find_mentioned_split, file.relative_to(path).parts))] or tables
    if len({file.suffix for file in selected}) != 1:
        problem = f"{path} contains " + (
            f"tables in several formats: {format_list(selected, 4)}." if selected else "no JSON, CSV or Parquet files."
        )
        raise InputError(
            problem,
            'Set "path" to one file, or to a folder with files of one format, such as train.jsonl and test.jsonl.',
            code="mixed_table_formats" if selected else "no_table_files",
        )
    return selected


def _choose_label_column(file: str, row: dict[str, Any], options: DataOptions, are_prompts: bool) -> str | None:
    """Return the column of labels. A language model's texts may have none, because perplexity needs none."""
    if options.choices and not are_prompts:
        # The option "labels_of" names the Hugging Face model to whose tokens or class names the labels refer.
        raise InputError(
            '"choices" are answers that continue a prompt, but the labels are not those of a causal language model.',
            'Remove "choices". For a language model that is not pretrained, add "labels_of" to the data options.',
            code="not_a_language_model",
            where=("choices",),
        )
    candidates = [name for name in row if name.lower() in (*LABEL_NAMES, "answer")]
    if options.label is None and len(candidates) != 1:
        if are_prompts and not options.choices:
            return None
        raise InputError(
            f"cannot tell which column of {file} holds the labels. It has the columns {format_list(row)}.",
            "Name the column in the plan with data: {..., label: COLUMN}.",
            code="ambiguous_column",
        )
    return options.label or candidates[0]


def _read_rows(file: Path, text_column: str) -> NumberedRows:
    """Read one file, which may be gzipped. The name of the text column helps to detect a CSV delimiter."""
    with translate_read_errors(file):
        content = read_unpacked(file, MAX_TABLE_BYTES, "a table of texts", _TOO_LARGE_HINT)
    file_format = detect_format(content)
    if file_format == "parquet":
        return list(enumerate(parquet.read_rows(file), 1))
    text = decode_text(content).removeprefix("\ufeff")
    if "\0" in text or file_format == "zip":
        raise InputError(f"{file} is not a text file.", "Save it as JSON Lines, CSV or Parquet.", code="file_not_text")
    if starts_with_json_object(text):
        return list(_parse_json(file, text))
    with unlimited_csv_field_size():
        return list(_parse_delimited(file, text, text_column))


def _parse_json(file: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered rows of a series of JSON objects, as in JSON Lines, or of a JSON list of objects."""
    try:
        for line, value in iter_json_values(text, json.JSONDecoder(), _JSON_WHITESPACE):
            numbered_rows = enumerate(value, 1) if isinstance(value, list) else [(line, value)]
            for number, row in numbered_rows:
                if not isinstance(row, dict):
                    raise InputError(
                        f"{file}, row {number}: this is not a JSON object.",
                        'Write each row as an object, such as {"text": ..., "label": ...}.',
                        code="row_not_object",
                    )
                yield number, row
    except InvalidJsonError as error:
        problem = f"{file}, row {error.line}: this is not valid JSON."
        raise InputError(problem, "Correct the line, or export the file again.", code="invalid_json") from None


def _parse_delimited(file: Path, text: str, text_column: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered rows of a CSV or TSV file. The delimiter is one that gives a header with `text_column`.

    A space after a delimiter is kept, because " Paris" and "Paris" are different tokens. If the header itself has
    spaces after its delimiters, they are assumed to be formatting and are removed from every row.
    """
    text = re.sub(r"\Asep=.(?=\n)", "", text)  # Excel may declare the delimiter in a first line.
    header_line = text.lstrip("\n").partition("\n")[0]
    # Prefer a delimiter that yields the text column, and then the one that yields the most columns.
    header = find_csv_header(
        [header_line[:10_000]], lambda fields: (text_column in map(str.strip, fields), len(fields))
    )
    delimiter = header.delimiter
    names = [name.strip() for name in header.names]
    if text_column not in names:
        raise InputError(
            f'{file} has no column "{text_column}".',
            suggest_choices(text_column, names, "The columns in its first line are"),
            code="unknown_column",
        )
    duplicates = [name for name in names if name and names.count(name) > 1]
    if duplicates:
        raise InputError(
            f'{file} has two columns called "{duplicates[0]}".',
            "Rename or remove one of them.",
            code="duplicate_column",
        )
    if delimiter == "\t" and _is_unquoted_tsv(text, len(names)):
        rows = _parse_csv_rows(file, text, len(names), delimiter=delimiter, quoting=csv.QUOTE_NONE)
    else:
        rows = _parse_csv_rows(
            file, text, len(names), delimiter=delimiter, skipinitialspace=f"{delimiter} " in header_line
        )
    for line, fields in rows[1:]:
        if [field.strip() for field in fields] != names:  # Concatenated files repeat the header.
            yield line, dict(zip(names, fields, strict=False))


def _is_unquoted_tsv(text: str, num_columns: int) -> bool:
    """Guess whether the quotes in a TSV file are ordinary characters, as they are in GLUE's files.

    If such a file were parsed with quoting, an unpaired quote would join several rows. The guess is yes if every line
    has the right number of tabs, and some field starts with a quote without being properly quoted.
    """
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    if any(len(fields) != num_columns for fields in rows):
        return False
    fields_with_quote = (field for fields in rows for field in fields if field.startswith('"'))
    return not all(re.fullmatch(r'"([^"]|"")*"', field) for field in fields_with_quote)


def _parse_csv_rows(file: Path, text: str, num_columns: int, **dialect: Any) -> list[tuple[int, list[str]]]:
    """Parse the text with the given CSV dialect, and return each non-blank row's line number and fields."""
    reader = csv.reader(io.StringIO(text), strict=True, **dialect)
    remedy = 'Put quotes around each text that contains the delimiter, and double any quotes inside it: "a ""b"", c".'
    rows = []
    line = 1
    try:
        for fields in reader:
            if any(field.strip() for field in fields):
                if any(field.strip() for field in fields[num_columns:]):
                    raise InputError(
                        f"{file}, row {line}: this row has {format_count(len(fields), 'field')}, but the header has "
                        f"{num_columns}.",
                        remedy,
                        code="too_many_cells",
                    )
                rows.append((line, fields))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file}, row {line}: the quotes in this row are unbalanced ({error}).", remedy, code="unbalanced_quotes"
        ) from None
    return rows
