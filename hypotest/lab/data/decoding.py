"""Decode image files into one array.

A first pass reads only the images' headers, to determine the array's shape and type. A second pass decodes the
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
from hypotest.lab.data.raw import GuessedSizeNote, RawImage, RawImageLoader, StatusCallback, iter_with_status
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
_MAX_SIDE_OF_SMALL_IMAGE = 256
_IMAGENET_SIDE = 224
_EXIF_ORIENTATION_TAG = 0x0112
_UNREADABLE_IMAGE_REMEDY = (
    "Remove or replace the unreadable images. hypotest reads 8-bit and 16-bit PNG, JPEG, BMP, GIF, TIFF, WebP and PPM "
    "files."
)
_CACHE_KEY_BY_COUNT = {
    "num_grey": "grey",
    "num_high_bit_depth": "deep",
    "num_reoriented": "turned",
    "num_transparent": "transparent",
    "num_animated": "animated",
}
"""The key under which each count of a `_HeaderSummary` is stored in its cached JSON file."""


@dataclass
class _HeaderSummary:
    """What the headers of a set of images say.

    Attributes:
        sizes: The number of images of each (height, width).
        num_grey: The number of greyscale images.
        num_high_bit_depth: The number of images with more than 8 bits per pixel.
        num_reoriented: The number of images that their EXIF orientation rotates or flips.
        num_transparent: The number of images with transparency.
        num_animated: The number of images with several frames.
        digest: A hash of the contents of all images.
    """

    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    num_grey: int = 0
    num_high_bit_depth: int = 0
    num_reoriented: int = 0
    num_transparent: int = 0
    num_animated: int = 0
    digest: str = ""

    def to_json(self) -> str:
        counts = {key: getattr(self, name) for name, key in _CACHE_KEY_BY_COUNT.items()}
        return json.dumps({"sizes": list(self.sizes.items()), **counts, "digest": self.digest})

    @classmethod
    def from_json(cls, text: str) -> "_HeaderSummary":
        stored = json.loads(text)
        sizes = Counter({tuple(size): num_images for size, num_images in stored["sizes"]})
        counts = {name: stored[key] for name, key in _CACHE_KEY_BY_COUNT.items()}
        return cls(sizes, digest=stored["digest"], **counts)


def decode_images(
    load_raw_images: RawImageLoader, count: int, options: DataOptions, notes: list[Note], on_status: StatusCallback
) -> NDArray[Any]:
    """Decode images into one array of shape (count, C, H, W).

    Args:
        load_raw_images: A function that returns a new iterator over the images. It is called more than once.
        count: The number of images.
        options: The plan's data options, which may set the size and the channels.
        notes: A list to which a note is appended for each change to the images.
        on_status: Called with progress messages.

    Returns:
        The pixels as uint8, or as floats in [0, 1] if any image has more than 8 bits. A large array is memory-mapped.

    Raises:
        InputError: If an image cannot be read.
    """
    import PIL

    summary = _load_or_summarize_headers(load_raw_images, count, on_status)
    size = options.size or _choose_size(summary.sizes)
    channels = options.channels or (1 if summary.num_grey == count else 3)
    shape = (count, channels, *size)
    dtype: np.dtype[Any] = np.dtype(np.float32 if summary.num_high_bit_depth else np.uint8)
    notes += _describe_changes(summary, shape, options)
    images_with_progress = iter_with_status(load_raw_images(), count, "Decoding images", on_status)
    pixel_arrays = (_decode_image(raw_image, shape[1:], dtype, options) for raw_image in images_with_progress)
    original_bytes = channels * sum(
        math.prod(original_size) * num_images for original_size, num_images in summary.sizes.items()
    )
    decoded_bytes = math.prod(shape) * dtype.itemsize
    if count < MIN_IMAGES_TO_CACHE and max(original_bytes, decoded_bytes) <= storage.MAX_IN_MEMORY_BYTES:
        return storage.concatenate_arrays(pixel_arrays, shape, dtype)
    resize_before_crop = options.resize  # A length for the shorter side, "stretch" for no cropping, or None.
    # The key depends on contents instead of file names and dates, so an edit cannot leave a stale copy in use.
    key = DECODER_VERSION, PIL.__version__, summary.digest, shape, dtype.str, resize_before_crop, options.interpolation
    return storage.load_or_cache_array(hashlib.sha256(repr(key).encode()).hexdigest(), pixel_arrays, shape, dtype)


def is_image(content: bytes) -> bool:
    """Return whether the bytes start like an image file of a supported format."""
    try:
        with open_image(RawImage("", content)):
            return True
    except InputError:
        return False


def _load_or_summarize_headers(
    load_raw_images: RawImageLoader, count: int, on_status: StatusCallback
) -> _HeaderSummary:
    """Summarise the images' headers. If there are many images, use or create a cached summary.

    Finding the cached summary takes a hash of every file, which is still much faster than parsing the headers.
    """
    import PIL

    def summarize() -> _HeaderSummary:
        return _summarize_headers(iter_with_status(load_raw_images(), count, "Checking images", on_status))

    if count < MIN_IMAGES_TO_CACHE:
        return summarize()
    digest = hashlib.sha256()
    for raw_image in iter_with_status(load_raw_images(), count, "Checking images", on_status):
        if not isinstance(raw_image.content, bytes):  # A PIL image, which has no file to hash.
            return summarize()
        digest.update(hashlib.sha256(raw_image.content).digest())
    path = get_cache_folder() / "decoded" / f"{digest.hexdigest()}-{DECODER_VERSION}-{PIL.__version__}.json"
    with suppress(OSError, ValueError, TypeError, LookupError):
        text, checksum = json.loads(path.read_bytes())
        if zlib.crc32(text.encode()) == checksum:
            return _HeaderSummary.from_json(text)
    summary = summarize()
    text = summary.to_json()
    with suppress(RunError):
        if summary.digest == digest.hexdigest():  # Otherwise a file changed between the two passes.
            write_atomically(path, json.dumps([text, zlib.crc32(text.encode())]).encode())
    return summary


def _summarize_headers(raw_images: Iterator[RawImage]) -> _HeaderSummary:
    """Read the images' headers and hash their contents. Raise `InputError` if any image is unreadable."""
    summary = _HeaderSummary()
    digest = hashlib.sha256()
    unreadable = []
    for raw_image in raw_images:
        try:
            with open_image(raw_image) as image:
                orientation = get_orientation(image)
                width, height = image.size
                is_sideways = orientation >= 5
                summary.sizes[(width, height) if is_sideways else (height, width)] += 1
                summary.num_reoriented += orientation > 1
                summary.num_grey += _is_grey(image)
                summary.num_high_bit_depth += _has_high_bit_depth(image)
                summary.num_transparent += image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
                summary.num_animated += image.format in ("TIFF", "GIF") and getattr(image, "is_animated", False)
                content = raw_image.content
                if not isinstance(content, bytes):
                    content = repr((image.mode, image.size, image.getpalette())).encode() + image.tobytes()
                digest.update(hashlib.sha256(content).digest())
        except InputError:
            unreadable.append(raw_image.location)
    if unreadable:
        others = f" These cannot be read either: {format_list(unreadable[1:], 10)}." if unreadable[1:] else ""
        raise InputError(
            f"{unreadable[0]} cannot be read as an image.{others}", _UNREADABLE_IMAGE_REMEDY, code="image_unreadable"
        )
    summary.digest = digest.hexdigest()
    return summary


