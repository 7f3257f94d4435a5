"""Base classes of the unlearning methods."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from hypotest.spec.data import AUGMENTATIONS, Augment
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import InlineText, format_number
from hypotest.spec.kinds import Kind, SplitLookup
from hypotest.spec.measures.base import TRAINING_STEP_COST
from hypotest.spec.options import non_default_fields, option, to_plan_dict

_NORM_MODE_DESCRIPTIONS = {
    "train": "The normalisation layers use batch statistics, and update their running statistics.",
    "eval": "The normalisation layers use their running statistics, and do not update them.",
}


@dataclass(frozen=True, kw_only=True)
class UnlearningMethod(Kind):
    """A procedure that makes a trained network forget one split while keeping its performance on another.

    The method may be followed by repair, which is `repair_steps` steps of fine-tuning on the retain set. A
    subclass sets `description_template` and the other class variables, and overrides `_estimate_cost_before_repair`.
    """

    method: str
    norm_mode: Literal["train", "eval"] = option(
        "The mode of the normalisation layers during unlearning. In train mode they use batch statistics and update "
        "their running statistics. In eval mode they use their running statistics and leave them unchanged"
    )
    forget: str = option("The split that the network should forget", "forget", min_length=1)
    retain: str = option("The split on which the network should keep its performance", "retain", min_length=1)
    # `format_1_default` was the default in the first file format. A plan in a lock that omits the option gets it.
    batch: int = option("The batch size", 256, format_1_default=128, ge=2)
    augment: Augment = option(
        "The augmentation of each batch: random crops after padding by 4 pixels, random flips, or both", "none"
    )
    repair_steps: int = option("The number of steps of fine-tuning on the retain set after the method", 0, ge=0)
    repair_lr: float = option("The learning rate of that fine-tuning", 1e-4, gt=0)

    selector_key = "method"  # The YAML key with which a plan chooses among the unlearning methods.
    description_template: ClassVar[str]
    """The method's description for the report, as a format string whose fields are the option names."""
    always_reads_retain_set: ClassVar[bool] = True
    """Whether the method reads the retain set whatever its options, even without repair."""
    is_placebo: ClassVar[bool] = False
    """Whether the method is a control that changes no weights, apart from any repair that follows it."""

    @property
    def reads_retain_set(self) -> bool:
        """Whether the retain set is read at all under these options, including by repair."""
        return self.always_reads_retain_set or self.repair_steps > 0

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return a copy with canonical split names.

        If the retain set is never read, `retain` is reset to its default, so that it does not affect keys in the store.
        """
        # The second argument is the key under which the plan names the split, so that an error can point there.
        forget = resolve_split(self.forget, "forget")
        retain = resolve_split(self.retain, "retain") if self.reads_retain_set else "retain"
        return replace(self, forget=forget, retain=retain)

    def estimate_cost(self, forget_size: int, retain_size: int) -> int:
        """Estimate the cost in forward passes of one image, given the sizes of the forget and retain sets."""
        repair_cost = TRAINING_STEP_COST * self.repair_steps * min(self.batch, retain_size)
        return self._estimate_cost_before_repair(forget_size, retain_size) + repair_cost

    def reject_unused_options(self) -> None:
        if not self.repair_steps and "repair_lr" in non_default_fields(self):
            problem = '"repair_lr" has no effect without "repair_steps".'
            raise InputError(
                problem, 'Add "repair_steps", or remove "repair_lr".', code="option_has_no_effect", where=("repair_lr",)
            )

    def describe(self) -> InlineText:
        augmentation = f", with {AUGMENTATIONS[self.augment]}" if self.augment != "none" else ""
        details = "".join(f" {detail}" for detail in self._describe_details())
        opening = self._fill_template(self.description_template)
        norm_mode = _NORM_MODE_DESCRIPTIONS[self.norm_mode]
        return f"{opening}{details} The batch size is at most {self.batch}{augmentation}. {norm_mode}"

    def _describe_details(self) -> Iterable[str]:
        """Return sentences about the options that the template does not mention."""
        return ()

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        """Estimate the cost without repair. A training step counts as three forward passes."""
        return 0

    def _fill_template(self, template: str) -> str:
        """Fill the option values into `template`, after appending a sentence about repair if there is any."""
        if self.repair_steps:
            template += (
                " This is followed by {repair_steps} steps of fine-tuning on {retain} at a learning rate of "
                "{repair_lr}."
            )
        values = {
            key: format_number(value) if isinstance(value, float) else value
            for key, value in to_plan_dict(self).items()
        }
        return template.format(**values)


@dataclass(frozen=True, kw_only=True)
class SgdMethod(UnlearningMethod):
    """Base class of the methods that take a fixed number of plain SGD steps."""

    steps: int = option("The number of steps of plain SGD", ge=1)
    lr: float = option("The learning rate", 1e-3, gt=0)

    def _estimate_cost_before_repair(self, forget_size: int, retain_size: int) -> int:
        return TRAINING_STEP_COST * self.steps * min(self.batch, forget_size)


@dataclass(frozen=True, kw_only=True)
class ForgetAndRetainBatchMethod(UnlearningMethod):
    """Base class of the methods that can mix retained images into their batches of the forget set."""

    retain_share: float = option(
        "The fraction of each batch that is taken from the retain set, with the correct targets", 0.0, ge=0, lt=1
    )

    @property
    def reads_retain_set(self) -> bool:
        return super().reads_retain_set or self.retain_share > 0

    def _describe_details(self) -> Iterator[str]:
        if self.retain_share:
            yield (
                f"A fraction {format_number(self.retain_share)} of each batch is taken from {self.retain}, with the "
                "correct targets."
            )
