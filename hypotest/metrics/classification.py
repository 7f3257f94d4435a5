"""Metrics of predicted classes: accuracy, the F1 score of one class, and macro-F1.

Classes may be numbers or texts, but predictions and labels must be of the same type.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hypotest.metrics.result import Blocks, Floats, MetricResult, divide, is_for_statistical_test
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_count

MIN_F1_CLASS_SIZE = 10
"""The fewest examples that a class needs for its F1 score."""


def accuracy(predictions: ArrayLike, labels: ArrayLike, blocks: ArrayLike) -> MetricResult:
    """Return the fraction of predictions that equal their label, as `sklearn.metrics.accuracy_score` does."""
    is_correct = np.asarray(predictions) == np.asarray(labels)
    # `rare_change` sets the allowance for rare examples. It is how far the value would move if every example were of a
    # type that the test set lacks.
    return Blocks(blocks).mean_result(is_correct.astype(np.float64), rare_change=1.0)


def f1(predictions: ArrayLike, labels: ArrayLike, blocks: ArrayLike, *, positive: object) -> MetricResult:
    """Return the F1 score of the class `positive` against all others, as `sklearn.metrics.f1_score` does."""
    is_positive = find_positives(labels, positive)
    n_positives = int(is_positive.sum())
    require_class_sizes([positive], [n_positives], MIN_F1_CLASS_SIZE, "f1")
    example_blocks = Blocks(blocks)
    is_predicted = np.asarray(predictions) == positive
    # F1 is twice the number of hits, divided by the number of times that the class is a label or a prediction.
    hits = is_positive & is_predicted
    occurrences = is_positive.astype(np.int64) + is_predicted
    value = float(2 * hits.sum() / occurrences.sum())
    # Compute F1 with each block left out, for the jackknife. `divide` does not warn of a division by zero.
    leave_one_out = divide(2 * example_blocks.leave_one_out_sums(hits), example_blocks.leave_one_out_sums(occurrences))
    change_per_example = (2 - value) / occurrences.sum()  # The effect of turning one hit into a miss, or the reverse.
    # `limits` holds the numbers that limit how much evidence the sample can give. These two set the allowance for rare
    # examples, assuming that the rare type would be among the positives. `rare_count` is the size of that group, and
    # `rare_change` is how far F1 would move if all of it were of that type.
    limits = example_blocks.limits(rare_change=change_per_example * n_positives, rare_count=n_positives)
    return example_blocks.jackknife_result(value, leave_one_out, limits)


def macro_f1(
    predictions: ArrayLike, labels: ArrayLike, blocks: ArrayLike, *, only_true_classes: bool = False
) -> MetricResult:
    """Return the mean of the classes' F1 scores, as `sklearn.metrics.f1_score(average="macro")` does.

    Args:
        predictions: The predicted class of each example.
        labels: The true class of each example.
        blocks: The block number of each example.
        only_true_classes: Whether to average only over the classes that occur in `labels`. By default, a class that is
            only ever predicted counts too, with an F1 of 0.

    Returns:
        The mean F1, with what the analysis needs for its uncertainty.
    """
    example_blocks = Blocks(blocks)
    classes, class_indices = np.unique(
        np.concatenate([np.asarray(labels), np.asarray(predictions)]), return_inverse=True
    )
    # Each example gives two occurrences of a class: first come all labels, and then all predictions.
    true_class, predicted_class = np.split(class_indices, 2)
    is_hit = np.tile(true_class == predicted_class, 2)
    class_sizes = np.bincount(true_class, minlength=len(classes))
    occurs_as_label = class_sizes > 0
    require_class_sizes(
        classes[occurs_as_label].tolist(), class_sizes[occurs_as_label].tolist(), MIN_F1_CLASS_SIZE, "macro_f1"
    )
    is_counted = occurs_as_label | (not only_true_classes)
    hits, occurrences = np.bincount(class_indices, is_hit), np.bincount(class_indices)
    f1_by_class = hits / occurrences

    # Compute macro-F1 with each block left out, for the jackknife. That changes only the F1 of the classes that occur
    # in the block. The `pair` arrays therefore have one entry for each (block, class) that occurs, encoded as one key.
    block_index_of_example = example_blocks.block_indices
    pair_keys = np.tile(block_index_of_example, 2) * len(classes) + class_indices
    pairs, pair_indices = np.unique(pair_keys, return_inverse=True)
    pair_block, pair_class = np.divmod(pairs, len(classes))
    remaining_hits = hits[pair_class] - np.bincount(pair_indices, is_hit)
    remaining_occurrences = occurrences[pair_class] - np.bincount(pair_indices)
    score_changes = np.bincount(
        pair_block, remaining_hits / np.maximum(remaining_occurrences, 1) - f1_by_class[pair_class]
    )
    n_vanished_classes = np.bincount(pair_block, (remaining_occurrences == 0) & is_counted[pair_class])
    leave_one_out = divide(f1_by_class.sum() + score_changes, is_counted.sum() - n_vanished_classes)

    rarest_size = int(class_sizes[occurs_as_label].min())
    change_per_example = (
        _largest_effect_of_one_error(f1_by_class[occurs_as_label], occurrences[occurs_as_label]) / is_counted.sum()
    )
    limits = example_blocks.limits(rare_change=change_per_example * rarest_size, rare_count=rarest_size)
    return example_blocks.jackknife_result(float(f1_by_class.sum() / is_counted.sum()), leave_one_out, limits)


def find_positives(labels: ArrayLike, positive: object) -> NDArray[np.bool_]:
    """Return a mask of the examples whose label is `positive`, or raise `InputError` if there are none."""
    is_positive: NDArray[np.bool_] = np.asarray(labels) == positive
    if not is_positive.any():
        raise InputError(
            f'no example has the positive label "{positive}".',
            suggest_choices(positive, map(str, np.unique(np.asarray(labels))[:20]), "The labels include"),
            code="positive_label_absent",
        )
    return is_positive


def require_class_sizes(classes: Sequence[Any], sizes: Sequence[int], minimum: int, metric: str) -> None:
    """Raise `InputError` if any of the classes has fewer than `minimum` examples.

    The minimum applies only if the metric is computed for a statistical test. It does not apply in `hypotest.measure`,
    which returns the metric's value without its uncertainty.
    """
    rarest = int(np.argmin(sizes))
    if sizes[rarest] < minimum and is_for_statistical_test():
        raise InputError(
            f'{metric} needs at least {minimum} examples of each class that it scores, but class "{classes[rarest]}" '
            f"has only {format_count(sizes[rarest], 'example')}. With fewer, its uncertainty is underestimated and "
            "verdicts are wrong too often.",
            "Score more examples of that class, merge or leave out rare classes, or use accuracy.",
            code="too_few_in_class",
        )


def _largest_effect_of_one_error(f1_by_class: Floats, occurrences: NDArray[np.intp]) -> float:
    """Return the most that one error changes the sum of F1 scores.

    An error is both a false negative for the true class and a false positive for the predicted class.
    """
    return float(((2 - f1_by_class) / occurrences).max() + (f1_by_class / occurrences).max())
