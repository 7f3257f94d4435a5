"""Options of unlearning by gradient ascent."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Stepping


@dataclass(frozen=True, kw_only=True)
class GradientAscent(Stepping):
    """Gradient ascent on the cross-entropy of the forget set. Add repair_steps to follow it with fine-tuning."""

    method: Literal["gradient_ascent"] = option("The unlearning method")

    uses_retained = False
    template = "Gradient ascent on {forget}: {steps} steps at {lr}."
