"""Read data from a user-defined function that returns torch data sets, data loaders or arrays.

The data is read once, then stored and hashed, so it must be the same in every run. The global random generators are
therefore seeded, and data sets with random transforms are rejected.
"""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import data as torch_data

from hypotest.lab.data.raw import RawDataset, RawImage, RawImageLoader, RawSplit, StatusCallback, iter_with_status
from hypotest.lab.data.records import MASK_KEY, TOKENS_KEY, TensorRecords, strip_padding
from hypotest.lab.data.split_names import IMAGE_NAMES, NO_SPLIT, choose_splits, find_mentioned_split
from hypotest.lab.data.storage import concatenate_bytes
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.targets import get_target_type
from hypotest.lab.user_errors import report_user_errors
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.options import copy_arguments

_RETURN_HINT = (
    "Return a pair (train, test). Each must be a Dataset whose items are (input, label), or a pair of arrays "
    "(inputs, labels)."
)
_NUMERIC_KINDS = "buif"  # NumPy's letters for boolean, unsigned, integer and float.
_NUM_EXAMPLES_READ_TWICE = 32
_MAX_SPLITS = 4
"""A returned list with more items than this is treated as a list of examples instead of a list of splits."""


@contextmanager
def seed_global_generators() -> Iterator[None]:
    """Temporarily seed Python, NumPy and torch with 0, so that a `random_split` is the same in every run."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def read_function(options: DataOptions, user_code: UserCodeLoader, on_status: StatusCallback) -> RawDataset:
    """Call the user's function and read the splits that it returns.

    Raises:
        InputError: If the function fails, or returns data in an unsupported or inconsistent form.
    """
    name = str(options.function)
    returned_splits = _get_splits_by_name(user_code.call(name, **copy_arguments(options.options)), name)
    splits, notes = choose_splits(returned_splits, f"the data that {name} returns", options)
    # A location is the phrase by which error messages refer to a split.
    locations = [f"the {split} split of {name}" if split else f"the data of {name}" for split in splits]
    records = TensorRecords()  # `_read_split` adds the examples that are dicts of tensors.
    inputs_by_split, label_columns = [], []
    for split, location in zip(splits, locations, strict=True):
        inputs, raw_labels = _read_split(returned_splits[split], location, options, on_status, records)
        inputs_by_split.append(inputs)
        label_columns.append((location, raw_labels))
    # The labels of all splits are converted in one call, so that a class gets the same number in every split.
    # The call appends its own notes to `notes`.
    labels_by_split = get_target_type(options.targets).read(label_columns, notes)
    raw_splits = [
        RawSplit(location, inputs, split_labels)
        for location, inputs, split_labels in zip(locations, inputs_by_split, labels_by_split, strict=True)
    ]
    num_examples = sum(len(raw_split.labels) for raw_split in raw_splits)
    if len(records) not in (0, num_examples):
        raise InputError(
            f"{name} returns dicts of tensors as the inputs of one split, but not of the other.",
            "Return the inputs of both splits in the same form.",
            code="split_format_mismatch",
        )
    return RawDataset.from_splits(raw_splits, notes, records or None)


def _get_splits_by_name(result: Any, name: str) -> dict[str, Any]:
    """Return the function's result as a dict from split names to data."""
    if isinstance(result, Mapping):
        named_splits = [
            (find_mentioned_split(str(key)), value) for key, value in result.items() if find_mentioned_split(str(key))
        ]
        has_repeated_split = len(dict(named_splits)) < len(named_splits)
        if not named_splits or has_repeated_split:
            raise InputError(
                f"{name} returns a dict with the keys {format_list(result)}, from which the training and the test "
                "split cannot be identified.",
                'Return a dict with the keys "train" and "test", or a pair (train, test).',
                code="ambiguous_split_keys",
            )
        return dict(named_splits)
    if not isinstance(result, tuple | list) or _is_array_pair(result) or len(result) > _MAX_SPLITS:
        return {NO_SPLIT: result}  # The result is a single data set, which is not divided into splits.
    if len(result) != 2:
        raise InputError(
            f"{name} returns {format_count(len(result), 'value')}, so it is not clear which is the test split.",
            "Return a pair (train, test), or name the splits in a dict: "
            '{"train": ..., "validation": ..., "test": ...}.',
            code="ambiguous_test_split",
        )
    return {"train": result[0], "test": result[1]}


def _is_array_pair(value: Any) -> bool:
    """Return whether the value is a pair of arrays, (images, labels)."""
    return isinstance(value, tuple | list) and len(value) == 2 and hasattr(value[0], "__array__")


