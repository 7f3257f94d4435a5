"""Options of the logit difference, as used by Wang et al. (2023)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.kind import Measure
from hypotest.spec.options import option
from hypotest.spec.wording import Inline, code


@dataclass(frozen=True, kw_only=True)
class LogitDifference(Measure):
    """The logit of the correct answer minus the logit of a wrong answer, averaged over the examples."""

    measure: Literal["logit_difference"] = option("What is measured")
    against: int | str | None = option(
        "The column of wrong answers, or the number of one class; by default the largest other logit", None
    )

    is_random = False
    scores_head = True
    reads_outputs = True
    scores_rows = True
    better = 1

    def sentence(self) -> Inline:
        wrong_logit: Inline = "the largest other" if self.against is None else f"that of class {self.against}"
        if isinstance(self.against, str):
            wrong_logit = ["that of the answer in the column ", code(self.against)]
        return ["The logit of the right answer less ", wrong_logit, f", as a mean over {self.scored_images}."]
