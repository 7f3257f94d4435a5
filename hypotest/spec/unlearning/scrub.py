"""Options of the SCRUB unlearning method (Kurmanji et al., 2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.options import option
from hypotest.spec.unlearning.base import SgdMethod


@dataclass(frozen=True, kw_only=True)
class Scrub(SgdMethod):
    """Alternates gradient ascent on the forget set with distillation from the original network on the retain set."""

    method: Literal["scrub"] = option("The name of the unlearning method")
    retain_steps: int = option(
        "The number of distillation steps on the retain set after each step of gradient ascent", 2, ge=1
    )
    temperature: float = option(
        "The softmax temperature of the teacher and the student in the KL divergence", 1.0, format_1_default=4.0, gt=0
    )

    description_template = (
        "SCRUB: {steps} steps of gradient ascent on {forget} at a learning rate of {lr}. Each is followed by "
        "{retain_steps} steps of distillation from the original network on {retain} (KL divergence at temperature "
        "{temperature})."
    )

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Return the cost in single-image forward passes, excluding the optional fine-tuning (`repair_steps`)."""
        # Each distillation step is a training step and a forward pass of the original network.
        distillation_cost = (TRAINING_STEP_COST + 1) * self.retain_steps * min(self.batch, retain_size)
        return self.steps * (TRAINING_STEP_COST * min(self.batch, forget_size) + distillation_cost)
