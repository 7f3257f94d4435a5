"""Options of projected-gradient unlearning, or PGU (Hoang et al., 2024)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.base import SgdMethod


@dataclass(frozen=True, kw_only=True)
class ProjectedAscent(SgdMethod):
    """PGU: gradient ascent that changes convolutions only in input directions that the retain set barely uses."""

    method: Literal["projected_ascent"] = option("The unlearning method")
    energy: float = option("The share of the retained activations' energy that is protected", 0.95, gt=0, le=1)
    images: int | None = option(
        "The most retained images from which that subspace is found", None, format_1_default=1000, ge=1
    )
    per_class: int | None = option("The most of them from each class", 500, format_1_default=None, ge=1)
    stem: bool = option("Project the gradient of the first convolution too", False, format_1_default=True)

    description_template = (
        "PGU: {steps} steps of ascent on {forget} at {lr}, with each convolution’s gradient projected off the "
        "subspace that holds {energy} of its inputs’ energy on {retain}."
    )

    def _describe_details(self) -> Iterator[str]:
        scopes = ((self.images, "in all"), (self.per_class, "a class"))
        limits = [f"{limit:,} images {scope}" for limit, scope in scopes if limit]
        if limits:
            yield f"That takes up to {' and '.join(limits)}."
        if not self.stem:
            yield "The first convolution’s gradient is not projected."
