"""Options of a condition: something done to a finished network or its inputs, never to its weights."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeGuard

from hypotest.spec.attacks import AnyAttack, Attack, MatchFeatures
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.functions import function_of
from hypotest.spec.options import Options, option

LayerSweep = Literal["each_layer", "first_layers", "last_layers"]

EMA_MOMENTUM = 0.1
CORRUPTIONS = ("gaussian_noise", "shot_noise", "impulse_noise", "gaussian_blur", "fog", "contrast", "brightness")


@dataclass(frozen=True, kw_only=True)
class _Step(Options):
    @property
    def reads_label(self) -> bool:
        """Whether an image's true label has a say in what is done to it."""
        return False


@dataclass(frozen=True, kw_only=True)
class Unchanged(_Step):
    """The network as it is: `{}` in a plan."""


@dataclass(frozen=True, kw_only=True)
class Sample(Options):
    """Images of one split, whatever their labels."""

    from_: str = option("The split whose images give the statistics", min_length=1)
    images: int | None = option("How many of them to draw; by default all", None, ge=2)
    data: Data | None = option("Another data set to draw them from, with examples of the same shape", None)

    def __post_init__(self) -> None:
        if self.data and not self.images:
            raise InputError('a sample of other data needs "images".', "Say how many to draw.", where=("data",))
        if self.data and self.data.normalize:
            problem = "a sample of other data is normalised as the model's own is."
            raise InputError(problem, 'Remove "normalize".', where=("data", "normalize"))


@dataclass(frozen=True)
class Estimate:
    """What a table of statistics depends on. Swaps that agree in this share one table."""

    per_class: bool
    estimator: Literal["pooled", "ema"]
    batch: int
    sample: Sample | None = None

    def images(self, sizes: Mapping[str, int], classes: int) -> int:
        """How many give one row of the table, on average, from the sizes of the splits."""
        return (self.sample.images or sizes[self.sample.from_]) if self.sample else sizes["train"] // classes


