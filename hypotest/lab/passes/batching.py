"""Split examples into batches that fit in the device's memory."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from hypotest.lab.data.splits import SplitView
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.network import Network
from hypotest.lab.passes.continuations import count_batch_tokens

T = TypeVar("T")


def map_in_batches(
    network: Network, positions: torch.Tensor, process_batch: Callable[[torch.Tensor], T], split_view: SplitView
) -> Iterator[tuple[torch.Tensor, T]]:
    """Yield each batch of the `positions` in `split_view`, with the result of `process_batch` on it.

    If memory runs out, the network's batch size is halved and the batch is retried. So use this only where an example's
    outputs do not depend on its batch. The batch sizes for training and for estimating statistics are set by the plan
    instead.

    If the examples are sequences, those at `positions` must all have the same length.
    """
    tokens_per_example = 1
    if network.input_format.is_ragged:  # The examples vary in length, so `batch_size` counts tokens, not examples.
        first_example = split_view.inputs(positions[:1])
        text_length = network.count_tokens(first_example) or 1
        # An example counts for more than its text's length if tokens, such as those of an answer, are appended to it.
        tokens_per_example = count_batch_tokens(network, split_view, text_length)
    start = 0
    while start < len(positions):
        batch = positions[start : start + max(1, network.batch_size // tokens_per_example)]
        try:
            result = process_batch(batch)
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            network.batch_size = len(batch) // 2 * tokens_per_example
        else:
            yield batch, result
            start += len(batch)
