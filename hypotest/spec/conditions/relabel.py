"""Other labels for the same images."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.kind import Step
from hypotest.spec.options import option

_RELABELS = {
    "random": "Each image gets a label drawn at random from all classes.",
    "next": "Each image gets the label of the class after its own, and the last class that of the first.",
}


@dataclass(frozen=True, kw_only=True)
class Relabel(Step):
    """The images stay, and get other labels: those that later attacks aim at, and that measures and training use."""

    relabel: Literal["random", "next"] = option("Each image gets a class drawn at random, or the one after its own")

    key = "relabel"
    changes = "labels"

    @property
    def is_random(self) -> bool:
        return self.relabel == "random"

    def sentence(self) -> str:
        return _RELABELS[self.relabel]
