"""Options of the relearning measure, which tests how quickly fine-tuning restores a network's accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.data import AUGMENTATIONS, Augment
from hypotest.spec.formatting import describe_split_images, format_number
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.measures.base import TRAINING_STEP_COST, CostsByKey, Measure
from hypotest.spec.options import option

MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class Relearning(Measure):
    """The mean accuracy (the area under the curve) while a copy of the network is fine-tuned on a few examples."""

    measure: Literal["relearning"] = option("The name of the measure")
    fit: str = option("The split from which the examples for fine-tuning are drawn", "train", min_length=1)
    images: int = option("The number of examples to draw. Together they form the batch of every step", 50, ge=2)
    steps: int = option("The number of SGD steps, with a momentum of 0.9", 50, ge=1)
    lr: float = option("The learning rate", 1e-4, gt=0)
    every: int = option(
        "The number of steps between two evaluations. The network is always evaluated at the start and at the end",
        1,
        ge=1,
    )
    norm_mode: Literal["train", "eval"] = option(
        "The mode of the normalisation layers during fine-tuning. In train mode they use batch statistics and update "
        "their running statistics",
        "train",
    )
    augment: Augment = option(
        "The augmentation during fine-tuning: random crops after padding by 4 pixels, random flips, or both", "none"
    )

    value_range = (0.0, 1.0)
    uses_class_outputs = True  # Output k of the network is taken as the score of class k.
    trains_network = True
    has_shared_random_draw = True  # One random choice, that of the examples for fine-tuning, affects all scores.
    ignores_temperature = True  # A condition that scales the logits by a temperature does not change the value.
    better_direction = 1  # Higher is better.

    @property
    def splits(self) -> tuple[str, ...]:
        return self.split, self.fit

    @property
    def evaluation_steps(self) -> tuple[int, ...]:
        """The numbers of SGD steps after which the copy is evaluated, including 0 and the last step."""
        return *range(0, self.steps, self.every), self.steps

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy in which both splits have their canonical names."""
        key_path = ("fit",)  # An unknown split is reported at this key of the plan.
        return replace(super().canonicalize(resolve_split), fit=resolve_split(self.fit, *key_path))

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        """Estimate the cost, where one unit is a forward pass of one example.

        Work that several measures list under the same key is counted once. This work is not shared with any other
        measure, so its key is the measure itself.
        """
        return {
            self: len(self.evaluation_steps) * split_sizes[self.split] + TRAINING_STEP_COST * self.steps * self.images
        }

    def describe(self) -> str:
        return (
            f"A copy of the network is fine-tuned on up to {self.images:,} {describe_split_images(self.fit)} for "
            f"{self.steps:,} steps at a learning rate of {format_number(self.lr)} (momentum {MOMENTUM}, "
            f"{AUGMENTATIONS[self.augment]}, normalisation layers in {self.norm_mode} mode). The value is its mean "
            f"accuracy on {self.scored_images_phrase} over those steps, computed from {len(self.evaluation_steps)} "
            "evaluations by the trapezoid rule."
        )
