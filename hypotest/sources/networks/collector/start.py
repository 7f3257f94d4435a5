"""The weights that a user's code gives a network, as another process must find them again."""

from pathlib import Path
from typing import NamedTuple


class Start(NamedTuple):
    """The initial weights of a user's network, which may come from a file that the lock knows nothing of."""

    digest: str
    sketch: tuple[float, ...]
    """A number for each tensor that rounding hardly moves. Another processor may round the same draws differently."""


class Made(NamedTuple):
    """The checkpoint that a command wrote, and the digest of its weights."""

    path: Path
    digest: str
    earlier_key: dict[str, str] | None = None
    """What an earlier format put into the keys of this network's stored work, if the command was locked in one."""
