"""The options and traits that all unlearning methods share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from hypotest.spec.data import AUGMENTATIONS, Augment
from hypotest.spec.errors import InputError
from hypotest.spec.kinds import Kind, Meaning
from hypotest.spec.options import as_written, changed_fields, option
from hypotest.spec.wording import Inline, plain

_MODES = {
    "train": "The norm layers use batch statistics, and update their running ones.",
    "eval": "The norm layers keep their running statistics, and use them.",
}


@dataclass(frozen=True, kw_only=True)
class Method(Kind):
    """How a derived model comes from its base."""

    method: str
    norm_mode: Literal["train", "eval"] = option(
        "train if the method's passes use batch statistics and update the running ones; eval if they leave them alone"
    )
    forget: str = option("The split to forget", "forget", min_length=1)
    retain: str = option("The split to keep", "retain", min_length=1)
    batch: int = option("Images a pass", 128, ge=2)
    augment: Augment = option("Random crops after padding by 4, and flips, of the images in a batch", "none")
    repair_steps: int = option("Steps of fine-tuning on the retained images afterwards", 0, ge=0)
    repair_lr: float = option("The learning rate of those steps", 1e-4, gt=0)

    key = "method"
    template: ClassVar[str]
    """The method's sentence, with the names of its options in braces."""
    uses_retained: ClassVar[bool] = True
    """Whether the method itself, without any repair, reads the retained images."""
    is_placebo: ClassVar[bool] = False
    """Whether the method itself changes no weight."""

    @property
    def reads_retained(self) -> bool:
        return self.uses_retained or self.repair_steps > 0

    def spelled(self, meaning: Meaning) -> Self:
        """The method without any name from the plan."""
        forget = meaning(self.forget, "forget")
        return replace(self, forget=forget, retain=meaning(self.retain, "retain") if self.reads_retained else "retain")

    def cost(self, forget: int, retain: int) -> int:
        """The rough cost in forward passes of one image, from the sizes of the two splits."""
        return self._cost(forget, retain) + 3 * self.repair_steps * min(self.batch, retain)

    def refuse_idle_options(self) -> None:
        if not self.repair_steps and "repair_lr" in changed_fields(self):
            problem = '"repair_lr" does nothing without "repair_steps".'
            raise InputError(problem, "Add the one, or remove the other.", where=("repair_lr",))

    def sentence(self) -> Inline:
        moved = f", with {AUGMENTATIONS[self.augment]}" if self.augment != "none" else ""
        details = "".join(f" {detail}" for detail in self._details())
        return f"{self._filled(self.template)}{details} Batches of up to {self.batch}{moved}. {_MODES[self.norm_mode]}"

    def _details(self) -> Iterable[str]:
        """Sentences on the options that the template leaves out."""
        return ()

    def _cost(self, forget: int, retain: int) -> int:
        return 0

    def _filled(self, template: str) -> str:
        if self.repair_steps:
            template += " Then {repair_steps} steps of fine-tuning on {retain} at {repair_lr}."
        return template.format(**{key: plain(v) if isinstance(v, float) else v for key, v in as_written(self).items()})


@dataclass(frozen=True, kw_only=True)
class Stepping(Method):
    steps: int = option("Steps of plain SGD", ge=1)
    lr: float = option("Their learning rate", 1e-3, gt=0)

    def _cost(self, forget: int, retain: int) -> int:
        return 3 * self.steps * min(self.batch, forget)


@dataclass(frozen=True, kw_only=True)
class Mixing(Method):
    """A method whose batches of the forget set can hold retained images too."""

    retain_share: float = option(
        "The share of each batch that is retained images, with their right targets", 0.0, ge=0, lt=1
    )

    @property
    def reads_retained(self) -> bool:
        return super().reads_retained or self.retain_share > 0

    def _details(self) -> Iterator[str]:
        if self.retain_share:
            yield f"A share of {plain(self.retain_share)} of each batch is from {self.retain}, with its right targets."
