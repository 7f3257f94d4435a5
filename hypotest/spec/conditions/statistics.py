"""Describe where the statistics come from that a `swap` step puts into the normalisation layers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from hypotest.spec.data import Augment, DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.options import Options, option

EMA_MOMENTUM = 0.1
"""The weight of each new batch in the "ema" estimator. It is the default momentum of torch's BatchNorm."""


@dataclass(frozen=True, kw_only=True)
class StatisticsSample(Options):
    """The images from which statistics are estimated: all or some of one split, regardless of their labels."""

    from_: str = option("The split on which the statistics are estimated", min_length=1)
    images: int | None = option("How many examples to draw from that split. By default all are used", None, ge=2)
    data: DataOptions | None = option(
        "Another data set to draw the examples from. They must have the same shape as the model's own", None
    )
    augment: Augment = option(
        "The augmentation of those images: random crops after padding by 4 pixels, random flips, or both", "none"
    )

    def __post_init__(self) -> None:
        if self.data and not self.images:
            raise InputError(
                'a swap that takes its statistics from another data set needs "images".',
                "Add the number of examples to draw, as in images: 1000.",
                code="sample_size_missing",
                where=("data",),
            )
        if self.data and self.data.normalize:
            problem = (
                'the data of a swap cannot have "normalize", because it is normalised in the same way as the model\'s '
                "own data."
            )
            raise InputError(problem, 'Remove "normalize".', code="sample_data_normalized", where=("data", "normalize"))

    @property
    def requested_size(self) -> int | None:
        """The number of examples to draw, of any type, or None to use the whole split."""
        return self.images

    def with_data_hash(self, get_data_hash: Callable[[DataOptions], str | None]) -> Self:
        """Return a copy that identifies `data` by its content hash instead of by its options, if the hash is known."""
        data_hash = get_data_hash(self.data) if self.data else None
        return replace(self, data=DataOptions(path=data_hash)) if data_hash else self


@dataclass(frozen=True)
class StatisticsRequest:
    """Everything that determines a set of estimated statistics. Swaps with equal requests share one estimate.

    Attributes:
        per_class: Whether separate statistics are estimated for each class.
        estimator: "pooled" to weight all images equally, or "ema" for an exponential moving average over batches.
        batch: The batch size during estimation.
        sample: The images to use. If it is None, they come from the training split: those of each class if `per_class`
            is true, and otherwise a random sample as large as one class (a sham swap).
    """

    per_class: bool
    estimator: Literal["pooled", "ema"]
    batch: int
    sample: StatisticsSample | None = None

    def examples_per_estimate(self, split_sizes: Mapping[str, int], class_count: int) -> int:
        """Return the average number of examples behind one mean and variance, given the size of each split."""
        if self.sample:
            return self.sample.requested_size or split_sizes[self.sample.from_]
        return split_sizes["train"] // class_count
