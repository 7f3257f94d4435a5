"""Options of the `add` step, which steers a network by adding a vector to the outputs of layers."""

from dataclasses import dataclass

from hypotest.spec.conditions.direction import VECTOR_FILE_DESCRIPTION, DirectionStep
from hypotest.spec.formatting import InlineText, code_span, format_number
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class AddDirection(DirectionStep):
    """Steers the network by adding a vector to the outputs of chosen layers, at each token or pixel."""

    add: str = option(f"The vector: {VECTOR_FILE_DESCRIPTION}", min_length=1)
    scale: float = option("The factor by which the vector is multiplied. The vector is not normalised first", 1.0)

    selector_key = "add"
    extra_data_key_path = ("add",)  # The key path, within the step's entry in the plan, of the vector's file.
    is_usable_in_plans = True  # A plan can name this step, unlike its base class.

    def _describe_action(self) -> InlineText:
        """Return the start of a sentence, which the base class completes with the place where the step acts."""
        factor = "" if self.scale == 1 else f", times {format_number(self.scale)},"
        return ["The vector in ", code_span(self.add), factor, " is added to"]
