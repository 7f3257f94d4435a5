"""Options of bad-teacher unlearning (Chundawat et al., 2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_number
from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.options import non_default_fields, option
from hypotest.spec.unlearning.base import ForgetAndRetainBatchMethod, SgdMethod


@dataclass(frozen=True, kw_only=True)
class BadTeacher(ForgetAndRetainBatchMethod, SgdMethod):
    """Trains the network to imitate a random network on the forget set, and the original network on the retain set."""

    method: Literal["bad_teacher"] = option("The name of the unlearning method")
    forget_weight: float = option(
        "The weight of the loss on the forget set. The loss on the retain set has 1 minus this weight", 0.95, ge=0, le=1
    )
    temperature: float = option(
        "The softmax temperature of the teachers and the student in the KL divergences", 4.0, gt=0
    )

    description_template = (
        "Bad teacher: {steps} steps at a learning rate of {lr} that minimise the KL divergence, at temperature "
        "{temperature}, from a random network’s outputs on {forget} (weight {forget_weight}) and from the original "
        "network’s outputs on {retain} (the remaining weight)."
    )

    def reject_unused_options(self) -> None:
        super().reject_unused_options()
        # `retain_share` is an inherited option. If it is set, each step uses one mixed batch, of which that fraction
        # comes from the retain set. Otherwise each step uses one batch from each set.
        if self.retain_share and "forget_weight" in non_default_fields(self):
            problem = (
                '"forget_weight" has no effect with "retain_share", which gives all examples of a batch the same '
                "weight."
            )
            raise InputError(problem, "Remove one of them.", code="option_has_no_effect", where=("forget_weight",))

    def _fill_template(self, template: str) -> str:
        if self.retain_share:
            # The forget set's weight is then its share of a batch. Rounding removes floating-point noise.
            template = template.replace("{forget_weight}", format_number(round(1 - self.retain_share, 12)))
        return super()._fill_template(template)

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Return the cost in forward passes of one image, excluding the optional fine-tuning ("repair") afterwards."""
        # With `retain_share`, the retained images are part of the forget batch and need no batch of their own.
        retain_batch_size = 0 if self.retain_share else min(self.batch, retain_size)
        # Each image takes a training step, which costs `TRAINING_STEP_COST` forward passes, and a pass of its teacher.
        return (TRAINING_STEP_COST + 1) * self.steps * (min(self.batch, forget_size) + retain_batch_size)
