"""Decode image files into one array.

A first pass, the survey, reads only the headers to determine the array's shape and type. A second pass decodes the
pixels. For large data sets, the results of both passes are cached on disk under a hash of the files' contents.
"""

import hashlib
import io
import json
import math
import statistics
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hypotest.files import get_cache_folder, write_atomically
from hypotest.lab.data import storage
from hypotest.lab.data.raw import GuessedSizeNote, RawImage, RawImageSource, StatusCallback, iter_with_status
from hypotest.lab.data.resizing import describe_resizing, resize_image
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.notes import Note

if TYPE_CHECKING:
    from PIL.Image import Image

DECODER_VERSION = 1
"""Part of the cache key of decoded data. Increase it with any change that affects the decoded pixels."""

MIN_IMAGES_TO_CACHE = 10_000
"""Decoding this many images takes seconds, so they are cached however small they are."""

# Pillow reads more formats, but it starts external programs for some of them.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
_MAX_SMALL_SIDE = 256
_EXIF_ORIENTATION_TAG = 0x0112
_REMEDY = "Remove or replace what is damaged. Images are 8- or 16-bit PNG, JPEG, BMP, GIF, TIFF, WebP or PPM files."


@dataclass
class _ImageSurvey:
    """What the headers of a set of images say. The field names are the keys of a cached JSON file.

    Attributes:
        sizes: The number of images of each (height, width).
        grey: The number of greyscale images.
        deep: The number of images with more than 8 bits per pixel.
        turned: The number of images that their EXIF orientation rotates or flips.
        transparent: The number of images with transparency.
        animated: The number of images with several frames.
        digest: A hash of the contents of all images.
    """

    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    grey: int = 0
    deep: int = 0
    turned: int = 0
    transparent: int = 0
    animated: int = 0
    digest: str = ""


def decode_images(
    raw_images: RawImageSource, count: int, options: DataOptions, notes: list[Note], on_status: StatusCallback
) -> NDArray[Any]:
    """Decode images into one array of shape (count, C, H, W).

    Args:
        raw_images: The images. They are read more than once.
        count: The number of images.
        options: The plan's data options, which may set the size and the channels.
        notes: A list to which a note is appended for each change to the images.
        on_status: Called with progress messages.

    Returns:
        8-bit levels, or floats in [0, 1] if any image has more than 8 bits. A large array is memory-mapped.

    Raises:
        InputError: If an image cannot be read.
    """
    import PIL

    survey = _load_or_run_survey(raw_images, count, on_status)
    size = options.size or _choose_size(survey.sizes)
    channels = options.channels or (1 if survey.grey == count else 3)
    shape = (count, channels, *size)
    dtype: np.dtype[Any] = np.dtype(np.float32 if survey.deep else np.uint8)
    notes += _describe_changes(survey, shape, options)
    reported_images = iter_with_status(raw_images(), count, "Decoding images", on_status)
    pixel_arrays = (_decode_image(raw_image, shape[1:], dtype, options) for raw_image in reported_images)
    source_bytes = channels * sum(
        math.prod(source_size) * num_images for source_size, num_images in survey.sizes.items()
    )
    if (
        count < MIN_IMAGES_TO_CACHE
        and max(source_bytes, math.prod(shape) * dtype.itemsize) <= storage.MAX_IN_MEMORY_BYTES
    ):
        return storage.concatenate_arrays(pixel_arrays, shape, dtype)
    # The key depends on contents instead of file names and dates, so an edit cannot leave a stale copy in use.
    key = DECODER_VERSION, PIL.__version__, survey.digest, shape, dtype.str, options.resize, options.interpolation
    return storage.load_or_cache_array(hashlib.sha256(repr(key).encode()).hexdigest(), pixel_arrays, shape, dtype)


def is_image(content: bytes) -> bool:
    """Return whether the bytes start like an image file of a supported format."""
    try:
        with _open_image(RawImage("", content)):
            return True
    except InputError:
        return False


def _load_or_run_survey(raw_images: RawImageSource, count: int, on_status: StatusCallback) -> _ImageSurvey:
    """Survey the images, or load a cached survey if there are many. Hashing files is much faster than parsing them."""
    import PIL

    def run_survey() -> _ImageSurvey:
        return _survey_images(iter_with_status(raw_images(), count, "Checking images", on_status))

    if count < MIN_IMAGES_TO_CACHE:
        return run_survey()
    digest = hashlib.sha256()
    for raw_image in iter_with_status(raw_images(), count, "Checking images", on_status):
        if not isinstance(raw_image.content, bytes):  # A PIL image, which has no file to hash.
            return run_survey()
        digest.update(hashlib.sha256(raw_image.content).digest())
    path = get_cache_folder() / "decoded" / f"{digest.hexdigest()}-{DECODER_VERSION}-{PIL.__version__}.json"
    with suppress(OSError, ValueError, TypeError, LookupError):
        text, checksum = json.loads(path.read_bytes())
        if zlib.crc32(text.encode()) == checksum:
            fields = json.loads(text)
            sizes = Counter({tuple(size): num_images for size, num_images in fields["sizes"]})
            return _ImageSurvey(**fields | {"sizes": sizes})
    result = run_survey()
    text = json.dumps(vars(result) | {"sizes": list(result.sizes.items())})
    with suppress(RunError):
        if result.digest == digest.hexdigest():  # Otherwise a file changed between the two passes.
            write_atomically(path, json.dumps([text, zlib.crc32(text.encode())]).encode())
    return result


