"""The bad teacher (Chundawat et al., 2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Mixing, Stepping


@dataclass(frozen=True, kw_only=True)
class BadTeacher(Mixing, Stepping):
    """Towards a random network's outputs on the forget set, and the original's on retained images."""

    method: Literal["bad_teacher"] = option("The unlearning method")
    forget_weight: float = option("Of the random teacher's term; the original's has the rest", 0.95, ge=0, le=1)
    temperature: float = option("Of both softmaxes in the divergences", 4.0, gt=0)

    template = (
        "Bad teacher: {steps} steps at {lr} towards a random network’s outputs on {forget} (weight {forget_weight}) "
        "and the original’s on {retain} (the rest), by KL divergence at temperature {temperature}."
    )

    def _cost(self, forget: int, retain: int) -> int:
        return 4 * self.steps * (min(self.batch, forget) + min(self.batch, retain))
