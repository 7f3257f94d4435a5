"""Convert segmentation masks, whether arrays or image files, to one array of class numbers for each split."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data.decoding import get_orientation, open_image
from hypotest.lab.data.mask_files import WHITE, palettes_hold_grey_levels, read_mask_file, require_no_exif_rotation
from hypotest.lab.data.raw import RawImage, RawSplit
from hypotest.lab.data.resizing import resize_image
from hypotest.lab.data.storage import concatenate_arrays
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

MASK_NAMES = ("mask", "masks", "annotation", "annotations", "segmentation", "segmentations")
"""The usual names of the arrays, columns, keys or folders that hold masks."""

IGNORED = -1
"""The value of an ignored pixel in a converted mask, whichever value marks such pixels in the data."""

_MASK_DTYPE = np.dtype(np.int16)
_MASK_REMEDY = (
    "Give each image a mask of the shape (height, width) or (1, height, width), with a whole class number for each "
    "pixel. Store masks as greyscale or palette PNG, and convert one-hot masks with argmax. Do not pass masks through "
    "ToTensor, which divides them by 255, and resize them only by nearest-neighbour interpolation."
)


class _RawMask(NamedTuple):
    """A mask as a reader found it: an array or the bytes of an image file."""

    location: str
    content: Any


def compact_mask(mask: Any) -> NDArray[Any]:
    """Return a tensor, array or PIL image as an array, with 8 bits for each pixel if that changes no value."""
    array = mask.detach().cpu().numpy() if isinstance(mask, torch.Tensor) else np.asarray(mask)
    if array.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            narrow = array.astype(np.uint8)
        if np.array_equal(narrow, array):
            return narrow
    return array.copy()  # The Dataset may reuse its buffer for the next item.


def to_raw_mask_vector(location: str, masks: Iterable[Any], get_location: Callable[[int], str] | None) -> NDArray[Any]:
    """Return the masks with their locations in a vector of objects, which can be split like a vector of labels."""
    raw_masks = (
        _RawMask(get_location(position) if get_location else f"{location}, row {position + 1}", mask)
        for position, mask in enumerate(masks)
    )
    return np.fromiter(raw_masks, dtype=object)


def prepare_masks(
    raw_splits: Sequence[RawSplit], input_shape: tuple[int, ...], options: DataOptions, notes: list[Note]
) -> list[NDArray[Any]]:
    """Check the masks, and resize and crop them as their images were.

    Args:
        raw_splits: The training and the test split, whose `labels` come from `to_raw_mask_vector`.
        input_shape: The shape of one image after its conversion.
        options: The plan's data options.
        notes: A list to which a note is appended for each inference or change.

    Returns:
        For each split, an int16 array of shape (examples, height, width), in which ignored pixels are `IGNORED`.

    Raises:
        InputError: If a mask does not fit its image or does not hold class numbers.
    """
    if len(input_shape) != 3:
        raise InputError(
            f'"targets: masks" needs images of the shape (channels, height, width), but each input has the shape '
            f"{input_shape}.",
            "Provide the inputs as images. Give a greyscale image a channel axis of length 1.",
            code="data_not_images",
            where=("targets",),
        )
    size = input_shape[1:]
    raw_masks = itertools.chain.from_iterable(raw_split.labels for raw_split in raw_splits)
    mask_files = [RawImage(*raw_mask) for raw_mask in raw_masks if isinstance(raw_mask.content, bytes)]
    # Each pixel of a palette image is an index into a table of colours. The class number may be either that index or
    # the grey level that it points to. This is decided once for all files.
    uses_grey_levels = palettes_hold_grey_levels(mask_files, options.ignore)
    pixel_values: set[int] = set()
    is_resized = False
    for raw_split in raw_splits:
        for raw_mask, image_sizes in zip(raw_split.labels, _iter_image_sizes(raw_split), strict=False):
            mask = _decode_mask(raw_mask, uses_grey_levels)
            _require_size_of_image(raw_mask.location, mask.shape, image_sizes)
            pixel_values.update(np.unique(mask).tolist())
            # Even an image of the right size may first be resized and then cropped.
            is_resized = is_resized or mask.shape != size or options.resizes_before_cropping
    is_black_and_white = pixel_values - {options.ignore} == {0, WHITE}
    if is_black_and_white:
        notes.append(Note("black_and_white_masks", "The masks are black and white. White (255) was read as class 1."))
    else:
        _check_values(pixel_values, options.ignore, raw_splits[0].location)
    if options.ignore is not None:
        notes.append(
            Note("pixels_ignored", f"Pixels with the label {options.ignore} are neither trained on nor scored.")
        )
    if is_resized:
        notes.append(Note("masks_resized", "The masks were resized with their images, by the nearest neighbour."))
    mask_options = replace(options, size=size, interpolation="nearest")

    def convert(raw_mask: _RawMask) -> NDArray[Any]:
        from PIL import Image

        mask = _decode_mask(raw_mask, uses_grey_levels)
        if is_resized:
            mask = np.asarray(resize_image(Image.fromarray(mask), size, mask_options))
        classes = mask == WHITE if is_black_and_white else mask
        return np.where(mask == options.ignore, IGNORED, classes).astype(_MASK_DTYPE)

    return [
        concatenate_arrays(map(convert, raw_split.labels), (len(raw_split.labels), *size), _MASK_DTYPE)
        for raw_split in raw_splits
    ]


def _decode_mask(raw_mask: _RawMask, uses_grey_levels: bool) -> NDArray[np.int32]:
    """Return a mask as an array of shape (height, width), or raise `InputError` unless it holds whole numbers."""

    def make_error(problem: str) -> InputError:
        return InputError(f"{raw_mask.location}: the mask {problem}.", _MASK_REMEDY, code="invalid_mask")

    if isinstance(raw_mask.content, bytes):
        mask = read_mask_file(RawImage(*raw_mask), uses_grey_levels)
    else:
        try:
            mask = np.asarray(raw_mask.content)
        except ValueError:
            raise make_error("has rows of different lengths") from None
    if mask.ndim == 3 and len(mask) == 1:
        mask = mask[0]
    elif mask.ndim == 3 and mask.shape[2] in (1, 3) and (mask == mask[..., :1]).all():
        mask = mask[..., 0]  # It has one channel, or is a grey image that is stored in colour.
    if mask.dtype.kind not in "buif":
        raise make_error("is missing or does not hold numbers")
    if mask.ndim != 2:
        raise make_error(f"has the shape {mask.shape}")
    with np.errstate(invalid="ignore"):
        whole_numbers = mask.astype(np.int32)
    if (whole_numbers != mask).any():
        raise make_error(f"has the value {mask[whole_numbers != mask][0]:.4g}, which is not a class number")
    return whole_numbers


def _iter_image_sizes(raw_split: RawSplit) -> Iterator[list[tuple[int, ...]]]:
    """Yield the sizes, as (height, width), that each image may have had before it was resized."""
    if isinstance(raw_split.inputs, np.ndarray):
        shape: tuple[int, ...] = raw_split.inputs.shape[1:]
        # The channels may come first or last.
        sizes: list[tuple[int, ...]] = [shape[1:], shape[:2]] if len(shape) == 3 else [shape]
        yield from itertools.repeat(sizes, len(raw_split.labels))
        return
    for raw_image in raw_split.inputs():
        with open_image(raw_image) as image:
            size, orientation = (image.height, image.width), get_orientation(image)
        require_no_exif_rotation(raw_image.location, orientation)
        yield [size]


def _require_size_of_image(location: str, mask_size: tuple[int, ...], image_sizes: list[tuple[int, ...]]) -> None:
    if mask_size not in image_sizes:
        # An array of shape (3, 32, 48) has the candidate sizes (32, 48) and (3, 32). The real size is most likely the
        # one whose shorter side is longest, because the other mistakes the channels for a side.
        height, width = max(image_sizes, key=min)
        raise InputError(
            f"{location}: the mask has {mask_size[0]}×{mask_size[1]} pixels, but its image has {height}×{width}.",
            'Give each mask the size of its image. To resize both, set "size" under "data".',
            code="mask_size_mismatch",
        )


def _check_values(pixel_values: set[int], ignore: int | None, location: str) -> None:
    """Raise `InputError` unless the masks have at least two classes, and no value that seems to mark ignored pixels."""
    classes = pixel_values - {ignore}
    for value in sorted(classes):
        # White (255) usually marks ignored pixels. It can be a real class, but then there is a class 254 too.
        is_usual_marker = value == WHITE and WHITE - 1 not in pixel_values
        if is_usual_marker or not 0 <= value <= np.iinfo(_MASK_DTYPE).max:
            raise InputError(
                f"{location}: the masks have the values {format_list(sorted(pixel_values), 12)}, of which {value} "
                "does not seem to be a class.",
                f'If it marks the pixels that are not to be scored, write "ignore: {value}" under "data". Otherwise, '
                "number the classes from 0 without gaps.",
                code="unexpected_mask_value",
            )
    if len(classes) < 2:
        raise InputError(
            f"{location}: the masks have fewer than two classes.",
            'Provide masks with at least two classes, counting the background. If white is a class, remove "ignore".',
            code="only_one_class",
        )
