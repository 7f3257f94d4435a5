"""The data types with which a lock describes the inputs of runs, and changes to those inputs.

An input is anything outside the plan that a run depends on, such as a file, an environment variable or a package.
`hypotest.runner.inputs` observes the inputs.

A user's table of results is described by a `TableInventory`, a summary that the lock records each time that a run reads
the table.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from hypotest.spec.formatting import format_count
from hypotest.spec.options import stored_as

InputKind = Literal[
    "file",
    "dotenv",  # A file of environment variables. Its hash leaves out the values of credentials.
    "files",  # Many files under one folder. The lock has one hash for all of them, and the store lists them.
    "variable",
    "location",  # An environment variable that holds a path. The path may change, but the files under it may not.
    "program",  # A program that was found on PATH.
    "package",
    "listing",  # The names that match a pattern such as data/*.csv.
    "absence",  # A file that was looked for and not found.
    "output",  # A file that another run wrote.
    "imports",  # A Python file together with the files that it imports. Only locks before format 3 use this.
]

MISSING, UNSET = "missing", "unset"
"""Placeholders for the hash of a missing file, program or package, and for the hash of an unset variable."""
DROPPED = ""
"""The placeholder hash of something that is no longer an input, such as a file that the runs write themselves.

A lock is append-only, so an input is removed from it by recording the input again with this hash.
"""
SOURCE_SUFFIXES = (
    *(".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".m", ".pl", ".rb", ".ps1", ".bat"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go", ".java", ".scala", ".pyx"),
)

SeedsByModelAndCondition = dict[str, dict[str, tuple[int, ...]]]
TrialDigest = tuple[str, str, str, int, str]
"""A trial's model, condition, measure and seed, followed by a hash.

The first eight hexadecimal digits are a hash of the trial's value. Any further ones are a hash of its per-example
scores.
"""


class InputKey(NamedTuple):
    """The identity of an input.

    A file's name is its path. Where possible, the path is relative to the plan's folder, or starts with `~` or with an
    environment variable, as in `${DATA}/train.csv`.
    """

    kind: InputKind
    name: str
    installed_in: str = ""
    """Where a package is installed, since runs may use several Python environments.

    It is empty if the package belongs to the default `python` on a command's PATH, or if the input is not a package.
    """

    @property
    def label(self) -> str:
        """A description of the input for messages."""
        wording = {
            "variable": "the environment variable {}",
            "location": "the environment variable {}",
            "program": "the program {}",
            "package": "the package {}",
            "listing": "the list of files {}",
            "files": "files under {}",
            "imports": "{}, or a file that it imports",
        }
        return wording.get(self.kind, "{}").format(self.name)

    @property
    def is_source_code(self) -> bool:
        """Whether the input is a file of source code."""
        return self.kind == "file" and self.name.lower().endswith(SOURCE_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class LockedInput:
    """One input with its hash, and the revisions to which that hash applies.

    A *revision* labels one state of all the inputs of a command or of a Python file. A new revision starts when an
    amendment changes an input, so that the runs must be repeated. A trial of an old revision does not count as a trial
    of the new one.
    """

    kind: InputKind
    name: str
    installed_in: str = field(default="", metadata=stored_as("origin"))
    """Where a package is installed, as in `InputKey`."""
    digest: str
    """A package's version. For any other input, a hash that is salted with the lock's salt."""
    revisions: tuple[str, ...]
    affects_results: bool = field(default=True, metadata=stored_as("has_results"))
    """Whether the input was used by a run whose results the author could have seen."""

    @property
    def key(self) -> InputKey:
        return InputKey(self.kind, self.name, self.installed_in)


@dataclass(frozen=True, kw_only=True)
class InputChange:
    """An input that has changed, with its old and new hash."""

    kind: InputKind
    name: str
    before: str
    after: str

    @property
    def label(self) -> str:
        return InputKey(self.kind, self.name).label


@dataclass(frozen=True, kw_only=True)
class KeptRuns:
    """An amendment's decision to keep finished runs although their inputs have changed."""

    n_kept: int = field(metadata=stored_as("kept"))
    """The number of finished runs that were kept."""
    n_replayed: int = field(metadata=stored_as("replayed"))
    """The number of runs that were repeated as a check and gave equal values. It is 0 if --no-replay skipped that."""
    hypotheses_with_old_and_new_runs: tuple[str, ...] = field(default=(), metadata=stored_as("mixed"))
    """The hypotheses that use both new runs and runs that were kept without a replay. They become exploratory."""

    def __str__(self) -> str:
        summary = f"Kept {format_count(self.n_kept, 'finished run')} from before the change"
        if not self.n_replayed:
            return f"{summary}, without a replay." if self.n_kept else "No finished run is affected."
        return f"{summary}: a replay of {self.n_replayed:,} gave equal values."


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    """One of the author's source files whose hash is in the lock."""

    path: str
    digest: str
    attachment: str | None = None
    """The file's name among the PDF's attachments, or None if it is not attached."""
    imported_by: str | None = field(default=None, metadata=stored_as("part_of"))
    """The Python file that imports this file, if the lock has a single hash for both (before format 3)."""