def _read_split(
    split_data: Any, location: str, options: DataOptions, on_status: StatusCallback, records: TensorRecords
) -> tuple[NDArray[Any] | RawImageLoader, Iterable[Any]]:
    """Return a split's inputs and labels.

    Arrays are stacked into one array. For PIL images, the inputs are a function that yields the images. Dicts of
    tensors are stored in `records`, and the inputs are their indices there.
    """
    from PIL.Image import Image

    if _is_array_pair(split_data):
        inputs, labels = split_data
        with report_user_errors(location):
            return _to_numpy(inputs), np.atleast_1d(_to_numpy(labels))
    dataset = _unwrap_dataset(split_data, location)
    with report_user_errors(location):
        count = len(dataset) if _is_map_style(dataset) else None
    if count is not None:
        _require_deterministic(dataset, location, options)
    examples = iter_with_status(_iter_examples(dataset, location, options), count, "Reading examples", on_status)
    first = next(examples, None)
    if first is None:
        raise InputError(f"{location} is empty.", "Check the function's paths and options.", code="empty_data")
    examples = itertools.chain([first], examples)
    first_input, _ = first
    if isinstance(first_input, dict):
        return _add_records(examples, location, records)
    if not isinstance(first_input, Image):
        return _stack_examples(examples, location)
    buffered = list(examples) if count is None else None  # An iterable data set may not repeat its order.

    def iter_images() -> Iterator[RawImage]:
        for row, (image, _) in enumerate(buffered or _iter_examples(dataset, location, options), 1):
            yield RawImage(f"{location}, row {row}", image)

    return iter_images, [label for _, label in buffered or examples]


def _unwrap_dataset(split_data: Any, location: str) -> Any:
    """Return the data set itself, taking it out of a DataLoader provided that the loader does not change the data."""
    if isinstance(split_data, torch_data.DataLoader):
        sampler = getattr(split_data.batch_sampler, "sampler", None)
        yields_all_examples = type(sampler) is torch_data.SequentialSampler or isinstance(
            split_data.dataset, torch_data.IterableDataset
        )
        if type(sampler) is torch_data.RandomSampler:
            yields_all_examples = not sampler.replacement and len(sampler) == len(sampler.data_source)
        if not yields_all_examples or split_data.collate_fn is not torch_data.default_collate:
            raise InputError(
                f"{location} is a DataLoader with a custom sampler or collate_fn, which may change the data.",
                "Return the Dataset itself, or a Subset of it.",
                code="loader_changes_data",
            )
        return split_data.dataset
    is_plain_container = isinstance(split_data, str | bytes | Mapping | np.ndarray | torch.Tensor)
    has_items = _is_map_style(split_data) or isinstance(split_data, Iterable)
    if is_plain_container or not has_items:
        raise InputError(
            f"{location} is of type {type(split_data).__name__}, not a Dataset.", _RETURN_HINT, code="not_a_dataset"
        )
    return split_data


def _is_map_style(dataset: Any) -> bool:
    is_iterable_style = isinstance(dataset, torch_data.IterableDataset)
    return not is_iterable_style and hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")


def _iter_examples(dataset: Any, location: str, options: DataOptions) -> Iterator[tuple[Any, Any]]:
    """Yield each item as its input (a PIL image, an array or a dict of arrays) and its label.

    Each label is converted to a form that takes little memory, such as a Python number instead of a tensor.
    """
    from PIL.Image import Image

    target_type = get_target_type(options.targets)
    with report_user_errors(location):
        items = (dataset[index] for index in range(len(dataset))) if _is_map_style(dataset) else dataset
        for row, item in enumerate(items, 1):
            # `options.image` and `options.label` are the keys of the input and the label, if the plan names them.
            if isinstance(item, Mapping) and TOKENS_KEY in item and not options.image:
                label = _get_field(item, options.label, target_type.usual_column_names, "label", location)
                example_input: Any = {key: item[key] for key in (TOKENS_KEY, MASK_KEY, "token_type_ids") if key in item}
            elif isinstance(item, Mapping):
                example_input = _get_field(item, options.image, IMAGE_NAMES, "image", location)
                label = _get_field(item, options.label, target_type.usual_column_names, "label", location)
            elif isinstance(item, tuple | list) and len(item) >= 2:
                example_input, label = item[:2]
            else:
                raise InputError(
                    f"{location}, row {row}: this item is not a pair (input, label).",
                    _RETURN_HINT,
                    code="invalid_dataset_item",
                )
            if isinstance(example_input, Mapping):
                yield (
                    strip_padding({str(key): _to_numpy(example_input[key]) for key in example_input}),
                    target_type.to_compact_form(label),
                )
            else:
                yield (
                    example_input if isinstance(example_input, Image) else _to_numpy(example_input),
                    target_type.to_compact_form(label),
                )


