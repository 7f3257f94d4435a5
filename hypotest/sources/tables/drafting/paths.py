"""Group the result files in a folder, and infer a path pattern for each group.

For example, `runs/seed_0/log.csv` and `runs/seed_1/log.csv` give `runs/seed_{seed}/log.csv`.
"""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hypotest.plan import json_schema
from hypotest.plan.patterns import MAX_MATCHING_FILES, FileMatch
from hypotest.sources.tables.files import TABLE_FILE_SUFFIXES
from hypotest.sources.tables.formats.file_names import is_event_file
from hypotest.sources.tables.formats.reader import read_sheet
from hypotest.sources.tables.formats.sheets import DATE_OR_RANDOM_ID, ReadOptions
from hypotest.spec.errors import InputError

AUTOMATIC_ROLES = ("model", "seed", "condition")
"""A column or a part of a path that has one of these names is taken to give the model, seed or condition."""

_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|node_modules")
_TOKEN = re.compile(r"(?i)(?<![a-z\d])(?:seed|fold|run|trial)(?=\d)|[^\W_]*\d\.\d+|[^\W_]+|.")
"""Splits a file name into words, numbers and single punctuation characters.

For example, "seed3_lr0.1" gives "seed", "3", "_" and "lr0.1".
"""
_VARYING = "\0"
"""A placeholder for a part of a path that differs between files."""
_MAX_FILES_OPENED = 100


class _FileGroup(NamedTuple):
    """Files that one pattern should match. `columns` are those of the first file."""

    folder_depth: int
    suffix: str
    columns: set[str]
    files: list[PurePosixPath]


def infer_patterns(folder: Path) -> list[str]:
    """Return a path pattern for each group of similar tables under a folder, largest group first."""
    paths = list(itertools.islice(_walk_tables(folder), MAX_MATCHING_FILES))
    if not paths:
        remedy = (
            "Pass a CSV, JSON, Parquet, Excel, .eval, .npy or TensorBoard file, or a folder that contains such files."
        )
        raise InputError("this folder contains no table of results.", remedy, code="no_table_in_folder", file=folder)
    groups = sorted(_group_files(folder, paths), key=len, reverse=True)
    return list(dict.fromkeys(map(_infer_pattern, groups)))


def _walk_tables(top_folder: Path) -> Iterator[PurePosixPath]:
    """Yield the relative path of each table, skipping hidden files, virtual environments and hypotest's own output."""
    for folder, subfolders, names in os.walk(top_folder):
        # These files mark a virtual environment, or a folder of hypotest's output.
        if {"pyvenv.cfg", "verdict.pdf", "trials.parquet"} & set(names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if not _SKIPPED_FOLDERS.fullmatch(name))
        for name in sorted(names):
            if (
                (name.lower().endswith(TABLE_FILE_SUFFIXES) or is_event_file(name))
                and not name.startswith((".", "~$"))  # Excel's lock files start with "~$".
                and name != json_schema.SCHEMA_FILE_NAME
            ):
                yield PurePosixPath(Path(folder, name).relative_to(top_folder).as_posix())


def _group_files(folder: Path, paths: Sequence[PurePosixPath]) -> list[list[PurePosixPath]]:
    """Group the files that probably hold the same type of results.

    Such files are nested equally deep and have the same suffix. In addition, either their names differ only in numbers,
    dates and ids, or they share at least half of their columns.
    """
    # The key is (folder depth, suffix, name without numbers).
    similarly_named: dict[tuple[int, str, str], list[PurePosixPath]] = defaultdict(list)
    for path in paths:
        # The name of a TensorBoard event file has a time and a machine in it, and says nothing about its content.
        if is_event_file(path.name):
            similarly_named[len(path.parts), ".tfevents", ""].append(path)
            continue
        name_without_numbers = re.sub(r"\d+", "", DATE_OR_RANDOM_ID.sub("", path.name))
        similarly_named[len(path.parts), path.suffix, name_without_numbers].append(path)
    groups: list[_FileGroup] = []
    for position, ((folder_depth, suffix, _), files) in enumerate(similarly_named.items()):
        columns = _read_column_names(folder / files[0]) if position < _MAX_FILES_OPENED else set()
        for group in groups:
            shares_columns = not columns or 2 * len(columns & group.columns) >= max(len(columns), len(group.columns))
            if group.folder_depth == folder_depth and group.suffix == suffix and shares_columns:
                group.files.extend(files)
                break
        else:
            groups.append(_FileGroup(folder_depth, suffix, columns, files))
    return [group.files for group in groups]


def _read_column_names(path: Path) -> set[str]:
    """Return a file's column names, or none if it cannot be read as a table."""
    with suppress(InputError):
        return set(read_sheet(path, [FileMatch(path, path.name, captures={})], ReadOptions()).header)
    return set()


def _infer_pattern(files: Sequence[PurePosixPath]) -> str:
    """Return the pattern for a group of files.

    A varying part is named after a role if the role's name precedes it, as in `seed_3`. Other varying parts are named
    `part1`, `part2`, and so on.
    """
    pattern = "/".join(_component_pattern(parts) for parts in zip(*(file.parts for file in files), strict=True))
    for role in AUTOMATIC_ROLES:
        pattern = re.sub(rf"(?i)(?<![a-z])({role}[_= -]?){_VARYING}", rf"\1{{{role}}}", pattern, count=1)
    numbers = itertools.count(1)
    return re.sub(_VARYING, lambda _: f"{{part{next(numbers)}}}", pattern)


def _component_pattern(names: Sequence[str]) -> str:
    """Return the common prefix and suffix of some file or folder names, with a placeholder for what lies between.

    The placeholder is `_VARYING`, or `*` if some names have nothing in between. A number that differs within the
    prefix or the suffix gets a `_VARYING` of its own, and a date or a random id becomes `*`.
    """
    if all(map(is_event_file, names)):
        return "*.tfevents.*"
    if len(set(names)) == 1:
        return names[0]
    token_lists = [_TOKEN.findall(DATE_OR_RANDOM_ID.sub("*", name)) for name in dict.fromkeys(names)]
    suffix = ""
    while token := _common_token(token_lists, index=-1):
        suffix = token + suffix
        token_lists = [tokens[:-1] for tokens in token_lists]
    prefix = ""
    while token := _common_token(token_lists, index=0):
        prefix += token
        token_lists = [tokens[1:] for tokens in token_lists]
    if not any(token_lists):
        return prefix + suffix
    return prefix + (_VARYING if all(token_lists) else "*") + suffix


def _common_token(token_lists: Sequence[Sequence[str]], index: int) -> str | None:
    """Return the token that all lists start with (`index` 0) or end with (`index` -1).

    If the lists have different numbers there, the result is `_VARYING`. If they differ otherwise, it is None.
    """
    if not all(token_lists):
        return None
    end_tokens = {tokens[index] for tokens in token_lists}
    has_one_token_left = [len(tokens) == 1 for tokens in token_lists]
    if len(end_tokens) == 1:
        # Do not take the last token of a name while the names still differ, because a placeholder cannot match empty
        # text. For "net" and "net_big", the placeholder must cover the whole name.
        names_differ = len({tuple(tokens) for tokens in token_lists}) > 1
        return None if any(has_one_token_left) and names_differ else end_tokens.pop()
    # A differing number gets its own placeholder, unless it is all that remains of some names but not of others. For
    # "1" and "a_2", the text before the number would be empty in the first name, which a placeholder cannot match.
    can_split_off_number = not any(has_one_token_left) or all(has_one_token_left)
    return _VARYING if all(map(str.isdigit, end_tokens)) and can_split_off_number else None
