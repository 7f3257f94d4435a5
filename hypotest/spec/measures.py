"""Options of a measure: one number from one network under one condition."""

from dataclasses import dataclass
from typing import Any, Literal

from hypotest.spec.attacks import Attack, Ball
from hypotest.spec.errors import InputError
from hypotest.spec.functions import function_of
from hypotest.spec.options import Options, option

Span = tuple[float, float]

_MEMBERSHIP = ("membership_auc", "membership_tpr")


@dataclass(frozen=True, kw_only=True)
class _Scored(Options):
    measure: str
    split: str = option("The images that are scored", "test", min_length=1)
    class_: int | None = option(
        "The number of the one class to score; names are numbered in sorted order, from 0", None, ge=0
    )

    @property
    def span(self) -> Span | None:
        """The least and the greatest value that the measure can take, if both are known."""
        if self.measure == "ligs":
            return -1.0, 1.0
        return (0.0, 1.0) if self.measure in ("accuracy", "confidence", "ece", "probe", *_MEMBERSHIP) else None

    @property
    def splits(self) -> tuple[str, ...]:
        """Those whose images it looks at."""
        return tuple(vars(self)[key] for key in ("split", "fit", "others") if key in vars(self))

    @property
    def is_mean(self) -> bool:
        """Whether each image has a score of its own, and the value is their mean."""
        return self.measure not in ("ece", "class_offset", "drift", "predictiveness", *_MEMBERSHIP)

    @property
    def has_chance_level(self) -> bool:
        """Whether guessing gives one over the number of classes."""
        return self.measure in ("accuracy", "confidence", "probe")

    @property
    def better(self) -> int:
        """1 if a better network has a higher value, -1 if a lower one, and 0 if that is not known."""
        return 1 if self.has_chance_level else -1 if self.measure == "nll" else 0

    @property
    def is_random(self) -> bool:
        """Whether the seed can have a say in its value on a given network."""
        return self.measure not in ("accuracy", "confidence", "nll", "ece", "class_offset", "drift", *_MEMBERSHIP)

    @property
    def scores_head(self) -> bool:
        """Whether it takes output k for the score of label k."""
        return self.measure in ("accuracy", "confidence", "nll", "ece", "ligs", "predictiveness", *_MEMBERSHIP)

    @property
    def ignores_temperature(self) -> bool:
        return self.measure in ("accuracy", "probe", "class_offset", "drift", "predictiveness")


@dataclass(frozen=True, kw_only=True)
class Measure(_Scored):
    """The mean of a score that follows from an image's outputs and its label."""

    measure: Literal["accuracy", "confidence", "nll"] = option("What is measured")


@dataclass(frozen=True, kw_only=True)
class Ece(_Scored):
    """The expected calibration error of the top class, over bins of equal width."""

    measure: Literal["ece"] = option("What is measured")
    bins: int = option("The number of bins of confidence", 15, ge=1, le=1000)


@dataclass(frozen=True, kw_only=True)
class Probe(_Scored):
    """The accuracy of a logistic regression on the penultimate features, fitted anew under each condition."""

    measure: Literal["probe"] = option("What is measured")
    fit: str = option("The images that the probe is fitted on", "train", min_length=1)
    per_class: int | None = option("Fit on at most this many images of each class", None, ge=1)


@dataclass(frozen=True, kw_only=True)
class ClassOffset(_Scored):
    """The root mean square, over classes and channels, of a class's mean normalised activation at one layer."""

    measure: Literal["class_offset"] = option("What is measured")
    layer: str | None = option("The norm layer; by default the first", None, min_length=1)


@dataclass(frozen=True, kw_only=True)
class Membership(_Scored):
    """How well one score tells the images of `split`, which were trained on, from those of `others`."""

    measure: Literal["membership_auc", "membership_tpr"] = option("What is measured")
    split: str = option("The members: images that were trained on", "train", min_length=1)
    others: str = option("Images like them that were not", "test", min_length=1)
    score: Literal["loss", "confidence", "entropy", "gradient"] = option("What the attacker looks at", "loss")
    fpr: float = option("The false-positive rate at which membership_tpr is read", 0.01, ge=0, lt=1)


