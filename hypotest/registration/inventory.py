"""What a lock records of an outside table each time that a run reads it."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Runs = dict[str, dict[str, tuple[int, ...]]]
Mark = tuple[str, str, str, int, str]
"""A trial's model, condition, measure and seed, and a digest of its value in eight digits, then of its examples."""


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """What a table holds: each model's seeds and conditions, and each measure's span, where that is known."""

    seeds: dict[str, tuple[int, ...]]
    conditions: dict[str, tuple[str, ...]]
    spans: dict[str, tuple[float, float] | None]
    binary: tuple[str, ...] = ()
    """The measures whose examples are all right or wrong."""
    runs: Runs = field(default_factory=dict)
    """Where runs do not pair, the seeds of each model and condition. One below 0 is a run that is still to come."""
    digest: str = ""
    """The digest of the trials that were taken from it."""
    marks: tuple[Mark, ...] = ()
    """One for each of those trials that has a value. They tell a value that was replaced from a gap that was filled."""


def marks_of(
    trials: Iterable[Mapping[str, Any]], examples: Mapping[tuple[str, str, str, int], str] | None = None
) -> tuple[Mark, ...]:
    """The marks of trials, given as rows with the five trial columns. `examples` has the digests of their scores."""
    values = {(row["model"], row["condition"], row["measure"], row["seed"]): row["value"] for row in trials}
    finite = (trial for trial, value in values.items() if value is not None and math.isfinite(value))
    return tuple(sorted((*trial, _short_digest(values[trial]) + (examples or {}).get(trial, "")) for trial in finite))


def _short_digest(value: float) -> str:
    # Twelve digits, since the mean of repeated rows may depend on their order in its last bits.
    return hashlib.sha256(f"{value + 0.0:.12g}".encode()).hexdigest()[:8]
