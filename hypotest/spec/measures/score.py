"""Options of the basic measures: accuracy, confidence, negative log-likelihood and log probability."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hypotest.spec.measures.kind import Measure, Span
from hypotest.spec.options import option

_DESCRIPTION_TEMPLATES = {
    "accuracy": "The share of {} whose largest output is their label’s.",
    "confidence": "The mean probability that the network gives the true class, over {}.",
    "nll": "The mean of minus the natural logarithm of the true class’s probability, over {}.",
    "log_probability": "The mean natural logarithm of the probability of the right answer, over {}.",
}


@dataclass(frozen=True, kw_only=True)
class Score(Measure):
    """The mean of a per-example score that is computed from the example's outputs and its label."""

    measure: Literal["accuracy", "confidence", "nll", "log_probability"] = option("What is measured")

    meanings: ClassVar = {
        "accuracy": "The share of images whose largest output is their label's.",
        "confidence": "The true class's mean probability.",
        "nll": "The mean of minus the natural logarithm of the true class's probability.",
        "log_probability": "The mean natural logarithm of the right answer's probability, which is minus nll.",
    }
    is_random = False
    scores_head = True
    reads_outputs = True
    scores_rows = True

    @property
    def has_chance_level(self) -> bool:
        return self.measure in ("accuracy", "confidence")

    @property
    def is_binary(self) -> bool:
        return self.measure == "accuracy"

    @property
    def span(self) -> Span | None:
        return (0.0, 1.0) if self.has_chance_level else None

    @property
    def better(self) -> int:
        return -1 if self.measure == "nll" else 1

    @property
    def reads_probabilities(self) -> bool:
        return self.measure != "accuracy"

    @property
    def ignores_temperature(self) -> bool:
        return self.measure == "accuracy"

    def sentence(self) -> str:
        return _DESCRIPTION_TEMPLATES[self.measure].format(self.scored_images)
