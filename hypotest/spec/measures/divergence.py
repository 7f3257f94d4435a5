"""Options of the divergence measure, which quantifies how much a condition changes the network's outputs."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from hypotest.spec.conditions.base import Step
from hypotest.spec.formatting import InlineText, code_span
from hypotest.spec.measures.base import MeasureWithReference
from hypotest.spec.options import option


@dataclass(frozen=True, kw_only=True)
class Divergence(MeasureWithReference):
    """The mean KL divergence, in nats, between the outputs under a reference condition and under the measured one."""

    measure: Literal["divergence"] = option("The name of the measure")
    from_: str | None = option(
        "The reference condition. By default, the reference is the unchanged network", None, min_length=1
    )

    reads_outputs = True  # The measure needs the network's outputs on the split.
    treats_outputs_as_logits = True  # The value depends on the outputs' sizes, and not only on their ranking.
    scores_examples_independently = True  # An example's score needs no other example's outputs.

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return any(step.is_random for step in self.reference_steps)

    @property
    def reference_condition_name(self) -> str | None:
        return self.from_

    def with_reference_steps(self, condition_steps: tuple[Step, ...]) -> MeasureWithReference:
        # `split` and `class_` are options of every measure. They choose the examples that are scored.
        return ResolvedDivergence(measure=self.measure, split=self.split, class_=self.class_, steps=condition_steps)

    def describe(self) -> InlineText:
        reference: InlineText = ["under ", code_span(self.from_)] if self.from_ else "of the unchanged network"
        opening = (
            f"The mean of KL(p ‖ q) in nats over {self.scored_images_phrase}, where p are the output probabilities "
        )
        return [opening, reference, ", and q are those under the measured condition."]

    def describe_for_prompts(self, has_choices: bool) -> InlineText:
        return [self.describe(), " Both are for the token that follows the text, over the whole vocabulary."]


@dataclass(frozen=True, kw_only=True)
class ResolvedDivergence(Divergence):
    """A `Divergence` that holds the steps of the reference condition instead of its name."""

    steps: tuple[Step, ...] = ()

    is_usable_in_plans: ClassVar[bool] = False

    @property
    def reference_steps(self) -> tuple[Step, ...]:
        return self.steps
