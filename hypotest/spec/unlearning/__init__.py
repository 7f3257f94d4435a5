"""Options of the unlearning methods, which derive a model from a base model by making it forget some data.

`base.py` defines `UnlearningMethod` and the options that all methods share. Every other module defines one method and
is discovered automatically. The torch implementations are under `lab/unlearning`, in files of the same names.
"""

from typing import TYPE_CHECKING

from hypotest.spec.kinds import kinds_in, union_of
from hypotest.spec.unlearning.kind import Method

# The order in which the reference lists the methods.
_ORDER = (
    "forward_only",
    "gradient_ascent",
    "scrub",
    "random_labels",
    "salun",
    "bad_teacher",
    "weight_noise",
    "ssd",
    "projected_ascent",
)
KINDS = kinds_in(__name__, Method, _ORDER)
METHODS = {name: kind for kind in KINDS for name in kind.choices()}

# Pydantic needs the union of the concrete classes to read a lock. A type checker cannot compute that union.
if TYPE_CHECKING:
    AnyMethod = Method
else:
    AnyMethod = union_of(KINDS)
