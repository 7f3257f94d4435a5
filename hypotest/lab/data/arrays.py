"""Convert numeric arrays of any layout and type to channels-first uint8 or float32 arrays.

Files do not say which axis holds the channels, or whether the values are pixel levels (intensities from 0 to 255 or
65535). Both are therefore inferred from the shape, the type and the range, unless the plan's `values` option says
"pixels" or "numbers". Each inference adds a note for the report. Arrays are processed in chunks, because they may be
larger than memory.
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

_MIN_RESAMPLED_PIXEL = -0.25
_MAX_RESAMPLED_PIXEL = 2
"""Images with values outside these two limits cannot have been scaled to [0, 1].

Resizing with a bicubic or Lanczos filter pushes some pixels slightly outside [0, 1], but not this far. By contrast, any
usual normalisation by mean and standard deviation moves black below the lower limit.
"""

_MAX_COLOUR_CHANNELS = 4
_MIN_BRIGHTEST_LEVEL = 32
"""Images with no value above this are too dark to be pixel levels from 0 to 255."""


class AxesAsGivenNote(Note):
    """A note from a reader that the arrays have the shape that the network takes, so no axis may be moved or added."""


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
        The two arrays, and the kind of values that they hold: "zero_to_one", "normalized" or "any_range".

    Raises:
        InputError: If an array does not hold finite numbers, or the splits differ in shape or scale.
    """
    arrays = _to_channels_first(raw_splits, options, notes)
    shape = _get_target_shape(raw_splits, arrays, options, notes)
    ranges = [_compute_range(raw_split, array) for raw_split, array in zip(raw_splits, arrays, strict=True)]
    divisors = _choose_divisors(arrays, ranges, options, notes)
    scaled_ranges = [
        value_range._replace(low=value_range.low / divisor, high=value_range.high / divisor)
        for value_range, divisor in zip(ranges, divisors, strict=True)
    ]
    split_is_in_unit_range = [scaled.low >= 0 and scaled.high <= 1 for scaled in scaled_ranges]
    low = min(scaled.low for scaled in scaled_ranges)
    high = max(scaled.high for scaled in scaled_ranges)
    are_images = len(shape) == 3
    some_split_is_not_pixels = low < _MIN_RESAMPLED_PIXEL or high > _MAX_RESAMPLED_PIXEL
    if are_images and any(split_is_in_unit_range) and some_split_is_not_pixels:
        _, test_split = raw_splits
        train_range, test_range = [f"from {value_range.low:.3g} to {value_range.high:.3g}" for value_range in ranges]
        raise InputError(
            f"{test_split.location}: the training images have values {train_range}, but the test images have values "
            f"{test_range}.",
            "Scale and normalise both splits in the same way.",
            code="split_scale_mismatch",
        )
    results = []
    for raw_split, array, value_range, divisor in zip(raw_splits, arrays, ranges, divisors, strict=True):
        as_uint8 = divisor == 255 and value_range.all_integers and all(split_is_in_unit_range)
        dtype: np.dtype[Any] = np.dtype(np.uint8 if as_uint8 else np.float32)
        chunks = (
            chunk.astype(dtype) if as_uint8 else (chunk / divisor).astype(dtype)
            for chunk in _iter_selected_chunks(raw_split, array)
        )
        keeps_values = array.dtype == dtype and (as_uint8 or divisor == 1)
        changes_channels = array.shape[1] != shape[0]
        if _needs_resizing(array, options) or changes_channels:
            chunks = (
                _convert_image(image, shape, options, all(split_is_in_unit_range))
                for chunk in chunks
                for image in chunk
            )
        elif keeps_values and raw_split.selected_rows is None and array.flags.c_contiguous:
            results.append(array)  # The array is already in its final form, so it is not copied.
            continue
        results.append(concatenate_arrays(chunks, (len(raw_split.labels), *shape), dtype))
    if all(split_is_in_unit_range):
        return results, "zero_to_one"
    range_text = f"The values range from {low:.3g} to {high:.3g}"
    train_array, _ = results
    if low < _MIN_RESAMPLED_PIXEL and _is_normalized(train_array):
        notes.append(
            Note(
                "already_normalized",
                f"{range_text} and are centred near zero, so they are treated as already normalised.",
            )
        )
        return results, "normalized"
    notes.append(
        Note("values_not_scaled", f"{range_text}. They were not treated as pixel values, and were not rescaled.")
    )
    return results, "any_range"


