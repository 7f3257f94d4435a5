"""Unlearning by noise injection."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Method


@dataclass(frozen=True, kw_only=True)
class WeightNoise(Method):
    """Adds Gaussian noise to every weight."""

    method: Literal["weight_noise"] = option("The unlearning method")
    scale: float = option("The noise's standard deviation, as a multiple of each weight tensor's own", gt=0)

    uses_retained = False
    template = "Gaussian noise on every weight, of {scale} times its tensor’s standard deviation."
