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

from hypotest.plan import json_schema
from hypotest.plan.patterns import MAX_MATCHING_FILES, FileMatch
from hypotest.sources.tables.files import TABLE_FILE_SUFFIXES
from hypotest.sources.tables.formats.reader import read_sheet
from hypotest.sources.tables.formats.sheets import DATE_OR_RANDOM_ID, ReadOptions
from hypotest.spec.errors import InputError

NAMED_ROLES = ("model", "seed", "condition")
"""The roles that a column or a part of a path gets automatically if it has the role's name."""

_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|node_modules")
_TOKEN = re.compile(r"(?i)(?<![a-z\d])(?:seed|fold|run|trial)(?=\d)|[^\W_]*\d\.\d+|[^\W_]+|.")
"""Splits a file name into words, numbers and single punctuation characters."""
_VARYING = "\0"
"""A placeholder for a part of a path that differs between files."""
_MAX_FILES_OPENED = 100


def infer_patterns(folder: Path) -> list[str]:
    """Return a path pattern for each group of similar tables under a folder, largest group first."""
    names = list(itertools.islice(_walk_tables(folder), MAX_MATCHING_FILES))
    if not names:
        remedy = "Name a file or folder of CSV, JSON, Parquet, Excel or .eval files."
        raise InputError("this folder holds no table.", remedy, code="no_table_in_folder", file=folder)
    groups = sorted(_group_files(folder, names), key=len, reverse=True)
    return list(dict.fromkeys(map(_infer_pattern, groups)))


def _walk_tables(top: Path) -> Iterator[PurePosixPath]:
    """Yield the relative path of each table, skipping hidden files, virtual environments and hypotest's own output."""
    for folder, subfolders, names in os.walk(top):
        # These files mark a virtual environment, or a folder of hypotest's output.
        if {"pyvenv.cfg", "verdict.pdf", "trials.parquet"} & set(names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if not _SKIPPED_FOLDERS.fullmatch(name))
        for name in sorted(names):
            if (
                name.lower().endswith(TABLE_FILE_SUFFIXES)
                and not name.startswith((".", "~$"))
                and name != json_schema.SCHEMA_FILE_NAME
            ):
                yield PurePosixPath(Path(folder, name).relative_to(top).as_posix())


def _group_files(folder: Path, names: Sequence[PurePosixPath]) -> list[list[PurePosixPath]]:
    """Group files of equal depth and suffix whose names differ only in numbers, or that share half their columns."""
    by_name: dict[tuple[int, str, str], list[PurePosixPath]] = defaultdict(list)
    for name in names:
        name_without_numbers = re.sub(r"\d+", "", DATE_OR_RANDOM_ID.sub("", name.name))
        by_name[len(name.parts), name.suffix, name_without_numbers].append(name)
    # Each group has its depth and suffix, the columns of its first file, and its files.
    groups: list[tuple[tuple[int, str], set[str], list[PurePosixPath]]] = []
    for position, ((depth, suffix, _), files) in enumerate(by_name.items()):
        columns = _read_column_names(folder / files[0]) if position < _MAX_FILES_OPENED else set()
        for depth_and_suffix, group_columns, members in groups:
            shares_columns = not columns or 2 * len(columns & group_columns) >= max(len(columns), len(group_columns))
            if depth_and_suffix == (depth, suffix) and shares_columns:
                members += files
                break
        else:
            groups.append(((depth, suffix), columns, files))
    return [members for _, _, members in groups]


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
    pattern = "/".join(_component_pattern(parts) for parts in zip(*(name.parts for name in files), strict=True))
    for role in NAMED_ROLES:
        pattern = re.sub(rf"(?i)(?<![a-z])({role}[_= -]?){_VARYING}", rf"\1{{{role}}}", pattern, count=1)
    numbers = itertools.count(1)
    return re.sub(_VARYING, lambda _: f"{{part{next(numbers)}}}", pattern)


def _component_pattern(names: Sequence[str]) -> str:
    """Return the common prefix and suffix of some file or folder names, with a placeholder for what lies between.

    The placeholder is `_VARYING`, or `*` if some names have nothing in between.
    """
    if len(set(names)) == 1:
        return names[0]
    token_lists = [_TOKEN.findall(DATE_OR_RANDOM_ID.sub("*", name)) for name in dict.fromkeys(names)]
    suffix = ""
    while token := _common_token(token_lists, end=-1):
        suffix = token + suffix
        token_lists = [tokens[:-1] for tokens in token_lists]
    prefix = ""
    while token := _common_token(token_lists, end=0):
        prefix += token
        token_lists = [tokens[1:] for tokens in token_lists]
    if not any(token_lists):
        return prefix + suffix
    return prefix + (_VARYING if all(token_lists) else "*") + suffix


def _common_token(token_lists: Sequence[Sequence[str]], end: int) -> str | None:
    """Return the token that all lists have at `end` (0 or -1), `_VARYING` if they have different numbers, or None."""
    if not all(token_lists):
        return None
    end_tokens = {tokens[end] for tokens in token_lists}
    is_last_token = [len(tokens) == 1 for tokens in token_lists]
    if len(end_tokens) == 1:
        # While the names still differ, each must keep a token for the varying part to capture.
        names_differ = len({tuple(tokens) for tokens in token_lists}) > 1
        return None if any(is_last_token) and names_differ else end_tokens.pop()
    # A number becomes its own varying part, unless that uses up some of the names but not the others.
    is_separable = not any(is_last_token) or all(is_last_token)
    return _VARYING if all(map(str.isdigit, end_tokens)) and is_separable else None
