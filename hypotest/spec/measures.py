"""Options of a measure: one number from one network under one condition."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import Options, option


@dataclass(frozen=True, kw_only=True)
class Measure(Options):
    measure: Literal["accuracy"] = option("The share of images whose largest output is their label's")
    split: Literal["test", "train"] = option("The images that are scored", "test")

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest value that the measure can take."""
        return 0.0, 1.0


BUILT_IN = {"accuracy": Measure(measure="accuracy")}
