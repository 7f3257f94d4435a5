"""The initial weights of a user's network, as another process must find them again."""

from typing import NamedTuple


class Start(NamedTuple):
    """The initial weights of a user's network, which may come from a file that the lock knows nothing of."""

    digest: str
    sketch: tuple[float, ...]
    """A number for each tensor that rounding hardly moves. Another processor may round the same draws differently."""
