"""The summary of a user's table of results that a lock records each time that a run reads the table."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

SeedsByModelAndCondition = dict[str, dict[str, tuple[int, ...]]]
TrialDigest = tuple[str, str, str, int, str]
"""A trial's model, condition, measure and seed, followed by a hash.

The first eight digits of the hash cover the trial's value. Any further digits cover its per-example scores.
"""


@dataclass(frozen=True, kw_only=True)
class TableInventory:
    """The contents of a table of results, in summary.

    Attributes:
        seeds: The seeds of each model.
        conditions: The conditions of each model.
        spans: The range of each measure, or None if it is unknown.
        binary: The measures that score each example as right or wrong.
        runs: The seeds of each model and condition, if the runs are not paired by seed. A negative seed stands for a
            run that has not been made yet.
        digest: The hash of all trials that were taken from the table.
        marks: The `TrialDigest` of each trial that has a value. With these, a later run can tell a value that was
            replaced from one that was missing before.
    """

    seeds: dict[str, tuple[int, ...]]
    conditions: dict[str, tuple[str, ...]]
    spans: dict[str, tuple[float, float] | None]
    binary: tuple[str, ...] = ()
    runs: SeedsByModelAndCondition = field(default_factory=dict)
    digest: str = ""
    marks: tuple[TrialDigest, ...] = ()


def hash_trials(
    trials: Iterable[Mapping[str, Any]], examples: Mapping[tuple[str, str, str, int], str] | None = None
) -> tuple[TrialDigest, ...]:
    """Return a `TrialDigest` for each trial with a finite value, in sorted order.

    Args:
        trials: Rows with the columns model, condition, measure, seed and value.
        examples: The hash of each trial's per-example scores, if the table has them.
    """
    values = {(row["model"], row["condition"], row["measure"], row["seed"]): row["value"] for row in trials}
    finite = (trial for trial, value in values.items() if value is not None and math.isfinite(value))
    score_digests = examples or {}
    return tuple(sorted((*trial, _short_digest(values[trial]) + score_digests.get(trial, "")) for trial in finite))


def _short_digest(value: float) -> str:
    # Round to twelve digits, since the last bits of a mean of repeated rows can depend on the rows' order. Adding 0.0
    # turns -0.0 into 0.0.
    return hashlib.sha256(f"{value + 0.0:.12g}".encode()).hexdigest()[:8]
