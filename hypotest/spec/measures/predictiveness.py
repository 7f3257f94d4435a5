"""Options of gradient predictiveness (Santurkar et al., 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.kind import TRAINING_COST, Costs, Measure, Span
from hypotest.spec.options import option
from hypotest.spec.wording import counted, plain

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

    is_mean = False
    scores_split = False
    scores_head = True
    ignores_temperature = True
    statistics = "batch"

    @property
    def span(self) -> Span | None:
        return (-1.0, 1.0) if self.of == "direction" else None

    def work(self, sizes: Mapping[str, int], classes: int) -> Costs:
        return {self: 2 * TRAINING_COST * min(sizes[self.split], self.batch * self.batches)}

    def sentence(self) -> str:
        return (
            f"Gradient predictiveness: the {_QUANTITY_DESCRIPTIONS[self.of]} before and after a step of plain SGD at "
            f"{plain(self.lr)}, with batch statistics. The mean over up to "
            f"{counted(self.batches, 'batch', 'batches')} of {self.batch} {self.scored_images}."
        )
