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
    is_mean_of_scores = False
    is_random = False
    treats_outputs_as_logits = True
    stores_sample_limits = True  # A few long texts can outweigh the rest, so their effective number is stored.

    def describe(self) -> str:
        return (
            f"The exponential of the mean loss per token, over all tokens of {self.scored_images_phrase} except the "
            "first of each."
        )
