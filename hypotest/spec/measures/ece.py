"""Options of the expected calibration error, as defined by Guo et al. (2017)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.kind import Measure
from hypotest.spec.options import option
from hypotest.spec.wording import counted


@dataclass(frozen=True, kw_only=True)
class Ece(Measure):
    """The expected calibration error of the top class, over bins of equal width."""

    measure: Literal["ece"] = option("What is measured")
    bins: int = option("The number of bins of confidence", 15, ge=1, le=1000)

    span = (0.0, 1.0)
    is_mean = False
    is_random = False
    scores_head = True
    reads_outputs = True
    parts = "bins"

    def sentence(self) -> str:
        return (
            f"The expected calibration error on {self.scored_images}: the gap between the top probability and the "
            f"accuracy in {counted(self.bins, 'bin')} of equal width, weighted by their images."
        )
