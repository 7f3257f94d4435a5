"""Options of saliency unlearning, or SalUn (Fan et al., 2024)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.options import option
from hypotest.spec.unlearning.base import ForgetAndRetainBatchMethod, SgdMethod


@dataclass(frozen=True, kw_only=True)
class Salun(ForgetAndRetainBatchMethod, SgdMethod):
    """SalUn: trains on random wrong labels, updating only the weights with the largest gradients on the forget set."""

    method: Literal["salun"] = option("The name of the unlearning method")
    fraction: float = option("The fraction of the weights that may change", 0.5, gt=0, le=1)
    saliency: Literal["whole", "batches"] = option(
        "How the weights are ranked: by their absolute gradient on the whole forget set (whole), or by the sum of "
        "their absolute gradients over its batches (batches)",
        "batches",
        format_1_default="whole",  # The default for plans that were locked in format 1.
    )

    always_reads_retain_set = False  # Whether the retain set is read depends on the options.
    description_template = (
        "SalUn: {steps} steps of training on {forget} with random wrong labels, at a learning rate of {lr}. Only the "
        "fraction {fraction} of the weights with the largest gradients on {forget} is updated."
    )

    def _describe_details(self) -> Iterator[str]:
        if self.saliency == "batches":
            yield "The weights are ranked by the sum of their absolute gradients over the batches."
        yield from super()._describe_details()

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Estimate the cost in forward passes of one image, leaving out the repair.

        The repair is the optional fine-tuning on the retain set that follows an unlearning method.
        """
        # Finding the largest gradients takes one more pass over the forget set.
        return TRAINING_STEP_COST * forget_size + super()._estimate_cost_before_repair(forget_size, retain_size)
