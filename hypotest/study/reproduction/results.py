"""The result of `reproduce`, and the preview that it gives before it runs anything."""

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hypotest.sources.base import RunCounts
from hypotest.spec.notes import Note

ReproductionOutcome = Literal["identical", "consistent", "different"]


@dataclass(frozen=True, kw_only=True)
class ReproductionPreview:
    """What `reproduce` is about to do. Nothing of the author's has been run or loaded at this point.

    Attributes:
        title: The title of the study.
        seeds: The seeds that will be rerun. It is empty for a report on a table, which has nothing to run.
        n_runs: The number of runs that will be made. A run is one model with one seed.
        n_reported_runs: The number of runs in the report.
        author_seconds: How long all the runs and their analysis took the author, or None if the lock does not say.
        author_device: The device that the author used, if the report names it.
        commands: The command lines that will be started, with their options.
        functions: The Python functions that will be called, and the models that other libraries will load.
        files: The source files, data and checkpoints that will be used, and whether each was checked.
        needs_consent: Whether any of this comes from the author, so that the reviewer must agree before it is used.
        notes: Remarks on what could not be checked, or differs from the author's environment.
    """

    title: str
    seeds: tuple[int, ...] = ()
    n_runs: int = 0
    n_reported_runs: int = 0
    author_seconds: float | None = None
    author_device: str | None = None
    commands: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    needs_consent: bool = False
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ReproducedTrial:
    """A trial's value in the report and in the rerun. Each is None if the trial is missing there."""

    model: str
    condition: str
    measure: str
    seed: int
    reported: float | None
    rerun: float | None
    is_equal: bool


@dataclass(frozen=True, kw_only=True)
class ReproducedComparison:
    """A comparison's mean difference (left minus right) over the rerun seeds, in the report and in the rerun."""

    hypothesis: str
    label: str
    reported: float
    rerun: float


@dataclass(frozen=True, kw_only=True)
class ReproducedVerdict:
    """A hypothesis's verdict in the report, and the verdict that the reviewer's trials give."""

    hypothesis: str
    reported: str
    rerun: str


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    """The result of `reproduce`.

    Attributes:
        outcome: "identical" if every number that was measured again equals the report's, "consistent" if they differ
            by no more than seed noise explains, and otherwise "different".
        reasons: Why the outcome is "different". It is empty for the other outcomes.
        trials: Each trial that was measured again, with its `model`, `condition`, `measure`, `seed`, `reported` value,
            `rerun` value and `is_equal`.
        comparisons: Each comparison of a hypothesis, with its `hypothesis`, its `label`, and its `reported` and `rerun`
            mean difference over the seeds that were rerun.
        verdicts: After a full rerun, each `hypothesis` with its `reported` and `rerun` verdict. Otherwise it is empty.
        seeds: The seeds that were rerun.
        is_complete: Whether all of the report's trials were measured again, as opposed to a spot check.
        runs: The numbers of runs that were `made` now and `reused` from an earlier call. It is None for a report on a
            table, whose files are only read again.
        folder: The folder that holds the reviewer's runs, or None for a report on a table.
        notes: Remarks on the limits of this reproduction.
    """

    outcome: ReproductionOutcome
    reasons: tuple[Note, ...]
    trials: tuple[ReproducedTrial, ...]
    comparisons: tuple[ReproducedComparison, ...]
    verdicts: tuple[ReproducedVerdict, ...] = ()
    seeds: tuple[int, ...] = ()
    is_complete: bool = True
    runs: RunCounts | None = None
    folder: Path | None = None
    notes: tuple[Note, ...] = ()

    def to_json(self) -> str:
        """Return the result as strict JSON. A value that is not finite becomes null, and a note gets its code."""
        return json.dumps(_to_json_value(self), indent=1, allow_nan=False)


def _to_json_value(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _to_json_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, Note):
        return {"code": value.code, "text": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
