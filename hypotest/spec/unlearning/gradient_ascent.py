"""Unlearning by gradient ascent."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Stepping


@dataclass(frozen=True, kw_only=True)
class GradientAscent(Stepping):
    """Ascends the forget set's cross-entropy. With repair_steps, this is ascent and fine-tuning."""

    method: Literal["gradient_ascent"] = option("The unlearning method")

    uses_retained = False
    template = "Gradient ascent on {forget}: {steps} steps at {lr}."
