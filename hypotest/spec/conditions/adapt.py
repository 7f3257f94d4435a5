"""Test-time adaptation: a private copy of the network learns from the stream of examples that it is tested on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError
from hypotest.spec.options import option
from hypotest.spec.wording import Inline, counted, function_text, plain

TENT_LR = 1e-3


@dataclass(frozen=True, kw_only=True)
class Adaptation(Step):
    """What all ways to adapt share."""

    adapt: str
    batch: int = option("Examples a batch of the stream. A batch counts as one observation", 200, ge=2)

    key = "adapt"
    changes = "network"
    is_rehearsed = True
    is_in_plans: ClassVar[bool] = False
    remark = (
        "For adaptation, all test images are dealt into batches in one fixed shuffled order, and each seed shuffles "
        "the order of the batches. The images of a batch depend on each other, so tests count batches, not images."
    )

    @property
    def cluster(self) -> int:
        return self.batch

    def notes(self, name: str, model: str, sizes: Mapping[str, int], classes: int, has_gaps: bool) -> Iterator[str]:
        if self.is_random:
            yield (
                f'Under "{name}" each batch also depends on those before it. Only several seeds show how much the '
                "order of the stream matters."
            )


@dataclass(frozen=True, kw_only=True)
class Adapt(Adaptation):
    """A private copy adapts to the test stream: by each batch's own statistics, or by TENT (Wang et al., 2021)."""

    adapt: Literal["batch", "tent"] = option("Batch statistics alone, or also entropy minimisation")
    lr: float | None = option(f"TENT's learning rate, for Adam; {TENT_LR}", None, gt=0)
    steps: int | None = option("TENT's updates on each batch; 1", None, ge=1)

    is_in_plans: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for key, default in (("lr", TENT_LR), ("steps", 1)):
            if self.adapt == "tent":
                object.__setattr__(self, key, getattr(self, key) or default)
            elif getattr(self, key):
                raise InputError(f'"{key}" is for tent, as batch statistics take no step.', "Remove it.", where=(key,))

    @property
    def is_random(self) -> bool:
        return self.adapt == "tent"

    @property
    def is_drawn_once(self) -> bool:
        return self.is_random

    def sentence(self) -> str:
        statistics = f"Norm layers use the statistics of each batch of {self.batch:,} images."
        if not (self.lr and self.steps):
            return statistics
        return (
            f"TENT. {statistics} Their scales and shifts take {counted(self.steps, 'step')} of Adam a batch, at the "
            f"learning rate {plain(self.lr)}, against the entropy of the outputs, and are never reset. A batch is "
            "scored before its last step."
        )


@dataclass(frozen=True, kw_only=True)
class OwnAdapt(Adaptation):
    """A user's function gets a private copy of the module, and returns what is called on each batch of the stream."""

    adapt: str = option("A function of your own, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)

    is_own = True
    is_in_plans: ClassVar[bool] = True

    def sentence(self) -> Inline:
        ending = f" adapts a copy of the network to the stream, in batches of {self.batch:,} images."
        return ["The author’s ", function_text(self.adapt, self.options), ending]
