"""Options of selective synaptic dampening, or SSD (Foster et al., 2024).

An option's `format_1_default` is its earlier default, which still applies to plans that were locked in format 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.options import option
from hypotest.spec.unlearning.base import UnlearningMethod


@dataclass(frozen=True, kw_only=True)
class Ssd(UnlearningMethod):
    """Selective synaptic dampening: shrinks the weights that matter far more to the forget set than to all the data."""

    method: Literal["ssd"] = option("The name of the unlearning method")
    select: float = option(
        "A weight is dampened if its Fisher information on the forget set is more than this many times that on all "
        "the data",
        10.0,
        gt=0,
    )
    dampen: float = option(
        "The dampening constant. A selected weight is multiplied by this constant divided by its ratio of Fisher "
        "information, capped at 1",
        10_000.0,
        format_1_default=1.0,
        ge=0,
    )
    forget_pass: Literal["first", "last"] = option(
        "Whether the pass over the forget set comes before (first) or after (last) the pass over all the data. In "
        "train mode, the order affects the running statistics",
        "first",
        format_1_default="last",
    )

    description_template = (
        "Selective synaptic dampening: a weight is selected if its Fisher information on {forget} is over {select} "
        "times that on {forget} and {retain} together. It is multiplied by {dampen} divided by that ratio, capped at "
        "1."
    )

    def _describe_details(self) -> Iterator[str]:
        yield f"The pass over {self.forget} alone comes {self.forget_pass}."

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Return the cost in forward passes of one image, excluding the optional fine-tuning (repair) afterwards."""
        # There is one pass over the forget set, and one over both sets.
        return TRAINING_STEP_COST * (2 * forget_size + retain_size)
