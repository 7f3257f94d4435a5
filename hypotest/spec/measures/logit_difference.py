"""Options of the logit difference, as used by Wang et al. (2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.formatting import InlineText, code_span
from hypotest.spec.measures.base import Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class LogitDifference(Measure):
    """The logit of the correct answer minus the logit of a wrong answer, averaged over the examples."""

    measure: Literal["logit_difference"] = option("The name of the measure")
    against: int | str | None = option(
        "The wrong answer: the data column that holds it, or the number of one class. By default it is the other "
        "class with the largest logit, or the most probable other choice",
        None,
    )

    is_random = False  # For a given network, the value does not depend on the seed.
    uses_class_outputs = True  # Output k of the network is taken to be the logit of class k.
    reads_outputs = True  # The measure needs the network's outputs on its split.
    scores_examples_independently = True  # An example's score depends on its own outputs alone.
    better_direction = 1  # Higher is better.

    @property
    def uses_choices(self) -> bool:
        """Whether the wrong answer is taken from the `choices` of a language model's data, if the data has any."""
        return self.against is None

    def describe(self) -> InlineText:
        wrong_logit: InlineText = "the largest other logit" if self.against is None else f"that of class {self.against}"
        if isinstance(self.against, str):
            wrong_logit = ["that of the answer in the column ", code_span(self.against)]
        return ["The logit of the correct answer minus ", wrong_logit, f", averaged over {self.scored_images_phrase}."]

    def describe_for_prompts(self, has_choices: bool) -> InlineText:
        """Describe the measure for a language model, whose answers may have several tokens."""
        wrong_answer: InlineText = "the most probable other " + ("choice" if has_choices else "token")
        if isinstance(self.against, str):
            wrong_answer = ["the answer in the column ", code_span(self.against)]
        elif self.against is not None:
            wrong_answer = f"token {self.against}"
        # `scored_images_phrase` is, for example, "test images". The report later replaces "image" by "prompt".
        ending = f", averaged over {self.scored_images_phrase}. For single tokens, this is the difference of logits."
        return ["The log-probability of the correct answer minus that of ", wrong_answer, ending]
