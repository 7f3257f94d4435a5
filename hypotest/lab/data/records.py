"""Examples that are mappings of tensors, such as tokenised texts.

A split holds only their numbers, so they are selected, shuffled and batched as images are. Examples are measured among
others of the very same shapes, so nothing is padded, and padding cannot change a result.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Row = dict[str, NDArray[Any]]
MASK, TOKENS = "attention_mask", "input_ids"


class Records:
    pad = 0
    """The token with which batches of training are padded."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._places: list[tuple[str, int]] = []
        self._shapes: dict[tuple[tuple[int, ...], ...], int] = {}
        self._groups: list[int] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, rows: Iterable[Row], places: Iterable[tuple[str, int]]) -> NDArray[np.int64]:
        """Take examples in, each with its file and row, and return their numbers."""
        start = len(self)
        for row, place in zip(rows, places, strict=False):
            self._rows.append(row)
            self._places.append(place)
            self._groups.append(self._shapes.setdefault(tuple(part.shape for part in row.values()), len(self._shapes)))
        return np.arange(start, len(self))

    @property
    def is_ragged(self) -> bool:
        """Whether they are sequences of tokens, whose lengths may differ."""
        return len(self._shapes) > 1 or TOKENS in self._rows[0]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self._rows[0])

    @property
    def can_pad(self) -> bool:
        return MASK in self._rows[0]

    def place(self, number: int) -> str:
        return "{}, row {}".format(*self._places[number])

    def lengths(self, numbers: torch.Tensor) -> torch.Tensor:
        """The number of tokens of each, on the CPU."""
        return torch.tensor([_length(self._rows[number]) for number in numbers.tolist()])

    def alike(self, numbers: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The positions among `numbers` of each set of examples that have the same shapes."""
        groups = torch.tensor([self._groups[number] for number in numbers.tolist()])
        sizes = groups.unique(return_counts=True)[1].tolist()
        return tuple(groups.argsort(stable=True).to(numbers.device).split(sizes))

    def batch(self, numbers: torch.Tensor, longest: bool = False) -> dict[str, torch.Tensor]:
        """The examples as one mapping, on the numbers' device. Where they differ, each is padded at its end.

        With `longest`, all are padded as far as the longest example of the data.
        """
        rows, batch = [self._rows[number] for number in numbers.tolist()], {}
        for position, key in enumerate(rows[0]):
            parts = [row[key] for row in rows]
            shapes = [own[position] for own in self._shapes] if longest else [part.shape for part in parts]
            whole = np.full(
                (len(rows), *map(max, zip(*shapes, strict=True))), self.pad * (key == TOKENS), parts[0].dtype
            )
            for index, part in enumerate(parts):
                whole[index : index + 1][(slice(None), *(slice(size) for size in part.shape))] = part
            batch[key] = torch.from_numpy(whole).to(numbers.device)
        return batch

    def content(self, number: int) -> bytes:
        parts = self._rows[number].items()
        return b"".join(f"{key}:{part.dtype}:{part.shape};".encode() + part.tobytes() for key, part in parts)

    def table_digest(self) -> str:
        """The digest of what came with the examples, and is no part of them."""
        return ""

    def digest(self, numbers: Sequence[int]) -> str:
        digest = hashlib.sha256()
        for number in numbers:
            digest.update(self.content(number))
        return digest.hexdigest()


def unpadded(row: Row) -> Row:
    """The example without the tokens that its attention mask hides."""
    if (mask := row.get(MASK)) is None or mask.ndim != 1:
        return row
    return {key: part[mask != 0] if part.shape[:1] == mask.shape else part for key, part in row.items()}


def _length(row: Row) -> int:
    return len(row[TOKENS]) if TOKENS in row else max(len(part) if part.ndim else 1 for part in row.values())
