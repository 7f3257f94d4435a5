"""Options of the basic measures: accuracy, confidence, negative log-likelihood and log probability."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hypotest.spec.errors import InputError
from hypotest.spec.measures.base import Measure, ValueRange
from hypotest.spec.options import option

# These are for the report, where {} becomes `scored_images_phrase`, such as "test images". For other data, the report
# then replaces "image" by a word such as "prompt".
_DESCRIPTION_TEMPLATES = {
    "accuracy": "The fraction of {} for which the true class has the largest output.",
    "confidence": "The mean probability that the network gives the true class, over {}.",
    "nll": "The mean negative log-likelihood of the true class, in nats, over {}.",
    "log_probability": "The mean natural logarithm of the probability of the correct answer, over {}.",
}
# These are for a language model that answers prompts, either freely or (below) by picking one of several choices.
_ANSWER_TEMPLATES = {
    "accuracy": "The fraction of {} for which greedy decoding gives the correct answer.",
    "confidence": "The mean probability of the correct answer, over {}.",
    "nll": "The negative log-likelihood of the correct answer in nats, summed over its tokens and averaged over {}.",
    "log_probability": "The log-probability of the correct answer, summed over its tokens and averaged over {}.",
}
_CHOICE_TEMPLATES = _ANSWER_TEMPLATES | {
    "accuracy": "The fraction of {} for which the correct answer has the largest total log-probability of the choices.",
    "confidence": "The correct answer’s share of the total probability of the choices, averaged over {}.",
}


@dataclass(frozen=True, kw_only=True)
class OutputScore(Measure):
    """The mean of a per-example score that is computed from the example's outputs and its label."""

    measure: Literal["accuracy", "confidence", "nll", "log_probability"] = option("The name of the measure")

    # These are for the reference documentation.
    descriptions_by_name: ClassVar = {
        "accuracy": "The fraction of examples for which the true class has the largest output.",
        "confidence": "The mean probability that the network gives the true class.",
        "nll": "The mean negative log-likelihood of the true class, in nats.",
        "log_probability": (
            "The mean natural logarithm of the probability of the correct answer. It is the negative of nll."
        ),
    }
    is_random = False  # The value for a given network does not depend on the seed.
    uses_class_outputs = True  # Output k of the network is taken as the score of class k.
    reads_outputs = True  # The measure needs the network's ordinary outputs on its split.
    scores_examples_independently = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measure == "log_probability" and self.task_scale == "log":
            raise InputError(
                '"task_scale: log" needs positive values, but log_probability is negative.',
                'Write "task_scale: none", or take the logarithm of the measure nll.',
                code="log_of_negative_measure",
                where=("task_scale",),
            )

    @property
    def has_chance_level(self) -> bool:
        """Whether guessing would score one divided by the number of classes."""
        return self.measure in ("accuracy", "confidence")

    @property
    def uses_choices(self) -> bool:
        """Whether the measure is taken among the `choices` of a language model's data, if the data has any."""
        return self.measure in ("accuracy", "confidence")

    @property
    def is_binary(self) -> bool:
        return self.measure == "accuracy"

    @property
    def value_range(self) -> ValueRange | None:
        return (0.0, 1.0) if self.measure in ("accuracy", "confidence") else None

    @property
    def better_direction(self) -> int:
        """1 if higher values are better, and -1 if lower values are."""
        return -1 if self.measure == "nll" else 1

    @property
    def treats_outputs_as_logits(self) -> bool:
        return self.measure != "accuracy"

    @property
    def ignores_temperature(self) -> bool:
        """Whether dividing the logits by a temperature leaves the value unchanged."""
        return self.measure == "accuracy"

    def describe(self) -> str:
        return _DESCRIPTION_TEMPLATES[self.measure].format(self.scored_images_phrase)

    def describe_for_prompts(self, has_choices: bool) -> str:
        templates = _CHOICE_TEMPLATES if has_choices else _ANSWER_TEMPLATES
        return templates[self.measure].format(self.scored_images_phrase)
