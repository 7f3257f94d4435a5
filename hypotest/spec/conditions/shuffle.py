"""Options of the `shuffle` step, a control for label leaks.

A condition that depends on the true label, such as a swap to the statistics of the image's class, can leak that label
into the network's features. After shuffling, an image says nothing about its label, so any accuracy above chance must
come from such a leak.
"""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.base import Step
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Shuffle(Step):
    """Randomly permutes the examples while the labels stay in place. This is a control for label leaks."""

    shuffle: Literal["images"] = option("What is permuted. The value is images for any type of example")

    selector_key = "shuffle"  # The key with which a plan writes this step.
    modified_part = "inputs"  # The step changes the network's inputs, and leaves the network itself as it is.

    def describe(self) -> str:
        return "The images are randomly permuted, while the labels stay in place."
