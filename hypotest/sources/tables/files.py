"""Find a table's files, and check whether its results existed before the plan was locked."""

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
_CLOCK_SKEW_SECONDS = 300
"""How far a file server's clock may lag behind this machine's clock."""
_MAX_SIMILAR_FILES = 200


def table_pattern(plan: Plan, folder: Path) -> PathPattern:
    """Return the pattern of the table's path. A relative path starts at `folder`."""
    assert plan.table
    with blame("table", "path"):
        return PathPattern.of(plan.table.path, folder)


def table_files(plan: Plan, folder: Path, space: Workspace | None = None) -> list[Match]:
    """Return the table's files that currently exist.

    A pattern with wildcards skips plans, locks and the study's own output.
    """
    pattern = table_pattern(plan, folder)
    with blame("table", "path"):
        matches = pattern.matches(writes(plan))
    if not pattern.is_wild:
        return matches
    root = pattern.root.resolve()
    outputs = [space.trials.resolve(), space.analysis.resolve()] if space else []
    excluded = tuple(f"{output.relative_to(root).as_posix()}/" for output in outputs if output.is_relative_to(root))
    return [file for file in matches if not file.name.startswith(excluded) and not _is_plan_or_lock_file(file.name)]


def files_of(space: Workspace, plan: Plan) -> list[Match]:
    """Return the table's files for any version of the plan, without raising an error for an invalid path."""
    try:
        pattern = table_pattern(plan, space.path.parent)
    except InputError:  # An earlier version's path may use an environment variable that is no longer set.
        return []
    try:
        return table_files(plan, space.path.parent, space)
    except InputError:  # The pattern is ambiguous, but files do match it, so the table exists.
        return [Match(pattern.path, pattern.tail, {})]


def similar_tables(pattern: PathPattern) -> list[Path]:
    """Return the files that the author may have meant if the table's path is misspelled, most likely first.

    For a plain path, these are the files with a similar name. For a pattern with wildcards, they are the non-empty
    tables at the same depth, newest first.
    """
    if not pattern.is_wild:
        return _find_similar_names(pattern.path, lambda path: path.suffix.lower() in TABLES)
    roots = [pattern.root] if pattern.root.is_dir() else _find_similar_names(pattern.root, Path.is_dir)
    # Replace every component of the pattern by "*", except for "**".
    any_name_pattern = re.sub(r"(?<![^/])(?!\*\*/)[^/]+", "*", pattern.tail)
    candidates = (
        root / name for root in roots for name in itertools.islice(PathPattern(root, any_name_pattern).names(), 10_000)
    )
    tables = [path for path in candidates if path.suffix.lower() in TABLES and not _is_plan_or_lock_file(path.name)]
    tables = [path for path in tables if path.stat().st_size]
    return sorted(tables, key=lambda path: -path.stat().st_mtime)[:_MAX_SIMILAR_FILES]


def absent_table(pattern: PathPattern, similar: Sequence[Path]) -> str:
    """Return the warning that the table does not exist yet, and suggest the first of the `similar` files."""
    text = f"The table {pattern.path} does not exist yet, so the plan's names and columns were not checked against it."
    if similar:
        name = similar[0] if pattern.is_wild else similar[0].name
        text += f' If "{name}" is meant, correct the path: its results exist, and cannot be confirmatory.'
    return text


def predates(pattern: PathPattern, files: Sequence[Match], lock: Lock) -> bool:
    """Return whether a file of the table already existed, elsewhere, when the plan was locked without a table.

    The evidence is a modification time before the lock, or the same hash as a similar file that the lock recorded.
    A table with a plain path is checked only on the first run. A pattern may match new files on any run.
    """
    blind_versions = [version for version in lock.versions if version.table_absent]
    if not blind_versions or (lock.runs and not pattern.is_wild):
        return False
    locked_at = datetime.fromisoformat(blind_versions[-1].time).timestamp() - _CLOCK_SKEW_SECONDS
    recorded_hashes = set(blind_versions[-1].other_tables)
    return any(
        file.path.stat().st_mtime < locked_at or (recorded_hashes and content_digest(file.path) in recorded_hashes)
        for file in files
    )


def refuse_as_input(space: Workspace, table: Path) -> None:
    """Raise an error if the table is one of the files that the study itself writes."""
    if table.resolve() in {file.resolve() for folder in ("", PILOT) for file in space.outputs(folder)}:
        problem = f"the run writes {table} itself, and would replace this table."
        raise InputError(problem, "Keep the table elsewhere, or give another --out.").at("table", "path")


def _find_similar_names(path: Path, is_candidate: Callable[[Path], bool]) -> list[Path]:
    """Return up to five entries of the same folder whose names resemble the name of `path`."""
    with suppress(OSError):
        siblings = {sibling.name.casefold(): sibling for sibling in path.parent.iterdir() if is_candidate(sibling)}
        return [siblings[name] for name in difflib.get_close_matches(path.name.casefold(), siblings, 5, cutoff=0.8)]
    return []


def _is_plan_or_lock_file(name: str) -> bool:
    return name.endswith((json_schema.FILE, ".yaml", ".yml", ".lock"))
