"""Options of the class offset, which measures how far each class's mean activation is from zero after normalisation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.measures.base import CostsByKey, Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class ClassOffset(Measure):
    """How far the mean normalised activation of each class is from zero at one layer, as a root mean square.

    The root mean square is taken over classes and channels.
    """

    measure: Literal["class_offset"] = option("The name of the measure")
    layer: str | None = option(
        "The normalisation layer at which to measure. By default it is the first", None, min_length=1
    )

    is_mean_of_scores = False
    is_random = False  # For a fixed network, the value does not depend on the seed.
    ignores_temperature = True  # Temperature scaling of the logits does not change the value.
    # "given" means that the measure reads the running statistics that are in effect under the condition. A swap may
    # have put these in place of the network's own.
    norm_statistics_used = "given"

    def resolve_layers(self, layers: Sequence[str], measure_name: str, model_name: str) -> Self:
        names_unknown_layer = self.layer is not None and self.layer not in layers
        if not layers or names_unknown_layer:
            required_layer = f'the normalisation layer "{self.layer}"' if layers else "a layer with running statistics"
            # The caller completes the message by putting its subject, such as a hypothesis, in front.
            raise InputError(
                f'measures "{measure_name}" at {required_layer}, which model "{model_name}" does not have.',
                suggest_choices(self.layer, layers, "Its normalisation layers are"),
                code="unknown_layer" if layers else "no_norm_layers",
            )
        return replace(self, layer=self.layer or layers[0])

    def estimate_costs(self, split_sizes: Mapping[str, int], class_count: int) -> CostsByKey:
        """Estimate the cost, counted in forward passes of one example.

        Costs with the same key are counted only once. No other measure shares this work, so its key is `self`.
        """
        return {self: split_sizes[self.split]}

    def describe(self) -> str:
        return (
            "The root mean square, over classes and channels, of a class’s mean normalised activation at "
            f"{self.layer or 'the first normalisation layer'}, on {self.scored_images_phrase}."
        )
