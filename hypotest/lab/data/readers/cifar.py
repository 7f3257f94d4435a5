"""Read CIFAR-10 and CIFAR-100, in both the Python (pickle) and the binary version.

Loading a pickle can run arbitrary code, so the calls that a pickle asks for are not made. Each one is recorded as an
`InertObject`, which holds the name of the callable and its arguments. This module then rebuilds numeric arrays from
those records. Even NumPy's own unpickling is avoided, because a crafted pickle could use it to turn raw bytes into
Python objects.
"""

import io
import pickle
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.file_formats.pickles import InertObject, InertUnpickler
from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath
from hypotest.lab.data.labels import encode_labels
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

_BYTES_PER_IMAGE = 3 * 32 * 32
_CIFAR10_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_CIFAR100_FILES = ("train", "test")
_ALLOWED_CALLABLES = re.compile(r"numpy(\.\w+)*\.(ndarray|dtype|scalar|_reconstruct|_frombuffer)|_codecs\.encode")
"""Matches the classes and functions that pickled arrays and bytes refer to, in any version of NumPy and of pickle."""


def find_cifar_folders(tree: FileTree) -> list[TreePath]:
    """Return the folders that hold CIFAR-10 or CIFAR-100, among the files of a folder or an archive (`tree`).

    A folder counts as CIFAR-100 only if it has two of its files, because one file called "test" could be anything.
    """
    cifar100_names = (*_CIFAR100_FILES, "meta", "fine_label_names.txt")
    cifar100_counts = Counter(path.parent for path in tree.files if path.name.removesuffix(".bin") in cifar100_names)
    cifar10_folders = [path.parent for path in tree.files if path.name.removesuffix(".bin") in _CIFAR10_FILES]
    return cifar10_folders + [folder for folder, count in cifar100_counts.items() if count > 1]


def read_cifar(tree: FileTree, folder: TreePath, options: DataOptions) -> RawDataset:
    """Read CIFAR-10 or CIFAR-100 from a folder. For CIFAR-100, `options.label` selects the fine or coarse labels."""
    file_by_name = {path.name.removesuffix(".bin"): path for path in tree.files if path.parent == folder}
    is_cifar10 = not file_by_name.keys().isdisjoint(_CIFAR10_FILES)
    required, title = (_CIFAR10_FILES, "CIFAR-10") if is_cifar10 else (_CIFAR100_FILES, "CIFAR-100")
    missing = [name for name in required if name not in file_by_name]
    if missing:
        raise InputError(
            f"{tree.get_location(folder)} is missing the {title} file {missing[0]}.",
            "Unpack the whole archive again.",
            code="incomplete_dataset",
        )
    granularity = re.sub("_labels?$", "", options.label or "fine")
    if granularity not in ("fine", "coarse") or (is_cifar10 and options.label):
        remedy = 'Write "label: fine" for the 100 classes, or "label: coarse" for the 20 superclasses.'
        if is_cifar10:
            remedy = 'Remove the "label" option. CIFAR-10 has only one set of labels.'
        raise InputError(
            f'{title} has no set of labels called "{options.label}".',
            remedy,
            code="unknown_label_set",
            where=("label",),
        )
    if is_cifar10:
        num_classes, n_label_bytes, label_byte_index = 10, 1, 0
    elif granularity == "coarse":
        num_classes, n_label_bytes, label_byte_index = 20, 2, 0
    else:
        num_classes, n_label_bytes, label_byte_index = 100, 2, 1
    images, label_arrays = [], []
    for file_name in required:
        path = file_by_name[file_name]
        content = tree.read(path)
        location = tree.get_location(path)
        if path.suffix == ".bin":
            pixels, raw_labels = _parse_binary(content, location, n_label_bytes, label_byte_index)
        else:
            pixels, raw_labels = _parse_pickle(content, location, "labels" if is_cifar10 else f"{granularity}_labels")
        # Validate the labels, and make an array of them. They are already class numbers, so no notes are expected.
        (labels,) = encode_labels([(location, raw_labels)], notes=[])
        if labels.max() >= num_classes:
            raise InputError(
                f"{location} contains the label {labels.max()}, but the labels of {title} are 0 to {num_classes - 1}.",
                DOWNLOAD_AGAIN_HINT,
                code="label_out_of_range",
            )
        images.append(pixels.reshape(-1, 3, 32, 32))
        label_arrays.append(labels)
    # The last file is the test split, and all others are training batches.
    train_batch_sizes = [len(labels) for labels in label_arrays[:-1]]
    if is_cifar10 and len(set(train_batch_sizes)) > 1:
        shortest_file = file_by_name[required[int(np.argmin(train_batch_sizes))]]
        raise InputError(
            f"{tree.get_location(shortest_file)} has fewer images than the other batches.",
            DOWNLOAD_AGAIN_HINT,
            code="file_truncated",
        )
    train = RawSplit(tree.get_location(folder), np.concatenate(images[:-1]), np.concatenate(label_arrays[:-1]))
    test = RawSplit(tree.get_location(file_by_name[required[-1]]), images[-1].copy(), label_arrays[-1])
    notes = []
    if granularity == "coarse":
        notes.append(Note("coarse_labels", "The labels are CIFAR-100's 20 coarse classes."))
    return RawDataset(train, test, notes)


