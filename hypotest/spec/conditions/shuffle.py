"""The shuffle, under which nothing but a leak can tell an image's label."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.kind import Step
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Shuffle(Step):
    """The labels stay where they are, and the images are dealt out among them at random."""

    shuffle: Literal["images"] = option("What is dealt out at random")

    key = "shuffle"
    changes = "images"
    shuffles = True

    def sentence(self) -> str:
        return "The labels stay in place, and the images are dealt out among them at random."
