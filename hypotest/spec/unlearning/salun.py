"""SalUn (Fan et al., 2024)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Stepping


@dataclass(frozen=True, kw_only=True)
class Salun(Stepping):
    """Random wrong labels, learnt only by the weights whose gradient on the forget set is largest."""

    method: Literal["salun"] = option("The unlearning method")
    fraction: float = option("The share of the weights that may change", 0.5, gt=0, le=1)

    uses_retained = False
    template = (
        "SalUn: {steps} steps at {lr} towards random wrong labels on {forget}, in the share {fraction} of the weights"
        " whose gradient there is largest."
    )

    def _cost(self, forget: int, retain: int) -> int:
        return 3 * forget + super()._cost(forget, retain)
