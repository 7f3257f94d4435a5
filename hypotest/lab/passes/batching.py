"""Cutting images into batches that fit the device's memory."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.network import Network

T = TypeVar("T")


def in_batches(
    network: Network, index: torch.Tensor, work: Callable[[torch.Tensor], T]
) -> Iterator[tuple[torch.Tensor, T]]:
    """Each batch of `index`, with what `work` makes of it. When memory runs out, the network's batch is halved.

    This is for passes in which an image's outputs depend on that image alone. The batches of training and of an
    estimator are part of the plan, and are never made smaller.
    """
    start = 0
    while start < len(index):
        batch = index[start : start + network.batch]
        try:
            result = work(batch)
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            network.batch = len(batch) // 2
        else:
            yield batch, result
            start += len(batch)
