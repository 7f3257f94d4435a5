"""Swaps: other statistics in the norm layers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import ClassVar, Literal, Self

from hypotest.spec.conditions.anatomy import Anatomy
from hypotest.spec.conditions.kind import Step, Sweep
from hypotest.spec.conditions.statistics import EMA_MOMENTUM, Estimate, Sample
from hypotest.spec.data import AUGMENTATIONS, Data
from hypotest.spec.errors import InputError, suggest
from hypotest.spec.kinds import Meaning
from hypotest.spec.options import option
from hypotest.spec.wording import listing, plain

MOST_RESET = 0.1
"""The share of a moving average that may still be its starting value, without a note."""

_SWAPS = {
    "same_class": "Each image gets the statistics of its own class.",
    "wrong_class": "An image of class c gets the statistics of class (c + C // 2) mod C, of C classes.",
    "random_class": "Each image gets the statistics of a class drawn at random from those other than its own.",
    "sham": "Every image gets the statistics of one class-blind sample, as large as one class.",
}
_SWEEPS = {
    "each_layer": "Each member swaps one layer alone.",
    "first_layers": "Each member swaps the layers up to and including the one that it names.",
    "last_layers": "Each member swaps the layers from the one that it names to the last.",
}
_CAPTIONS = {
    "each_layer": "only the layer on the axis is swapped",
    "first_layers": "the layer on the axis and all before it are swapped",
    "last_layers": "the layer on the axis and all after it are swapped",
}
_ESTIMATORS = {
    "pooled": "Mean and unbiased variance, pooled over batches of {}.",
    "ema": f"A moving average from 0 and 1, with momentum {EMA_MOMENTUM}, over batches of {{}}.",
}


@dataclass(frozen=True, kw_only=True)
class Swap(Step):
    """Other statistics in the place of the norm layers' running means and variances."""

    swap: Literal["same_class", "wrong_class", "random_class", "sham"] | Sample = option(
        "Whose statistics an image gets; {from: SPLIT} gives all images those of one split"
    )
    only: Literal["mean", "variance"] | None = option("Swap one of the two and keep the other", None)
    layers: tuple[str, ...] | None = option("Names or globs of the layers to swap; by default all", None, min_length=1)
    blend: float = option("The weight left on the stored statistics", 0.0, ge=0, le=1)
    estimator: Literal["pooled", "ema"] = option("Over all batches, or as a moving average from 0 and 1", "pooled")
    batch: int | None = option("Images a batch while estimating: 256 for pooled, 128 for ema", None, ge=2)
    sweep: Literal["each_layer", "first_layers", "last_layers"] | None = option(
        "A family with a member for each layer: that one alone, up to it, or from it on", None
    )

    key = "swap"
    changes = "statistics"
    other_data_key = ("swap", "data")
    axes: ClassVar = {"blend": "the weight on the stored statistics"}
    remark = (
        "Class and sham statistics come from the untouched training split, in a seeded, shuffled order. They are "
        "estimated for all layers at once, in a pass in which only the norm layers use batch statistics. No "
        "weight changes, and every condition starts from the same network and the same images."
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "batch", self.estimate.batch)

    @property
    def estimate(self) -> Estimate:
        batch = self.batch or (256 if self.estimator == "pooled" else 128)
        return Estimate(self.reads_label, self.estimator, batch, self.sample)

    @property
    def other_data(self) -> Data | None:
        return self.sample.data if self.sample else None

    @property
    def reads_label(self) -> bool:
        return self.swap in ("same_class", "wrong_class", "random_class")

    @property
    def sample(self) -> Sample | None:
        return self.swap if isinstance(self.swap, Sample) else None

    @property
    def is_drawn_once(self) -> bool:
        """Pooled statistics of a whole class or split hardly depend on the order. A moving average does."""
        is_subset = self.swap == "sham" or bool(self.sample and self.sample.images)
        return is_subset or self.estimator == "ema"

    @property
    def chosen_by_label(self) -> str | None:
        return "its statistics" if self.reads_label else None

    @property
    def splits(self) -> tuple[str, ...]:
        return (self.sample.from_,) if self.sample and not self.sample.data else ()

    @property
    def swept(self) -> Sweep | None:
        return Sweep(_CAPTIONS[self.sweep], self.sweep == "each_layer", "norm layer") if self.sweep else None

    def spelled(self, meaning: Meaning) -> Self:
        if not self.sample:
            return self
        return replace(self, swap=replace(self.sample, from_=meaning(self.sample.from_, "swap", "from")))

    def pinned(self, content_of: Callable[[Data], str | None]) -> Self:
        return replace(self, swap=self.sample.pinned(content_of)) if self.sample else self

    def members(self, anatomy: Anatomy) -> tuple[str, ...] | None:
        return self._chosen(anatomy.norms) if self.sweep else None

    def on_layers(self, anatomy: Anatomy, label: str | None, earlier: Sequence[Step]) -> Self | None:
        chosen = self._chosen(anatomy.norms)
        if self.sweep and label:
            i = chosen.index(label)
            chosen = {"each_layer": (label,), "first_layers": chosen[: i + 1], "last_layers": chosen[i:]}[self.sweep]
        # A full blend still puts the stored statistics back where an earlier swap replaced them.
        swapped = {layer for step in earlier if isinstance(step, Swap) for layer in step.layers or ()}
        has_effect = chosen and (self.blend < 1 or swapped.intersection(chosen))
        return replace(self, layers=chosen, sweep=None) if has_effect else None

    def check_layers(self, name: str, layers: Sequence[str], whose: str) -> None:
        for index, pattern in enumerate(self.layers or ()):
            if layers and not any(_matches(layer, pattern) for layer in layers):
                raise InputError(
                    f'condition "{name}" swaps "{pattern}", which matches no norm layer of {whose}.',
                    suggest(pattern, layers, "The norm layers are"),
                ).at("conditions", name, "layers", index)

    def replaces_statistics(self, layers: Sequence[str]) -> bool:
        return (self.layers, self.only, self.blend) == (tuple(layers), None, 0)

    def includes(self, other: Step) -> bool:
        if not isinstance(other, Swap) or self.swap != other.swap:
            return False
        everywhere = set(self.layers or ()) >= set(other.layers or ())
        return everywhere and self.only in (None, other.only) and self.blend <= other.blend

    def notes(self, name: str, model: str, sizes: Mapping[str, int], classes: int, has_gaps: bool) -> Iterator[str]:
        if self.estimator != "ema":
            return
        images = self.estimate.images(sizes, classes)
        if (reset := (1 - EMA_MOMENTUM) ** math.ceil(images / self.estimate.batch)) > MOST_RESET:
            yield (
                f'Under "{name}" the moving average of model "{model}" sees about {images:,} images, so '
                f"{reset:.0%} of each statistic is still its starting value of 0 or 1."
            )

    def sentence(self) -> str:
        parts = [
            _drawn(self.swap) if isinstance(self.swap, Sample) else _SWAPS[self.swap],
            self.only and f"Only the {self.only}s are swapped.",
            self.layers and f"Only in the layers {listing(self.layers, 200)}.",
            self.sweep and _SWEEPS[self.sweep],
            self.blend and f"A weight of {plain(self.blend)} stays on the stored statistics.",
            _ESTIMATORS[self.estimator].format(self.batch),
        ]
        return " ".join(part for part in parts if part)

    def _chosen(self, layers: Sequence[str]) -> tuple[str, ...]:
        return tuple(layer for layer in layers if any(_matches(layer, pattern) for pattern in self.layers or ("*",)))


def _matches(layer: str, pattern: str) -> bool:
    return fnmatchcase(layer, pattern) or layer.startswith(f"{pattern}.")


def _drawn(sample: Sample) -> str:
    drawn = f"{sample.images:,} images drawn from" if sample.images else "all images of"
    other = f" of other data, {sample.data.title}" if sample.data else ""
    moved = f", with {AUGMENTATIONS[sample.augment]}" if sample.augment != "none" else ""
    return f"Every image gets the statistics of {drawn} {sample.from_}{other}{moved}."
