"""Options of projected-gradient unlearning, or PGU (Hoang et al., 2024).

For each convolution, the method finds the principal directions of its inputs on the retain set. They span the protected
subspace, which is removed from the gradient. The energy of the inputs is their total squared norm.

`format_1_default` is the default that an option had in format 1, which plans that were locked then still use.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.base import SgdMethod


@dataclass(frozen=True, kw_only=True)
class ProjectedAscent(SgdMethod):
    """Projected-gradient unlearning (PGU): gradient ascent only in input directions that the retain set barely uses."""

    method: Literal["projected_ascent"] = option("The name of the unlearning method")
    energy: float = option(
        "The fraction of the energy of the retain set's activations that lies in the protected subspace",
        0.95,
        gt=0,
        le=1,
    )
    images: int | None = option(
        "The largest total number of retained examples from which the protected subspace is estimated",
        None,
        format_1_default=1000,
        ge=1,
    )
    per_class: int | None = option(
        "The largest number of retained examples of each class from which the protected subspace is estimated",
        500,
        format_1_default=None,
        ge=1,
    )
    stem: bool = option("Whether the gradient of the first convolution is projected too", False, format_1_default=True)

    # The braces name options, most of them inherited. `forget` and `retain` each hold the name of a split.
    description_template = (
        "Projected-gradient unlearning (PGU): {steps} steps of gradient ascent on {forget} at a learning rate of "
        "{lr}. Each convolution’s gradient is projected out of the subspace that holds a fraction {energy} of the "
        "energy of its inputs on {retain}."
    )

    def _describe_details(self) -> Iterator[str]:
        limits = []
        if self.images:
            limits.append(f"{self.images:,} images in total")
        if self.per_class:
            limits.append(f"{self.per_class:,} images per class")
        if limits:
            yield f"The subspace is estimated from up to {' and '.join(limits)}."
        if not self.stem:
            yield "The first convolution’s gradient is not projected."
