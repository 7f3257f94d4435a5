"""Options of the measures that give every class the same weight: macro-F1 and the area under the ROC curve."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hypotest.spec.measures.base import Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class ClassMetric(Measure):
    """A metric that is computed for each class against the rest, and then averaged over the classes."""

    measure: Literal["macro_f1", "auroc"] = option("The name of the measure")

    descriptions_by_name: ClassVar = {
        "macro_f1": "The F1 score of each class in the split, averaged over those classes.",
        "auroc": "The area under the ROC curve of each class in the split against the rest, averaged over the classes.",
    }
    value_range = (0.0, 1.0)
    better_direction = 1  # Higher is better.
    is_mean_of_scores = False
    is_random = False  # For a given network, the value does not depend on the seed.
    uses_class_outputs = True  # Output k of the network is taken to be the score of class k.
    reads_outputs = True  # The measure needs the network's outputs on its split.
    # The value is uncertain if a class has few examples, however large the split is. Each trial therefore stores the
    # size of its rarest class for the analysis, as part of a `hypotest.metrics.SampleLimits`.
    stores_sample_limits = True

    @property
    def treats_outputs_as_logits(self) -> bool:
        return self.measure == "auroc"

    @property
    def ignores_temperature(self) -> bool:
        # With more than two classes, a temperature can change the order of two examples' probabilities.
        return self.measure == "macro_f1"

    def describe(self) -> str:
        if self.measure == "macro_f1":
            return f"The F1 score of each class on {self.scored_images_phrase}, averaged over their classes."
        return (
            f"The area under the ROC curve on {self.scored_images_phrase}, for telling each class from the rest by its "
            "probability, averaged over their classes."
        )
