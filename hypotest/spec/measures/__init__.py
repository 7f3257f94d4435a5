"""Options of the measures. A measure computes one number from one network under one condition.

Start with `base.py`, which defines `Measure`. Every other module defines one kind of measure and is discovered
automatically. The torch implementations are under `lab/measures`, in files of the same names.
"""

from typing import TYPE_CHECKING

from hypotest.spec.kinds import kinds_in, union_of
from hypotest.spec.measures.kind import Measure

# The order in which the reference lists the measures.
_ORDER = (
    "score",
    "logit_difference",
    "divergence",
    "ece",
    "probe",
    "class_offset",
    "membership",
    "drift",
    "relearning",
    "ligs",
    "predictiveness",
)
KINDS = kinds_in(__name__, Measure, _ORDER)  # type: ignore[type-abstract]
BUILT_IN = {name: kind(measure=name) for kind in KINDS for name in kind.choices()}
"""Each built-in measure with its default options, by name."""

# Pydantic needs the union of the concrete classes to read a lock. A type checker cannot compute that union.
if TYPE_CHECKING:
    AnyMeasure = Measure
else:
    AnyMeasure = union_of(KINDS)
