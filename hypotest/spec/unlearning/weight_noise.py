"""Options of unlearning by adding noise to the weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE
from hypotest.spec.unlearning.base import UnlearningMethod


@dataclass(frozen=True, kw_only=True)
class WeightNoise(UnlearningMethod):
    """Adds Gaussian noise to the weights."""

    method: Literal["weight_noise"] = option("The name of the unlearning method")
    scale: float = option(
        "The standard deviation of the noise, as a multiple of the standard deviation of each weight tensor", gt=0
    )
    vectors: bool = option(
        "Whether one-dimensional tensors also get noise. These are the biases, and the scales and shifts of "
        "normalisation layers",
        False,
        format_1_default=True,  # The default for plans that were locked in format 1.
    )

    always_reads_retain_set = False  # Adding the noise needs no data.
    target_types = ANY_TARGET_TYPE  # The method works for classification, regression and segmentation.
    description_template = (
        "Gaussian noise is added to each weight tensor, with {scale} times the standard deviation of that tensor."
    )

    def _describe_details(self) -> Iterator[str]:
        yield (
            "This includes one-dimensional tensors."
            if self.vectors
            else "Only tensors of two or more dimensions get noise."
        )
