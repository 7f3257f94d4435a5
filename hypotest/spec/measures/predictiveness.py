"""Options of gradient predictiveness (Santurkar et al., 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.formatting import format_count, format_number
from hypotest.spec.measures.base import TRAINING_STEP_COST, CostsByKey, Measure, ValueRange
from hypotest.spec.options import option

_QUANTITY_DESCRIPTIONS = {
    "gradient": "Euclidean distance between a batch’s weight gradients",
    "loss": "absolute difference between a batch’s losses",
    "direction": "cosine between a batch’s weight gradients",
}


@dataclass(frozen=True, kw_only=True)
class Predictiveness(Measure):
    """Gradient predictiveness: how much a batch's weight gradient or loss changes after one step of plain SGD."""

    measure: Literal["predictiveness"] = option("The name of the measure")
    split: str = option("The split from which the batches are drawn", "train", min_length=1)
    of: Literal["gradient", "loss", "direction"] = option(
        "What is compared before and after the step: the Euclidean distance between the gradients (gradient), the "
        "absolute difference between the losses (loss), or the cosine between the gradients (direction)",
        "gradient",
    )
    lr: float = option("The learning rate of the step", 0.1, gt=0)
    batch: int = option("The batch size", 128, ge=2)
    batches: int = option("The largest number of batches to average over", 8, ge=1)

    is_mean_of_scores = False  # The value is computed from whole batches, so single examples have no scores.
    uses_whole_split = False  # At most `batches` batches are drawn from the split.
    uses_class_outputs = True  # Output k of the network is taken as the score of class k.
    ignores_temperature = True  # A step that divides the outputs by a temperature does not change the value.
    norm_statistics_used = "batch"  # Norm layers use each batch's own statistics, as in training.

    @property
    def value_range(self) -> ValueRange | None:
        return (-1.0, 1.0) if self.of == "direction" else None

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        """Estimate the cost, where one unit is a forward pass on one example.

        Measures that share work list it under the same key. This measure shares none, so it uses itself as the key.
        """
        return {self: 2 * TRAINING_STEP_COST * min(split_sizes[self.split], self.batch * self.batches)}

    def describe(self) -> str:
        return (
            f"Gradient predictiveness: the {_QUANTITY_DESCRIPTIONS[self.of]} before and after a step of plain SGD at "
            f"a learning rate of {format_number(self.lr)}, using batch statistics. It is averaged over up to "
            f"{format_count(self.batches, 'batch', 'batches')} of {self.batch} {self.scored_images_phrase}."
        )
