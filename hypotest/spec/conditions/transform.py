"""Options of the `transform` step, in which a user-defined function changes each image."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, describe_function
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Transform(Step):
    """Changes each example with your own function, which takes one example and returns another."""

    transform: str = option("Your function, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)
    label: bool = option("Whether the function also receives the example's true label", False)

    selector_key = "transform"  # The key that selects this kind of step in a plan.
    modified_part = "inputs"
    is_custom = True  # The value under that key is a user-defined function.

    @property
    def reads_label(self) -> bool:
        return self.label

    def describe(self) -> InlineText:
        ending = ", which also receives its label." if self.label else "."
        return ["Each image is transformed by the author’s ", describe_function(self.transform, self.options), ending]
