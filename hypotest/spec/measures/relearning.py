"""Options of the relearning measure, which tests how quickly fine-tuning restores a network's accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.data import AUGMENTATIONS, Augment
from hypotest.spec.kinds import Meaning
from hypotest.spec.measures.kind import TRAINING_COST, Costs, Measure
from hypotest.spec.options import option
from hypotest.spec.wording import images_of, plain

MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class Relearning(Measure):
    """The mean accuracy (the area under the curve) while a copy of the network is fine-tuned on a few images."""

    measure: Literal["relearning"] = option("What is measured")
    fit: str = option("The split from which those images are drawn", "train", min_length=1)
    images: int = option("How many are drawn; they are the batch of every step", 50, ge=2)
    steps: int = option("Steps of SGD with a momentum of 0.9", 50, ge=1)
    lr: float = option("Their learning rate", 1e-4, gt=0)
    every: int = option("The steps between two scorings; the start and the end are always scored", 1, ge=1)
    norm_mode: Literal["train", "eval"] = option(
        "Whether the steps use batch statistics and update the running ones", "train"
    )
    augment: Augment = option("Random crops after padding by 4, and flips, in each step", "none")

    span = (0.0, 1.0)
    scores_head = True
    trains = True
    is_drawn_once = True
    ignores_temperature = True
    better = 1

    @property
    def splits(self) -> tuple[str, ...]:
        return self.split, self.fit

    @property
    def scorings(self) -> tuple[int, ...]:
        """The step counts at which the copy is evaluated, including 0 and the last step."""
        return *range(0, self.steps, self.every), self.steps

    def spelled(self, resolve_split: Meaning) -> Self:
        return replace(super().spelled(resolve_split), fit=resolve_split(self.fit, "fit"))

    def work(self, sizes: Mapping[str, int], classes: int) -> Costs:
        return {self: len(self.scorings) * sizes[self.split] + TRAINING_COST * self.steps * self.images}

    def sentence(self) -> str:
        return (
            f"A copy is fine-tuned on up to {self.images:,} {images_of(self.fit)} for {self.steps:,} steps at "
            f"{plain(self.lr)} (momentum {MOMENTUM}, {AUGMENTATIONS[self.augment]}, norm layers in {self.norm_mode} "
            f"mode). The value is its mean accuracy on {self.scored_images} over those steps, by the trapezoid rule "
            f"on {len(self.scorings)} scorings."
        )
