"""How a lock describes the inputs of runs, and the changes to them. `runner.inputs` observes them."""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hypotest.spec.wording import counted

InputKind = Literal[
    "file",
    "dotenv",  # A file of environment variables. Its digest leaves out the values of credentials.
    "files",  # Many files under one folder. The lock has one digest for them, and the store has the list.
    "variable",
    "location",  # A variable that holds a path. The files under that path count, and not the path itself.
    "program",  # A program that was found on PATH.
    "package",
    "listing",  # The names that match a pattern such as data/*.csv.
    "absence",  # A file that was looked for and not found.
    "output",  # A file that another run wrote.
    "imports",  # A Python file together with those that it imports, as locks before format 3 hold it.
]

MISSING, UNSET = "missing", "unset"
"""These stand in for the digest of a file, program or package that is not there, and of a variable that is not set."""
DROPPED = ""
"""This digest marks something that is no longer an input, such as a file that the runs write themselves."""
SOURCE_SUFFIXES = (
    *(".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".ts", ".lua", ".m", ".pl", ".rb", ".ps1", ".bat"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".rs", ".go", ".java", ".scala", ".pyx"),
)


class InputKey(NamedTuple):
    """What identifies an input. A file's name is its path from the plan's folder, from `~` or from a `${VARIABLE}`."""

    kind: InputKind
    name: str
    origin: str = ""
    """Where a package is looked up. It is empty for the packages of the `python` that commands find."""

    @property
    def label(self) -> str:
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
        return self.kind == "file" and self.name.lower().endswith(SOURCE_SUFFIXES)


@dataclass(frozen=True, kw_only=True)
class Input:
    """One input, as the lock holds it for some revisions.

    A *revision* names one state of the inputs of a command or of a Python file. It lasts until an amendment has the
    runs made again, so two trials are the same only if their revisions are.
    """

    kind: InputKind
    name: str
    origin: str = ""
    digest: str
    """A package's version, or else a digest that is salted with the lock's salt."""
    revisions: tuple[str, ...]
    has_results: bool = True
    """Whether a run used it whose results the author could have seen."""

    @property
    def key(self) -> InputKey:
        return InputKey(self.kind, self.name, self.origin)


@dataclass(frozen=True, kw_only=True)
class InputChange:
    """An input whose digest was `before` and is `after`."""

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
    replayed: int
    """The number of runs that were repeated and gave equal values. It is 0 under --no-replay."""
    mixed: tuple[str, ...] = ()
    """The hypotheses that kept some runs without a replay and still needed others, which makes them exploratory."""

    def __str__(self) -> str:
        kept = f"Kept {counted(self.kept, 'finished run')} from before the change"
        if not self.replayed:
            return f"{kept}, without a replay." if self.kept else "No finished run is affected."
        return f"{kept}: a replay of {self.replayed:,} gave equal values."


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    """A source file of the author's that the lock holds."""

    path: str
    digest: str
    attachment: str | None = None
    """Its name in the PDF, unless it was left out."""
    part_of: str | None = None
    """The file that the plan names, if the lock has one digest for that and this."""


def salted(digest: str, salt: str) -> str:
    """Return the digest as a lock holds it. Without the salt, nobody can test a guess at a short file or value."""
    if digest in (MISSING, UNSET, DROPPED):
        return digest
    return hashlib.sha256(f"{salt}{digest}".encode()).hexdigest()[:32]
