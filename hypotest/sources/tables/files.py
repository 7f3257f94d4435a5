"""Find a table's files, and check whether its results existed before the plan was locked."""

import difflib
import itertools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from hypotest.plan import json_schema
from hypotest.plan.patterns import FileMatch, PathPattern
from hypotest.plan.predictions.mentions import make_name_matcher
from hypotest.plan.schema import Plan
from hypotest.registration.lock import Lock
from hypotest.registration.user_code import hash_file
from hypotest.registration.workspace import PILOT_FOLDER, Workspace
from hypotest.sources.tables.formats.file_names import is_event_file, settings_path
from hypotest.spec.errors import InputError, locate_errors_under
from hypotest.spec.notes import Note

TABLE_FILE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".parquet",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xlsx",
    ".xls",
    ".ods",
    ".eval",
    ".gz",
    ".npy",
)
_LOG_FILE_SUFFIXES = (".log", ".out")
_CLOCK_SKEW_SECONDS = 300
"""How far a file server's clock may lag behind this machine's clock."""
_MAX_SIMILAR_FILES = 200
_MAX_SCANNED_FILES = 10_000


def table_pattern(plan: Plan, folder: Path) -> PathPattern:
    """Return the pattern of the table's path. A relative path starts at `folder`."""
    assert plan.table
    with locate_errors_under("table", "path"):
        return PathPattern.parse(plan.table.path, folder)


def find_table_files(plan: Plan, folder: Path, workspace: Workspace | None = None) -> list[FileMatch]:
    """Return the table's files that currently exist.

    A pattern with wildcards skips plans, locks, the settings beside the results, and the study's own output.
    """
    pattern = table_pattern(plan, folder)
    with locate_errors_under("table", "path"):
        # If a path fits the pattern in several ways, the names that the plan mentions decide between them.
        matches = pattern.find_matches(is_mentioned_in_plan=make_name_matcher(plan))
    if not pattern.has_wildcards:
        return matches
    if plan.table and plan.table.beside:  # `beside` names a file of settings, relative to each result file's folder.
        settings_files = {settings_path(file.path, plan.table.beside) for file in matches}
        matches = [file for file in matches if file.path not in settings_files]
    base_folder = pattern.base_folder.resolve()
    outputs = [workspace.trials_folder.resolve(), workspace.analysis_folder.resolve()] if workspace else []
    output_prefixes = tuple(
        f"{output.relative_to(base_folder).as_posix()}/" for output in outputs if output.is_relative_to(base_folder)
    )
    return [
        file
        for file in matches
        if not file.relative_path.startswith(output_prefixes) and not _is_plan_or_lock_file(file.relative_path)
    ]


def find_files_for_version(workspace: Workspace, plan: Plan) -> list[FileMatch]:
    """Return the table's files for `plan`, which may be an earlier version. An invalid path raises no error.

    If the path's pattern is ambiguous, the result is one stand-in for the files, which only shows that they exist.
    """
    try:
        pattern = table_pattern(plan, workspace.path.parent)
    except InputError:  # An earlier version's path may use an environment variable that is no longer set.
        return []
    try:
        return find_table_files(plan, workspace.path.parent, workspace)
    except InputError:  # The pattern is ambiguous, but files do match it, so the table exists.
        return [FileMatch(pattern.path, relative_path=pattern.relative_pattern, captures={})]


