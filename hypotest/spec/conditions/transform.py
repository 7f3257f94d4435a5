"""Options of the `transform` step, in which a user-defined function changes each image."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, describe_function
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Transform(Step):
    """Your own function, which takes one image and returns another."""

    transform: str = option("A function of your own that changes an image, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    label: bool = option("Whether the function is also given the image's label", False)

    yaml_key = "transform"
    changes = "images"
    is_custom = True

    @property
    def reads_label(self) -> bool:
        return self.label

    def describe(self) -> InlineText:
        ending = ", which is told its label." if self.label else "."
        return ["Each image goes through the author’s ", describe_function(self.transform, self.options), ending]
