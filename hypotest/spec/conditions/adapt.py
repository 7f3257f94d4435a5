"""Options of test-time adaptation, in which a copy of the network learns from the test examples as they arrive."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from hypotest.spec.conditions.base import Step
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, describe_function, format_count, format_number
from hypotest.spec.notes import Note
from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE, TargetTypeName

TENT_LR = 1e-3


@dataclass(frozen=True, kw_only=True)
class AdaptationStep(Step):
    """Base class of the built-in and the user-defined adaptation steps."""

    adapt: str
    batch: int = option(
        "The number of test examples per batch. The statistical tests count each batch as one observation", 200, ge=2
    )

    selector_key = "adapt"  # A step of a plan is of this kind if it has this YAML key.
    modified_part = "network"  # The step changes the network itself, so it is given a copy.
    needs_dry_run = True  # The step is tried on a few examples before the plan is locked.
    is_usable_in_plans: ClassVar[bool] = False  # Only the subclasses are.
    # The report's methods section prints this once if any condition has such a step.
    methods_paragraph = (
        "For test-time adaptation, the test images are divided into batches by one fixed shuffle, and each seed "
        "shuffles the order of the batches. The images of a batch depend on each other, so the statistical tests "
        "count batches, not images."
    )

    def find_notes(
        self,
        condition_name: str,
        model_name: str,
        split_sizes: Mapping[str, int],
        class_count: int,
        has_missing_values: bool,
    ) -> Iterator[Note]:
        if self.is_random:  # The result depends on the order of the batches, which the seed decides.
            yield Note(
                "stream_order_matters",
                f'Under "{condition_name}", the result on each batch also depends on the batches before it. Several '
                "seeds are needed to show how much the order of the batches matters.",
            )


@dataclass(frozen=True, kw_only=True)
class Adapt(AdaptationStep):
    """Adapts a copy of the network at test time, using batch statistics alone or TENT (Wang et al., 2021)."""

    adapt: Literal["batch", "tent"] = option(
        "The method: batch normalises with the statistics of each test batch, and tent also minimises the entropy of "
        "the outputs"
    )
    lr: float | None = option(f"The learning rate of TENT's Adam optimiser. The default is {TENT_LR}", None, gt=0)
    steps: int | None = option("The number of TENT updates on each batch. The default is 1", None, ge=1)

    is_usable_in_plans: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for key, default in (("lr", TENT_LR), ("steps", 1)):
            if self.adapt == "tent":
                object.__setattr__(self, key, getattr(self, key) or default)
            elif getattr(self, key):
                raise InputError(
                    f'"{key}" has no effect with "adapt: batch", which takes no gradient steps.',
                    f'Remove "{key}", or write "adapt: tent".',
                    code="option_has_no_effect",
                    where=(key,),
                )

    @property
    def target_types(self) -> tuple[TargetTypeName, ...]:
        return ("classes", "masks") if self.adapt == "tent" else ANY_TARGET_TYPE  # A regression has no entropy.

    @property
    def is_random(self) -> bool:
        return self.adapt == "tent"

    @property
    def has_shared_random_draw(self) -> bool:
        """Whether one random draw, here the order of the batches, affects the whole test set at once."""
        return self.is_random

    def describe(self) -> str:
        statistics_sentence = f"The normalisation layers use the statistics of each batch of {self.batch:,} images."
        if not (self.lr and self.steps):  # Only TENT sets these options.
            return statistics_sentence
        return (
            f"TENT. {statistics_sentence} On each batch, their scales and shifts take "
            f"{format_count(self.steps, 'step')} of Adam at a learning rate of {format_number(self.lr)} to minimise "
            "the entropy of the outputs, and they are never reset. Each batch is scored before its last step."
        )


@dataclass(frozen=True, kw_only=True)
class CustomAdapt(AdaptationStep):
    """Adapts at test time with your own function, which gets a copy of the network and returns a callable for batches.

    The callable is run on each test batch in turn.
    """

    adapt: str = option("Your function, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments that are passed to the function", None)

    is_custom = True
    is_usable_in_plans: ClassVar[bool] = True

    def describe(self) -> InlineText:
        ending = f" adapts a copy of the network to the test data, in batches of {self.batch:,} images."
        return ["The author’s ", describe_function(self.adapt, self.options), ending]