def _get_field(
    item: Mapping[str, Any], requested_key: str | None, usual_keys: tuple[str, ...], option_name: str, location: str
) -> Any:
    """Return the image or the label of an item that is a dict. `option_name` is "image" or "label".

    The key is `requested_key` if the plan sets one. Otherwise the item must have exactly one of `usual_keys`.
    """
    candidates = (requested_key,) if requested_key else usual_keys
    keys = [key for key in candidates if key in item]
    if len(keys) != 1:
        raise InputError(
            f"cannot tell which key in {location} holds the {option_name}. Its items have the keys "
            f"{format_list(item)}.",
            f"Name the key in the plan with data: {{function: ..., {option_name}: KEY}}.",
            code="ambiguous_column",
        )
    return item[keys[0]]


def _to_numpy(value: Any) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return np.asarray(value)


def _require_deterministic(dataset: Any, location: str, options: DataOptions) -> None:
    """Raise `InputError` if reading the first examples twice gives different inputs.

    hypotest reads the data only once. A random transform would therefore be applied a single time, and its result
    would be used in every epoch and in the statistics of each class.
    """

    def read_first_examples() -> list[bytes]:
        contents: list[bytes] = []
        for example_input, _ in itertools.islice(_iter_examples(dataset, location, options), _NUM_EXAMPLES_READ_TWICE):
            arrays = example_input.values() if isinstance(example_input, dict) else [example_input]
            contents.extend(np.array(array).tobytes() for array in arrays)
        return contents

    if read_first_examples() != read_first_examples():
        raise InputError(
            f"{location} returns a different input each time that the same item is read.",
            "Remove the random transforms from the Dataset. To augment images during training, write "
            "train: {augment: crop_flip}.",
            code="random_dataset",
        )


def _add_records(
    examples: Iterator[tuple[Any, Any]], location: str, records: TensorRecords
) -> tuple[NDArray[Any], list[Any]]:
    """Add dict examples to `records`, and return their ids and labels. All must have the same keys and types."""
    new_records, labels = [], []
    expected_schema: dict[str, tuple[int, np.dtype[Any]]] = {}
    for row, (example, label) in enumerate(examples, 1):
        arrays = example if isinstance(example, dict) else {}
        record = {
            key: array.astype(np.float32) if array.dtype.kind == "f" else array.copy() for key, array in arrays.items()
        }
        schema = {key: (array.ndim, array.dtype) for key, array in record.items()}
        expected_schema = expected_schema or schema
        has_only_numbers = all(array.dtype.kind in _NUMERIC_KINDS and array.size for array in record.values())
        if not schema or schema != expected_schema or not has_only_numbers:
            raise InputError(
                f"{location}, row {row}: this example is not a dict of non-empty numeric tensors with the same keys "
                "and types as the first example.",
                "Give every example the same keys, with the same dtype and number of dimensions under each key. The "
                "lengths may differ.",
                code="inconsistent_records",
            )
        new_records.append({key: record[key] for key in expected_schema})
        labels.append(label)
    record_ids = records.add(new_records, locations=((location, row) for row in itertools.count(1)))
    return record_ids, labels


def _stack_examples(examples: Iterator[tuple[Any, Any]], location: str) -> tuple[NDArray[Any], list[Any]]:
    """Stack array examples into one array, and return it with the labels. All must have the same shape and type."""
    labels: list[Any] = []
    expected: tuple[Any, ...] = ()  # The shape and type of the first example.

    def iter_bytes() -> Iterator[bytes]:
        nonlocal expected
        for array, label in examples:
            array = np.asarray(array)
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            actual = array.shape, array.dtype
            row = len(labels) + 1
            if array.dtype.kind not in _NUMERIC_KINDS or not array.size:
                raise InputError(
                    f"{location}, row {row}: the input is neither a PIL image nor a non-empty array of numbers.",
                    _RETURN_HINT,
                    code="invalid_image_type",
                )
            expected = expected or actual
            if actual != expected:
                expected_shape, expected_dtype = expected
                raise InputError(
                    f"{location}, row {row}: the input has the type and shape {array.dtype} {array.shape}, but the "
                    f"earlier ones have {expected_dtype} {expected_shape}.",
                    "Convert all inputs to the same shape and type in the Dataset's transform, or return PIL images.",
                    code="inconsistent_images",
                )
            labels.append(label)
            yield array.tobytes()

    content = concatenate_bytes(iter_bytes())
    shape, dtype = expected
    return content.view(dtype).reshape(len(labels), *shape), labels
