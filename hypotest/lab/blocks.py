"""A trial's block sums: of its images' scores, or for a measure that is no mean, of its jackknife pseudo-values."""

from collections.abc import Callable

import torch

from hypotest.lab.data.splits import View
from hypotest.spec.blocks import BLOCKS, batches_of, blocks_of


def blocks_in(images: View, batch: int = 0) -> torch.Tensor:
    """Each image's block, on the CPU. It is the same in every split that holds the image, and for its copies.

    With `batch`, a block is made of whole batches of that size, as a network that adapts gets them.
    """
    root = images.root
    blocks = batches_of(len(root), batch) % BLOCKS if batch else blocks_of(len(root))[root.originals]
    return torch.from_numpy(blocks)[images.ids.cpu()]


def sums(scores: torch.Tensor, blocks: torch.Tensor) -> torch.Tensor:
    """For each block, the number of its scores and their sum: (blocks, 2). A score of NaN is left out."""
    scores = scores.cpu().double()
    columns = torch.stack([(~scores.isnan()).double(), scores.masked_fill(scores.isnan(), 0)], dim=1)
    return columns.new_zeros(BLOCKS, 2).index_add_(0, blocks, columns)


def jackknife(value: torch.Tensor, without: Callable[[int], torch.Tensor], *sets: torch.Tensor) -> torch.Tensor:
    """What `sums` would give for scores whose mean is `value`, and varies as the jackknife says that it does.

    `without` gives the value less one block. `sets` are the blocks of each set of images that the value needs; the
    smallest counts as its examples.
    """
    sizes = min(sets, key=len).bincount(minlength=BLOCKS).double()
    used, found = torch.cat(sets).unique(), sizes * value
    if all(len(blocks.unique()) > 1 for blocks in sets):
        left_out = torch.stack([without(block) for block in used.tolist()])
        found[used] += sizes.sum() * (left_out.mean() - left_out) * (len(used) - 1) / len(used)
    return torch.stack([sizes, found], dim=1)
