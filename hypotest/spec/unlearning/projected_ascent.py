"""PGU: projected-gradient unlearning (Hoang et al., 2024)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Stepping


@dataclass(frozen=True, kw_only=True)
class ProjectedAscent(Stepping):
    """PGU: ascent in which convolutions change only in directions that retained images hardly excite."""

    method: Literal["projected_ascent"] = option("The unlearning method")
    energy: float = option("The share of the retained activations' energy that is protected", 0.95, gt=0, le=1)
    images: int = option("The most retained images from which that subspace is found", 1000, ge=1)

    template = (
        "PGU: {steps} steps of ascent on {forget} at {lr}, with each convolution’s gradient projected off the "
        "subspace that holds {energy} of its inputs’ energy on up to {images} images of {retain}."
    )
