"""Measures: one number from one network under one condition. Each file here defines a kind."""

from typing import TYPE_CHECKING

from hypotest.spec.kinds import kinds_in, union_of
from hypotest.spec.measures.kind import Measure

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

if TYPE_CHECKING:
    AnyMeasure = Measure
else:
    AnyMeasure = union_of(KINDS)
