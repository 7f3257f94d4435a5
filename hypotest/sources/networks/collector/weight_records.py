"""Describe weights that come from the user's code, so that a worker process can check that it has the same ones."""

from pathlib import Path
from typing import NamedTuple


class InitialWeights(NamedTuple):
    """A hash and a numerical summary of the initial weights of a user-defined network.

    The user's code may load those weights from a file that the lock does not track, so the worker that trains the
    network checks that it gets the same ones.
    """

    digest: str
    """The exact hash of the weights."""
    fingerprint: tuple[float, ...]
    """A number that summarises each tensor, to be compared with a tolerance.

    The hash is too strict for that check, because two processors can round the same random weights differently.
    """


class CommandCheckpoint(NamedTuple):
    """A checkpoint that a user's command has written.

    Attributes:
        path: The checkpoint's path.
        digest: The hash of its weights.
        legacy_key_parts: If the command was locked before format 3, the extra values that store keys included at
            that time. They are still added, so that the stored work is found. Otherwise None.
    """

    path: Path
    digest: str
    legacy_key_parts: dict[str, str] | None = None

    def __repr__(self) -> str:
        # This text is hashed into the name by which a queued Slurm job is found again. It must not change, so it keeps
        # the former names of this class and its last field.
        return f"Made(path={self.path!r}, digest={self.digest!r}, earlier_key={self.legacy_key_parts!r})"
