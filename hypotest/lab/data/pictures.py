"""Decoding pictures into one array: a first pass settles its shape from their headers, and a second fills it."""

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

from hypotest.files import cache_folder, write_atomically
from hypotest.lab.data import storage
from hypotest.lab.data.parts import GuessedSize, Picture, Pictures, Tell, telling
from hypotest.lab.data.sizing import fitted, fitting
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.wording import counted, listing

if TYPE_CHECKING:
    from PIL.Image import Image

DECODER = 1
"""Part of the key of decoded data. Raise it with any change to the pixels that a file gives."""

MANY = 10_000
"""So many pictures take seconds to decode, and are kept in the cache however small they are."""

# Pillow reads more, but some of the rest start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
_ORIENTATION = 0x0112
_REMEDY = "Remove or replace what is damaged. Images are 8- or 16-bit PNG, JPEG, BMP, GIF, TIFF, WebP or PPM files."


@dataclass
class _Survey:
    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    grey: int = 0
    deep: int = 0
    turned: int = 0
    transparent: int = 0
    animated: int = 0
    digest: str = ""


def decoded(pictures: Pictures, count: int, options: Data, notes: list[str], tell: Tell) -> NDArray[Any]:
    """The pictures as (count, C, H, W): 8-bit levels, or floats in [0, 1] if any picture has more than 8 bits."""
    import PIL

    survey = _kept_survey(pictures, count, tell)
    size = options.size or _usual_size(survey.sizes)
    shape = (count, options.channels or (1 if survey.grey == count else 3), *size)
    dtype: np.dtype[Any] = np.dtype(np.float32 if survey.deep else np.uint8)
    notes += _notes(survey, shape, options)
    runs = (_pixels(each, shape[1:], dtype, options) for each in telling(pictures(), count, "Decoding images", tell))
    to_decode = shape[1] * sum(math.prod(each) * times for each, times in survey.sizes.items())
    if count < MANY and max(to_decode, math.prod(shape) * dtype.itemsize) <= storage.IN_MEMORY:
        return storage.stacked(runs, shape, dtype)
    # By contents, not by names and dates: no edit can leave an old copy in use.
    key = DECODER, PIL.__version__, survey.digest, shape, dtype.str, options.resize, options.interpolation
    return storage.cached(hashlib.sha256(repr(key).encode()).hexdigest(), runs, shape, dtype)


def is_picture(content: bytes) -> bool:
    try:
        with _opened(Picture("", content)):
            return True
    except InputError:
        return False


def _kept_survey(pictures: Pictures, count: int, tell: Tell) -> _Survey:
    """The digest of many files is taken much sooner than their headers are read, and finds an earlier survey."""
    import PIL

    def survey() -> _Survey:
        return _survey(telling(pictures(), count, "Checking images", tell))

    if count < MANY:
        return survey()
    digest = hashlib.sha256()
    for picture in telling(pictures(), count, "Checking images", tell):
        if not isinstance(picture.content, bytes):
            return survey()
        digest.update(hashlib.sha256(picture.content).digest())
    path = cache_folder() / "decoded" / f"{digest.hexdigest()}-{DECODER}-{PIL.__version__}.json"
    with suppress(OSError, ValueError, TypeError, LookupError):
        text, checksum = json.loads(path.read_bytes())
        if zlib.crc32(text.encode()) == checksum:
            values = json.loads(text)
            return _Survey(**values | {"sizes": Counter({tuple(size): times for size, times in values["sizes"]})})
    found = survey()
    text = json.dumps(vars(found) | {"sizes": list(found.sizes.items())})
    with suppress(RunError):
        if found.digest == digest.hexdigest():  # or a file has changed between the two passes
            write_atomically(path, json.dumps([text, zlib.crc32(text.encode())]).encode())
    return found


