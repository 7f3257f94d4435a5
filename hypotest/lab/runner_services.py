"""The interface through which steps use other models, the store and input files.

The code that runs a study's trials, called the runner here, implements it.
"""

from collections.abc import Callable
from typing import Protocol

import torch

from hypotest.lab.data.dataset import Dataset, Split
from hypotest.lab.models.network import Network
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.corruption import Corruption

AttackResult = dict[str, torch.Tensor]
"""The result of attacking part of a split.

The key "images" holds the attacked images. The other keys, from `hypotest.spec.trial_diagnostics`, hold counts such as
the number of images on which the attack succeeded.
"""


class RunnerServices(Protocol):
    """What some steps need from the runner, beyond the model that they are applied to."""

    def load_network(self, source: str) -> Network:
        """Return the network of the source model with this name, for the current seed."""

    def load_or_compute(
        self, steps: tuple[Step, ...], split: str, part: range, compute: Callable[[], AttackResult], /
    ) -> AttackResult:
        """Return the result of applying the steps to part of a split, from the store if it is already there.

        Otherwise `compute` is called, and its result is stored. `part` is a range of positions in the split. The stored
        result is shared between models, so it must not depend on the network that is being measured.
        """

    def load_corrupted_split(self, step: Corruption, data: Dataset) -> Split:
        """Return the images in the step's file of corrupted data, in the order of the dataset's test images."""
