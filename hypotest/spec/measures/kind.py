"""The traits by which every stage knows a measure, without asking for its class."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from hypotest.spec.conditions.kind import Step
from hypotest.spec.errors import InputError
from hypotest.spec.kinds import Kind, Meaning
from hypotest.spec.options import option
from hypotest.spec.splits import Selection
from hypotest.spec.wording import images_of

Span = tuple[float, float]
Costs = dict[object, int]
"""Pieces of work in forward passes of one image, under keys by which conditions and models tell what they share."""

TRAINING_COST = 3
"""A training step on an image takes about as long as this many forward passes."""


@dataclass(frozen=True, kw_only=True)
class Measure(Kind):
    """One number from one network under one condition. The defaults assume nothing, as for a user's function."""

    measure: str
    split: str = option("The images that are scored", "test", min_length=1)
    class_: int | None = option(
        "The number of the one class to score; names are numbered in sorted order, from 0", None, ge=0
    )

    key = "measure"
    meanings: ClassVar[Mapping[str, str]] = {}
    """What each of its names means, if it has several."""
    is_mean: ClassVar[bool] = True
    """Whether each image has a score of its own, and the value is their mean."""
    is_random: ClassVar[bool] = True
    """Whether the seed can have a say in its value on a given network."""
    is_drawn_once: ClassVar[bool] = False
    """Whether one random draw acts on all the scores, so that only several seeds show how much it matters."""
    scores_split: ClassVar[bool] = True
    """Whether its value rests on every image of `split`."""
    scores_head: ClassVar[bool] = False
    """Whether it takes output k for the score of label k."""
    reads_outputs: ClassVar[bool] = False
    """Whether it asks for the plain outputs on its splits."""
    scores_rows: ClassVar[bool] = False
    """Whether an example's score follows from its own outputs, so that those need not be kept."""
    compares: ClassVar[bool] = False
    """Whether it also takes the outputs of the same network under the steps `referred`."""
    statistics: ClassVar[Literal["given", "stored", "batch"] | None] = None
    """Which statistics it looks at: the condition's, the stored ones too, or only those of its own batches."""
    trains: ClassVar[bool] = False
    """Whether it trains a copy of the network, which must then be one network for all images."""
    follows_gradient: ClassVar[bool] = False
    """Whether it differentiates in the pixels. It is then about robustness, and comes with the clean accuracy."""
    parts: ClassVar[Literal["bins", "layers"] | None] = None
    """What its outcome holds beside the value, for a figure."""

    @property
    def refers_to(self) -> str | None:
        """The name of the condition that it compares with."""
        return None

    @property
    def referred(self) -> tuple[Step, ...]:
        """The steps of that condition, once it is looked up."""
        return ()

    def referring(self, listed: tuple[Step, ...]) -> "Measure":
        return self

    @property
    def span(self) -> Span | None:
        """The least and the greatest value that it can take, if both are known."""
        return None

    @property
    def fitted_on(self) -> str | None:
        """The split on which it fits a classifier, if it fits one."""
        return None

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits whose images it looks at, the scored one first."""
        return (self.split,)

    @property
    def has_chance_level(self) -> bool:
        """Whether guessing gives one over the number of classes."""
        return False

    @property
    def is_binary(self) -> bool:
        """Whether each image scores 0 or 1."""
        return False

    @property
    def better(self) -> int:
        """It is 1 if a better network has a higher value, -1 if a lower one, and 0 if that is not known."""
        return int(self.has_chance_level)

    @property
    def reads_probabilities(self) -> bool:
        """Whether it takes the outputs for logits, and does not only rank them."""
        return self.scores_head

    @property
    def ignores_temperature(self) -> bool:
        return False

    @property
    def reads_features(self) -> bool:
        return False

    @property
    def learns_from(self) -> Hashable | None:
        """What it is fitted on under each condition, if it can learn the label from the condition itself."""
        return None

    @property
    def scored_images(self) -> str:
        """The images that it scores, in words."""
        return images_of(self.split) + ("" if self.class_ is None else f" in class {self.class_}")

    def spelled(self, meaning: Meaning) -> Self:
        """The measure without any name from the plan."""
        return replace(self, split=self._in_class(meaning(self.split, "split")), class_=None)

    def on_layers(self, layers: Sequence[str], name: str, model: str) -> Self:
        """The measure `name` on a model with these norm layers."""
        return self

    def procedure(self) -> Self:
        """The measure without the options that change no trial."""
        return self

    def work(self, sizes: Mapping[str, int], classes: int) -> Costs:
        """What it costs under one condition, from the sizes of the splits."""
        return {split: sizes[split] for split in self.splits}

    def _in_class(self, split: str) -> str:
        return split if self.class_ is None else Selection(of=split, classes=(self.class_,)).applied_to(split)


def check_range(given: tuple[float, ...] | None) -> None:
    if given is not None and (len(given) != 2 or given[0] >= given[1]):
        raise InputError(
            f"a range is two numbers, the lesser first, not {list(given)}.", "Write range: [0, 1].", where=("range",)
        )