@dataclass(frozen=True, kw_only=True)
class Drift(_Scored):
    """The mean, over the norm layers, of the distance between the stored statistics and the condition's."""

    measure: Literal["drift"] = option("What is measured")


@dataclass(frozen=True, kw_only=True)
class Ligs(_Scored):
    """Local input gradient similarity: the cosine between the loss's gradients at an image and at one close to it."""

    measure: Literal["ligs"] = option("What is measured")
    perturbation: Literal["gaussian", "uniform", "fgsm", "pgd"] = option("How the other image is made", "gaussian")
    noise: float = option("The standard deviation if gaussian, else the most that a pixel changes", 0.01, gt=0, le=1)

    @property
    def attack(self) -> Attack | None:
        if self.perturbation == "fgsm" or self.perturbation == "pgd":
            return Attack(attack=self.perturbation, ball=Ball(linf=self.noise), keep="last")
        return None

    @property
    def cost(self) -> int:
        """For one image, in forward passes."""
        return 4 + (self.attack.cost if self.attack else 0)


@dataclass(frozen=True, kw_only=True)
class Predictiveness(_Scored):
    """How much a batch's gradient in the weights, or its loss, changes along one step of plain SGD."""

    measure: Literal["predictiveness"] = option("What is measured")
    split: str = option("The images that the batches are drawn from", "train", min_length=1)
    of: Literal["gradient", "loss", "direction"] = option(
        "The distance between the two gradients, that between the two losses, or the gradients' cosine", "gradient"
    )
    lr: float = option("The learning rate of the step", 0.1, gt=0)
    batch: int = option("Images a batch", 128, ge=2)
    batches: int = option("The most batches to take the mean over", 8, ge=1)

    @property
    def span(self) -> Span | None:
        return (-1.0, 1.0) if self.of == "direction" else None


@dataclass(frozen=True, kw_only=True)
class OwnMeasure(_Scored):
    """A function of your own, which gets those of outputs, labels, features and images that it names."""

    # The pattern keeps a lock's built-in measures from being read as this class.
    measure: str = option("A function of your own, as file.py:function", pattern=r"\.py")
    options: dict[str, Any] | None = option("Keyword arguments for the function", None)
    range: tuple[float, ...] | None = option("The least and the greatest possible value", None)

    def __post_init__(self) -> None:
        function_of(self.measure, "measure")
        self._freeze_arguments()
        check_range(self.range)

    @property
    def span(self) -> Span | None:
        return (self.range[0], self.range[1]) if self.range else None


def check_range(given: tuple[float, ...] | None) -> None:
    if given is not None and (len(given) != 2 or given[0] >= given[1]):
        raise InputError(
            f"a range is two numbers, the lesser first, not {list(given)}.", "Write range: [0, 1].", where=("range",)
        )


AnyMeasure = Measure | Ece | Probe | ClassOffset | Membership | Drift | Ligs | Predictiveness | OwnMeasure

BUILT_IN: dict[str, AnyMeasure] = {
    "accuracy": Measure(measure="accuracy"),
    "confidence": Measure(measure="confidence"),
    "nll": Measure(measure="nll"),
    "ece": Ece(measure="ece"),
    "probe": Probe(measure="probe"),
    "class_offset": ClassOffset(measure="class_offset"),
    "membership_auc": Membership(measure="membership_auc"),
    "membership_tpr": Membership(measure="membership_tpr"),
    "drift": Drift(measure="drift"),
    "ligs": Ligs(measure="ligs"),
    "predictiveness": Predictiveness(measure="predictiveness"),
}

MEANINGS = {
    "accuracy": "The share of images whose largest output is their label's.",
    "confidence": "The true class's mean probability.",
    "nll": "The mean of minus the natural logarithm of the true class's probability.",
    "membership_auc": "The area under the ROC curve of telling members from other images by one score.",
    "membership_tpr": "The share of the members that a threshold admits while it admits at most fpr of the others.",
}
"""Of those that share their class with others."""


def reads_features(measure: AnyMeasure) -> bool:
    return isinstance(measure, Probe) or (isinstance(measure, Membership) and measure.score == "gradient")
