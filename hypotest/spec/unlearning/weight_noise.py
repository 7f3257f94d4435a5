"""Options of unlearning by adding noise to the weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.unlearning.base import UnlearningMethod


@dataclass(frozen=True, kw_only=True)
class WeightNoise(UnlearningMethod):
    """Adds Gaussian noise to the weights."""

    method: Literal["weight_noise"] = option("The unlearning method")
    scale: float = option("The noise's standard deviation, as a multiple of each weight tensor's own", gt=0)
    vectors: bool = option(
        "Also on tensors of one dimension: biases, and the norm layers' scales and shifts", False, format_1_default=True
    )

    always_reads_retain_set = False
    description_template = "Gaussian noise on the weights, of {scale} times its tensor’s standard deviation."

    def _describe_details(self) -> Iterator[str]:
        yield "All tensors get it." if self.vectors else "Only tensors of two or more dimensions get it."
