"""Options of the step `ablate: direction`, which projects a vector out of the outputs of layers."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.direction import FILE_DESCRIPTION, DirectionStep
from hypotest.spec.formatting import InlineText, code_span
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class AblateDirection(DirectionStep):
    """Removes the component along a vector from the outputs of chosen layers, at each token or pixel."""

    ablate: Literal["direction"] = option("What is removed from the outputs")
    direction: str = option(f"The vector, whose norm does not matter: {FILE_DESCRIPTION}", min_length=1)

    yaml_key = "ablate"
    extra_data_keys = ("direction",)
    is_user_facing = True

    def _describe_action(self) -> InlineText:
        return ["The direction in ", code_span(self.direction), " is projected out of"]
