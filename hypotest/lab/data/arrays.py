"""Convert numeric arrays of any layout and type to channels-first uint8 or float32 arrays.

Files do not say which axis holds the channels, or whether the values are pixel levels, so both are inferred from the
shape, the type and the range. Each inference adds a note for the report. Arrays are processed in chunks, because they
may be larger than memory.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.dataset import ValueKind, compute_channel_mean_std, iter_chunks
from hypotest.lab.data.raw import GuessedScaleNote, RawSplit, UnknownScaleNote
from hypotest.lab.data.resizing import describe_resizing, resize_image
from hypotest.lab.data.storage import concatenate_arrays
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

_NEGATIVE_THRESHOLD = -0.25
"""Data with a minimum below this cannot be plain pixels.

Resampling pushes pixels below 0 by less than this, and any usual normalisation pushes black further down.
"""


_MAX_OVERSHOOT = 2
"""The largest value that pixels in [0, 1] are taken to reach through resampling."""

_MAX_COLOUR_CHANNELS = 4
_MIN_BRIGHTEST_LEVEL = 32
"""Images with no value above this are too dark to be pixel levels from 0 to 255."""


class _ValueRange(NamedTuple):
    low: float
    high: float
    all_integers: bool


def prepare_arrays(
    raw_splits: Sequence[RawSplit], options: DataOptions, notes: list[Note]
) -> tuple[list[NDArray[Any]], ValueKind]:
    """Convert the arrays of the training and the test split to a common shape and scale.

    Args:
        raw_splits: The training split and the test split, in that order.
        options: The plan's data options.
        notes: A list to which a note is appended for each inference or change.

    Returns:
        The two arrays, and the kind of values that they hold: "unit" for pixels in [0, 1], "normalized" for
        values that are already normalised, and "other" for any other numbers.

    Raises:
        InputError: If an array does not hold finite numbers, or the splits differ in shape or scale.
    """
    arrays = _to_channels_first(raw_splits, options, notes)
    shape = _get_target_shape(raw_splits, arrays, options, notes)
    ranges = [_compute_range(raw_split, array) for raw_split, array in zip(raw_splits, arrays, strict=True)]
    divisors = _choose_divisors(arrays, ranges, options, notes)
    scaled_ranges = [
        (value_range.low / divisor, value_range.high / divisor)
        for value_range, divisor in zip(ranges, divisors, strict=True)
    ]
    in_unit_range = [low >= 0 and high <= 1 for low, high in scaled_ranges]
    if (
        len(shape) == 3  # The examples are images, and only one split is in [0, 1].
        and any(in_unit_range)
        and any(low < _NEGATIVE_THRESHOLD or high > _MAX_OVERSHOOT for low, high in scaled_ranges)
    ):
        train_range, test_range = [f"from {value_range.low:.3g} to {value_range.high:.3g}" for value_range in ranges]
        problem = (
            f"{raw_splits[1].location}: the training images range {train_range}, but the test images {test_range}."
        )
        raise InputError(problem, "Scale and normalise both splits in the same way.", code="split_scale_mismatch")
    results = []
    for raw_split, array, value_range, divisor in zip(raw_splits, arrays, ranges, divisors, strict=True):
        as_uint8 = divisor == 255 and value_range.all_integers and all(in_unit_range)
        dtype: np.dtype[Any] = np.dtype(np.uint8 if as_uint8 else np.float32)
        pieces = (
            piece.astype(dtype) if as_uint8 else (piece / divisor).astype(dtype)
            for piece in _iter_selected_chunks(raw_split, array)
        )
        if _needs_resizing(array, options) or array.shape[1] != shape[0]:
            pieces = (_convert_image(image, shape, options, all(in_unit_range)) for piece in pieces for image in piece)
        elif (
            raw_split.mask is None and array.dtype == dtype and array.flags.c_contiguous and (as_uint8 or divisor == 1)
        ):
            results.append(array)  # The array is already in its final form, so it is not copied.
            continue
        results.append(concatenate_arrays(pieces, (len(raw_split.labels), *shape), dtype))
    low = min(low for low, _ in scaled_ranges)
    high = max(high for _, high in scaled_ranges)
    if all(in_unit_range):
        return results, "unit"
    range_note = f"The values range from {low:.3g} to {high:.3g}"
    if low < _NEGATIVE_THRESHOLD and _is_normalized(results[0]):
        notes.append(Note("already_normalized", f"{range_note} around zero, so they count as already normalised."))
        return results, "normalized"
    notes.append(Note("values_not_scaled", f"{range_note}, and were not scaled as pixels."))
    return results, "other"


def _to_channels_first(raw_splits: Sequence[RawSplit], options: DataOptions, notes: list[Note]) -> list[NDArray[Any]]:
    """Return each split's array with a channel axis in second place, adding or moving that axis as needed."""
    arrays = []
    for raw_split in raw_splits:
        images = raw_split.images
        assert isinstance(images, np.ndarray)
        is_numeric = images.dtype.kind in "buif"  # Boolean, unsigned, integer or float.
        if not is_numeric or images.ndim > 5 or 0 in images.shape:
            raise InputError(
                f"{raw_split.location}: the images are an array of {images.dtype} with the shape {images.shape}.",
                "Give real numbers: (N, features), (N, C, H, W), (N, H, W, C), (N, H, W) or (N, C, D, H, W).",
                code="unsupported_array",
            )
        # An example with two axes is a (channels, length) sequence if it comes from a user's function. If it comes
        # from a file or has 8 bits, it is a greyscale image.
        may_be_image = images.dtype == np.uint8 and options.values != "numbers"
        is_sequence = options.function and not may_be_image and not (options.size or options.channels)
        if images.ndim == 1 or (images.ndim == 3 and not is_sequence):
            images = images[:, None]
        elif images.ndim > 3 and _has_channels_last(images.shape[1:]):
            notes.append(
                Note(
                    "channels_last_assumed",
                    f"The last axis of the shape {images.shape[1:]} was taken for the channels.",
                )
            )
            images = np.moveaxis(images, -1, 1)
        if images.ndim == 3 or (images.ndim == 4 and images.shape[1] > _MAX_COLOUR_CHANNELS):
            kind = "a sequence" if images.ndim == 3 else "an image"
            notes.append(
                Note(
                    "channels_first_assumed",
                    f"Each example of shape {images.shape[1:]} was read as {kind} of {images.shape[1]} channels.",
                )
            )
        arrays.append(images)
    return arrays


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Guess from one example's shape whether its last axis holds the channels."""
    first, last = shape[0], shape[-1]
    is_short_axis = last <= _MAX_COLOUR_CHANNELS < first  # As in (32, 32, 3).
    follows_square = first > 3 and first == shape[1] != last and len(shape) == 3  # As in (64, 64, 13).
    return last < first and (is_short_axis or follows_square)


