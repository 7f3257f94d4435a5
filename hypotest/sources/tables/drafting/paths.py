"""Find the kinds of result files in a folder, and for each a pattern that captures all that varies in its paths."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from hypotest.plan import json_schema
from hypotest.plan.patterns import MOST_FILES, Match
from hypotest.sources.tables.files import TABLES
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.sources.tables.formats.sheets import ARBITRARY, Wanted
from hypotest.spec.errors import InputError

NAMED_ROLES = ("model", "seed", "condition")
"""A column or a part of a path that is called one of these has that role."""

_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|node_modules")
_TOKEN = re.compile(r"(?i)(?<![a-z\d])(?:seed|fold|run|trial)(?=\d)|[^\W_]*\d\.\d+|[^\W_]+|.")
_VARYING = "\0"
_MOST_OPENED = 100


def patterns_in(folder: Path) -> list[str]:
    """Return a pattern for each kind of table under the folder, starting with the kind that has the most files."""
    names = list(itertools.islice(_tables_under(folder), MOST_FILES))
    if not names:
        remedy = "Name a file or folder of CSV, JSON, Parquet, Excel or .eval files."
        raise InputError("this folder holds no table.", remedy, file=folder)
    kinds = sorted(_kinds(folder, names), key=len, reverse=True)
    return list(dict.fromkeys(map(_pattern_of, kinds)))


def _tables_under(top: Path) -> Iterator[PurePosixPath]:
    for folder, inner, names in os.walk(top):
        is_foreign = {"pyvenv.cfg", "verdict.pdf", "trials.parquet"} & set(names)
        inner[:] = [] if is_foreign else sorted(name for name in inner if not _SKIPPED_FOLDERS.fullmatch(name))
        for name in [] if is_foreign else sorted(names):
            if name.lower().endswith(TABLES) and not name.startswith((".", "~$")) and name != json_schema.FILE:
                yield PurePosixPath(Path(folder, name).relative_to(top).as_posix())


def _kinds(folder: Path, names: Sequence[PurePosixPath]) -> list[list[PurePosixPath]]:
    """Group the files that lie equally deep, and have the same name but for numbers, or mostly the same columns."""
    by_name: dict[tuple[int, str, str], list[PurePosixPath]] = defaultdict(list)
    for name in names:
        by_name[len(name.parts), name.suffix, re.sub(r"\d+", "", ARBITRARY.sub("", name.name))].append(name)
    kinds: list[tuple[tuple[int, str], set[str], list[PurePosixPath]]] = []
    for position, ((depth, suffix, _), files) in enumerate(by_name.items()):
        columns = _columns_of(folder / files[0]) if position < _MOST_OPENED else set()
        for place, known, members in kinds:
            if place == (depth, suffix) and 2 * len(columns & known) >= max(len(columns), len(known)) * bool(columns):
                members += files
                break
        else:
            kinds.append(((depth, suffix), columns, files))
    return [members for _, _, members in kinds]


def _columns_of(path: Path) -> set[str]:
    with suppress(InputError):
        return set(read_sheet(path, [Match(path, path.name, {})], Wanted()).header)
    return set()


def _pattern_of(files: Sequence[PurePosixPath]) -> str:
    """Return the pattern. A varying part is called by its role where the text before it is, as in `seed_3`."""
    pattern = "/".join(_shared(parts) for parts in zip(*(name.parts for name in files), strict=True))
    for role in NAMED_ROLES:
        pattern = re.sub(rf"(?i)(?<![a-z])({role}[_= -]?){_VARYING}", rf"\1{{{role}}}", pattern, count=1)
    numbers = itertools.count(1)
    return re.sub(_VARYING, lambda _: f"{{part{next(numbers)}}}", pattern)


def _shared(parts: Sequence[str]) -> str:
    """Return what these names of files or folders have in common, with `_VARYING` for the rest."""
    if len(set(parts)) == 1:
        return parts[0]
    rows = [_TOKEN.findall(ARBITRARY.sub("*", part)) for part in dict.fromkeys(parts)]
    ends: dict[int, list[str]] = {0: [], -1: []}
    for end in (-1, 0):
        while all(rows) and (token := _common(rows, end)):
            ends[end].append(token)
            rows = [row[1:] if end == 0 else row[:-1] for row in rows]
    before, after = "".join(ends[0]), "".join(reversed(ends[-1]))
    if not any(rows):
        return before + after
    return before + (_VARYING if all(rows) else "*") + after


def _common(rows: Sequence[Sequence[str]], end: int) -> str | None:
    """Return the token with which all rows start or end. Numbers that differ there are a varying part of their own."""
    tokens = {row[end] for row in rows}
    if len(tokens) == 1:
        is_needed = any(len(row) == 1 for row in rows) and len({tuple(row) for row in rows}) > 1
        return None if is_needed else tokens.pop()
    is_set_apart = all(len(row) > 1 for row in rows) or all(len(row) == 1 for row in rows)
    return _VARYING if all(map(str.isdigit, tokens)) and is_set_apart else None
