"""The blocks into which a data set's examples are dealt, so that a few sums can stand for all their scores."""

import functools

import numpy as np
from numpy.typing import NDArray

BLOCKS = 100
TABLE_BLOCKS = 10_000
"""Up to this number, each example of a table is a block of its own, so their names and order have no effect."""


@functools.lru_cache(8)
def blocks_of(examples: int, blocks: int = BLOCKS) -> NDArray[np.int64]:
    """The block of each of so many examples. The order is NumPy's frozen stream, as files are often sorted by class."""
    return np.random.RandomState(0).permutation(examples).astype(np.int64) % blocks


def batches_of(examples: int, size: int) -> NDArray[np.int64]:
    """The batch of each of so many examples, in the same frozen order. A last one alone joins the batch before it.

    So a batch of any size is made of whole batches of each size that divides it.
    """
    places: NDArray[np.int64] = np.random.RandomState(0).permutation(examples).astype(np.int64)
    return np.minimum(places, np.int64(examples - 2)) // size
