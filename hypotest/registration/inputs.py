"""The data types with which a lock describes the inputs of runs, and changes to those inputs.

An input is anything outside the plan that a run depends on, such as a file, an environment variable or a package.
`hypotest.runner.inputs` observes the inputs.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hypotest.spec.formatting import format_count

InputKind = Literal[
    "file",
    "dotenv",  # A file of environment variables. Its hash leaves out the values of credentials.
    "files",  # Many files under one folder. The lock has one hash for all of them, and the store lists them.
    "variable",
    "location",  # A variable that holds a path. The files under that path are compared, but not the path.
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
"""The placeholder hash of something that is no longer an input, such as a file that the runs write themselves."""
SOURCE_SUFFIXES = (
    *(".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".m", ".pl", ".rb", ".ps1", ".bat"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go", ".java", ".scala", ".pyx"),
)


class InputKey(NamedTuple):
    """The identity of an input. A file's name is its path relative to the plan's folder, `~` or a `${VARIABLE}`."""

    kind: InputKind
    name: str
    origin: str = ""
    """Where a package is looked up. It is empty for the packages of the `python` that commands find."""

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
    def is_source(self) -> bool:
        """Whether the input is a file of source code."""
        return self.kind == "file" and self.name.lower().endswith(SOURCE_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class LockedInput:
    """One input with its hash, and the revisions to which that hash applies.

    A *revision* identifies one state of all the inputs of a command or of a Python file. A new revision starts when an
    amendment requires the runs to be made again. Two trials count as the same only if their revisions are equal.
    """

    kind: InputKind
    name: str
    origin: str = ""
    digest: str
    """A package's version. For any other input, a hash that is salted with the lock's salt."""
    revisions: tuple[str, ...]
    has_results: bool = True
    """Whether the input was used by a run whose results the author could have seen."""

    @property
    def key(self) -> InputKey:
        return InputKey(self.kind, self.name, self.origin)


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

    kept: int
    """The number of finished runs that were kept."""
    replayed: int
    """The number of runs that were repeated as a check and gave equal values. It is 0 if --no-replay skipped that."""
    mixed: tuple[str, ...] = ()
    """The hypotheses that combine new runs with runs that were kept without being repeated. They are exploratory."""

    def __str__(self) -> str:
        summary = f"Kept {format_count(self.kept, 'finished run')} from before the change"
        if not self.replayed:
            return f"{summary}, without a replay." if self.kept else "No finished run is affected."
        return f"{summary}: a replay of {self.replayed:,} gave equal values."


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    """One of the author's source files whose hash is in the lock."""

    path: str
    digest: str
    attachment: str | None = None
    """The file's name among the PDF's attachments, or None if it is not attached."""
    part_of: str | None = None
    """The Python file that imports this file, if the lock has a single hash for both (before format 3)."""


def salt_digest(digest: str, salt: str) -> str:
    """Return a hash in the salted form that a lock stores. Placeholders are returned unchanged.

    Without the salt, nobody can recover a short file or value by hashing guesses.
    """
    if digest in (MISSING, UNSET, DROPPED):
        return digest
    return hashlib.sha256(f"{salt}{digest}".encode()).hexdigest()[:32]
