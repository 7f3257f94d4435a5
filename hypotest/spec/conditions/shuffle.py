"""Options of the `shuffle` step, a control for label leaks.

After shuffling, an image says nothing about its label, so any accuracy above chance must come from a leak.
"""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.base import Step
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Shuffle(Step):
    """Randomly permutes the images while the labels stay in place."""

    shuffle: Literal["images"] = option("What is dealt out at random")

    yaml_key = "shuffle"
    changes = "images"

    def describe(self) -> str:
        return "The labels stay in place, and the images are dealt out among them at random."