def _survey_images(raw_images: Iterator[RawImage]) -> _ImageSurvey:
    """Read the images' headers and hash their contents. Raise `InputError` if any image is unreadable."""
    survey = _ImageSurvey()
    digest = hashlib.sha256()
    unreadable = []
    for raw_image in raw_images:
        try:
            with _open_image(raw_image) as image:
                orientation = _get_orientation(image)
                width, height = image.size
                is_sideways = orientation >= 5
                survey.sizes[(width, height) if is_sideways else (height, width)] += 1
                survey.turned += orientation > 1
                survey.grey += _is_grey(image)
                survey.deep += _has_high_bit_depth(image)
                survey.transparent += image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
                survey.animated += image.format in ("TIFF", "GIF") and getattr(image, "is_animated", False)
                content = raw_image.content
                if not isinstance(content, bytes):
                    content = repr((image.mode, image.size, image.getpalette())).encode() + image.tobytes()
                digest.update(hashlib.sha256(content).digest())
        except InputError:
            unreadable.append(raw_image.location)
    if unreadable:
        others = f" Nor can: {format_list(unreadable[1:], 10)}." if unreadable[1:] else ""
        raise InputError(f"{unreadable[0]} cannot be read as an image.{others}", _REMEDY, code="image_unreadable")
    survey.digest = digest.hexdigest()
    return survey


def _choose_size(sizes: Counter[tuple[int, ...]]) -> tuple[int, ...]:
    """Choose an image size when the plan gives none.

    This is the size of all images, or of most if it is small. Otherwise it is a square whose side is the median shorter
    side, up to ImageNet's 224.
    """
    size, num_images = sizes.most_common(1)[0]
    if len(sizes) == 1 or (2 * num_images > sizes.total() and max(size) <= _MAX_SMALL_SIDE):
        return size
    side = min(224, statistics.median_low(map(min, sizes.elements())))
    return side, side


def _describe_changes(survey: _ImageSurvey, shape: tuple[int, ...], options: DataOptions) -> list[Note]:
    """Return notes on how decoding changes the images."""
    count, channels = shape[:2]
    size = shape[2:]
    notes: list[Note] = []
    is_resized = set(survey.sizes) != {size} or isinstance(options.resize, int)
    if is_resized:
        opening = "The images" if options.size else f"The images have {len(survey.sizes):,} sizes. They"
        text = f"{opening} were {describe_resizing(size, options)}."
        notes.append(Note("images_resized", text) if options.size else GuessedSizeNote("image_size_guessed", text))
    changes = [
        ("decoded_as_colour", "Greyscale was repeated into three channels", survey.grey if channels == 3 else 0),
        ("decoded_as_greyscale", "Colour was turned to greyscale", count - survey.grey if channels == 1 else 0),
        ("exif_orientation_applied", "The EXIF orientation was applied", survey.turned),
        ("transparency_dropped", "The transparency channel was dropped", survey.transparent),
        ("first_frame_only", "Only the first frame was read", survey.animated),
    ]
    for code, change, num_images in changes:
        if num_images:
            notes.append(Note(code, f"{change} in {format_count(num_images, 'image')}."))
    return notes


def _decode_image(
    raw_image: RawImage, shape: tuple[int, ...], dtype: np.dtype[Any], options: DataOptions
) -> NDArray[Any]:
    """Decode one image to an array of the given (C, H, W) shape and type."""
    from PIL import Image, ImageOps

    with _open_image(raw_image) as image:
        if _get_orientation(image) > 1:
            image = ImageOps.exif_transpose(image) or image
        if _has_high_bit_depth(image):
            levels = np.asarray(image, dtype=np.float32) / np.float32(1 if image.mode == "F" else 65535)
            if not 0 <= levels.min() <= levels.max() <= 1:
                raise ValueError("its 32-bit pixels have no known range")
            image = Image.fromarray(levels)
        elif _is_grey(image):
            image = image.convert("L")
        else:
            image = image if image.mode == "RGB" else image.convert("RGBA").convert("RGB")
            image = image.convert("L") if shape[0] == 1 else image
        pixels = np.asarray(resize_image(image, shape[1:], options))
    if dtype != np.uint8:
        pixels = pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels.clip(0, 1)
    return np.broadcast_to(pixels.transpose(2, 0, 1) if pixels.ndim == 3 else pixels, shape)


def _has_high_bit_depth(image: "Image") -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _is_grey(image: "Image") -> bool:
    return image.mode in ("1", "L", "LA") or _has_high_bit_depth(image)


def _get_orientation(image: "Image") -> int:
    """Return the image's EXIF orientation. 1 is upright, and from 5 upwards the width and height are exchanged."""
    orientation = image.getexif().get(_EXIF_ORIENTATION_TAG) if "exif" in image.info else 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


@cache
def _get_supported_formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _open_image(raw_image: RawImage) -> Iterator["Image"]:
    """Open an image with Pillow, and turn any error in reading it into an `InputError`."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):  # Warnings concern odd metadata, not the pixels.
            if isinstance(raw_image.content, bytes):
                with Image.open(io.BytesIO(raw_image.content), formats=_get_supported_formats()) as image:
                    yield image
            else:
                copy = raw_image.content.copy()
                copy.info.pop("exif", None)  # An image from a user's function is already oriented as intended.
                yield copy
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders raises its own exception types.
        raise InputError(
            f"{raw_image.location} cannot be read as an image: {error}.", _REMEDY, code="image_unreadable"
        ) from None
