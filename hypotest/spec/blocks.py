"""Assign the examples of a data set to blocks and batches.

A trial stores one sum of scores per block instead of one score per example. The analysis can then resample examples at
a small, fixed cost in storage.

NumPy is imported inside the functions, because `hypotest --help` loads this module for its constants.
"""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

DEFAULT_BLOCK_COUNT = 100
TABLE_BLOCK_COUNT = 10_000
"""The number of blocks for a table of results.

If a table has at most this many examples, each example is its own block, so their names and order have no effect.
"""


@functools.lru_cache(maxsize=8)
def example_block_indices(example_count: int, block_count: int = DEFAULT_BLOCK_COUNT) -> "NDArray[np.int64]":
    """Return the block index of each example, given the number of examples.

    The assignment is shuffled because data files are often sorted by class. It uses `RandomState`, whose random stream
    NumPy keeps the same in every release.
    """
    import numpy as np

    return np.random.RandomState(0).permutation(example_count).astype(np.int64) % block_count


def example_batch_indices(example_count: int, batch_size: int) -> "NDArray[np.int64]":
    """Return the batch index of each example, using the same fixed shuffle as for blocks.

    If the last batch would hold a single example, that example joins the previous batch. If one batch size divides
    another, each larger batch is made of whole smaller batches. For example, a batch of 64 is two of the batches of 32.
    """
    import numpy as np

    positions: NDArray[np.int64] = np.random.RandomState(0).permutation(example_count).astype(np.int64)
    # The example that is shuffled to the end joins the one before it, so that it never forms a batch of its own.
    second_last = np.int64(example_count - 2)
    return np.minimum(positions, second_last) // batch_size
