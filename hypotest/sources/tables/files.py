"""A table's files, and what they and those beside them tell about whether its results were unseen."""

import difflib
import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hypotest.plan import json_schema
from hypotest.plan.patterns import Match, PathPattern
from hypotest.plan.predictions.mentions import writes
from hypotest.plan.schema import Plan
from hypotest.registration.code import content_digest
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import PILOT, Workspace
from hypotest.spec.errors import InputError, blame

TABLES = (".csv", ".tsv", ".txt", ".parquet", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods", ".eval", ".gz")
_CLOCK_SKEW = 300
"""The seconds by which a file server's clock may lag."""
_MOST_SIMILAR = 200


def table_pattern(plan: Plan, folder: Path) -> PathPattern:
    assert plan.table
    with blame("table", "path"):
        return PathPattern.of(plan.table.path, folder)


def table_files(plan: Plan, folder: Path, space: Workspace | None = None) -> list[Match]:
    """The files that the table has by now. A pattern passes over plans, locks, and what the study writes itself."""
    pattern = table_pattern(plan, folder)
    with blame("table", "path"):
        found = pattern.matches(writes(plan))
    if not pattern.is_wild:
        return found
    root = pattern.root.resolve()
    outputs = [own.resolve() for own in (space.trials, space.analysis)] if space else []
    inside = tuple(f"{own.relative_to(root).as_posix()}/" for own in outputs if own.is_relative_to(root))
    return [file for file in found if not file.name.startswith(inside) and not _is_of_a_plan(file.name)]


def files_of(space: Workspace, plan: Plan) -> list[Match]:
    """The files of a version of the plan."""
    try:
        pattern = table_pattern(plan, space.path.parent)
    except InputError:  # an earlier version's path may use a variable that is no longer set
        return []
    try:
        return table_files(plan, space.path.parent, space)
    except InputError:  # files match, though not in one way
        return [Match(pattern.path, pattern.tail, {})]


def similar_tables(pattern: PathPattern) -> list[Path]:
    """The files that a misspelled path may mean, the likeliest first. For a pattern, those as deep as its own."""
    if pattern.is_wild:
        roots = [pattern.root] if pattern.root.is_dir() else _near(pattern.root, lambda path: path.is_dir())
        loose = re.sub(r"(?<![^/])(?!\*\*/)[^/]+", "*", pattern.tail)
        found = (root / name for root in roots for name in itertools.islice(PathPattern(root, loose).names(), 10_000))
        tables = [path for path in found if path.suffix.lower() in TABLES and not _is_of_a_plan(path.name)]
        tables = [path for path in tables if path.stat().st_size]
        return sorted(tables, key=lambda path: -path.stat().st_mtime)[:_MOST_SIMILAR]
    return _near(pattern.path, lambda path: path.suffix.lower() in TABLES)


def absent_table(pattern: PathPattern, similar: Sequence[Path]) -> str:
    text = f"The table {pattern.path} does not exist yet, so the plan's names and columns were not checked against it."
    for near in similar[:1]:
        name = near if pattern.is_wild else near.name
        text += f' If "{name}" is meant, correct the path: its results exist, and cannot be confirmatory.'
    return text


def predates(pattern: PathPattern, files: Sequence[Match], lock: Lock) -> bool:
    """Whether a file that no run may have read was written before a version that was locked in the table's absence."""
    blind = [version for version in lock.versions if version.table_absent]
    if not blind or (lock.runs and not pattern.is_wild):
        return False
    locked, known = datetime.fromisoformat(blind[-1].time).timestamp() - _CLOCK_SKEW, set(blind[-1].other_tables)
    return any(file.path.stat().st_mtime < locked or (known and content_digest(file.path) in known) for file in files)


def refuse_as_input(space: Workspace, table: Path) -> None:
    if table.resolve() in {file.resolve() for folder in ("", PILOT) for file in space.outputs(folder)}:
        problem = f"the run writes {table} itself, and would replace this table."
        raise InputError(problem, "Keep the table elsewhere, or give another --out.").at("table", "path")


def _near(path: Path, fits: Callable[[Path], bool]) -> list[Path]:
    with suppress(OSError):
        others = {other.name.casefold(): other for other in path.parent.iterdir() if fits(other)}
        return [others[name] for name in difflib.get_close_matches(path.name.casefold(), others, 5, cutoff=0.8)]
    return []


def _is_of_a_plan(name: str) -> bool:
    return name.endswith((json_schema.FILE, ".yaml", ".yml", ".lock"))
