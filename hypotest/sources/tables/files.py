"""What a table's file, and those beside it, tell about whether its results were unseen."""

import difflib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hypotest.plan.paths import expand
from hypotest.plan.schema import Plan
from hypotest.registration.code import content_digest
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import PILOT, Workspace
from hypotest.spec.errors import InputError, blame

_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".ndjson")
_CLOCK_SKEW = 300
"""The seconds by which a file server's clock may lag."""


def refuse_pattern(written: str) -> None:
    """Refuse a pattern as the path of a table that does not exist.

    No file will ever have a pattern's name, so its results would look unseen.
    """
    if any(mark in written.replace("${", "") for mark in "*?{"):
        problem = f'"{written}" is a pattern, but a table is one file.'
        raise InputError(problem, "Join the files into one. Its header may be repeated.").at("table", "path")


def similar_tables(path: Path) -> list[Path]:
    """The files that a misspelled `path` may mean, the likeliest first."""
    with suppress(OSError):
        others = {file.name.casefold(): file for file in path.parent.iterdir() if file.suffix.lower() in _TABLES}
        return [others[name] for name in difflib.get_close_matches(path.name.casefold(), others, 5, cutoff=0.8)]
    return []


def absent_table(path: Path) -> str:
    text = f"The table {path} does not exist yet, so the plan's names and columns were not checked against it."
    for near in similar_tables(path)[:1]:
        text += f' If "{near.name}" is meant, correct the path: its results exist, and cannot be confirmatory.'
    return text


def predates(path: Path, lock: Lock) -> bool:
    """Whether a table that no run has read was written before a version that was locked in its absence."""
    blind = [version for version in lock.versions if version.table_absent]
    if not blind or lock.runs:
        return False
    is_older = path.stat().st_mtime < datetime.fromisoformat(blind[-1].time).timestamp() - _CLOCK_SKEW
    return is_older or bool(blind[-1].other_tables and content_digest(path) in blind[-1].other_tables)


def table_path(plan: Plan, folder: Path) -> Path:
    assert plan.table
    with blame("table", "path"):
        return expand(plan.table.path, folder)


def table_file(space: Workspace, plan: Plan) -> Path | None:
    """The table of a version of the plan, if it exists."""
    try:
        path = table_path(plan, space.path.parent)
    except InputError:  # an earlier version's path may use a variable that is no longer set
        return None
    return path if path.exists() else None


def refuse_as_input(space: Workspace, table: Path) -> None:
    if table.resolve() in {file.resolve() for folder in ("", PILOT) for file in space.outputs(folder)}:
        problem = f"the run writes {table} itself, and would replace this table."
        raise InputError(problem, "Keep the table elsewhere, or give another --out.").at("table", "path")
