"""Options of the `swap` step, which replaces the running statistics of the normalisation layers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal, Self

from hypotest.spec.conditions.base import ExtraDataStep, Step
from hypotest.spec.conditions.network_structure import NetworkStructure, SweepDescription
from hypotest.spec.conditions.statistics import EMA_MOMENTUM, StatisticsRequest, StatisticsSample
from hypotest.spec.data import AUGMENTATIONS, DataOptions
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list, format_number
from hypotest.spec.kinds import SplitLookup
from hypotest.spec.notes import Note
from hypotest.spec.options import option
from hypotest.spec.targets import ANY_TARGET_TYPE, ONLY_CLASSES, TargetTypeName

MAX_INITIAL_EMA_WEIGHT = 0.1
"""If a moving average gives its initial value more weight than this, the report gets a note."""

_SWAP_DESCRIPTIONS = {
    "same_class": "Each image gets the statistics of its own class.",
    "wrong_class": (
        "An image of class c gets the statistics of class (c + C // 2) mod C, where C is the number of classes."
    ),
    "random_class": "Each image gets the statistics of a class drawn at random from those other than its own.",
    "sham": "Every image gets the statistics of one sample from all classes, which is as large as one class.",
}
_SWEEP_DESCRIPTIONS = {
    "each_layer": "Each member of the family swaps one layer alone.",
    "first_layers": "Each member of the family swaps the layers up to and including the one that it names.",
    "last_layers": "Each member of the family swaps the layers from the one that it names to the last.",
}
# These clauses go into the caption of a figure that has the layers on its x axis.
_SWEEP_CAPTIONS = {
    "each_layer": "only the layer on the axis is swapped",
    "first_layers": "the layer on the axis and all before it are swapped",
    "last_layers": "the layer on the axis and all after it are swapped",
}
# The braces are filled in with the batch size.
_ESTIMATOR_DESCRIPTIONS = {
    "pooled": "The mean and the unbiased variance are pooled over batches of {}.",
    "ema": (
        f"The statistics are a moving average over batches of {{}}, which has momentum {EMA_MOMENTUM} and starts from "
        "mean 0 and variance 1."
    ),
}


@dataclass(frozen=True, kw_only=True)
class Swap(ExtraDataStep):
    """Replaces the running means and variances of the normalisation layers with other statistics."""

    swap: Literal["same_class", "wrong_class", "random_class", "sham"] | StatisticsSample = option(
        "Which statistics each example gets: those of its own class (same_class), of one fixed other class "
        "(wrong_class), of a random other class (random_class), of a sample from all classes that is as large as one "
        "class (sham), or of a split, written as {from: SPLIT}"
    )
    only: Literal["mean", "variance"] | None = option(
        "Swap only the means or only the variances. By default both are swapped", None
    )
    layers: tuple[str, ...] | None = option(
        "The names or glob patterns of the normalisation layers to swap. By default all are swapped", None, min_length=1
    )
    blend: float = option(
        "The weight of the network's own statistics in a mixture with the new ones. 0 is a full swap, and 1 is no swap",
        0.0,
        ge=0,
        le=1,
    )
    estimator: Literal["pooled", "ema"] = option(
        "How the statistics are estimated: pooled over all batches, or as an exponential moving average (ema) that "
        "starts from mean 0 and variance 1",
        "pooled",
    )
    batch: int | None = option(
        "The batch size with which the statistics are estimated. The default is 256 for pooled and 128 for ema",
        None,
        ge=2,
    )
    sweep: Literal["each_layer", "first_layers", "last_layers"] | None = option(
        "Turns the condition into a family with one member for each layer. A member swaps that layer alone "
        "(each_layer), all layers up to it (first_layers), or all layers from it on (last_layers)",
        None,
    )

    selector_key = "swap"  # A step of the plan is of this kind if it has this YAML key.
    modified_part = "statistics"  # The step changes only running statistics, so it needs no copy of the network.
    extra_data_key_path = ("swap", "data")  # The keys under which the step may name another data set to estimate on.

    def __post_init__(self) -> None:
        # Fill in the default batch size, which depends on the estimator.
        object.__setattr__(self, "batch", self.statistics_request.batch)

    @property
    def statistics_request(self) -> StatisticsRequest:
        """The normalisation statistics that must be estimated for this swap."""
        batch = self.batch or (256 if self.estimator == "pooled" else 128)
        return StatisticsRequest(per_class=self.reads_label, estimator=self.estimator, batch=batch, sample=self.sample)

    @property
    def methods_paragraph(self) -> str:
        """The paragraph that explains this step in the methods section of the report."""
        if self.sample:
            return (
                "The statistics of a split are estimated for all layers at once, without using labels or changing any "
                "weight. If the split is from the model’s own data, its images are those that the condition’s earlier "
                "steps give."
            )
        return (
            "Class and sham statistics are estimated on the unchanged training split, in an order that the seed "
            "shuffles. They are estimated for all layers at once, in a pass in which only the normalisation layers are "
            "in training mode. No weight is changed, and every condition starts from the same network and the same "
            "images."
        )

    @property
    def extra_data(self) -> DataOptions | None:
        return self.sample.data if self.sample else None

    @property
    def reads_label(self) -> bool:
        return self.swap in ("same_class", "wrong_class", "random_class")

    @property
    def target_types(self) -> tuple[TargetTypeName, ...]:
        return ANY_TARGET_TYPE if self.sample else ONLY_CLASSES  # Even a sham sample takes its size from the classes.

    @property
    def sample(self) -> StatisticsSample | None:
        """The `swap` option if it is a sample of a split, and None if it is a keyword such as "same_class"."""
        return self.swap if isinstance(self.swap, StatisticsSample) else None

    @property
    def has_shared_random_draw(self) -> bool:
        """Whether one random choice affects the scores of all test examples at once.

        This is so if the statistics come from a random subset of the images, or from a moving average, which depends on
        the random order of the images.
        """
        is_subset = self.swap == "sham" or bool(self.sample and self.sample.requested_size)
        return is_subset or self.estimator == "ema"

    @property
    def label_dependence_phrase(self) -> str | None:
        """What an example's true label selects, for the note which warns that the condition uses the label."""
        return "its statistics" if self.reads_label else None

    @property
    def splits(self) -> tuple[str, ...]:
        """The splits of the model's own data that the step reads. `from_` holds the option `from: SPLIT`."""
        return (self.sample.from_,) if self.sample and not self.sample.data else ()

    @property
    def sweep_description(self) -> SweepDescription | None:
        """The description of the sweep over layers, or None if there is no such sweep."""
        if not self.sweep:
            return None
        return SweepDescription(
            _SWEEP_CAPTIONS[self.sweep], is_one_at_a_time=self.sweep == "each_layer", axis="norm layer"
        )

    def canonicalize(self, resolve_split: SplitLookup) -> Self:
        """Return the swap with the plan's name for its split replaced by the canonical split name."""
        if not self.sample:
            return self
        # "swap" and "from" are the keys under which the plan names the split, so that an error can point there.
        return replace(self, swap=replace(self.sample, from_=resolve_split(self.sample.from_, "swap", "from")))

    def with_data_hash(self, get_data_hash: Callable[[DataOptions], str | None]) -> Self:
        return replace(self, swap=self.sample.with_data_hash(get_data_hash)) if self.sample else self

    def sweep_labels(self, structure: NetworkStructure) -> tuple[str, ...]:
        """Return the label of each member of the sweep on this network."""
        return self._select_layers(structure.norm_layer_names)

    def resolve_layers(self, structure: NetworkStructure, label: str | None, earlier: Sequence[Step]) -> Self | None:
        """Return the swap with its layer patterns expanded to the exact layer names of one network.

        Args:
            structure: The layers of the network.
            label: The label of the sweep member to return, which is a layer's name, if the swap has a sweep.
            earlier: The resolved steps that precede this one in the condition.

        Returns:
            The resolved swap, or None if it would have no effect on this network.
        """
        layers = self._select_layers(structure.norm_layer_names)
        if self.sweep and label:
            index = layers.index(label)
            if self.sweep == "each_layer":
                layers = (label,)
            elif self.sweep == "first_layers":
                layers = layers[: index + 1]
            else:
                layers = layers[index:]
        # With `blend: 1` the step restores the network's own statistics, which matters only after an earlier swap.
        already_swapped: set[str] = set()
        for step in earlier:
            if isinstance(step, Swap):
                already_swapped.update(step.layers or ())
        has_effect = layers and (self.blend < 1 or already_swapped.intersection(layers))
        return replace(self, layers=layers, sweep=None) if has_effect else None

    def check_layer_names(self, condition_name: str, layers: Sequence[str], model_phrase: str) -> None:
        """Raise `InputError` if the swap names a normalisation layer that is not among `layers`.

        `model_phrase` is how the message refers to the model, such as `model "bn"`.
        """
        for index, pattern in enumerate(self.layers or ()):
            if layers and not any(_layer_matches(layer, pattern) for layer in layers):
                key_path = ("conditions", condition_name, "layers", index)
                raise InputError(
                    f'condition "{condition_name}" swaps "{pattern}", which matches no normalisation layer of '
                    f"{model_phrase}.",
                    suggest_choices(pattern, layers, "The normalisation layers are"),
                    code="unknown_layer",
                ).at(*key_path)

    def replaces_all_statistics(self, layers: Sequence[str]) -> bool:
        """Return whether the swap completely replaces the running statistics of all these layers."""
        return self.layers == tuple(layers) and self.only is None and self.blend == 0

    def subsumes(self, other: Step) -> bool:
        """Return whether `other` is a swap of the same statistics that goes no further than this one.

        This swap must cover its layers, replace the means and variances that it replaces, and have no larger `blend`.
        """
        if not isinstance(other, Swap) or self.swap != other.swap:
            return False
        covers_layers = set(self.layers or ()) >= set(other.layers or ())
        return covers_layers and self.only in (None, other.only) and self.blend <= other.blend

    def find_notes(
        self,
        condition_name: str,
        model_name: str,
        split_sizes: Mapping[str, int],
        class_count: int,
        has_missing_values: bool,
    ) -> Iterator[Note]:
        """Yield a note if the moving average sees too few batches to forget its initial value.

        `has_missing_values` belongs to the signature that all steps share, and is not needed here.
        """
        if self.estimator != "ema":
            return
        n_examples = self.statistics_request.examples_per_estimate(split_sizes, class_count)
        initial_weight = (1 - EMA_MOMENTUM) ** math.ceil(n_examples / self.statistics_request.batch)
        if initial_weight > MAX_INITIAL_EMA_WEIGHT:
            yield Note(
                "moving_average_unconverged",
                f'Under "{condition_name}", the moving average of model "{model_name}" is estimated on only about '
                f"{n_examples:,} images, so {initial_weight:.0%} of each statistic is still its initial value (0 for a "
                "mean, 1 for a variance).",
            )

    def describe(self) -> str:
        sentences = [
            _describe_sample(self.swap) if isinstance(self.swap, StatisticsSample) else _SWAP_DESCRIPTIONS[self.swap]
        ]
        if self.only:
            sentences.append(f"Only the {self.only}s are swapped.")
        if self.layers:
            sentences.append(f"Only these layers are swapped: {format_list(self.layers, max_items=200)}.")
        if self.sweep:
            sentences.append(_SWEEP_DESCRIPTIONS[self.sweep])
        if self.blend:
            sentences.append(
                "The new statistics are blended with the network’s own, which get a weight of "
                f"{format_number(self.blend)}."
            )
        sentences.append(_ESTIMATOR_DESCRIPTIONS[self.estimator].format(self.batch))
        return " ".join(sentences)

    def _select_layers(self, layers: Sequence[str]) -> tuple[str, ...]:
        """Return those of `layers` that match the `layers` option, or all of them if it is not set."""
        return tuple(
            layer for layer in layers if any(_layer_matches(layer, pattern) for pattern in self.layers or ("*",))
        )


def _layer_matches(layer: str, pattern: str) -> bool:
    """Return whether the layer matches the glob `pattern`, or is inside the module that `pattern` names."""
    return fnmatchcase(layer, pattern) or layer.startswith(f"{pattern}.")


def _describe_sample(sample: StatisticsSample) -> str:
    amount = f"{sample.requested_size:,} images drawn from" if sample.requested_size else "all images of"
    data_clause = f" of another data set, {sample.data.title}" if sample.data else ""
    augmentation = f", with {AUGMENTATIONS[sample.augment]}" if sample.augment != "none" else ""
    return f"Every image gets the statistics of {amount} {sample.from_}{data_clause}{augmentation}."