def _parse_binary(
    content: bytes, location: str, n_label_bytes: int, label_byte_index: int
) -> tuple[NDArray[Any], list[Any]]:
    """Return the pixels and labels of a binary file.

    Each example consists of `n_label_bytes` bytes of labels, followed by its red, green and blue planes. In CIFAR-100,
    the coarse label comes before the fine one, and `label_byte_index` selects between them.
    """
    example_bytes = n_label_bytes + _BYTES_PER_IMAGE
    if not content or len(content) % example_bytes:
        raise InputError(
            f"{location} has {len(content):,} bytes, but a CIFAR file consists of one or more examples of "
            f"{example_bytes:,} bytes each.",
            DOWNLOAD_AGAIN_HINT,
            code="file_truncated",
        )
    examples = np.frombuffer(content, np.uint8).reshape(-1, example_bytes)
    return examples[:, n_label_bytes:], examples[:, label_byte_index].tolist()


def _parse_pickle(content: bytes, location: str, key: str) -> tuple[NDArray[Any], list[Any]]:
    """Return the pixels of a pickled batch, and its labels under `key`."""
    try:
        loaded = InertUnpickler(io.BytesIO(content), _require_allowed_callable, encoding="latin1").load()
        names = map(_rebuild, loaded.keys())
        batch = {
            name.decode() if isinstance(name, bytes) else name: value
            for name, value in zip(names, loaded.values(), strict=True)
        }
        pixels = _rebuild(batch["data"])
        labels = [_rebuild(label) for label in _rebuild(batch[key])]
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), _BYTES_PER_IMAGE) or not labels:
            raise ValueError(f"it has {len(labels):,} labels for {pixels.dtype} data of shape {pixels.shape}")
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise any exception.
        reason = f"it has no key {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{location} is not a valid CIFAR batch: {reason}.", DOWNLOAD_AGAIN_HINT, code="invalid_cifar_batch"
        ) from None
    return pixels, labels


def _require_allowed_callable(name: str) -> None:
    if not _ALLOWED_CALLABLES.fullmatch(name):
        raise pickle.UnpicklingError(f"it refers to {name}, which hypotest does not run")


def _rebuild(value: Any) -> Any:
    """Return the bytes, NumPy scalar or array that an `InertObject` describes. Any other value is returned as it is."""
    if not isinstance(value, InertObject):
        return value
    if value.name == "_codecs.encode":
        return value.args[0].encode("latin1")
    if value.name.endswith(".scalar"):
        dtype, content = value.args
        return _parse_numbers(dtype, content)[0]
    if value.name.endswith("._frombuffer"):
        content, dtype, shape, order = value.args
        is_fortran_order = order == "F"
    else:
        shape, dtype, is_fortran_order, content = value.state[-4:]  # A version number may come first.
    return _parse_numbers(dtype, content).reshape(shape, order="F" if is_fortran_order else "C")


def _parse_numbers(dtype: InertObject, content: Any) -> NDArray[Any]:
    """Return pickled bytes as a flat array. Only numeric types are accepted."""
    # A pickled dtype has its type, such as "u1", as its first argument, and (version, byte order, ...) as its state.
    byte_order = dtype.state[1] if dtype.state else "="
    type_string = f"{byte_order}{dtype.args[0]}"
    if not re.fullmatch(r"[<>|=][uif][1248]", type_string):
        raise ValueError(f"it has an array of the unsupported type {type_string}")
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else _rebuild(content), type_string)
