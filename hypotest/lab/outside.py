"""What some conditions need from beyond their subject. The runner provides it."""

from collections.abc import Callable
from typing import Protocol

import torch

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.models.network import Network
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.conditions.kind import Step

Made = dict[str, torch.Tensor]
"""Some images of a split as an attack left them, under "images", and its counts."""


class Outside(Protocol):
    def network(self, source: str) -> Network:
        """The network of that model, for the subject's seed."""

    def kept(self, listed: tuple[Step, ...], split: str, part: range, make: Callable[[], Made]) -> Made:
        """What these steps make of a part of the split, whatever network it is for. It is made only once."""

    def corrupted(self, step: Corruption, data: Dataset) -> Split:
        """The images of the step's file, in the order of the data's test images."""