@dataclass(frozen=True, kw_only=True)
class Swap(_Step):
    """Other statistics in the place of the norm layers' running means and variances."""

    swap: Literal["same_class", "wrong_class", "random_class", "sham"] | Sample = option(
        "Whose statistics an image gets; {from: SPLIT} gives all images those of one split"
    )
    only: Literal["mean", "variance"] | None = option("Swap one of the two and keep the other", None)
    layers: tuple[str, ...] | None = option("Names or globs of the layers to swap; by default all", None, min_length=1)
    blend: float = option("The weight left on the stored statistics", 0.0, ge=0, le=1)
    estimator: Literal["pooled", "ema"] = option("Over all batches, or as a moving average from 0 and 1", "pooled")
    batch: int | None = option("Images a batch while estimating: 256 for pooled, 128 for ema", None, ge=2)
    sweep: LayerSweep | None = option(
        "A family with a member for each layer: that one alone, up to it, or from it on", None
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch", self.estimate.batch)

    @property
    def estimate(self) -> Estimate:
        batch = self.batch or (256 if self.estimator == "pooled" else 128)
        return Estimate(self.reads_label, self.estimator, batch, self.swap if isinstance(self.swap, Sample) else None)

    @property
    def other_data(self) -> Data | None:
        return self.swap.data if isinstance(self.swap, Sample) else None

    @property
    def reads_label(self) -> bool:
        return self.swap in ("same_class", "wrong_class", "random_class")


@dataclass(frozen=True, kw_only=True)
class Shuffle(_Step):
    """The labels stay where they are, and the images are dealt out among them at random."""

    shuffle: Literal["images"] = option("What is dealt out at random")


@dataclass(frozen=True, kw_only=True)
class HeldOut(Options):
    from_: str = option("The split to fit on, apart from the one that is scored", min_length=1)


@dataclass(frozen=True, kw_only=True)
class Temperature(_Step):
    """The outputs divided by the one positive number that gives held-out images the greatest likelihood."""

    temperature: HeldOut = option("Where the temperature is fitted, as {from: SPLIT}")


@dataclass(frozen=True, kw_only=True)
class Transform(_Step):
    """A user's function from one image to another."""

    transform: str = option("A function of your own that changes an image, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    label: bool = option("Whether the function is also given the image's label", False)

    def __post_init__(self) -> None:
        function_of(self.transform, "transform")
        self._freeze_arguments()

    @property
    def reads_label(self) -> bool:
        return self.label


@dataclass(frozen=True, kw_only=True)
class Modify(_Step):
    """A user's function that changes a copy of the network, but not its weights."""

    modify: str = option("A function of your own that changes the network, as file.py:function")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)

    def __post_init__(self) -> None:
        function_of(self.modify, "modify")
        self._freeze_arguments()


@dataclass(frozen=True, kw_only=True)
class Corruption(_Step):
    """One of the common corruptions of Hendrycks and Dietterich (2019), with the strengths of CIFAR-10-C."""

    corruption: str = option(f"One of {', '.join(CORRUPTIONS)}; with a path, any that has a file", min_length=1)
    severity: int = option("From 1 to 5", ge=1, le=5)
    path: str | None = option("CIFAR-10-C's folder, whose images then stand for the test images", None, min_length=1)

    def __post_init__(self) -> None:
        if self.corruption == "blur":
            object.__setattr__(self, "corruption", "gaussian_blur")
        if not self.path and self.corruption not in CORRUPTIONS:
            remedy = suggest(self.corruption, CORRUPTIONS, "Built in") + ' For CIFAR-10-C\'s files, add "path: FOLDER".'
            raise InputError(f'"{self.corruption}" is not a corruption.', remedy, where=("corruption",))

    @property
    def other_data(self) -> Data | None:
        """Its file, named as data is."""
        return Data(path=f"{self.path}/{self.corruption}.npy") if self.path else None


@dataclass(frozen=True, kw_only=True)
class Relabel(_Step):
    """The images stay, and get other labels: those that later attacks aim at, and that measures and training use."""

    relabel: Literal["random", "next"] = option("Each image gets a class drawn at random, or the one after its own")


Step = Swap | Unchanged | Shuffle | Temperature | Transform | Modify | Attack | MatchFeatures | Corruption | Relabel
OnNetwork = Swap | Temperature | Modify
"""The steps that leave images and labels alone."""

KINDS: dict[str, type[Step]] = {
    "swap": Swap,
    "shuffle": Shuffle,
    "temperature": Temperature,
    "transform": Transform,
    "modify": Modify,
    "attack": Attack,
    "corruption": Corruption,
    "relabel": Relabel,
}
"""The key that tells each kind of condition."""


@dataclass(frozen=True, kw_only=True)
class Composed(Options):
    """Several conditions, applied in order: a list of their names in a plan."""

    steps: tuple[Step, ...]


Condition = Step | Composed


def steps(condition: Condition) -> tuple[Step, ...]:
    """What a condition does, in order."""
    listed = condition.steps if isinstance(condition, Composed) else (condition,)
    return tuple(step for step in listed if not isinstance(step, Unchanged))


def composed(listed: tuple[Step, ...]) -> Condition:
    """The reverse of `steps`, in the one form that equal conditions share."""
    listed = steps(Composed(steps=listed))
    return Composed(steps=listed) if len(listed) > 1 else listed[0] if listed else Unchanged()


def is_white_box(step: Step) -> TypeGuard[Attack]:
    """Whether it makes images on the very network that they are for."""
    return isinstance(step, Attack) and not step.source


def is_random(step: Step) -> bool:
    """Whether the seed can have a say in what the step does."""
    match step:
        case Attack():
            return step.start == "random" or bool(step.restarts or step.diversity)
        case Corruption():
            return not step.path and step.corruption not in ("gaussian_blur", "contrast", "brightness")
        case Relabel():
            return step.relabel == "random"
    return not isinstance(step, Temperature)


def sources(listed: Iterable[Step]) -> tuple[str, ...]:
    """The models on whose networks these steps make images, one for each such step."""
    return tuple(step.source for step in listed if isinstance(step, AnyAttack) and step.source)


def behind_images(listed: tuple[Step, ...]) -> tuple[Step, ...]:
    """Those of the steps that have a say in the images and labels which come out of them all."""
    last = max((position for position, step in enumerate(listed) if is_white_box(step)), default=0)
    return listed[:last] + tuple(step for step in listed[last:] if not isinstance(step, OnNetwork))