def _choose_size(sizes: Counter[tuple[int, ...]]) -> tuple[int, ...]:
    """Choose an image size when the plan gives none.

    If all images have the same size, that size is kept. So is a size of up to 256 pixels a side that more than half of
    the images have. Otherwise the result is a square whose side is the median of the images' shorter sides, but at most
    224 pixels.
    """
    size, num_images = sizes.most_common(1)[0]
    is_majority = 2 * num_images > sizes.total()
    if len(sizes) == 1 or (is_majority and max(size) <= _MAX_SIDE_OF_SMALL_IMAGE):
        return size
    side = min(_IMAGENET_SIDE, statistics.median_low(map(min, sizes.elements())))
    return side, side


def _describe_changes(summary: _HeaderSummary, shape: tuple[int, ...], options: DataOptions) -> list[Note]:
    """Return notes on how decoding changes the images."""
    count, channels = shape[:2]
    size = shape[2:]
    notes: list[Note] = []
    is_resized = set(summary.sizes) != {size} or options.resizes_before_cropping
    if is_resized:
        opening = "The images" if options.size else f"The images have {len(summary.sizes):,} different sizes. They"
        text = f"{opening} were {describe_resizing(size, options)}."
        notes.append(Note("images_resized", text) if options.size else GuessedSizeNote("image_size_guessed", text))
    changes = [
        (
            "decoded_as_colour",
            "Greyscale was converted to three identical channels",
            summary.num_grey if channels == 3 else 0,
        ),
        ("decoded_as_greyscale", "Colour was converted to greyscale", count - summary.num_grey if channels == 1 else 0),
        ("exif_orientation_applied", "The EXIF orientation was applied", summary.num_reoriented),
        ("transparency_dropped", "The transparency channel was dropped", summary.num_transparent),
        ("first_frame_only", "Only the first frame was read", summary.num_animated),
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

    with open_image(raw_image) as image:
        if get_orientation(image) > 1:
            image = ImageOps.exif_transpose(image) or image
        if _has_high_bit_depth(image):
            intensities = np.asarray(image, dtype=np.float32) / np.float32(1 if image.mode == "F" else 65535)
            if not 0 <= intensities.min() <= intensities.max() <= 1:
                raise ValueError(
                    "it has 32-bit pixels outside the supported range (0 to 1 for floats, 0 to 65535 for integers)"
                )
            image = Image.fromarray(intensities)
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
    """Return whether the image is greyscale. All of Pillow's modes with more than 8 bits have a single channel."""
    return image.mode in ("1", "L", "LA") or _has_high_bit_depth(image)


def get_orientation(image: "Image") -> int:
    """Return the image's EXIF orientation. 1 is upright, and from 5 upwards the width and height are exchanged."""
    orientation = image.getexif().get(_EXIF_ORIENTATION_TAG) if "exif" in image.info else 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


@cache
def _get_supported_formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def open_image(raw_image: RawImage) -> Iterator["Image"]:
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
            f"{raw_image.location} cannot be read as an image: {error}.",
            _UNREADABLE_IMAGE_REMEDY,
            code="image_unreadable",
        ) from None
