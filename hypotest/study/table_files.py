"""What a table's file, and those beside it, tell about whether its results were unseen."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hypotest.plan.lock import Lock

_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".ndjson")
_CLOCK_SKEW = 300
"""The seconds by which a file server's clock may lag."""


def absent_table(path: Path) -> str:
    """A misspelled path makes results that exist look unseen."""
    text = f"The table {path} does not exist yet, so the plan's names and columns were not checked against it."
    if "*" in path.name:
        return f"{text} A table is one file, and no pattern: join the files into one."
    with suppress(OSError):
        others = {file.name.casefold(): file.name for file in path.parent.iterdir() if file.suffix.lower() in _TABLES}
        for near in difflib.get_close_matches(path.name.casefold(), others, 1, cutoff=0.8):
            text += f' If "{others[near]}" is meant, correct the path: its results exist, and cannot be confirmatory.'
    return text


def older_table(path: Path | None, lock: Lock) -> Iterator[str]:
    """The warning, if one is due, that a table was written before a version that was locked in its absence."""
    blind = [version for version in lock.versions if version.table_absent]
    if path and blind and path.stat().st_mtime < datetime.fromisoformat(blind[-1].time).timestamp() - _CLOCK_SKEW:
        yield (
            f"{path} was last changed before the plan was locked, though it was not at that path. If its results "
            "could be seen then, nothing is confirmatory: give the plan a new name, and run that."
        )
