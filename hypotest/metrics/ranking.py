"""Metrics that depend only on ranks: the area under the ROC curve (AUROC), and Spearman's correlation.

Leaving out a block changes the ranks of all other examples. To avoid ranking them again for each block, both metrics
are expressed through `_weight_below`, which needs the values to be sorted only once.

A value's *level* is its dense rank: its index among the sorted distinct values. The levels of 7, 3, 7 are 1, 0, 1.

`Blocks.limits` bundles the numbers that limit how much evidence a sample can give: its number of blocks, and the
`rare_count` and `rare_change` that set the allowance for rare examples. `divide` is elementwise division that does not
warn about a denominator of zero.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypotest.metrics.classification import find_positives, require_class_sizes
from hypotest.metrics.result import Blocks, Floats, Integers, MetricResult, divide, require_examples
from hypotest.spec.errors import InputError

MIN_AUROC_CLASS_SIZE = 2
"""The fewest examples that each class needs. Small classes are accepted because they widen the interval."""
MIN_SPEARMAN_EXAMPLES = 100
_MAX_EXACT_WORK = 10_000_000
"""Spearman's correlation is recomputed for every block while examples times blocks is at most this."""
_MAX_BLOCKS_ALWAYS_EXACT = 50
"""It is also recomputed if there are at most this many blocks, because each of them then moves the ranks a lot."""


def auroc(scores: ArrayLike, labels: ArrayLike, blocks: ArrayLike, *, positive: object = 1) -> MetricResult:
    """Return the area under the ROC curve, as `sklearn.metrics.roc_auc_score` does.

    It is the probability that an example with the label `positive` has a higher score than an example with any other
    label. A tie counts as one half.
    """
    is_positive = find_positives(labels, positive)
    sizes = [int(is_positive.sum()), int((~is_positive).sum())]
    require_class_sizes([positive, f"not {positive}"], sizes, MIN_AUROC_CLASS_SIZE, "auroc")
    example_blocks = Blocks(blocks)
    value, leave_one_out = _auroc_with_leave_one_out(np.asarray(scores, dtype=np.float64), is_positive, example_blocks)
    # The test set may have missed a rare type of example. That is likeliest in the smaller class, so the allowance for
    # rare examples uses its size. If that whole class had uninformative scores, the AUROC would change by at most 0.5.
    sample_limits = example_blocks.limits(rare_change=0.5, rare_count=min(sizes))
    return example_blocks.jackknife_result(value, leave_one_out, sample_limits)


def macro_auroc(scores: ArrayLike, labels: ArrayLike, blocks: ArrayLike) -> MetricResult:
    """Return the mean AUROC of each class against the rest, as `roc_auc_score(multi_class="ovr")` does.

    `scores` has the shape (examples, classes), and each label is the index of a column. Only the classes that occur in
    `labels` count.
    """
    scores, labels = np.asarray(scores, dtype=np.float64), np.asarray(labels)
    require_auroc_classes(labels)
    classes, sizes = np.unique(labels, return_counts=True)
    example_blocks = Blocks(blocks)
    values, leave_one_out = zip(
        *(_auroc_with_leave_one_out(scores[:, label], labels == label, example_blocks) for label in classes),
        strict=True,
    )
    # Find the share of the mean AUROC that depends on the rarest class. Its examples are all of the positives in its
    # own ROC curve, and the fraction `rarest_size / (len(labels) - size)` of the negatives in each other class's curve.
    rarest_size, *other_sizes = np.sort(sizes)
    rarest_class_influence = (1 + sum(rarest_size / (len(labels) - size) for size in other_sizes)) / len(classes)
    sample_limits = example_blocks.limits(rare_change=0.5 * rarest_class_influence, rare_count=int(rarest_size))
    return example_blocks.jackknife_result(float(np.mean(values)), np.mean(leave_one_out, axis=0), sample_limits)


def require_auroc_classes(labels: ArrayLike) -> None:
    """Raise `InputError` unless `labels` has at least two classes, each with enough examples for `macro_auroc`."""
    classes, sizes = np.unique(np.asarray(labels), return_counts=True)
    if len(classes) < 2:
        raise InputError(
            "auroc needs examples of at least two classes, but all have the same label.",
            "Score examples of several classes.",
            code="too_few_in_class",
        )
    require_class_sizes(classes.tolist(), sizes.tolist(), MIN_AUROC_CLASS_SIZE, "auroc")


