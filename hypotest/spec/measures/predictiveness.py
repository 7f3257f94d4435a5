"""Options of gradient predictiveness (Santurkar et al., 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.formatting import format_count, format_number
from hypotest.spec.measures.base import TRAINING_STEP_COST, CostsByKey, Measure, ValueRange
from hypotest.spec.options import option

_QUANTITY_DESCRIPTIONS = {
    "gradient": "Euclidean distance between a batch’s gradients in the weights",
    "loss": "absolute difference between a batch’s losses",
    "direction": "cosine between a batch’s gradients in the weights",
}


@dataclass(frozen=True, kw_only=True)
class Predictiveness(Measure):
    """How much the weight gradient or the loss of a batch changes after one step of plain SGD."""

    measure: Literal["predictiveness"] = option("What is measured")
    split: str = option("The images that the batches are drawn from", "train", min_length=1)
    of: Literal["gradient", "loss", "direction"] = option(
        "The distance between the two gradients, that between the two losses, or the gradients' cosine", "gradient"
    )
    lr: float = option("The learning rate of the step", 0.1, gt=0)
    batch: int = option("Images a batch", 128, ge=2)
    batches: int = option("The most batches to take the mean over", 8, ge=1)

    is_mean_of_scores = False
    uses_whole_split = False
    uses_class_outputs = True
    ignores_temperature = True
    norm_statistics_used = "batch"

    @property
    def value_range(self) -> ValueRange | None:
        return (-1.0, 1.0) if self.of == "direction" else None

    def estimate_costs(self, sizes: Mapping[str, int], classes: int) -> CostsByKey:
        """Count forward passes of one image. The key is the measure itself, since no other measure shares them."""
        return {self: 2 * TRAINING_STEP_COST * min(sizes[self.split], self.batch * self.batches)}

    def describe(self) -> str:
        return (
            f"Gradient predictiveness: the {_QUANTITY_DESCRIPTIONS[self.of]} before and after a step of plain SGD at "
            f"{format_number(self.lr)}, with batch statistics. The mean over up to "
            f"{format_count(self.batches, 'batch', 'batches')} of {self.batch} {self.scored_images_phrase}."
        )
