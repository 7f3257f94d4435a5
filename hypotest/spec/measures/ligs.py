"""Options of local input gradient similarity, or LIGS (Benz et al., 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.attack import Attack, NormBall
from hypotest.spec.formatting import format_number
from hypotest.spec.measures.base import CostsByKey, Measure
from hypotest.spec.options import option

_PERTURBATION_PHRASES = {
    "gaussian": "with Gaussian noise of standard deviation {noise}, unclipped",
    "uniform": "with uniform noise of at most {noise}, unclipped",
    "fgsm": "after FGSM with an L∞ radius of {noise}",
    "pgd": "after {steps} steps of PGD with an L∞ radius of {noise}",
}


@dataclass(frozen=True, kw_only=True)
class Ligs(Measure):
    """Local input gradient similarity: the cosine between the loss gradients at an image and at a perturbed copy."""

    measure: Literal["ligs"] = option("The name of the measure")
    perturbation: Literal["gaussian", "uniform", "fgsm", "pgd"] = option(
        "How the copy of the image is perturbed", "gaussian"
    )
    noise: float = option(
        "The size of the perturbation: the standard deviation for gaussian, and otherwise the largest change of a "
        "pixel",
        0.01,
        gt=0,
        le=1,
    )

    value_range = (-1.0, 1.0)
    uses_class_outputs = True  # Output k of the network is taken as the score of class k.
    uses_input_gradient = True
    can_be_scored_in_parts = True  # An image's score does not depend on the other images of the split.

    @property
    def attack(self) -> Attack | None:
        """The attack that makes the perturbed image, or None if the perturbation is random noise."""
        if self.perturbation == "fgsm" or self.perturbation == "pgd":
            # Keep the image of the attack's last step.
            return Attack(attack=self.perturbation, ball=NormBall(linf=self.noise), keep="last")
        return None

    @property
    def cost_per_example(self) -> int:
        """The cost of scoring one image, in forward passes."""
        # Each of the two gradients takes a forward and a backward pass.
        return 4 + (self.attack.cost_per_example if self.attack else 0)

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        """Estimate the cost, where one unit is a forward pass on one example.

        Measures that share work list it under the same key. This measure shares none, so it uses itself as the key.
        """
        return {self: self.cost_per_example * split_sizes[self.split]}

    def describe(self) -> str:
        perturbation = _PERTURBATION_PHRASES[self.perturbation].format(
            noise=format_number(self.noise, digits=4), steps=self.attack.steps if self.attack else None
        )
        return (
            f"Local input gradient similarity (LIGS), averaged over {self.scored_images_phrase}: the cosine between "
            f"the input gradients of the cross-entropy at the image and at the same image {perturbation}."
        )
