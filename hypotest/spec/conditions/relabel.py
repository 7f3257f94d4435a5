"""Options of the `relabel` step, which changes the labels and keeps the images."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.base import Step
from hypotest.spec.options import option

_DESCRIPTIONS = {
    "random": "Each image gets a label drawn at random from all classes.",
    "next": "Each image gets the label of the class after its own, and the last class that of the first.",
}


@dataclass(frozen=True, kw_only=True)
class Relabel(Step):
    """Gives the images new labels, which later attacks, measures and training then use."""

    relabel: Literal["random", "next"] = option("Each image gets a class drawn at random, or the one after its own")

    yaml_key = "relabel"
    changes = "labels"

    @property
    def is_random(self) -> bool:
        return self.relabel == "random"

    def describe(self) -> str:
        return _DESCRIPTIONS[self.relabel]
