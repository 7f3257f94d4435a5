"""The placebo among the unlearning methods."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Mixing


@dataclass(frozen=True, kw_only=True)
class ForwardOnly(Mixing):
    """The placebo: passes over the forget set that change no weight."""

    method: Literal["forward_only"] = option("The unlearning method")
    steps: int = option("Batches to pass through", ge=1)

    uses_retained = False
    is_placebo = True
    template = "A placebo: {steps} forward passes over {forget}, which change no weight."

    def _cost(self, forget: int, retain: int) -> int:
        return self.steps * min(self.batch, forget)