def _get_target_shape(
    raw_splits: Sequence[RawSplit], arrays: list[NDArray[Any]], options: DataOptions, notes: list[Note]
) -> tuple[int, ...]:
    """Return the shape of one example after applying the plan's `size` and `channels`. Both splits must agree."""
    shapes = []
    for raw_split, array in zip(raw_splits, arrays, strict=True):
        channels, size = array.shape[1], array.shape[2:]
        target_channels = options.channels or channels
        if (options.size or target_channels != channels) and array.ndim != 4:
            problem = (
                f"{raw_split.location}: size and channels apply to images, "
                f"but each example has the shape {array.shape[1:]}."
            )
            raise InputError(problem, "Remove them, or reshape the data to (N, C, H, W).", code="data_not_images")
        if target_channels != channels:
            if channels not in (1, 3):
                problem = f"{raw_split.location}: images of {channels} channels cannot be brought to {target_channels}."
                raise InputError(
                    problem,
                    "Remove channels, or keep only the wanted ones in the data.",
                    code="cannot_convert_channels",
                )
            notes.append(
                Note("converted_to_greyscale", "Colour was turned to greyscale.")
                if target_channels == 1
                else Note("converted_to_colour", "Greyscale was repeated into three channels.")
            )
        if options.size and _needs_resizing(array, options):
            notes.append(Note("images_resized", f"The images were {describe_resizing(options.size, options)}."))
        shapes.append((target_channels, *(options.size or size)))
    train_shape, test_shape = shapes
    if train_shape != test_shape:
        problem = (
            f"{raw_splits[1].location}: the test images have the shape {test_shape}, "
            f"but the training images {train_shape}."
        )
        raise InputError(problem, "Give both splits one shape, or set size and channels.", code="split_shape_mismatch")
    return train_shape


def _needs_resizing(array: NDArray[Any], options: DataOptions) -> bool:
    return options.size not in (None, array.shape[2:]) or isinstance(options.resize, int)


