"""Examples that are dicts of tensors, such as tokenised texts.

A split holds only the ids of such records, so they can be selected, shuffled and batched like images. For measuring,
records are batched only with others of exactly the same shapes, so padding cannot affect a result.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Record = dict[str, NDArray[Any]]
"""One example: its arrays, by the name of the network's argument."""

MASK_KEY = "attention_mask"
TOKENS_KEY = "input_ids"


class TensorRecords:
    """A growing list of examples that are dicts of arrays. A record's id is its position in the list."""

    pad_token_id = 0
    """The token with which training batches are padded."""
    lacks_answers = False
    """Whether the records are plain texts for a language model, with no answers. Their labels are then placeholders."""

    def __init__(self) -> None:
        self._records: list[Record] = []
        self._locations: list[tuple[str, int]] = []
        # Records whose arrays have the same shapes form a group. Groups are numbered from 0.
        self._group_by_shapes: dict[tuple[tuple[int, ...], ...], int] = {}
        self._group_by_record_id: list[int] = []

    def __len__(self) -> int:
        return len(self._records)

    def add(self, rows: Iterable[Record], locations: Iterable[tuple[str, int]]) -> NDArray[np.int64]:
        """Append records, each with the file and row that it comes from, and return their ids."""
        start = len(self)
        for row, location in zip(rows, locations, strict=False):
            self._records.append(row)
            self._locations.append(location)
            shapes = tuple(array.shape for array in row.values())
            self._group_by_record_id.append(self._group_by_shapes.setdefault(shapes, len(self._group_by_shapes)))
        return np.arange(start, len(self))

    @property
    def is_ragged(self) -> bool:
        """Whether the records differ in shape, or are token sequences, which count as ragged even at equal lengths."""
        return len(self._group_by_shapes) > 1 or TOKENS_KEY in self._records[0]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self._records[0])

    @property
    def can_pad(self) -> bool:
        """Whether the records have an attention mask, which lets a network ignore padding."""
        return MASK_KEY in self._records[0]

    def get_location(self, record_id: int) -> str:
        """Return the file and row of a record, for error messages."""
        file, row = self._locations[record_id]
        return f"{file}, row {row}"

    def lengths(self, record_ids: torch.Tensor) -> torch.Tensor:
        """Return the number of tokens in each record, as a tensor on the CPU."""
        return torch.tensor([_get_length(self._records[record_id]) for record_id in record_ids.tolist()])

    def group_by_shape(self, record_ids: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Group records that have the same shapes, and return each group's positions in `record_ids`."""
        groups = torch.tensor([self._group_by_record_id[record_id] for record_id in record_ids.tolist()])
        _, group_sizes = groups.unique(return_counts=True)
        positions_by_group = groups.argsort(stable=True).to(record_ids.device)
        return tuple(positions_by_group.split(group_sizes.tolist()))

    def collate(self, record_ids: torch.Tensor, pad_to_max_length: bool = False) -> dict[str, torch.Tensor]:
        """Stack records into one dict of tensors on the device of `record_ids`, padding shorter records at the end.

        By default, records are padded to the longest in the batch. With `pad_to_max_length`, they are padded to the
        longest in the whole data set.
        """
        rows = [self._records[record_id] for record_id in record_ids.tolist()]
        batch = {}
        for position, key in enumerate(rows[0]):
            arrays = [row[key] for row in rows]
            if pad_to_max_length:
                shapes = [group_shapes[position] for group_shapes in self._group_by_shapes]
            else:
                shapes = [array.shape for array in arrays]
            padded_shape = [max(sizes) for sizes in zip(*shapes, strict=True)]
            fill_value = self.pad_token_id if key == TOKENS_KEY else 0
            padded = np.full((len(rows), *padded_shape), fill_value, arrays[0].dtype)
            for index, array in enumerate(arrays):
                region = (slice(index, index + 1), *(slice(size) for size in array.shape))
                padded[region] = array
            batch[key] = torch.from_numpy(padded).to(record_ids.device)
        return batch

    def to_bytes(self, record_id: int) -> bytes:
        """Serialise a record, including its keys, types and shapes, for hashing and comparison."""
        items = self._records[record_id].items()
        return b"".join(f"{key}:{array.dtype}:{array.shape};".encode() + array.tobytes() for key, array in items)

    def get_identifying_bytes(self, record_id: int) -> bytes:
        """Return bytes that are equal for two examples if one is a duplicate of the other."""
        return self.to_bytes(record_id)

    def hash_text_table(self) -> str:
        """Return a hash of the table of texts that the records were tokenised from, or "" if there is no such table.

        Only the subclasses for texts have one.
        """
        return ""

    def hash_records(self, record_ids: Sequence[int]) -> str:
        """Return a hash of the given records."""
        digest = hashlib.sha256()
        for record_id in record_ids:
            digest.update(self.to_bytes(record_id))
        return digest.hexdigest()


def append_tokens(batch: dict[str, torch.Tensor], tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    """Return the batch with each text followed by its row of `tokens`. The batch must have no padding.

    The other tensors, such as the attention mask, repeat their last value.
    """
    return {
        key: torch.cat([values, tokens if key == TOKENS_KEY else values[:, -1:].expand_as(tokens)], 1)
        for key, values in batch.items()
    }


def strip_padding(row: Record) -> Record:
    """Return the record without the tokens that its attention mask hides."""
    mask = row.get(MASK_KEY)
    if mask is None or mask.ndim != 1:
        return row
    return {key: array[mask != 0] if array.shape[:1] == mask.shape else array for key, array in row.items()}


def _get_length(row: Record) -> int:
    """Return the number of tokens or, for a record without tokens, the length of its longest array."""
    if TOKENS_KEY in row:
        return len(row[TOKENS_KEY])
    return max(len(array) if array.ndim else 1 for array in row.values())
