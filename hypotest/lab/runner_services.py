"""The interface through which steps use other models, the store and input files. The runner implements it."""

from collections.abc import Callable
from typing import Protocol

import torch

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.models.network import Network
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.corruption import Corruption

AttackResult = dict[str, torch.Tensor]
"""The attacked images of part of a split, under the key "images", with the attack's diagnostic counts."""


class RunnerServices(Protocol):
    """What some steps need from the runner, beyond the model that they are applied to."""

    def load_network(self, source: str) -> Network:
        """Return the network of the model named `source`, for the current seed."""

    def load_or_compute(
        self, steps: tuple[Step, ...], split: str, part: range, compute: Callable[[], AttackResult], /
    ) -> AttackResult:
        """Return the result of applying the steps to part of a split.

        The result must not depend on the network being measured. `compute` is called only if it is not yet stored.
        """

    def load_corrupted_split(self, step: Corruption, data: Dataset) -> Split:
        """Return the images in the step's file of corrupted data, in the order of the dataset's test images."""
