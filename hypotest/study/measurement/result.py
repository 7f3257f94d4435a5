"""The object and the data frame that `measure` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hypotest.spec.formatting import format_count, format_number

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

    from hypotest.sources.networks.in_memory_objects import InMemoryTrial

MEASURE_FRAME_COLUMNS = ("condition", "measure", "seed", "example", "cluster", "value")
"""The columns of the data frame. `compare` recognises the frame by them."""


@dataclass(frozen=True, repr=False, eq=False)
class Measurement:
    """The result of `measure` for one condition. It prints as one line, followed by any notes.

    Attributes:
        value: The measure's value, which a plan would record as the trial. `float(result)` gives it too.
        scores: The score of each example as a NumPy array, in the order of the data. It is None for a measure that has
            no such scores, such as `ece`.
        measure: The name of the measure.
        n_examples: The number of examples that were scored.
        notes: Remarks on the data, the module or the condition.
    """

    value: float
    scores: "NDArray[np.float64] | None"
    measure: str
    n_examples: int
    notes: tuple[str, ...]

    @classmethod
    def from_trial(cls, trial: "InMemoryTrial", notes: Sequence[str]) -> "Measurement":
        return cls(trial.value, trial.scores, trial.cell.measure, len(trial.examples), tuple(notes))

    def __float__(self) -> float:
        return self.value

    def __format__(self, format_spec: str) -> str:
        return format(self.value, format_spec) if format_spec else repr(self)

    def __repr__(self) -> str:
        value_text = format_number(self.value, digits=4)
        summary = f"{self.measure}: {value_text} ({format_count(self.n_examples, 'example')})"
        return "\n".join([summary, *(f"Note: {note}" for note in self.notes)])


def build_frame(trials: Sequence["InMemoryTrial"]) -> "pl.DataFrame":
    """Return one row for each example of each trial, so that the mean of a trial's rows is its value.

    A trial whose value is not the mean of its examples' scores has a single row, without an example or a cluster.
    """
    import polars as pl

    frames = []
    for trial in trials:
        if trial.is_mean_of_scores:
            rows = pl.DataFrame({"example": trial.examples, "cluster": trial.clusters, "value": trial.scores})
        else:
            null_id = pl.Series([None], dtype=pl.Int64)
            rows = pl.DataFrame({"example": null_id, "cluster": null_id, "value": [trial.value]})
        frames.append(
            rows.select(
                pl.lit(trial.cell.condition).alias("condition"),
                pl.lit(trial.cell.measure).alias("measure"),
                pl.lit(trial.seed, dtype=pl.Int64).alias("seed"),
                pl.all(),
            )
        )
    return pl.concat(frames).select(MEASURE_FRAME_COLUMNS)
