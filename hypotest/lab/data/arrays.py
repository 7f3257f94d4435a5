"""From arrays as people store them to 8-bit or float32 arrays with the channels first."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.dataset import Values, chunks, moments
from hypotest.lab.data.parts import GuessedScale, Part, UnknownScale
from hypotest.lab.data.sizing import fitted, fitting
from hypotest.lab.data.storage import stacked
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError

_SIGNED = -0.25
"""Lower than resampling makes pixels overshoot; higher than black after any usual normalisation."""


class _Range(NamedTuple):
    low: float
    high: float
    whole: bool


def prepared(parts: Sequence[Part], options: Data, notes: list[str]) -> tuple[list[NDArray[Any]], Values]:
    """The images of the training and the test split, and what kind of values they hold."""
    views = _channels_first(parts, options, notes)
    shape = _wanted_shape(parts, views, options, notes)
    ranges = [_range(part, view) for part, view in zip(parts, views, strict=True)]
    divisors = _divisors(views, ranges, options, notes)
    spans = [(each.low / divisor, each.high / divisor) for each, divisor in zip(ranges, divisors, strict=True)]
    unit = [low >= 0 and high <= 1 for low, high in spans]
    if len(shape) == 3 and any(unit) and any(low < _SIGNED or high > 2 for low, high in spans):
        shown = [f"from {each.low:.3g} to {each.high:.3g}" for each in ranges]
        problem = f"{parts[1].place}: the training images range {shown[0]}, but the test images {shown[1]}."
        raise InputError(problem, "Scale and normalise both splits in the same way.")
    results = []
    for part, view, found, divisor in zip(parts, views, ranges, divisors, strict=True):
        levels = divisor == 255 and found.whole and all(unit)
        dtype: np.dtype[Any] = np.dtype(np.uint8 if levels else np.float32)
        runs = (run.astype(dtype) if levels else (run / divisor).astype(dtype) for run in _runs(part, view))
        if _resizes(view, options) or view.shape[1] != shape[0]:
            runs = (_reshaped(image, shape, options, all(unit)) for run in runs for image in run)
        elif part.kept is None and view.dtype == dtype and view.flags.c_contiguous and (levels or divisor == 1):
            results.append(view)
            continue
        results.append(stacked(runs, (len(part.labels), *shape), dtype))
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    if all(unit):
        return results, "unit"
    span = f"The values range from {low:.3g} to {high:.3g}"
    if low < _SIGNED and _is_normalized(results[0]):
        notes.append(f"{span} around zero, so they count as already normalised.")
        return results, "normalized"
    notes.append(f"{span}, and were not scaled as pixels.")
    return results, "other"


def _channels_first(parts: Sequence[Part], options: Data, notes: list[str]) -> list[NDArray[Any]]:
    views = []
    for part in parts:
        images = part.images
        assert isinstance(images, np.ndarray)
        if images.dtype.kind not in "buif" or images.ndim > 5 or 0 in images.shape:
            raise InputError(
                f"{part.place}: the images are an array of {images.dtype} with the shape {images.shape}.",
                "Give real numbers: (N, features), (N, C, H, W), (N, H, W, C), (N, H, W) or (N, C, D, H, W).",
            )
        # A Dataset's (C, L) is what its network takes. In files, and in 8 bits, two axes are a greyscale image.
        may_be_image = images.dtype == np.uint8 and options.values != "numbers"
        is_sequence = options.function and not may_be_image and not (options.size or options.channels)
        if images.ndim == 1 or (images.ndim == 3 and not is_sequence):
            images = images[:, None]
        elif images.ndim > 3 and _has_channels_last(images.shape[1:]):
            notes.append(f"The last axis of the shape {images.shape[1:]} was taken for the channels.")
            images = np.moveaxis(images, -1, 1)
        if images.ndim == 3 or (images.ndim == 4 and images.shape[1] > 4):
            kind = "a sequence" if images.ndim == 3 else "an image"
            notes.append(f"Each example of shape {images.shape[1:]} was read as {kind} of {images.shape[1]} channels.")
        views.append(images)
    return views


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    first, last = shape[0], shape[-1]
    return last < first and (last <= 4 < first or (first > 3 and first == shape[1] != last and len(shape) == 3))


def _wanted_shape(parts: Sequence[Part], views: list[NDArray[Any]], options: Data, notes: list[str]) -> tuple[int, ...]:
    shapes = []
    for part, view in zip(parts, views, strict=True):
        channels, size = view.shape[1], view.shape[2:]
        wanted = options.channels or channels
        if (options.size or wanted != channels) and view.ndim != 4:
            problem = (
                f"{part.place}: size and channels apply to images, but each example has the shape {view.shape[1:]}."
            )
            raise InputError(problem, "Remove them, or reshape the data to (N, C, H, W).")
        if wanted != channels:
            if channels not in (1, 3):
                problem = f"{part.place}: images of {channels} channels cannot be brought to {wanted}."
                raise InputError(problem, "Remove channels, or keep only the wanted ones in the data.")
            notes.append(
                "Colour was turned to greyscale." if wanted == 1 else "Greyscale was repeated into three channels."
            )
        if options.size and _resizes(view, options):
            notes.append(f"The images were {fitting(options.size, options)}.")
        shapes.append((wanted, *(options.size or size)))
    if shapes[0] != shapes[1]:
        problem = f"{parts[1].place}: the test images have the shape {shapes[1]}, but the training images {shapes[0]}."
        raise InputError(problem, "Give both splits one shape, or set size and channels.")
    return shapes[0]


def _resizes(view: NDArray[Any], options: Data) -> bool:
    return options.size not in (None, view.shape[2:]) or isinstance(options.resize, int)


def _runs(part: Part, view: NDArray[Any]) -> Iterator[NDArray[Any]]:
    start = 0
    for chunk in chunks(view):
        yield chunk if part.kept is None else chunk[part.kept[start : start + len(chunk)]]
        start += len(chunk)


def _range(part: Part, view: NDArray[Any]) -> _Range:
    """The range of the whole array, so that both parts of a divided one are scaled alike."""
    low, high, whole, start = math.inf, -math.inf, True, 0
    for chunk in chunks(view):
        if chunk.dtype.kind == "f":
            finite = (np.abs(chunk) <= np.finfo(np.float32).max).reshape(len(chunk), -1).all(axis=1)
            if not finite.all():
                problem = f"{part.place}, row {start + finite.argmin() + 1}: a value is missing or infinite."
                raise InputError(problem, "Fill it in, or leave the example out.")
            whole = whole and bool((chunk == np.rint(chunk)).all())
        low, high, start = min(low, float(chunk.min())), max(high, float(chunk.max())), start + len(chunk)
    return _Range(low, high, whole)


def _divisors(views: list[NDArray[Any]], ranges: list[_Range], options: Data, notes: list[str]) -> list[int]:
    """The level that stands for white in each split, or 1 where the values are left as they are."""
    low, high = min(each.low for each in ranges), max(each.high for each in ranges)
    divisors = []
    for view, own in zip(views, ranges, strict=True):
        is_image = view.ndim == 4
        if options.values == "numbers":
            divisor = 1
        elif options.values == "pixels" and low >= 0 and high <= 255:
            divisor = 255 if high > 1 else 1
        elif view.dtype == np.uint8:
            divisor = 255 if high > 1 and (view.ndim >= 4 or _are_flattened_images(view, high)) else 1
        elif is_image and low >= 0 and own.high > 2 and 32 < high <= 255:
            divisors.append(255 if options.guesses_scale else 1)
            notes.append(_scale_note(high, options))
            continue
        else:
            divisor = 65535 if is_image and view.dtype.str[1:] == "u2" and high > 255 else 1
        if divisor > 1 and not (is_image and view.dtype == np.uint8):
            notes.append(f"The values reach {high:.5g}, so they were taken for pixel levels and divided by {divisor}.")
        divisors.append(divisor)
    return divisors


def _scale_note(high: float, options: Data) -> UnknownScale:
    if options.guesses_scale:
        return GuessedScale(f"The values reach {high:.5g}, so they were taken for pixel levels and divided by 255.")
    return UnknownScale('The images are not stored in 8 bits, and the plan does not say "values: pixels".')


def _are_flattened_images(rows: NDArray[Any], high: float) -> bool:
    """Whether 8-bit rows have bright values and the length of a square image. Others may be token ids or counts."""
    length = math.prod(rows.shape[1:])
    return high > 127 and any(math.isqrt(length // channels) ** 2 * channels == length for channels in (1, 3))


def _is_normalized(train: NDArray[Any]) -> bool:
    """Images also count if only their mean was subtracted, as Caffe's networks expect."""
    mean, std = moments(train, recentre=True)
    return bool(max(np.abs(mean).max(), std.max()) <= 3 or (train.ndim == 4 and (np.abs(mean) <= std / 2).all()))


def _reshaped(image: NDArray[Any], shape: tuple[int, ...], options: Data, unit: bool) -> NDArray[Any]:
    from PIL import Image

    if len(image) > shape[0]:
        if image.dtype == np.uint8:
            image = np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("L"))[None]
        else:
            image = np.tensordot(np.array([[0.299, 0.587, 0.114]], np.float32), image, 1)  # ITU-R 601, as Pillow
    image = np.stack([np.asarray(fitted(Image.fromarray(plane), shape[1:], options)) for plane in image])
    return np.broadcast_to(image.clip(0, 1) if unit and image.dtype != np.uint8 else image, shape)
