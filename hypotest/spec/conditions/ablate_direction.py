"""Options of the step `ablate: direction`, which projects a vector out of the outputs of layers."""

from dataclasses import dataclass
from typing import Literal

from hypotest.spec.conditions.direction import VECTOR_FILE_DESCRIPTION, DirectionStep
from hypotest.spec.formatting import InlineText, code_span
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class AblateDirection(DirectionStep):
    """Removes the component along a vector from the outputs of chosen layers, at each token or pixel."""

    ablate: Literal["direction"] = option("What is removed from the outputs")
    direction: str = option(f"The vector, whose norm does not matter: {VECTOR_FILE_DESCRIPTION}", min_length=1)

    selector_key = "ablate"  # The YAML key whose value, here "direction", selects this kind of step.
    extra_data_key_path = ("direction",)  # Errors about the vector's file point to this option.
    is_usable_in_plans = True  # A plan can name this step, unlike its base class.

    def _describe_action(self) -> InlineText:
        """Return the start of a sentence, which the base class completes with "the output of" some layers."""
        return ["The direction in ", code_span(self.direction), " is projected out of"]
