"""Options of unlearning by gradient ascent."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE
from hypotest.spec.unlearning.base import SgdMethod


@dataclass(frozen=True, kw_only=True)
class GradientAscent(SgdMethod):
    """Gradient ascent on the cross-entropy of the forget set. Add repair_steps to follow it with fine-tuning."""

    method: Literal["gradient_ascent"] = option("The name of the unlearning method")

    always_reads_retain_set = False  # Only the optional fine-tuning needs the retain set.
    target_types = ANY_TARGET_TYPE
    description_template = "Gradient ascent on {forget}: {steps} steps at a learning rate of {lr}."
