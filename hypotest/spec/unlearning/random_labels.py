"""Unlearning by random relabelling (Golatkar et al., 2020)."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Mixing, Stepping


@dataclass(frozen=True, kw_only=True)
class RandomLabels(Mixing, Stepping):
    """Learns wrong labels on the forget set, drawn anew for each batch."""

    method: Literal["random_labels"] = option("The unlearning method")

    uses_retained = False
    template = "Random relabelling: {steps} steps at {lr} towards random wrong labels on {forget}."
