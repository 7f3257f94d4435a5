"""Options of the unlearning methods, which derive a model from a base model by making it forget some data.

Start with `base.py`, which defines `UnlearningMethod` and the options that all methods share. Every other module
defines one method and is discovered automatically. The torch implementations are under `lab/unlearning`, in files of
the same names.
"""

from typing import TYPE_CHECKING

from hypotest.spec.kinds import discover_kinds, make_union_type
from hypotest.spec.unlearning.base import UnlearningMethod

# The order in which the documentation lists the methods.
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
METHOD_KINDS = discover_kinds(__name__, UnlearningMethod, _ORDER)
# `selector_values` lists the names by which a plan selects a class, such as "salun" in `method: salun`.
METHODS_BY_NAME = {name: kind for kind in METHOD_KINDS for name in kind.selector_values()}

# Pydantic needs the union of the concrete classes to read a lock. A type checker cannot compute that union.
if TYPE_CHECKING:
    AnyUnlearningMethod = UnlearningMethod
else:
    AnyUnlearningMethod = make_union_type(METHOD_KINDS)
