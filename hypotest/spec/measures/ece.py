"""Options of the expected calibration error, as defined by Guo et al. (2017)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.formatting import format_count
from hypotest.spec.measures.base import Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Ece(Measure):
    """The expected calibration error of the predicted class, with confidence bins of equal width."""

    measure: Literal["ece"] = option("The name of the measure")
    bins: int = option("The number of confidence bins", 15, ge=1, le=1000)

    value_range = (0.0, 1.0)
    is_mean_of_scores = False
    is_random = False  # For a fixed network, the value does not depend on the seed.
    uses_class_outputs = True  # Output k must be the logit of class k.
    reads_outputs = True  # The value is computed from an ordinary forward pass over the split.
    uses_choices = True  # If a language model's data has `choices`, the probabilities are taken among those.
    recorded_breakdown = "bins"  # The bins are recorded too, for a reliability diagram.

    def describe(self) -> str:
        return (
            f"The expected calibration error on {self.scored_images_phrase}: the gap between the mean top probability "
            f"and the accuracy in each of {format_count(self.bins, 'bin')} of equal width, weighted by the number of "
            "images in the bin."
        )

    def describe_for_prompts(self, has_choices: bool) -> str:
        outcomes = "among the choices" if has_choices else "of the next token"
        return f"{self.describe()} The probabilities are those {outcomes}."
