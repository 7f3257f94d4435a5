"""Read the pixel values of segmentation masks that are stored as image files.

In an image with a palette, the class numbers are usually the indices, and the colours are only for display. But GIF
writers and PNG optimisers give each file a palette of just the colours that it uses. The indices then mean nothing, and
the grey levels are the class numbers. All masks of a data set are therefore compared before any is read.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.decoding import get_orientation, open_image
from hypotest.lab.data.raw import RawImage
from hypotest.spec.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

WHITE = 255
_OPAQUE = 255

_Colour = tuple[int, ...]


def read_mask_file(file: RawImage, uses_grey_levels: bool) -> NDArray[Any]:
    """Return the pixels of a mask, without an alpha channel if it is opaque.

    Args:
        file: The location and the bytes of the file.
        uses_grey_levels: Whether to return the grey levels of an image with a palette, instead of its indices.

    Raises:
        InputError: If the file's compression or orientation makes its pixels unreliable.
    """
    with open_image(file) as image:
        is_lossy, orientation = _is_lossy(image, file.content), get_orientation(image)
        has_alpha = image.mode in ("LA", "RGBA")
        needs_conversion = image.mode == "1" or (image.mode == "P" and uses_grey_levels)
        pixels = np.asarray(image.convert("L") if needs_conversion else image)
    if is_lossy:
        raise InputError(
            f"{file.location}: the mask is stored with lossy compression, such as JPEG, which changes class numbers.",
            "Export the masks again from their source, as greyscale or palette PNG.",
            code="invalid_mask",
        )
    require_no_exif_rotation(file.location, orientation)
    return pixels[..., :-1] if has_alpha and (pixels[..., -1] == _OPAQUE).all() else pixels


def require_no_exif_rotation(location: str, orientation: int) -> None:
    """Raise `InputError` if an image or a mask has an EXIF orientation that turns it. The value 1 means upright."""
    if orientation > 1:
        raise InputError(
            f"{location} is rotated or flipped by its EXIF orientation, so hypotest cannot tell whether the image and "
            "its mask line up.",
            "Save the image and its mask without an EXIF orientation, turned in the same way.",
            code="ambiguous_mask_orientation",
        )


def _is_lossy(image: "Image", content: Any) -> bool:
    if image.format == "WEBP":
        return b"VP8L" not in content  # This names the chunk that holds lossless image data.
    return image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))


def palettes_hold_grey_levels(files: Sequence[RawImage], ignore: int | None) -> bool:
    """Return whether the class numbers of the masks that have a palette are their grey levels, not their indices.

    Args:
        files: The masks of all splits.
        ignore: The value that marks ignored pixels, if any.

    Raises:
        InputError: If the files do not show which of the two holds the class numbers.
    """
    colours_by_file = {file.location: _read_used_colours(file) for file in files if _has_palette(file)}
    if not colours_by_file:
        return False
    if any(len(set(colours.values())) < len(colours) for colours in colours_by_file.values()):
        return False  # Only the indices tell some classes apart.
    is_grey = all(len(set(colour)) == 1 for colours in colours_by_file.values() for colour in colours.values())
    if is_grey:  # An optimiser leaves some files without a palette, and their levels must agree with the indices too.
        colours_by_file |= {file.location: _read_used_colours(file) for file in files if not _has_palette(file)}
    index_by_colour: dict[_Colour, int] = {}
    colour_by_index: dict[int, _Colour] = {}
    for location, colours in colours_by_file.items():
        for index, colour in colours.items():
            earlier_pair = index_by_colour.setdefault(colour, index), colour_by_index.setdefault(index, colour)
            if earlier_pair != (index, colour):
                if is_grey:
                    return True
                raise _palette_error(location, "numbers its colours differently than those of earlier masks")
    if not is_grey:
        return False
    index_by_level = {colour[0]: index for colour, index in index_by_colour.items()}
    if index_by_level.keys() == {0, WHITE}:
        if index_by_level[WHITE] < index_by_level[0]:
            raise _palette_error(next(iter(colours_by_file)), "lists white before black, so either could be class 1")
        return False
    # Consecutive levels, such as 0, 1, 2 or 1, 2, 3, are class numbers. Levels such as 0, 128, 255 are for display.
    levels = index_by_level.keys() - {WHITE}  # White often marks the pixels to ignore, and then is no class.
    return any(_count_up_from_zero_or_one(class_levels) for class_levels in (levels, levels - {ignore}))


def _count_up_from_zero_or_one(levels: set[int]) -> bool:
    return levels in (set(range(len(levels))), set(range(1, len(levels) + 1)))


def _has_palette(file: RawImage) -> bool:
    with open_image(file) as image:
        return image.mode == "P"


def _read_used_colours(file: RawImage) -> dict[int, _Colour]:
    """Return the colour of each index that occurs in a mask. In a greyscale image, each level is its own index."""
    with open_image(file) as image:
        if image.mode not in ("P", "L", "1"):
            return {}
        pixels = np.asarray(image if image.mode == "P" else image.convert("L"))
        indices, first_pixels = np.unique(pixels, return_index=True)
        colours = np.asarray(image.convert("RGB")).reshape(-1, 3)[first_pixels]
    return dict(zip(indices.tolist(), map(tuple, colours.tolist()), strict=True))


def _palette_error(location: str, problem: str) -> InputError:
    return InputError(
        f"{location}: the palette of this mask {problem}.",
        "Save the masks as greyscale PNG, with the class number as the value of each pixel.",
        code="ambiguous_palette",
    )
