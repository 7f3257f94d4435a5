"""Options of the placebo unlearning method, which only runs forward passes."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE
from hypotest.spec.unlearning.base import ForgetAndRetainBatchMethod


@dataclass(frozen=True, kw_only=True)
class ForwardOnly(ForgetAndRetainBatchMethod):
    """A placebo: runs forward passes over the forget set without changing any weight."""

    method: Literal["forward_only"] = option("The name of the unlearning method")
    steps: int = option("The number of batches to pass through the network", ge=1)

    # The base class lets `retain_share` mix retained examples into each batch. By default there are none.
    always_reads_retain_set = False
    target_types = ANY_TARGET_TYPE
    is_placebo = True
    description_template = "A placebo: {steps} forward passes over {forget}, which change no weight."

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Return the cost in forward passes of one image, excluding the optional fine-tuning (repair) afterwards."""
        return self.steps * min(self.batch, forget_size)
