"""The result of a metric, and the jackknife that turns leave-one-block-out values into block sums.

The analysis knows a trial only by the number of examples and the sum of their scores in each block. Most metrics have
no score for each example, so their block sums are constructed from jackknife pseudo-values instead. Analysed as sums of
scores, they have the metric's value as their mean, and the jackknife's estimate as their standard error.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypotest.spec.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_IS_FOR_STATISTICAL_TEST = ContextVar("is_for_statistical_test", default=True)


@contextmanager
def without_uncertainty() -> Iterator[None]:
    """Within this block, metrics accept samples that are too small for a test, and give NaN as their block sums.

    This is for `hypotest.measure`, which returns a metric's value and tests nothing.
    """
    token = _IS_FOR_STATISTICAL_TEST.set(False)
    try:
        yield
    finally:
        _IS_FOR_STATISTICAL_TEST.reset(token)


def is_for_statistical_test() -> bool:
    """Return whether a metric must refuse a sample from which its uncertainty cannot be estimated well."""
    return _IS_FOR_STATISTICAL_TEST.get()


class SampleLimits(NamedTuple):
    """What limits the evidence in a sample, beyond what its block sums show.

    These numbers are stored under their field names in the details table, which holds any numbers of a trial besides
    its value. The last two determine the allowance for rare examples: extra uncertainty for types of example that
    happen to be absent from the sample.

    Attributes:
        effective_blocks: How many independent blocks the sample is worth. It is less than the number of blocks if they
            have unequal weights.
        rare_count: The size of the group of examples from which a rare type may be absent. For accuracy, this group
            is the whole sample. For AUROC, it is the smaller class.
        rare_change: Roughly how much the metric would change if the whole group were of the rare type. For accuracy,
            this is 1. It is 0 if the metric has no such bound.
    """

    effective_blocks: float
    rare_count: float
    rare_change: float


class MetricResult(NamedTuple):
    """The value of a metric on a whole set of examples, and what the analysis needs for its uncertainty.

    Attributes:
        value: The metric's value.
        blocks: The numbers of the blocks that contain an example, in ascending order.
        sizes: The number of examples in each of these blocks.
        sums: The sum of the scores or pseudo-values in each of these blocks.
        limits: What else limits the evidence.
        scores: The score of each example if the value is their plain mean, and otherwise None.
    """

    value: float
    blocks: Integers
    sizes: Integers
    sums: Floats
    limits: SampleLimits
    scores: Floats | None = None


class Blocks:
    """The division of a set of examples into blocks.

    Args:
        block_of_example: The block number of each example.

    Attributes:
        numbers: The distinct block numbers, in ascending order.
        block_indices: For each example, the index of its block in `numbers`.
        sizes: The number of examples in each block.
    """

    def __init__(self, block_of_example: ArrayLike) -> None:
        self.numbers, self.block_indices, self.sizes = np.unique(
            np.asarray(block_of_example, dtype=np.int64), return_inverse=True, return_counts=True
        )
        if len(self.numbers) < 2 and is_for_statistical_test():
            raise InputError(
                "the uncertainty of a metric cannot be estimated from fewer than two examples or clusters.",
                "Score more examples.",
                code="too_few_examples",
            )

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def n_examples(self) -> int:
        return len(self.block_indices)

    def sum(self, values: ArrayLike) -> Floats:
        """Return the sum in each block of `values`, which has one entry for each example."""
        return np.asarray(np.bincount(self.block_indices, np.asarray(values, dtype=np.float64)), dtype=np.float64)

    def leave_one_out_sums(self, values: ArrayLike) -> Floats:
        """Return, for each block, the sum of `values` over all the other blocks."""
        sums = self.sum(values)
        # Subtracting each block from the total would lose the other blocks to round-off if that block is huge.
        sum_of_earlier_blocks = np.concatenate([[0.0], np.cumsum(sums[:-1])])
        sum_of_later_blocks = np.concatenate([np.cumsum(sums[:0:-1])[::-1], [0.0]])
        return np.asarray(sum_of_earlier_blocks + sum_of_later_blocks)

    def limits(self, rare_change: float = 0.0, rare_count: float | None = None) -> SampleLimits:
        """Return the limits of a sample without weights. By default, a rare type could be among any of its examples."""
        return SampleLimits(len(self), rare_count or self.n_examples, float(rare_change))

    def mean_result(self, scores: Floats, rare_change: float) -> MetricResult:
        """Return the result of a metric that is the plain mean of `scores`."""
        limits = self.limits(rare_change)
        return MetricResult(float(scores.mean()), self.numbers, self.sizes, self.sum(scores), limits, scores)

    def undefined_result(self) -> MetricResult:
        """Return the result of a run whose metric is not a number."""
        return MetricResult(math.nan, self.numbers, self.sizes, np.full(len(self), np.nan), self.limits())

    def jackknife_result(self, value: float, leave_one_out: Floats, limits: SampleLimits) -> MetricResult:
        """Return the result of a metric from its value on all examples and its value without each block.

        For a plain mean, this construction gives back the sums of the scores, whatever the sizes of the blocks.

        Raises:
            InputError: If the value is finite, but is undefined without one of the blocks.
        """
        if not math.isfinite(value):
            return self.undefined_result()
        if not is_for_statistical_test():  # Only the value is wanted, so the block sums stay NaN.
            return self.undefined_result()._replace(value=float(value))
        if not np.isfinite(leave_one_out).all():
            raise InputError(
                "the metric is undefined if a single example or cluster is left out, so its uncertainty cannot be "
                "estimated.",
                "Score more examples. Each class, and any variation or weight, must occur in at least two clusters.",
                code="metric_rests_on_one_block",
            )
        n_examples_without_block = self.n_examples - self.sizes
        leave_one_out_changes = value - leave_one_out
        # A block's residual is how far its sum is from `size * value`. The changes are centred so that the residuals
        # add up to zero, and the block sums therefore have `value` as their mean.
        residuals = n_examples_without_block * (
            leave_one_out_changes - np.average(leave_one_out_changes, weights=n_examples_without_block)
        )
        return MetricResult(float(value), self.numbers, self.sizes, self.sizes * value + residuals, limits)


def require_examples(count: int, minimum: int, metric: str) -> None:
    """Raise `InputError` if there are fewer than `minimum` examples. `metric` names the metric in the message."""
    if count < minimum and is_for_statistical_test():
        raise InputError(
            f"{metric} needs at least {minimum} examples, but there are only {count}. With fewer, its uncertainty is "
            "underestimated and verdicts are wrong too often.",
            "Score more examples.",
            code="too_few_examples",
        )


def divide(numerators: ArrayLike, denominators: ArrayLike) -> Floats:
    """Divide elementwise, without a warning where the result is not finite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(numerators, denominators), dtype=np.float64)
