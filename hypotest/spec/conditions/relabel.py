"""Options of the `relabel` step, which changes the labels and keeps the images."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.base import Step
from hypotest.spec.options import option

_DESCRIPTIONS = {
    "random": "Each image gets a label drawn at random from all classes.",
    "next": "Each image is labelled with the class after its own. Those of the last class are labelled with the first.",
}


@dataclass(frozen=True, kw_only=True)
class Relabel(Step):
    """Gives the examples new labels, which later attacks, measures and training then use."""

    relabel: Literal["random", "next"] = option(
        "The new label of each example: a class drawn at random (random), or the class after its own (next)"
    )

    selector_key = "relabel"  # The YAML key with which a plan writes this kind of step.
    modified_part = "labels"  # Other kinds of step modify, for example, the "inputs" or the "network".

    @property
    def is_random(self) -> bool:
        return self.relabel == "random"

    def describe(self) -> str:
        return _DESCRIPTIONS[self.relabel]
