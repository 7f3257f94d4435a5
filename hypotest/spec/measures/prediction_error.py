"""Options of the measures for a regression: the mean squared error and the mean absolute error."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hypotest.spec.measures.base import Measure
from hypotest.spec.options import option

_ERROR_NAMES = {"mse": "mean squared error", "mae": "mean absolute error"}


@dataclass(frozen=True, kw_only=True)
class PredictionError(Measure):
    """The mean error of a regression. If an example has several targets, its score is the mean over them."""

    measure: Literal["mse", "mae"] = option("The name of the measure")
    target: int | None = option(
        "Score only the target at this position, counted from 0. By default all targets count equally", None, ge=0
    )

    descriptions_by_name: ClassVar = {
        measure: f'The {name} of a regression, for data with "targets: numbers".'
        for measure, name in _ERROR_NAMES.items()
    }
    target_types = ("numbers",)
    better_direction = -1  # Lower values are better.
    is_random = False  # For a fixed network, the value does not depend on the seed.
    reads_outputs = True  # It is computed from the network's ordinary outputs on its split.
    scores_examples_independently = True  # An example's score depends only on that example's outputs.

    def describe(self) -> str:
        predictions = "the predictions" if self.target is None else f"the predictions of target {self.target}"
        return f"The {_ERROR_NAMES[self.measure]} of {predictions}, over {self.scored_images_phrase}."
