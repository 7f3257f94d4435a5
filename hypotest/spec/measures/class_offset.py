"""Options of the class offset, which measures how far each class's mean activation is from zero after normalisation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.errors import InputError, suggest
from hypotest.spec.measures.kind import Costs, Measure
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class ClassOffset(Measure):
    """The root mean square, over classes and channels, of a class's mean normalised activation at one layer."""

    measure: Literal["class_offset"] = option("What is measured")
    layer: str | None = option("The norm layer; by default the first", None, min_length=1)

    is_mean = False
    is_random = False
    ignores_temperature = True
    statistics = "given"

    def on_layers(self, layers: Sequence[str], name: str, model: str) -> Self:
        if not layers or self.layer not in (None, *layers):
            required_layer = f'the norm layer "{self.layer}"' if layers else "a layer with running statistics"
            raise InputError(
                f'takes "{name}" at {required_layer}, which model "{model}" does not have.',
                suggest(self.layer, layers, "Its norm layers are"),
            )
        return replace(self, layer=self.layer or layers[0])

    def work(self, sizes: Mapping[str, int], classes: int) -> Costs:
        return {self: sizes[self.split]}

    def sentence(self) -> str:
        return (
            "The root mean square, over classes and channels, of a class’s mean normalised activation at "
            f"{self.layer or 'the first norm layer'}, on {self.scored_images}."
        )
