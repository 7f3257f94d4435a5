"""The option `task_scale` of a measure, which makes its values comparable between the tasks of a benchmark."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.analysis import TaskScaleName
from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option


@dataclass(frozen=True, kw_only=True)
class ReferenceScores(Options):
    """The two scores that normalise a task: each value becomes (value - low) / (high - low)."""

    low: float | str = option("The score that becomes 0, such as a random policy's: a number, or a column")
    high: float | str = option("The score that becomes 1, such as a human's: a number, or a column")

    def __post_init__(self) -> None:
        for key in ("low", "high"):
            with suppress(ValueError):  # Text that is not a number names a column.
                if math.isfinite(float(getattr(self, key))):
                    object.__setattr__(self, key, float(getattr(self, key)))
        if isinstance(self.low, float) and isinstance(self.high, float) and self.high <= self.low:
            raise InputError(
                f'"high" is {self.high:g}, but must be greater than "low", which is {self.low:g}.',
                'Swap the two. If lower values are better, write the prediction with "<".',
                code="invalid_reference_scores",
                where=("high",),
            )

    @property
    def columns(self) -> dict[str, str]:
        """Those of "low" and "high" that name a column instead of giving a number, such as `{"high": "human"}`."""
        return {key: score for key, score in (("low", self.low), ("high", self.high)) if isinstance(score, str)}


TaskScale = Literal["none", "log"] | ReferenceScores


def task_scale_name(scale: TaskScale | None) -> TaskScaleName | None:
    """Return "none", "log" or, for reference scores, "normalised". Return None if the plan has no `task_scale`."""
    return "normalised" if isinstance(scale, ReferenceScores) else scale
