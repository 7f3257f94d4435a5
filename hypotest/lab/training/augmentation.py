"""Random crops and horizontal flips, applied to a whole batch at once on its device."""

from dataclasses import replace

import torch
from torch.nn import functional

from hypotest.lab.data.masks import IGNORED
from hypotest.lab.data.splits import SplitView
from hypotest.lab.targets import TargetType
from hypotest.spec.data import Augment
from hypotest.spec.errors import InputError

PADDING = 4
"""The number of black pixels that are added on each side of an image before it is cropped."""


def draw_crops_and_flips(count: int, augment: str, generator: torch.Generator) -> torch.Tensor:
    """Draw augmentation parameters for `count` images.

    Returns:
        A tensor (count, 3): the top and left edges of the crop in the padded image, and 1 if the image is flipped.
    """
    corners = torch.randint(2 * PADDING + 1, (count, 2), generator=generator)
    flips = torch.randint(2, (count, 1), generator=generator)
    # Both are always drawn, so that the flips do not depend on whether cropping is on.
    if "crop" not in augment:
        corners.fill_(PADDING)
    if "flip" not in augment:
        flips.zero_()
    return torch.cat([corners, flips], dim=1)


def crop_and_flip(images: torch.Tensor, crops_and_flips: torch.Tensor, fill: int = 0) -> torch.Tensor:
    """Pad images (N, C, H, W) with `fill`, then crop and flip them as `draw_crops_and_flips` has chosen."""
    count, _, height, width = images.shape
    top, left, flip = crops_and_flips[:, :1], crops_and_flips[:, 1:2], crops_and_flips[:, 2:]
    image_index, row_index, column_index = (torch.arange(size, device=images.device) for size in (count, height, width))
    rows = top + row_index
    columns = left + torch.where(flip == 1, width - 1 - column_index, column_index)
    padded = functional.pad(images, (PADDING,) * 4, value=fill)
    # The three index tensors broadcast to (N, H, W), and the indexing puts the channels last.
    cropped = padded[image_index[:, None, None], :, rows[:, :, None], columns[:, None, :]]
    return cropped.permute(0, 3, 1, 2).contiguous()


def crop_and_flip_targets(
    targets: torch.Tensor, crops_and_flips: torch.Tensor, target_type: TargetType
) -> torch.Tensor:
    """Crop and flip masks as their images are, and mark the padding as ignored pixels. Other targets are unchanged."""
    return crop_and_flip(targets[:, None], crops_and_flips, fill=IGNORED)[:, 0] if target_type.is_per_pixel else targets


def augment_view(
    split_view: SplitView, augment: Augment, generator: torch.Generator, target_type: TargetType
) -> SplitView:
    """Return a view in which each image, with its mask if it has one, has one fixed random crop and flip."""
    if augment == "none":
        return split_view
    # Draw for the whole split, so that an image gets the same crop and flip in every subset of it.
    crops_and_flips = draw_crops_and_flips(len(split_view.whole_split), augment, generator).to(split_view.ids.device)
    return replace(
        split_view,
        get_inputs=lambda whole_split, ids: crop_and_flip(
            split_view.get_inputs(whole_split, ids), crops_and_flips[ids]
        ),
        # Segmentation masks get the same crop and flip as their images.
        transform_targets=lambda targets, ids: crop_and_flip_targets(targets, crops_and_flips[ids], target_type),
    )


def require_images(augment: Augment, shape: tuple[int, ...], *where: str) -> None:
    """Raise an `InputError`, located at the plan keys `where`, if augmentation is requested for non-image data."""
    if augment != "none" and len(shape) != 3:
        raise InputError(
            f'"augment: {augment}" needs images with shape (channels, height, width), but the examples have the '
            f"shape {shape}.",
            'Remove "augment".',
            code="data_not_images",
            where=(*where, "augment"),
        )
