"""SalUn (Fan et al., 2024)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Mixing, Stepping


@dataclass(frozen=True, kw_only=True)
class Salun(Mixing, Stepping):
    """Random wrong labels, learnt only by the weights whose gradient on the forget set is largest."""

    method: Literal["salun"] = option("The unlearning method")
    fraction: float = option("The share of the weights that may change", 0.5, gt=0, le=1)
    saliency: Literal["whole", "batches"] = option(
        "The absolute gradient on the whole forget set, or the sum of its batches' absolute gradients", "whole"
    )

    uses_retained = False
    template = (
        "SalUn: {steps} steps at {lr} towards random wrong labels on {forget}, in the share {fraction} of the weights"
        " whose gradient there is largest."
    )

    def _details(self) -> Iterator[str]:
        if self.saliency == "batches":
            yield "That size is the sum of the batches’ absolute gradients."
        yield from super()._details()

    def _cost(self, forget: int, retain: int) -> int:
        return 3 * forget + super()._cost(forget, retain)
