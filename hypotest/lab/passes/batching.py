"""Cutting images into batches that fit the device's memory."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from hypotest.lab.data.splits import View
from hypotest.lab.memory import is_out_of_memory
from hypotest.lab.models.network import Network

T = TypeVar("T")


def in_batches(
    network: Network, index: torch.Tensor, work: Callable[[torch.Tensor], T], images: View
) -> Iterator[tuple[torch.Tensor, T]]:
    """Each batch of the positions `index` in `images`, with what `work` makes of it.

    When memory runs out, the network's batch is halved. So this is for passes in which an image's outputs depend on
    that image alone: the batches of training and of an estimator are part of the plan. Sequences must have one length.
    """
    start, tokens = 0, network.length(images.pixels(index[:1])) or 1 if network.feeding.is_ragged else 1
    while start < len(index):
        batch = index[start : start + max(1, network.batch // tokens)]
        try:
            result = work(batch)
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            network.batch = len(batch) // 2 * tokens
        else:
            yield batch, result
            start += len(batch)
