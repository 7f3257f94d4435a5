"""Summarise a trial by blocks of examples, so that the analysis can resample the examples.

A measure that is a mean over examples, such as accuracy, is summarised by the number of examples and the sum of their
scores in each block. Other measures, such as the calibration error, have no score for each example. For those, the
jackknife is used to construct counts and sums that the analysis can treat in the same way.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.splits import SplitView
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT, example_batch_indices, example_block_indices


def assign_blocks(split_view: SplitView, adaptation_batch_size: int = 0) -> torch.Tensor:
    """Return the block number of each example, on the CPU.

    An example has the same block in every split that contains it, and so do its duplicates and the rest of its
    cluster. If there are at most `DEFAULT_BLOCK_COUNT` clusters, each gets a block of its own.

    Under test-time adaptation, the examples of one batch affect each other's outputs. Pass the batch size as
    `adaptation_batch_size` to keep each batch within one block. The default of 0 means that there is no adaptation.
    """
    # Blocks are assigned over the whole training or test split. `split_view.ids` are the positions of the view's
    # examples in that split.
    whole_split = split_view.whole_split
    if adaptation_batch_size:
        blocks = example_batch_indices(len(whole_split), adaptation_batch_size) % DEFAULT_BLOCK_COUNT
    elif whole_split.clusters is not None:
        blocks = example_block_indices(int(whole_split.clusters.max()) + 1)[whole_split.clusters]
    else:
        # Each example takes the block of the first example that has the same input.
        blocks = example_block_indices(len(whole_split))[whole_split.first_occurrences]
    return torch.from_numpy(blocks)[split_view.ids.cpu()]


def rank_examples(split_view: SplitView) -> NDArray[np.intp]:
    """Return each example's rank, counted from 0, in a fixed shuffled order.

    An interim analysis (a look) of size n uses the examples whose rank is below n. The examples of a cluster have the
    same rank, and so do duplicates. The order depends on no seed or other option of a plan. Examples are assigned to
    blocks in the same order, so the examples of any look are spread about evenly over the blocks.
    """
    whole_split = split_view.whole_split
    if whole_split.clusters is None:
        groups, n_groups = whole_split.first_occurrences, len(whole_split)
    else:
        groups, n_groups = whole_split.clusters, int(whole_split.clusters.max()) + 1
    # If there are as many blocks as groups, a group's block number is its position in the shuffled order.
    shuffled_positions = example_block_indices(n_groups, block_count=n_groups)
    _, ranks = np.unique(shuffled_positions[groups[split_view.ids.cpu().numpy()]], return_inverse=True)
    return ranks


def sum_by_block(scores: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
    """Return the count and the sum of the scores in each block, with shape (blocks, 2). NaN scores are left out."""
    scores = scores.cpu().double()
    counts = (~scores.isnan()).double()
    counts_and_scores = torch.stack([counts, scores.masked_fill(scores.isnan(), 0)], dim=1)
    return counts_and_scores.new_zeros(DEFAULT_BLOCK_COUNT, 2).index_add_(0, blocks, counts_and_scores)


def jackknife(
    value: torch.Tensor, value_without_block: Callable[[int], torch.Tensor], *block_assignments: torch.Tensor
) -> torch.Tensor:
    """Return block sums, in the form of `sum_by_block`, for a measure that is not a mean.

    The sums are constructed so that, if they are analysed as sums of scores, the mean is `value` and its standard error
    is the one that the leave-one-block-out jackknife estimates.

    Args:
        value: The measure's value on all examples.
        value_without_block: Computes the value with one block left out.
        *block_assignments: For each set of examples that the value depends on, the block of each example. The smallest
            set provides the counts.

    Returns:
        The count and the sum of each block, with shape (blocks, 2).
    """
    sizes = min(block_assignments, key=len).bincount(minlength=DEFAULT_BLOCK_COUNT).double()
    used_blocks = torch.cat(block_assignments).unique()
    block_sums = sizes * value
    # Leaving a block out must not empty any set of examples.
    if all(len(blocks.unique()) > 1 for blocks in block_assignments):
        leave_one_out = torch.stack([value_without_block(block) for block in used_blocks.tolist()])
        block_sums[used_blocks] += (
            sizes.sum() * (leave_one_out.mean() - leave_one_out) * (len(used_blocks) - 1) / len(used_blocks)
        )
    return torch.stack([sizes, block_sums], dim=1)
