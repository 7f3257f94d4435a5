"""Options of the SCRUB unlearning method (Kurmanji et al., 2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.base import SgdMethod


@dataclass(frozen=True, kw_only=True)
class Scrub(SgdMethod):
    """Alternates gradient ascent on the forget set with distillation from the original network on the retain set."""

    method: Literal["scrub"] = option("The unlearning method")
    retain_steps: int = option("Steps towards the original after each of ascent", 2, ge=1)
    temperature: float = option("Of both softmaxes in the divergence", 1.0, original_default=4.0, gt=0)

    description_template = (
        "SCRUB: {steps} steps of ascent on {forget} at {lr}, each followed by {retain_steps} towards the original’s "
        "outputs on {retain} (KL divergence at temperature {temperature})."
    )

    def _estimate_core_cost(self, forget_size: int, retain_size: int) -> int:
        # Each distillation step is a training step and a forward pass of the original network.
        distillation_cost = 4 * self.retain_steps * min(self.batch, retain_size)
        return self.steps * (3 * min(self.batch, forget_size) + distillation_cost)
