"""Options of a user-defined unlearning method."""

from dataclasses import dataclass
from typing import Any

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, describe_function
from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE
from hypotest.spec.unlearning.base import UnlearningMethod


@dataclass(frozen=True, kw_only=True)
class CustomMethod(UnlearningMethod):
    """Your own function, which receives the network, the forget set and the retain set."""

    # ".py" is required so that, when a lock file is loaded, the options of a built-in unlearning method are not parsed
    # as this class.
    method: str = option("Your function, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)

    target_types = ANY_TARGET_TYPE
    is_custom = True
    # This continues the sentence that `describe` begins with the function's name.
    description_template = ", which receives {forget} and {retain}, with the normalisation layers in {norm_mode} mode."

    def reject_unused_options(self) -> None:
        super().reject_unused_options()
        # `repair_steps` adds fine-tuning on the retain set after the method, and that does use `augment`.
        if self.augment != "none" and not self.repair_steps:
            problem = (
                '"augment" has no effect on your own method, which receives the examples unchanged and makes its own '
                "batches."
            )
            raise InputError(
                problem,
                'Remove "augment", and apply the augmentation in your function.',
                code="option_has_no_effect",
                where=("augment",),
            )

    def describe(self) -> InlineText:
        return [
            "The author’s ",
            describe_function(self.method, self.options),
            self._fill_template(self.description_template),
        ]
