"""Texts with their labels, from JSON Lines, JSON, CSV, TSV or Parquet."""

import csv
import gzip
import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.files import decode, read_at_most
from hypotest.lab.data.labels import as_label, numbered
from hypotest.lab.data.naming import LABEL_NAMES, UNDIVIDED, chosen_splits, split_of
from hypotest.lab.data.parts import Found, Part
from hypotest.lab.data.readers import parquet
from hypotest.lab.data.texts import Texts
from hypotest.lab.data.trees import reading
from hypotest.lab.hub import Repository
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.wording import counted, listing

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MOST_BYTES = 10**9
_SMALLER = "Keep only the rows and columns that the plan needs."

Rows = list[tuple[int, dict[str, Any]]]
"""Each row with its line in the file, or else its place among the rows."""


def read(path: Path, options: Data, tokenizer: Repository, are_prompts: bool) -> Found:
    """`are_prompts` says that the labels are next tokens, and no classes."""
    assert options.text
    by_split: dict[str, list[tuple[str, int, dict[str, Any]]]] = {}
    for split, files in parquet.by_split(_files(path), path).items():
        parquet.check_shards(files, split)
        for file in files:
            for line, row in _rows(file, options.text[0]):
                own = split or split_of(str(row.get("split", "")))
                by_split.setdefault(own, []).append((str(file), line, row))
    if not by_split:
        raise InputError(f"{path} has no rows.", "Check that the file is complete.")
    if UNDIVIDED in by_split and len(by_split) > 1:
        problem = "{}, row {}: this belongs to no split, though other rows do.".format(*by_split[UNDIVIDED][0])
        raise InputError(problem, 'Name each file, or each row in a column "split", for train, validation or test.')
    label = _label_column(*next(iter(by_split.values()))[0][::2], options)
    if "validation" in by_split and all(row.get(label) in (None, "", -1, "-1") for *_, row in by_split.get("test", ())):
        by_split.pop("test", None)  # its labels are withheld
    splits, notes = chosen_splits(by_split, path, options)
    kept = [own for split in splits for own in by_split[split]]
    texts = Texts([row for *_, row in kept], [own[:2] for own in kept], options, tokenizer, are_prompts)
    if are_prompts:
        labels = texts.answers(label)
    else:
        (labels,) = numbered([(str(path), map(as_label, texts.cells(label)))], notes, texts.place)
    if options.truncate:
        notes.append(
            f"Longer texts were cut to their {'last' if are_prompts else 'first'} {options.truncate:,} tokens."
        )
    numbers = np.split(np.arange(len(kept)), [len(by_split[splits[0]])])
    parts = [Part(by_split[split][0][0], own, labels[own]) for split, own in zip(splits, numbers, strict=False)]
    return replace(Found.of(parts, notes, texts), flaws=list(texts.joined(label)) if are_prompts else ())


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"the data path {path} does not exist.", "Paths start at the plan's folder.")
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    tables = [file for file in visible if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)]
    named = [file for file in tables if any(map(split_of, file.relative_to(path).parts))] or tables
    if len({file.suffix for file in named}) != 1:
        problem = f"{path} holds " + (f"tables of several formats: {listing(named, 4)}." if named else "no table.")
        raise InputError(problem, "Name one file, or a folder with train.jsonl and test.jsonl.")
    return named


def _label_column(file: str, row: dict[str, Any], options: Data) -> str:
    usual = [name for name in row if name.lower() in (*LABEL_NAMES, "answer")]
    if options.label is None and len(usual) != 1:
        problem = f"cannot tell which column of {file} holds the labels; it has {listing(row)}."
        raise InputError(problem, "Name it in the plan: data: {..., label: COLUMN}.")
    return options.label or usual[0]


def _rows(file: Path, column: str) -> Rows:
    with reading(file):
        content = read_at_most(file, MOST_BYTES, "texts", _SMALLER)
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(f"{file} unpacks to over {MOST_BYTES // 10**6:,} MB.", _SMALLER)
    if content.startswith(b"PAR1"):
        return list(enumerate(parquet.rows_in(file), 1))
    text = decode(content).removeprefix("\ufeff")
    if "\0" in text or content.startswith(b"PK\x03\x04"):
        raise InputError(f"{file} is not text.", "Save it as JSON Lines, CSV or Parquet.")
    return list(_json(file, text) if re.match(r'\s*(\[\s*)?\{\s*"', text) else _delimited(file, text, column))


def _json(file: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """One object after another, or a list of them."""
    decoder, position, line, blank = json.JSONDecoder(), 0, 1, re.compile(r"[\s\ufeff]*")
    while (start := blank.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            problem = f"{file}, row {getattr(error, 'lineno', line)}: this is not valid JSON."
            raise InputError(problem, "Correct the line, or export the file again.") from None
        for number, row in enumerate(value, 1) if isinstance(value, list) else [(line, value)]:
            if not isinstance(row, dict):
                raise InputError(f"{file}, row {number}: this is no JSON object.", 'Write {"text": ..., "label": ...}.')
            yield number, row
        line += text.count("\n", start, position)


def _delimited(file: Path, text: str, column: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Spaces in cells are part of a token, and are kept, unless the header has one after each delimiter."""
    text = re.sub(r"\Asep=.(?=\n)", "", text)  # Excel's hint
    first = text.lstrip("\n").partition("\n")[0]
    headers = {sign: next(csv.reader([first[:10_000]], delimiter=sign, skipinitialspace=True), []) for sign in ",\t;|"}
    sign = max(headers, key=lambda sign: (column in map(str.strip, headers[sign]), len(headers[sign])))
    names = [name.strip() for name in headers[sign]]
    if column not in names:
        raise InputError(f'{file} has no column "{column}".', suggest(column, names, "Its first line names"))
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f'{file} has two columns called "{twice[0]}".', "Rename or remove one.")
    # GLUE's files quote nothing, so a stray quote in them must not join rows.
    lines = [line for line in text.split("\n") if line.strip()] if sign == "\t" else []
    is_bare = bool(lines) and all(line.count(sign) == len(names) - 1 for line in lines)
    if is_bare and not all(re.fullmatch(r'(?!").*|"([^"]|"")*"', cell) for line in lines for cell in line.split(sign)):
        rows = _cells(file, text, len(names), delimiter=sign, quoting=csv.QUOTE_NONE)
    else:
        rows = _cells(file, text, len(names), delimiter=sign, skipinitialspace=f"{sign} " in first)
    for line, cells in rows[1:]:
        if [cell.strip() for cell in cells] != names:  # the header again, where files were joined
            yield line, dict(zip(names, cells, strict=False))


def _cells(file: Path, text: str, width: int, **dialect: Any) -> list[tuple[int, list[str]]]:
    reader, rows, limit = csv.reader(io.StringIO(text), strict=True, **dialect), [], csv.field_size_limit(2**31 - 1)
    remedy, line = 'Put each text that holds a delimiter in quotes, and double the quotes inside it: "a ""b"", c".', 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if any(cell.strip() for cell in cells[width:]):
                    problem = f"{file}, row {line}: it has {counted(len(cells), 'cell')}, but the header {width}."
                    raise InputError(problem, remedy)
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, row {line}: its quotes do not pair ({error}).", remedy) from None
    finally:
        csv.field_size_limit(limit)
    return rows
