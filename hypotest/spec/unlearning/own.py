"""An unlearning method that the user writes."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.errors import InputError
from hypotest.spec.options import option
from hypotest.spec.unlearning.kind import Method
from hypotest.spec.wording import Inline, function_text


@dataclass(frozen=True, kw_only=True)
class OwnMethod(Method):
    """A function of your own, which gets the module and the two splits."""

    # The pattern keeps a lock's built-in methods from being read as this class.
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
        return ["The author’s ", function_text(self.method, self.options), self._filled(self.template)]
