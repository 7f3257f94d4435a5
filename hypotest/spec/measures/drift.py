"""Options of the drift measure, which compares a network's running statistics with those that a condition uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hypotest.spec.measures.base import CostsByKey, Measure
from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE


@dataclass(frozen=True, kw_only=True)
class Drift(Measure):
    """The distance between the network's running statistics and those of the condition, averaged over the layers."""

    measure: Literal["drift"] = option("The name of the measure")

    is_mean_of_scores = False
    target_types = ANY_TARGET_TYPE
    is_random = False
    uses_whole_split = False  # The value comes from the running statistics, and not from the examples of `split`.
    ignores_temperature = True  # Temperature scaling of the logits does not change the value.
    # "stored" asks for the network's original running statistics, in addition to those that the condition swaps in.
    norm_statistics_used = "stored"
    recorded_breakdown = "layers"  # Each layer's drift is recorded too, for a figure.

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        return {}  # No forward pass is needed.

    def describe(self) -> str:
        return (
            "The distance between the network’s running statistics (mean m₀, standard deviation s₀) and those of the "
            "condition (m, s). For each channel it is √((m₀ − m)² + (s₀ − s)²) / s. The value is the root mean square "
            "over the channels of a layer, averaged over the layers."
        )