def _iter_selected_chunks(raw_split: RawSplit, array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the array in chunks, without the examples that the split's mask leaves out."""
    start = 0
    for chunk in iter_chunks(array):
        yield chunk if raw_split.mask is None else chunk[raw_split.mask[start : start + len(chunk)]]
        start += len(chunk)


def _compute_range(raw_split: RawSplit, array: NDArray[Any]) -> _ValueRange:
    """Return the range of the whole array, ignoring the mask, so that two splits of one array are scaled alike."""
    low, high = math.inf, -math.inf
    all_integers = True
    start = 0
    for chunk in iter_chunks(array):
        if chunk.dtype.kind == "f":
            finite = (np.abs(chunk) <= np.finfo(np.float32).max).reshape(len(chunk), -1).all(axis=1)
            if not finite.all():
                problem = f"{raw_split.location}, row {start + finite.argmin() + 1}: a value is missing or infinite."
                raise InputError(problem, "Fill it in, or leave the example out.", code="non_finite_input")
            all_integers = all_integers and bool((chunk == np.rint(chunk)).all())
        low = min(low, float(chunk.min()))
        high = max(high, float(chunk.max()))
        start += len(chunk)
    return _ValueRange(low, high, all_integers)


def _choose_divisors(
    arrays: list[NDArray[Any]], ranges: list[_ValueRange], options: DataOptions, notes: list[Note]
) -> list[int]:
    """Return, for each split, the pixel level of white to divide by, or 1 to leave the values as they are."""
    low = min(value_range.low for value_range in ranges)
    high = max(value_range.high for value_range in ranges)
    divisors = []
    for array, split_range in zip(arrays, ranges, strict=True):
        is_image = array.ndim == 4
        if options.values == "numbers":
            divisor = 1
        elif options.values == "pixels" and low >= 0 and high <= 255:
            divisor = 255 if high > 1 else 1
        elif array.dtype == np.uint8:
            divisor = 255 if high > 1 and (array.ndim >= 4 or _are_flattened_images(array, high)) else 1
        elif is_image and low >= 0 and split_range.high > _MAX_OVERSHOOT and _MIN_BRIGHTEST_LEVEL < high <= 255:
            # The values may or may not be pixel levels. Only plans locked before format 3 guess that they are.
            divisors.append(255 if options.guesses_scale else 1)
            notes.append(_build_scale_note(high, options))
            continue
        else:
            # Unsigned 16-bit images have their own white level.
            is_uint16 = array.dtype.str[1:] == "u2"  # In either byte order.
            divisor = 65535 if is_image and is_uint16 and high > 255 else 1
        if divisor > 1 and not (is_image and array.dtype == np.uint8):
            notes.append(
                Note(
                    "scaled_as_pixels",
                    f"The values reach {high:.5g}, so they were taken for pixel levels and divided by {divisor}.",
                )
            )
        divisors.append(divisor)
    return divisors


def _build_scale_note(high: float, options: DataOptions) -> UnknownScaleNote:
    if options.guesses_scale:
        return GuessedScaleNote(
            "scaled_as_pixels", f"The values reach {high:.5g}, so they were taken for pixel levels and divided by 255."
        )
    return UnknownScaleNote(
        "pixel_scale_unknown", 'The images are not stored in 8 bits, and the plan does not say "values: pixels".'
    )


def _are_flattened_images(rows: NDArray[Any], high: float) -> bool:
    """Guess whether 8-bit rows are flattened images, as opposed to token ids or counts.

    They are if they have bright values and the length of a square image with one or three channels.
    """
    length = math.prod(rows.shape[1:])
    return high > 127 and any(math.isqrt(length // channels) ** 2 * channels == length for channels in (1, 3))


def _is_normalized(train: NDArray[Any]) -> bool:
    """Guess whether the data is already normalised. Images also count if they are only centred, as for Caffe."""
    mean, std = compute_channel_mean_std(train, recentre=True)
    is_standardised = max(np.abs(mean).max(), std.max()) <= 3
    is_centred_image = train.ndim == 4 and (np.abs(mean) <= std / 2).all()
    return bool(is_standardised or is_centred_image)


def _convert_image(
    image: NDArray[Any], shape: tuple[int, ...], options: DataOptions, clip_to_unit: bool
) -> NDArray[Any]:
    """Bring one (C, H, W) image to `shape` by converting its channels and resizing it."""
    from PIL import Image

    if len(image) > shape[0]:  # Colour to greyscale.
        if image.dtype == np.uint8:
            image = np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("L"))[None]
        else:
            # These are the ITU-R 601 luma weights, which Pillow uses too.
            image = np.tensordot(np.array([[0.299, 0.587, 0.114]], np.float32), image, 1)
    image = np.stack([np.asarray(resize_image(Image.fromarray(plane), shape[1:], options)) for plane in image])
    return np.broadcast_to(image.clip(0, 1) if clip_to_unit and image.dtype != np.uint8 else image, shape)
