"""Options of bad-teacher unlearning (Chundawat et al., 2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_number
from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.options import non_default_fields, option
from hypotest.spec.unlearning.base import MixedBatchMethod, SgdMethod


@dataclass(frozen=True, kw_only=True)
class BadTeacher(MixedBatchMethod, SgdMethod):
    """Trains the network to imitate a random network on the forget set, and the original network on the retain set."""

    method: Literal["bad_teacher"] = option("The unlearning method")
    forget_weight: float = option("Of the random teacher's term; the original's has the rest", 0.95, ge=0, le=1)
    temperature: float = option("Of both softmaxes in the divergences", 4.0, gt=0)

    description_template = (
        "Bad teacher: {steps} steps at {lr} towards a random network’s outputs on {forget} (weight {forget_weight}) "
        "and the original’s on {retain} (the rest), by KL divergence at temperature {temperature}."
    )

    def reject_unused_options(self) -> None:
        super().reject_unused_options()
        if self.retain_share and "forget_weight" in non_default_fields(self):
            problem = '"forget_weight" does nothing with "retain_share", under which all images of a batch weigh alike.'
            raise InputError(problem, "Remove one of them.", code="option_has_no_effect", where=("forget_weight",))

    def _fill_template(self, template: str) -> str:
        if self.retain_share:
            # The forget set's weight is then its share of a batch. Rounding removes floating-point noise.
            template = template.replace("{forget_weight}", format_number(round(1 - self.retain_share, 12)))
        return super()._fill_template(template)

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Count forward passes of one image, without any `repair_steps` of fine-tuning afterwards."""
        # With `retain_share`, the retained images are part of the forget batch and need no batch of their own.
        retain_batch = 0 if self.retain_share else min(self.batch, retain_size)
        # Each image takes a training step, and a forward pass of its teacher.
        return (TRAINING_STEP_COST + 1) * self.steps * (min(self.batch, forget_size) + retain_batch)
