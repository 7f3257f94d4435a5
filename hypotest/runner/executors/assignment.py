"""What another process needs to know to run a study's jobs. Reading one imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.lock import Inputs, Version


class Task(NamedTuple):
    """One network, with those that are derived from it."""

    model: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}, seed {self.seed}"


class Start(NamedTuple):
    """The initial weights of a user's network, which may come from a file that the lock knows nothing of."""

    digest: str
    sketch: tuple[float, ...]
    """A number for each tensor that rounding hardly moves. Another processor may round the same draws differently."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    version: Version
    """The plan as it was locked. The file is not read again, so it may be edited while jobs wait."""
    hash: str
    """Of that version's entry in the lock."""
    folder: Path
    """The plan's."""
    store: Path
    inputs: dict[str, Inputs]
    starts: dict[str, Start]
    reads: dict[str, str]
    """The digests of the files that the code is known to read, by their paths from `folder`."""
    device: str
    threads: int