def _to_channels_first(raw_splits: Sequence[RawSplit], options: DataOptions, notes: list[Note]) -> list[NDArray[Any]]:
    """Return each split's array with a channel axis in second place, adding or moving that axis as needed."""
    keeps_axes = any(isinstance(note, AxesAsGivenNote) for note in notes)
    arrays = []
    for raw_split in raw_splits:
        inputs = raw_split.inputs
        assert isinstance(inputs, np.ndarray)
        is_numeric = inputs.dtype.kind in "buif"  # Boolean, unsigned, integer or float.
        if not is_numeric or inputs.ndim > 5 or 0 in inputs.shape:
            raise InputError(
                f"{raw_split.location}: the inputs are an array of type {inputs.dtype} and shape {inputs.shape}, "
                "which is not supported.",
                "Provide a non-empty array of real numbers with one of these shapes: "
                "(N, features), (N, C, H, W), (N, H, W, C), (N, H, W) or (N, C, D, H, W).",
                code="unsupported_array",
            )
        if keeps_axes and inputs.ndim > 1:
            arrays.append(inputs)
            continue
        # An example with two axes is ambiguous. It is read as a (channels, length) sequence if a user's function
        # loaded it, unless its type is uint8 or the plan sets an image option. Otherwise it is a greyscale image.
        may_be_image = inputs.dtype == np.uint8 and options.values != "numbers"
        is_sequence = options.function and not may_be_image and not (options.size or options.channels)
        if inputs.ndim == 1 or (inputs.ndim == 3 and not is_sequence):
            inputs = inputs[:, None]
        elif inputs.ndim > 3 and _has_channels_last(inputs.shape[1:]):
            notes.append(
                Note(
                    "channels_last_assumed",
                    f"Each example has the shape {inputs.shape[1:]}, and its last axis was assumed to hold the "
                    "channels.",
                )
            )
            inputs = np.moveaxis(inputs, -1, 1)
        if inputs.ndim == 3 or (inputs.ndim == 4 and inputs.shape[1] > _MAX_COLOUR_CHANNELS):
            example_type = "a sequence" if inputs.ndim == 3 else "an image"
            notes.append(
                Note(
                    "channels_first_assumed",
                    f"Each example of shape {inputs.shape[1:]} was read as {example_type} with {inputs.shape[1]} "
                    "channels.",
                )
            )
        arrays.append(inputs)
    return arrays


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    """Guess from one example's shape whether its last axis holds the channels."""
    first, last = shape[0], shape[-1]
    is_short_axis = last <= _MAX_COLOUR_CHANNELS < first  # As in (32, 32, 3).
    starts_with_square = len(shape) == 3 and shape[0] == shape[1] > 3  # As in (64, 64, 13).
    return last < first and (is_short_axis or starts_with_square)


def _get_target_shape(
    raw_splits: Sequence[RawSplit], arrays: list[NDArray[Any]], options: DataOptions, notes: list[Note]
) -> tuple[int, ...]:
    """Return the shape of one example after applying the plan's `size` and `channels`. Both splits must agree."""
    shapes = []
    for raw_split, array in zip(raw_splits, arrays, strict=True):
        channels, size = array.shape[1], array.shape[2:]
        target_channels = options.channels or channels
        if (options.size or target_channels != channels) and array.ndim != 4:
            raise InputError(
                f'{raw_split.location}: the options "size" and "channels" apply only to images, but each example has '
                f"the shape {array.shape[1:]}.",
                "Remove these options, or reshape the data to (N, C, H, W).",
                code="data_not_images",
            )
        if target_channels != channels:
            if channels not in (1, 3):
                raise InputError(
                    f'{raw_split.location}: images with {channels} channels cannot be converted to "channels: '
                    f'{target_channels}". Only images with 1 or 3 channels can be converted.',
                    'Remove the "channels" option, or save the data with only the channels that you need.',
                    code="cannot_convert_channels",
                )
            notes.append(
                Note("converted_to_greyscale", "The colour images were converted to greyscale.")
                if target_channels == 1
                else Note("converted_to_colour", "The greyscale images were converted to three identical channels.")
            )
        if options.size and _needs_resizing(array, options):
            notes.append(Note("images_resized", f"The images were {describe_resizing(options.size, options)}."))
        shapes.append((target_channels, *(options.size or size)))
    train_shape, test_shape = shapes
    if train_shape != test_shape:
        _, test_split = raw_splits
        raise InputError(
            f"{test_split.location}: the test examples have the shape {test_shape}, but the training examples have "
            f"the shape {train_shape}.",
            'Save both splits with the same shape. For images, you can instead set "size" and "channels" under "data".',
            code="split_shape_mismatch",
        )
    return train_shape


def _needs_resizing(array: NDArray[Any], options: DataOptions) -> bool:
    has_other_size = options.size not in (None, array.shape[2:])
    return has_other_size or options.resizes_before_cropping


