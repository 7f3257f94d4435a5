"""Unlearning methods: how a derived model comes from its base. Each file here defines one."""

from typing import TYPE_CHECKING

from hypotest.spec.kinds import kinds_in, union_of
from hypotest.spec.unlearning.kind import Method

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

if TYPE_CHECKING:
    AnyMethod = Method
else:
    AnyMethod = union_of(KINDS)
