"""Random crops and flips of a whole batch at once, on its device."""

from dataclasses import replace

import torch
from torch.nn import functional

from hypotest.lab.data.splits import View
from hypotest.spec.data import Augment
from hypotest.spec.errors import InputError

PADDING = 4


def draw_moves(count: int, augment: str, generator: torch.Generator) -> torch.Tensor:
    """The moves as (count, 3): each image's top and left edge within its padded self, and 1 where it is mirrored."""
    corners = torch.randint(2 * PADDING + 1, (count, 2), generator=generator)
    flips = torch.randint(2, (count, 1), generator=generator)
    return torch.cat([corners if "crop" in augment else corners.fill_(PADDING), flips * ("flip" in augment)], dim=1)


def moved(images: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
    """The images (N, C, H, W), padded with black, cropped to their size again, and mirrored, as `moves` say."""
    count, _, height, width = images.shape
    top, left, flip = moves[:, :1], moves[:, 1:2], moves[:, 2:]
    which, down, across = (torch.arange(size, device=images.device) for size in (count, height, width))
    rows = top + down
    columns = left + torch.where(flip == 1, width - 1 - across, across)
    padded = functional.pad(images, (PADDING,) * 4)
    return padded[which[:, None, None], :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2).contiguous()


def augmented(images: View, augment: Augment, generator: torch.Generator) -> View:
    """The view with one random crop and flip of each image."""
    if augment == "none":
        return images
    moves = draw_moves(len(images.root), augment, generator).to(images.ids.device)
    return replace(images, source=lambda root, ids: moved(images.source(root, ids), moves[ids]))


def require_images(augment: Augment, shape: tuple[int, ...], *where: str) -> None:
    if augment != "none" and len(shape) != 3:
        problem = f"crops and flips are for images, but this data's examples have the shape {shape}."
        raise InputError(problem, 'Remove "augment".', where=(*where, "augment"))
