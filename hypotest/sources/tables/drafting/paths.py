"""Finding the files of results in a folder, and a pattern that they share."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from hypotest.plan.patterns import MOST_FILES
from hypotest.sources.tables.files import TABLES
from hypotest.sources.tables.formats.sheets import ARBITRARY
from hypotest.spec.errors import InputError

SEED_WORDS = r"seed|version|run|trial|fold|rep|repeat|(?<![a-z])s"
_NO_RESULTS = re.compile(
    r"(?i)config|tokenizer|vocab|token.?s_map|hparams|args|metadata|schema|manifest|verdict|\.txt$"
)
_NO_RUNS = re.compile(r"\..*|__pycache__|node_modules")
_PREFERRED = ("samples", "all_results", "test", "metrics", "results", "eval", "trainer_state")
_TOKEN = re.compile(rf"(?i)(?<![a-z\d])(?:{SEED_WORDS})(?=\d)|[^\W_]*\d\.\d+|[^\W_]+|.")


def pattern_in(folder: Path) -> str:
    """The path of the likeliest results from the folder. What varies in it is a capture, `{1}`, `{2}` and so on."""
    names = list(itertools.islice(_tables_under(folder), MOST_FILES))
    if not names:
        remedy = "Name a file or folder of CSV, JSON, Parquet, Excel or .eval files."
        raise InputError("this folder holds no table.", remedy, file=folder)
    starts = Counter(_start(name) for name in names)
    is_nested = len({name.parent for name in names}) > 1
    alike: dict[object, list[PurePosixPath]] = defaultdict(list)
    for name in names:
        is_kind = starts[_start(name)] > 1 and (_start(name) in _PREFERRED or is_nested)
        alike[len(name.parts), name.suffix, is_kind and _start(name)].append(name)

    def rank(files: Sequence[PurePosixPath]) -> tuple[bool, bool, int, int]:
        preferred = (position for position, word in enumerate(_PREFERRED) if files[0].name.startswith(word))
        return len(files) > 1, "checkpoint-" not in str(files[0]), -next(preferred, len(_PREFERRED)), len(files)

    chosen, numbers = max(alike.values(), key=rank), itertools.count(1)
    pattern = "/".join(_shared(parts) for parts in zip(*(name.parts for name in chosen), strict=True))
    return re.sub("\0", lambda _: f"{{{next(numbers)}}}", pattern)


def _tables_under(top: Path) -> Iterator[PurePosixPath]:
    for folder, inner, names in os.walk(top):
        is_foreign = {"pyvenv.cfg", "verdict.pdf", "trials.parquet"} & set(names)
        inner[:] = [] if is_foreign else sorted(name for name in inner if not _NO_RUNS.fullmatch(name))
        for name in [] if is_foreign else sorted(names):
            if name.lower().endswith(TABLES) and not name.startswith((".", "~$")) and not _NO_RESULTS.search(name):
                yield PurePosixPath(Path(folder, name).relative_to(top).as_posix())


def _start(name: PurePosixPath) -> str:
    return next((word for word in _PREFERRED if name.name.startswith(word)), re.split(r"[\d.]", name.name)[0])


def _shared(parts: Sequence[str]) -> str:
    """What these names of files or folders have in common, with a null character for what varies."""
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
    return before + ("\0" if all(rows) and not any("*" in row for row in rows) else "*") + after


def _common(rows: Sequence[Sequence[str]], end: int) -> str | None:
    """The token with which all rows start or end. Numbers that differ count as one, where they may be seeds."""
    tokens = {row[end] for row in rows}
    if len(tokens) == 1:
        is_needed = any(len(row) == 1 for row in rows) and len({tuple(row) for row in rows}) > 1
        return None if is_needed else tokens.pop()
    is_seed = end == -1 and all(re.search(rf"(?i)({SEED_WORDS})[_=-]?\d+$", "".join(row)) for row in rows)
    stems = {"".join(row[:-1] if end else row[1:]) for row in rows}
    return "\0" if all(map(str.isdigit, tokens)) and (is_seed or 1 < len(stems) < len(rows)) else None