def _iter_selected_chunks(raw_split: RawSplit, array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the split's examples in chunks. If two splits share one array, each has a mask that selects its own."""
    start = 0
    for chunk in iter_chunks(array):
        yield chunk if raw_split.selected_rows is None else chunk[raw_split.selected_rows[start : start + len(chunk)]]
        start += len(chunk)


def _compute_range(raw_split: RawSplit, array: NDArray[Any]) -> _ValueRange:
    """Return the range of the array's values.

    Examples that the split's mask leaves out are included. If the training and the test split are drawn from one array,
    both therefore get the same range and the same scaling.
    """
    low, high = math.inf, -math.inf
    all_integers = True
    start = 0
    for chunk in iter_chunks(array):
        if chunk.dtype.kind == "f":
            finite = (np.abs(chunk) <= np.finfo(np.float32).max).reshape(len(chunk), -1).all(axis=1)
            if not finite.all():
                raise InputError(
                    f"{raw_split.location}, row {start + finite.argmin() + 1}: a value is NaN, infinite or too large "
                    "for float32.",
                    "Replace the value, or remove the example.",
                    code="non_finite_input",
                )
            all_integers = all_integers and bool((chunk == np.rint(chunk)).all())
        low = min(low, float(chunk.min()))
        high = max(high, float(chunk.max()))
        start += len(chunk)
    return _ValueRange(low, high, all_integers)


def _choose_divisors(
    arrays: list[NDArray[Any]], ranges: list[_ValueRange], options: DataOptions, notes: list[Note]
) -> list[int]:
    """Return the number by which to divide each split's values: 255 or 65535 for pixel levels, and otherwise 1."""
    low = min(value_range.low for value_range in ranges)
    high = max(value_range.high for value_range in ranges)
    divisors = []
    for array, split_range in zip(arrays, ranges, strict=True):
        is_image = array.ndim == 4
        fits_8_bit_levels = low >= 0 and _MIN_BRIGHTEST_LEVEL < high <= 255
        if options.values == "numbers":
            divisor = 1
        elif options.values == "pixels" and low >= 0 and high <= 255:
            divisor = 255 if high > 1 else 1
        elif array.dtype == np.uint8:
            divisor = 255 if high > 1 and (array.ndim >= 4 or _are_flattened_images(array, high)) else 1
        elif is_image and fits_8_bit_levels and split_range.high > _MAX_RESAMPLED_PIXEL:
            # The values could be pixel levels from 0 to 255, but their type does not say so. They are left as they
            # are, except in plans that were locked before format 3 of hypotest's files, which assumed pixel levels.
            divisors.append(255 if options.divides_float_images_by_255 else 1)
            notes.append(_build_scale_note(high, options))
            continue
        else:
            # In an unsigned 16-bit image, white is 65535.
            is_uint16 = array.dtype.str[1:] == "u2"  # In either byte order.
            divisor = 65535 if is_image and is_uint16 and high > 255 else 1
        if divisor > 1 and not (is_image and array.dtype == np.uint8):
            notes.append(
                Note(
                    "scaled_as_pixels",
                    f"The largest value is {high:.5g}, so the values were treated as pixel levels and divided by "
                    f"{divisor}.",
                )
            )
        divisors.append(divisor)
    return divisors


def _build_scale_note(high: float, options: DataOptions) -> UnknownScaleNote:
    """Return the note on images whose scale is unknown. It is a `GuessedScaleNote` if they were divided by 255."""
    if options.divides_float_images_by_255:
        return GuessedScaleNote(
            "scaled_as_pixels",
            f"The largest value is {high:.5g}, so the values were treated as pixel levels and divided by 255.",
        )
    return UnknownScaleNote(
        "pixel_scale_unknown",
        'The images are not stored as 8-bit integers and the plan does not set "values: pixels", so their values were '
        "not rescaled.",
    )


def _are_flattened_images(rows: NDArray[Any], high: float) -> bool:
    """Guess whether 8-bit rows are flattened images, as opposed to token ids or counts.

    They are taken for images if some value is above 127, and if they have the length of a square image with one or
    three channels.
    """
    length = math.prod(rows.shape[1:])
    return high > 127 and any(math.isqrt(length // channels) ** 2 * channels == length for channels in (1, 3))


def _is_normalized(train: NDArray[Any]) -> bool:
    """Guess whether the data is already normalised.

    Images also count as normalised if their mean was subtracted without any scaling, as Caffe's models expect.
    """
    mean, std = compute_channel_mean_std(train, recentre=True)  # Recentring only avoids rounding errors.
    is_standardised = max(np.abs(mean).max(), std.max()) <= 3
    is_centred_image = train.ndim == 4 and (np.abs(mean) <= std / 2).all()
    return bool(is_standardised or is_centred_image)


def _convert_image(
    image: NDArray[Any], shape: tuple[int, ...], options: DataOptions, clip_to_unit_range: bool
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
    return np.broadcast_to(image.clip(0, 1) if clip_to_unit_range and image.dtype != np.uint8 else image, shape)
