"""Options of the linear probe, a classifier that is fitted on a network's penultimate features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.formatting import describe_split_images
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.measures.base import CostsByKey, Measure, ProbeFit
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class LinearProbe(Measure):
    """The accuracy of a linear classifier on the penultimate features. It is fitted again under each condition."""

    measure: Literal["probe"] = option("The name of the measure")
    fit: str = option("The split on which the classifier is fitted", "train", min_length=1)
    per_class: int | None = option(
        "The largest number of examples of each class to fit on. By default all are used", None, ge=1
    )
    classifier: Literal["logistic", "nearest_centre"] = option(
        "The classifier: logistic regression (logistic), or the class with the nearest mean features (nearest_centre)",
        "logistic",
    )

    value_range = (0.0, 1.0)
    has_chance_level = True  # Guessing would score one divided by the number of classes.
    is_binary = True  # Each example scores either 0 or 1.
    ignores_temperature = True  # Temperature scaling of the logits does not change the value.
    reads_features = True

    @property
    def splits(self) -> tuple[str, ...]:
        return self.split, self.fit

    @property
    def has_shared_random_draw(self) -> bool:  # type: ignore[override]
        """Whether one random choice affects all scores. With `per_class`, the examples to fit on are such a choice."""
        return bool(self.per_class)

    @property
    def probe_fit(self) -> ProbeFit:
        """Which classifier is fitted, and on which examples. The check for label leaks reads this."""
        return ProbeFit(self.fit, self.per_class, self.classifier)

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with canonical split names. "fit" is the key that an error about that split points to."""
        return replace(super().canonicalize(resolve_split), fit=resolve_split(self.fit, "fit"))

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        """Estimate the cost, where one unit is a forward pass on one example.

        Measures that share work list it under the same key. This measure shares none, so it uses itself as the key.
        """
        fit_size = min(split_sizes[self.fit], (self.per_class or split_sizes[self.fit]) * class_count)
        return {self: split_sizes[self.split] + fit_size}

    def describe(self) -> str:
        limit = f" (at most {self.per_class:,} per class)" if self.per_class else ""
        classifier = "a logistic regression (L2 penalty, C = 1) on the standardised"
        if self.classifier == "nearest_centre":
            classifier = "a nearest-class-centre classifier (Euclidean distance) on the"
        return (
            f"The accuracy on {self.scored_images_phrase} of {classifier} "
            f"penultimate features, fitted under each condition on {describe_split_images(self.fit)}{limit}."
        )
