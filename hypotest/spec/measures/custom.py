"""Options of a user-defined measure."""

from dataclasses import dataclass, replace
from typing import Any, Self

from hypotest.spec.formatting import InlineText, describe_function
from hypotest.spec.measures.base import Measure, ValueRange, check_range
from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE


@dataclass(frozen=True, kw_only=True)
class CustomMeasure(Measure):
    """Your own function. It may have the parameters outputs, labels, features and images, in any combination."""

    # The pattern requires a Python file. Otherwise, pydantic could mistake a built-in measure in a lock for this class.
    measure: str = option("Your function, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)
    range: tuple[float, ...] | None = option("The smallest and the largest possible value, such as [0, 1]", None)

    target_types = ANY_TARGET_TYPE
    is_custom = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self.range)

    @property
    def value_range(self) -> ValueRange | None:
        return (self.range[0], self.range[1]) if self.range else None

    def without_reporting_options(self) -> Self:
        """Return a copy without the options that do not affect the measured values."""
        return replace(self, range=None)

    def describe(self) -> InlineText:
        examples = self.scored_images_phrase  # Such as "test images in class 3".
        return ["The author’s ", describe_function(self.measure, self.options), f", on {examples}."]
