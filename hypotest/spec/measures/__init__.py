"""Options of the measures. A measure computes one number from one network under one condition.

Start with `base.py`, which defines `Measure`. Every other module defines one kind of measure and is discovered
automatically. The torch implementations are under `lab/measures`, in files of the same names.
"""

from typing import TYPE_CHECKING

from hypotest.spec.kinds import discover_kinds, make_union_type
from hypotest.spec.measures.base import Measure

# The modules of this package, in the order in which the documentation lists their measures.
_ORDER = (
    "score",
    "class_metrics",
    "prediction_error",
    "iou",
    "logit_difference",
    "divergence",
    "perplexity",
    "ece",
    "probe",
    "class_offset",  # How far each class's mean normalised activation is from zero.
    "membership",
    "drift",  # How far a condition moves the running statistics of the normalisation layers.
    "relearning",
    "ligs",  # Local input gradient similarity.
    "predictiveness",  # How much a batch's gradient or loss changes after one step of SGD.
)
MEASURE_KINDS = discover_kinds(__name__, Measure, _ORDER)  # type: ignore[type-abstract]
# One class can implement several measures. `selector_values` lists their names, as a plan writes them after `measure:`.
BUILT_IN_MEASURES = {name: kind(measure=name) for kind in MEASURE_KINDS for name in kind.selector_values()}
"""Each built-in measure with its default options, by name."""

# Pydantic needs the union of the concrete classes to read a lock. A type checker cannot compute that union.
if TYPE_CHECKING:
    AnyMeasure = Measure
else:
    AnyMeasure = make_union_type(MEASURE_KINDS)