def _survey(pictures: Iterator[Picture]) -> _Survey:
    survey, digest, unreadable = _Survey(), hashlib.sha256(), []
    for picture in pictures:
        try:
            with _opened(picture) as image:
                turn = _orientation(image)
                survey.sizes[image.size if turn >= 5 else image.size[::-1]] += 1
                survey.turned += turn > 1
                survey.grey += _is_grey(image)
                survey.deep += _is_deep(image)
                survey.transparent += image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info
                survey.animated += image.format in ("TIFF", "GIF") and getattr(image, "is_animated", False)
                content = picture.content
                if not isinstance(content, bytes):
                    content = repr((image.mode, image.size, image.getpalette())).encode() + image.tobytes()
                digest.update(hashlib.sha256(content).digest())
        except InputError:
            unreadable.append(picture.place)
    if unreadable:
        others = f" Nor can: {listing(unreadable[1:], 10)}." if unreadable[1:] else ""
        raise InputError(f"{unreadable[0]} cannot be read as an image.{others}", _REMEDY)
    survey.digest = digest.hexdigest()
    return survey


def _usual_size(sizes: Counter[tuple[int, ...]]) -> tuple[int, ...]:
    """The size that most pictures have, if it is small; else the median shorter side, up to ImageNet's 224."""
    size, times = sizes.most_common(1)[0]
    if len(sizes) == 1 or (2 * times > sizes.total() and max(size) <= 256):
        return size
    side = min(224, statistics.median_low(map(min, sizes.elements())))
    return side, side


def _notes(survey: _Survey, shape: tuple[int, ...], options: Data) -> list[str]:
    count, channels, size = shape[0], shape[1], shape[2:]
    notes: list[str] = []
    if set(survey.sizes) != {size} or isinstance(options.resize, int):
        subject = "The images" if options.size else f"The images have {len(survey.sizes):,} sizes. They"
        note = f"{subject} were {fitting(size, options)}."
        notes.append(note if options.size else GuessedSize(note))
    changes = {
        "Greyscale was repeated into three channels": survey.grey * (channels == 3),
        "Colour was turned to greyscale": (count - survey.grey) * (channels == 1),
        "The EXIF orientation was applied": survey.turned,
        "The transparency channel was dropped": survey.transparent,
        "Only the first frame was read": survey.animated,
    }
    return notes + [f"{change} in {counted(times, 'image')}." for change, times in changes.items() if times]


def _pixels(picture: Picture, shape: tuple[int, ...], dtype: np.dtype[Any], options: Data) -> NDArray[Any]:
    from PIL import Image, ImageOps

    with _opened(picture) as image:
        if _orientation(image) > 1:
            image = ImageOps.exif_transpose(image) or image
        if _is_deep(image):
            levels = np.asarray(image, dtype=np.float32) / np.float32(1 if image.mode == "F" else 65535)
            if not 0 <= levels.min() <= levels.max() <= 1:
                raise ValueError("its 32-bit pixels have no known range")
            image = Image.fromarray(levels)
        elif _is_grey(image):
            image = image.convert("L")
        else:
            image = image if image.mode == "RGB" else image.convert("RGBA").convert("RGB")
            image = image.convert("L") if shape[0] == 1 else image
        pixels = np.asarray(fitted(image, shape[1:], options))
    if dtype != np.uint8:
        pixels = pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels.clip(0, 1)
    return np.broadcast_to(pixels.transpose(2, 0, 1) if pixels.ndim == 3 else pixels, shape)


def _is_deep(image: "Image") -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _is_grey(image: "Image") -> bool:
    return image.mode in ("1", "L", "LA") or _is_deep(image)


def _orientation(image: "Image") -> int:
    """The picture's EXIF orientation: 1 is upright, and from 5 on the sides change places."""
    turn = image.getexif().get(_ORIENTATION) if "exif" in image.info else 1
    return turn if isinstance(turn, int) and 1 <= turn <= 8 else 1


@cache
def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _opened(picture: Picture) -> Iterator["Image"]:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata, which leaves the pixels alone
            if isinstance(picture.content, bytes):
                with Image.open(io.BytesIO(picture.content), formats=_formats()) as image:
                    yield image
            else:
                copy = picture.content.copy()
                copy.info.pop("exif", None)  # the user's function has made it as the network is to see it
                yield copy
    except MemoryError:
        raise
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise InputError(f"{picture.place} cannot be read as an image: {error}.", _REMEDY) from None
