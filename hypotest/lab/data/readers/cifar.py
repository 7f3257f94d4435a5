"""Read CIFAR-10 and CIFAR-100, in both the Python (pickle) and the binary version.

Loading a pickle can run arbitrary code, so the Python version is read with a restricted unpickler.
"""

import io
import pickle
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath
from hypotest.lab.data.labels import encode_labels
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

_BYTES_PER_IMAGE = 3 * 32 * 32
_CIFAR10_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_CIFAR100_FILES = ("train", "test")


def find_cifar_folders(tree: FileTree) -> list[TreePath]:
    """Return the folders that hold CIFAR. CIFAR-100 takes two matching files, since "test" could be anything."""
    cifar100_names = (*_CIFAR100_FILES, "meta", "fine_label_names.txt")
    cifar100_counts = Counter(name.parent for name in tree.files if name.name.removesuffix(".bin") in cifar100_names)
    cifar10_folders = [name.parent for name in tree.files if name.name.removesuffix(".bin") in _CIFAR10_FILES]
    return cifar10_folders + [folder for folder, count in cifar100_counts.items() if count > 1]


def read_cifar(tree: FileTree, folder: TreePath, options: DataOptions) -> RawDataset:
    """Read CIFAR-10 or CIFAR-100 from a folder. For CIFAR-100, `options.label` selects the fine or coarse labels."""
    present = {name.name.removesuffix(".bin"): name for name in tree.files if name.parent == folder}
    is_cifar10 = not present.keys().isdisjoint(_CIFAR10_FILES)
    required, title = (_CIFAR10_FILES, "CIFAR-10") if is_cifar10 else (_CIFAR100_FILES, "CIFAR-100")
    missing = [name for name in required if name not in present]
    if missing:
        raise InputError(
            f"{tree.get_location(folder)} lacks {title}'s file {missing[0]}.",
            "Unpack the whole archive again.",
            code="incomplete_dataset",
        )
    granularity = re.sub("_labels?$", "", options.label or "fine")
    if granularity not in ("fine", "coarse") or (is_cifar10 and options.label):
        remedy = "Remove label." if is_cifar10 else "Write fine for the 100 classes, or coarse for the 20."
        raise InputError(
            f'{title} has no labels "{options.label}".', remedy, code="unknown_label_set", where=("label",)
        )
    if is_cifar10:
        num_classes, label_bytes, label_column = 10, 1, 0
    elif granularity == "coarse":
        num_classes, label_bytes, label_column = 20, 2, 0
    else:
        num_classes, label_bytes, label_column = 100, 2, 1
    images, label_arrays = [], []
    for file_name in required:
        name = present[file_name]
        content = tree.read(name)
        location = tree.get_location(name)
        if name.suffix == ".bin":
            pixels, raw_labels = _parse_binary(content, location, label_bytes, label_column)
        else:
            pixels, raw_labels = _parse_pickle(content, location, "labels" if is_cifar10 else f"{granularity}_labels")
        (labels,) = encode_labels([(location, raw_labels)], [])
        if labels.max() >= num_classes:
            raise InputError(
                f"{location} has the label {labels.max()}, so it is no file of {title}.",
                DOWNLOAD_AGAIN_HINT,
                code="label_out_of_range",
            )
        images.append(pixels.reshape(-1, 3, 32, 32))
        label_arrays.append(labels)
    # The last file is the test split, and all others are training batches.
    if is_cifar10 and len(set(map(len, label_arrays[:-1]))) > 1:
        shortest_file = present[required[int(np.argmin([len(labels) for labels in label_arrays[:-1]]))]]
        raise InputError(
            f"{tree.get_location(shortest_file)} has fewer images than the other batches.",
            DOWNLOAD_AGAIN_HINT,
            code="file_truncated",
        )
    train = RawSplit(tree.get_location(folder), np.concatenate(images[:-1]), np.concatenate(label_arrays[:-1]))
    test = RawSplit(tree.get_location(present[required[-1]]), images[-1].copy(), label_arrays[-1])
    notes = []
    if granularity == "coarse":
        notes.append(Note("coarse_labels", "The labels are CIFAR-100's 20 coarse classes."))
    return RawDataset(train, test, notes)


def _parse_binary(content: bytes, location: str, label_bytes: int, column: int) -> tuple[NDArray[Any], list[Any]]:
    """Return the pixels and labels of a binary file. A record has the labels, coarse first, then the RGB planes."""
    record_bytes = label_bytes + _BYTES_PER_IMAGE
    if not content or len(content) % record_bytes:
        raise InputError(
            f"{location} has {len(content):,} bytes, but CIFAR's records have {record_bytes:,} each.",
            DOWNLOAD_AGAIN_HINT,
            code="file_truncated",
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, record_bytes)
    return records[:, label_bytes:], records[:, column].tolist()


def _parse_pickle(content: bytes, location: str, key: str) -> tuple[NDArray[Any], list[Any]]:
    """Return the pixels of a pickled batch, and its labels under `key`."""
    try:
        loaded = _RestrictedUnpickler(io.BytesIO(content), encoding="latin1").load()
        batch = {name.decode() if isinstance(name, bytes) else name: value for name, value in loaded.items()}
        pixels, labels = batch["data"].array(), batch[key]
        labels = list(labels.array() if isinstance(labels, _PickledArray) else labels)
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), _BYTES_PER_IMAGE) or not labels:
            raise ValueError(f"{len(labels):,} labels for {pixels.dtype} data of shape {pixels.shape}")
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise any exception.
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{location} is not a batch of CIFAR: {reason}.", DOWNLOAD_AGAIN_HINT, code="invalid_cifar_batch"
        ) from None
    return pixels, labels


class _PickledDtype:
    """A safe substitute for a pickled `numpy.dtype`, which accepts only numeric types."""

    def __init__(self, code: str, *flags: object) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def parse(self, content: Any) -> NDArray[Any]:
        code = f"{self.order}{self.code}"
        if not re.fullmatch(r"[<>|=][uif][1248]", code):
            raise ValueError(f"it has an array of type {code}")
        return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, code)


class _PickledArray:
    """A safe substitute for a pickled array. NumPy's own class would let a pickle build objects from raw bytes."""

    def __init__(self, *arguments: object) -> None:
        self.state: tuple[Any, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state

    def array(self) -> NDArray[Any]:
        shape, dtype, is_fortran_order, content = self.state[-4:]
        return _PickledDtype.parse(dtype, content).reshape(shape, order="F" if is_fortran_order else "C")


def _from_buffer(content: bytes, dtype: _PickledDtype, shape: tuple[int, ...], order: str) -> _PickledArray:
    array = _PickledArray()
    array.state = shape, dtype, order == "F", content
    return array


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that builds only plain values and the substitutes above. It never imports what a file names."""

    def find_class(self, module: str, name: str) -> Any:
        substitutes = {
            "numpy.ndarray": _PickledArray,
            "numpy._reconstruct": _PickledArray,
            "numpy._frombuffer": _from_buffer,
            "numpy.dtype": _PickledDtype,
            "numpy.scalar": lambda dtype, content: _PickledDtype.parse(dtype, content)[0],
            "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
        }
        substitute = substitutes.get(f"{module.partition('.')[0]}.{name}")
        if substitute:
            return substitute
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not run")