def salt_digest(digest: str, salt: str) -> str:
    """Return a hash in the salted form that a lock stores. Placeholders are returned unchanged.

    Without the salt, nobody can recover a short file or value by hashing guesses.
    """
    if digest in (MISSING, UNSET, DROPPED):
        return digest
    return hashlib.sha256(f"{salt}{digest}".encode()).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class TableInventory:
    """The contents of a table of results, in summary.

    Attributes:
        seeds: The seeds of each model.
        conditions: The conditions of each model.
        measure_ranges: The lowest and highest possible value of each measure, or None if they are unknown.
        binary_measures: The measures that score each example as right or wrong.
        unpaired_seeds: The seeds of each model and condition, if the runs are not paired by seed. A run that is not
            in the table yet is listed with a negative number as a placeholder for its seed.
        digest: The hash of all trials that were taken from the table.
        trial_digests: The `TrialDigest` of each trial that has a value. With these, a later run can tell a value that
            was replaced from one that was missing before.
    """

    seeds: dict[str, tuple[int, ...]]
    conditions: dict[str, tuple[str, ...]]
    measure_ranges: dict[str, tuple[float, float] | None] = field(metadata=stored_as("spans"))
    binary_measures: tuple[str, ...] = field(default=(), metadata=stored_as("binary"))
    unpaired_seeds: SeedsByModelAndCondition = field(default_factory=dict, metadata=stored_as("runs"))
    digest: str = ""
    trial_digests: tuple[TrialDigest, ...] = field(default=(), metadata=stored_as("marks"))


def hash_trials(
    trials: Iterable[Mapping[str, Any]], score_digests: Mapping[tuple[str, str, str, int], str] | None = None
) -> tuple[TrialDigest, ...]:
    """Return a `TrialDigest` for each trial with a finite value, in sorted order.

    Args:
        trials: Rows with the columns model, condition, measure, seed and value.
        score_digests: The hash of each trial's per-example scores, if the table has them.
    """
    values = {(row["model"], row["condition"], row["measure"], row["seed"]): row["value"] for row in trials}
    finite = (trial for trial, value in values.items() if value is not None and math.isfinite(value))
    score_digests = score_digests or {}
    return tuple(sorted((*trial, _hash_trial_value(values[trial]) + score_digests.get(trial, "")) for trial in finite))


def _hash_trial_value(value: float) -> str:
    # Round to twelve significant digits, since the last bits of a mean of repeated rows can depend on the rows' order.
    # Adding 0.0 turns -0.0 into 0.0.
    return hashlib.sha256(f"{value + 0.0:.12g}".encode()).hexdigest()[:8]