def spearman(predictions: ArrayLike, labels: ArrayLike, blocks: ArrayLike) -> MetricResult:
    """Return Spearman's rank correlation, as `scipy.stats.spearmanr` does. It is NaN if all predictions are equal."""
    columns = np.asarray(predictions, dtype=np.float64), np.asarray(labels, dtype=np.float64)
    require_examples(len(columns[0]), MIN_SPEARMAN_EXAMPLES, "spearman")
    example_blocks = Blocks(blocks)
    if not np.isfinite(columns).all():
        return example_blocks.undefined_result()
    levels = [_dense_ranks(column) for column in columns]
    if not levels[1].any():
        raise InputError(
            "spearman is undefined, because all labels are equal.",
            "Check that the labels are read from the right column.",
            code="constant_labels",
        )
    value = _rank_correlation(*levels)
    if (
        len(example_blocks) <= _MAX_BLOCKS_ALWAYS_EXACT
        or len(example_blocks) * example_blocks.n_examples <= _MAX_EXACT_WORK
    ):
        kept_masks = (example_blocks.block_indices != index for index in range(len(example_blocks)))
        leave_one_out = np.array([_rank_correlation(levels[0][kept], levels[1][kept]) for kept in kept_masks])
    else:
        leave_one_out = _approximate_leave_one_out_spearman(levels[0], levels[1], value, example_blocks)
    return example_blocks.jackknife_result(value, leave_one_out, example_blocks.limits())


def _dense_ranks(values: Floats | Integers) -> Integers:
    """Return the level of each value: its index among the sorted distinct values."""
    return np.unique(values, return_inverse=True)[1]


def _weight_below(levels: Integers, weights: ArrayLike | None = None) -> Floats:
    """Return, for each example, the total weight of the examples with a lower level, plus half that of its own level.

    With the default weight of 1, this is the example's average rank minus one half.
    """
    totals = np.bincount(levels, None if weights is None else np.asarray(weights, dtype=np.float64))
    return np.asarray((np.cumsum(totals) - totals / 2)[levels])


def _auroc_with_leave_one_out(
    scores: Floats, is_positive: NDArray[np.bool_], example_blocks: Blocks
) -> tuple[float, Floats]:
    """Return the AUROC of all examples, and the AUROC without each block."""
    if not np.isfinite(scores).all():
        return np.nan, np.full(len(example_blocks), np.nan)
    levels = _dense_ranks(scores)
    is_negative = ~is_positive
    # A win is a pair of a positive and a negative example in which the positive one has the higher score.
    wins_of_positive = is_positive * _weight_below(levels, is_negative)
    wins_over_negative = is_negative * (is_positive.sum() - _weight_below(levels, is_positive))
    # Sorting by block and then by score gives the wins within each block, once the earlier blocks are subtracted.
    negatives_by_block = example_blocks.sum(is_negative)
    negatives_in_earlier_blocks = (np.cumsum(negatives_by_block) - negatives_by_block)[example_blocks.block_indices]
    levels_by_block = _dense_ranks(example_blocks.block_indices * len(scores) + levels)
    wins_within_block = is_positive * (_weight_below(levels_by_block, is_negative) - negatives_in_earlier_blocks)

    wins = wins_of_positive.sum()
    remaining_wins = wins - example_blocks.sum(wins_of_positive + wins_over_negative - wins_within_block)
    remaining_pairs = example_blocks.leave_one_out_sums(is_positive) * example_blocks.leave_one_out_sums(is_negative)
    return float(wins / (is_positive.sum() * is_negative.sum())), divide(remaining_wins, remaining_pairs)


def _centred_ranks(levels: Integers) -> Floats:
    return _weight_below(levels) - len(levels) / 2


def _rank_correlation(first_levels: Integers, second_levels: Integers) -> float:
    first, second = _centred_ranks(first_levels), _centred_ranks(second_levels)
    return float(divide((first * second).sum(), np.sqrt((first**2).sum() * (second**2).sum())))


def _approximate_leave_one_out_spearman(
    first_levels: Integers, second_levels: Integers, value: float, example_blocks: Blocks
) -> Floats:
    """Return Spearman's correlation without each of many small blocks.

    Leaving out a block has two effects. Its examples no longer count in the correlation of the ranks, which is computed
    exactly. And the ranks above its examples fall, which is computed to first order.
    """
    first, second = _centred_ranks(first_levels), _centred_ranks(second_levels)
    n_remaining_examples = example_blocks.n_examples - example_blocks.sizes

    def covariance(x: Floats, y: Floats) -> Floats:
        return np.asarray(
            example_blocks.leave_one_out_sums(x * y)
            - example_blocks.leave_one_out_sums(x) * example_blocks.leave_one_out_sums(y) / n_remaining_examples
        )

    def effect_of_falling_ranks(levels: Integers, ranks: Floats, other_ranks: Floats) -> Floats:
        squares, other_squares = (ranks**2).sum(), (other_ranks**2).sum()
        # The derivative of the correlation with respect to each rank. These add up to 0, so lowering the ranks above an
        # example has the same effect as raising those below it.
        gradient = divide(other_ranks, np.sqrt(squares * other_squares)) - divide(value * ranks, squares)
        return np.asarray(
            example_blocks.sum(_weight_below(levels, gradient)) * example_blocks.n_examples / n_remaining_examples
        )

    spread = np.sqrt(np.maximum(covariance(first, first) * covariance(second, second), 0))
    leave_one_out = (
        divide(covariance(first, second), spread)
        + effect_of_falling_ranks(first_levels, first, second)
        + effect_of_falling_ranks(second_levels, second, first)
    )
    return np.asarray(leave_one_out)