def find_similar_tables(pattern: PathPattern) -> list[Path]:
    """Return the files that the author may have meant if the table's path is misspelled, most likely first.

    For a plain path, these are the files with a similar name. For a pattern with wildcards, they are the non-empty
    tables at the same depth, newest first.
    """
    if not pattern.has_wildcards:
        return _find_similar_names(pattern.path, _may_hold_results)
    base_folders = (
        [pattern.base_folder] if pattern.base_folder.is_dir() else _find_similar_names(pattern.base_folder, Path.is_dir)
    )
    # Replace every component of the pattern by "*", except for "**".
    any_name_pattern = re.sub(r"(?<![^/])(?!\*\*/)[^/]+", "*", pattern.relative_pattern)
    candidates = (
        base_folder / name
        for base_folder in base_folders
        for name in itertools.islice(PathPattern(base_folder, any_name_pattern).glob_names(), _MAX_SCANNED_FILES)
    )
    tables = [path for path in candidates if _may_hold_results(path) and not _is_plan_or_lock_file(path.name)]
    tables = [path for path in tables if path.stat().st_size]
    return sorted(tables, key=lambda path: -path.stat().st_mtime)[:_MAX_SIMILAR_FILES]


def missing_table_warning(pattern: PathPattern, similar: Sequence[Path]) -> Note:
    """Return the warning that the table does not exist yet, and suggest the first of the `similar` files."""
    text = f"The table {pattern.path} does not exist yet, so the plan's names and columns were not checked against it."
    if similar:
        name = similar[0] if pattern.has_wildcards else similar[0].name
        text += (
            f' If you meant "{name}", correct the path. '
            "Its results already exist, so hypotheses about them cannot be confirmatory."
        )
        return Note("similar_table_exists", text)
    return Note("table_not_yet_written", text)


def table_predates_lock(pattern: PathPattern, files: Sequence[FileMatch], lock: Lock) -> bool:
    """Return whether a file of the table is older than the lock, although no table was found at locking.

    That happens if the author keeps existing results elsewhere, locks the plan, and then moves them into place. The
    evidence is a modification time before the lock, or the same hash as a similarly named file that the lock recorded.
    A table with a plain path is checked only on the first run. A pattern may match new files on any run.
    """
    # These versions of the plan were locked while no table had yet been found at the plan's path.
    versions_before_table = [version for version in lock.versions if version.locked_before_table]
    if not versions_before_table or (lock.runs and not pattern.has_wildcards):
        return False
    locked_at = datetime.fromisoformat(versions_before_table[-1].time).timestamp()
    cutoff_time = locked_at - _CLOCK_SKEW_SECONDS
    similar_file_hashes = set(versions_before_table[-1].similar_table_digests)
    return any(
        file.path.stat().st_mtime < cutoff_time or (similar_file_hashes and hash_file(file.path) in similar_file_hashes)
        for file in files
    )


def reject_table_that_run_would_overwrite(workspace: Workspace, table: Path) -> None:
    """Raise an error if the table is one of the files that the study itself writes."""
    subfolders = ("", PILOT_FOLDER)  # A pilot writes into a subfolder, and the study itself does not.
    if table.resolve() in {file.resolve() for subfolder in subfolders for file in workspace.output_files(subfolder)}:
        problem = f'"hypotest run" writes its own output to {table}, and would overwrite the table.'
        remedy = "Move the table elsewhere, or choose another output folder with --out."
        raise InputError(problem, remedy, code="table_is_an_output").at("table", "path")


def _find_similar_names(path: Path, is_candidate: Callable[[Path], bool]) -> list[Path]:
    """Return up to five entries of the same folder whose names resemble the name of `path`."""
    with suppress(OSError):
        siblings = {sibling.name.casefold(): sibling for sibling in path.parent.iterdir() if is_candidate(sibling)}
        return [siblings[name] for name in difflib.get_close_matches(path.name.casefold(), siblings, n=5, cutoff=0.8)]
    return []


def _may_hold_results(path: Path) -> bool:
    """Return whether the file is named like a table, a text log or a TensorBoard event file."""
    return path.suffix.lower() in (*TABLE_FILE_SUFFIXES, *_LOG_FILE_SUFFIXES) or is_event_file(path.name)


def _is_plan_or_lock_file(name: str) -> bool:
    return name.endswith((json_schema.SCHEMA_FILE_NAME, ".yaml", ".yml", ".lock"))
