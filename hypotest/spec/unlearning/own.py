"""Options of a user-defined unlearning method."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.errors import InputError
from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.wording import Inline, function_text


@dataclass(frozen=True, kw_only=True)
class OwnMethod(Method):
    """Your own function, which receives the network, the forget set and the retain set."""

    # Without the pattern, pydantic could read a built-in method in a lock as this class.
    method: str = option("A function of your own, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)

    is_own = True
    template = ", given {forget} and {retain}, with the norm layers in {norm_mode} mode."

    def refuse_idle_options(self) -> None:
        super().refuse_idle_options()
        if self.augment != "none" and not self.repair_steps:
            problem = "your function gets the images as they are, and makes its own batches."
            raise InputError(problem, 'Remove "augment", and augment in the function.', where=("augment",))

    def sentence(self) -> Inline:
        return ["The author’s ", function_text(self.method, self.options), self._fill_template(self.template)]
