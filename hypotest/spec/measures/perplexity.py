"""Options of a language model's perplexity."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.base import Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Perplexity(Measure):
    """A language model's perplexity: exp of the mean loss over all predicted tokens of the texts. It needs no label."""

    measure: Literal["perplexity"] = option("The name of the measure")

    better_direction = -1  # Lower is better.
    is_mean_of_scores = False  # The value is not the mean of one score for each text.
    is_random = False  # For a fixed network, the value does not depend on the seed.
    treats_outputs_as_logits = True  # The value depends on the outputs' sizes, and not only on their ranking.
    # "Sample limits" are numbers that are stored with the value and say how much evidence the test examples hold. Here
    # that is the effective sample size, which is small if a few long texts outweigh the rest. The analysis uses it to
    # estimate the uncertainty from the choice of test examples.
    stores_sample_limits = True

    def describe(self) -> str:
        return (
            f"The exponential of the mean loss per token, over all tokens of {self.scored_images_phrase} except the "
            "first of each."
        )
