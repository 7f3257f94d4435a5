"""Options of feature matching, which builds the robust and non-robust data sets of Ilyas et al. (2019)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.base import InputOptimizationStep
from hypotest.spec.formatting import InlineText, code_span, format_count, format_number
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class MatchFeatures(InputOptimizationStep):
    """Replaces each image with one that is optimised to have the same penultimate features (Ilyas et al., 2019)."""

    attack: Literal["match_features"] = option("The attack algorithm")
    source: str = option("The model whose penultimate features are matched", min_length=1)
    steps: int = option("The number of gradient steps", 1000, ge=1)
    step: float = option("The step size, as an L2 norm", 0.1, gt=0)
    start: Literal["other_image", "noise"] = option(
        "Where the optimisation starts: at another image of the same split, or at uniform noise", "other_image"
    )

    @property
    def cost_per_example(self) -> int:
        """The cost of making one image, in forward passes."""
        return 2 * self.steps + 1  # A forward and a backward pass for each step, and one for the original image.

    def describe(self) -> InlineText:
        start = "uniform noise" if self.start == "noise" else "another image of the split, drawn at random"
        return [
            "Each image is replaced by one that is optimised to have the same penultimate features. The optimisation "
            f"starts from {start}, and takes {format_count(self.steps, 'step')} of length {format_number(self.step)}. "
            "The features are those of ",
            code_span(self.source),
            ".",
        ]
