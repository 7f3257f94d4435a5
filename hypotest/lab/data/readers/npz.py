"""Read NumPy files: one .npz file, or a folder of .npz or .npy files.

An array's split, and whether it holds images or labels, are inferred from its name, such as `x_train`.
"""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath, iter_file_chunks
from hypotest.lab.data.labels import encode_labels
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.lab.data.split_names import (
    IMAGE_NAMES,
    LABEL_NAMES,
    NO_SPLIT,
    choose_splits,
    find_split_names,
    infer_split,
    split_into_words,
)
from hypotest.lab.data.storage import concatenate_bytes
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list

_SAVE_HINT = "Save them as: np.savez(FILE, x_train=..., y_train=..., x_test=..., y_test=...)."


class _ArrayEntry(NamedTuple):
    """An array that has not been read yet, with its name (`key`), its split and a function that opens its bytes."""

    key: str
    split: str
    location: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def has_training_arrays(tree: FileTree, names: list[TreePath]) -> bool:
    """Return whether the arrays include training images and training labels."""
    train = [entry for entry in _list_arrays(tree, names) if entry.split == "train"]
    return all(
        _match_entries(train, requested_name=None, usual_names=usual_names)
        for usual_names in (("x", "image", "images"), LABEL_NAMES)
    )


def read_numpy(tree: FileTree, names: list[TreePath], options: DataOptions) -> RawDataset:
    """Find and read the array of images and the array of labels for each split."""
    entries = _list_arrays(tree, names)
    if not any(entry.split == "train" for entry in entries) and any(entry.split for entry in entries):
        # Arrays without a split, such as x and y, are the training split if they come with x_test.
        entries = [entry._replace(split=entry.split or "train") for entry in entries]
    labelled_splits = {entry.split for entry in _match_entries(entries, options.label, LABEL_NAMES)}
    splits, notes = choose_splits(labelled_splits, tree.root, options)
    image_entries = [_find_single_entry(tree, entries, split, options.image, IMAGE_NAMES, "image") for split in splits]
    label_entries = [_find_single_entry(tree, entries, split, options.label, LABEL_NAMES, "label") for split in splits]
    labels = encode_labels([(entry.location, _to_label_rows(_read_array(entry))) for entry in label_entries], notes)
    raw_splits = [
        RawSplit(entry.location, _read_array(entry), split_labels)
        for entry, split_labels in zip(image_entries, labels, strict=True)
    ]
    return RawDataset.from_splits(raw_splits, notes)


def _list_arrays(tree: FileTree, names: list[TreePath]) -> list[_ArrayEntry]:
    """List the arrays in the files. An array's split comes from its own name, or else from the nearest path part."""

    def make_entry(key: str, file: TreePath, location: str, opener: Any) -> _ArrayEntry:
        archive_name = tree.root.name if tree.is_archive else ""
        splits = (infer_split(name) for name in (key, *reversed(file.parts), archive_name))
        return _ArrayEntry(key, next((split for split in splits if split), NO_SPLIT), location, opener)

    entries = []
    for name in names:
        if name.suffix.lower() == ".npy":
            entries.append(make_entry(name.stem, name, tree.get_location(name), partial(tree.open, name)))
            continue
        with tree.open(name) as file, zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                key = member.removesuffix(".npy")
                opener = partial(_open_member, tree, name, member)
                entries.append(make_entry(key, name, f"{tree.get_location(name)}/{member}", opener))
    return entries


@contextmanager
def _open_member(tree: FileTree, name: TreePath, member: str) -> Iterator[IO[bytes]]:
    with tree.open(name) as file, zipfile.ZipFile(file) as archive, archive.open(member) as inner:
        yield inner


def _strip_split(key: str) -> str:
    """Return an array's name without its split, such as `x` for `X_train`."""
    return "_".join(word for word in split_into_words(key) if not find_split_names(word))


def _match_entries(
    entries: list[_ArrayEntry], requested_name: str | None, usual_names: tuple[str, ...]
) -> list[_ArrayEntry]:
    """Return the arrays with the requested name, or else with a usual name, or else whose name ends in a usual one."""
    if requested_name is not None:
        same_words = [entry for entry in entries if _strip_split(entry.key) == _strip_split(requested_name)]
        # Words leave out digits, so these are compared separately.
        return [entry for entry in same_words if re.findall(r"\d+", entry.key) == re.findall(r"\d+", requested_name)]
    exact = [entry for entry in entries if _strip_split(entry.key) in usual_names]
    return exact or [entry for entry in entries if _strip_split(entry.key).split("_")[-1] in usual_names]


def _find_single_entry(
    tree: FileTree,
    entries: list[_ArrayEntry],
    split: str,
    requested_name: str | None,
    usual_names: tuple[str, ...],
    option_name: str,
) -> _ArrayEntry:
    """Return the array of a split's images or labels (`option_name`). Raise `InputError` unless exactly one matches."""
    matches = _match_entries([entry for entry in entries if entry.split == split], requested_name, usual_names)
    if len(matches) == 1:
        return matches[0]
    # Show each location relative to the folder or archive, without the leading slash.
    names = format_list(
        entry.location.removeprefix(str(tree.root))[1:].removesuffix(".npy") for entry in matches or entries
    )
    raise InputError(
        f"cannot tell which array of {tree.root} holds the {f'{split} {option_name}s'.strip()}; it has {names}.",
        f"Give the array's name without its split: data: {{path: ..., {option_name}: NAME}}. Or: {_SAVE_HINT}",
        code="ambiguous_array",
    )


def _to_label_rows(labels: NDArray[Any]) -> NDArray[Any]:
    """Return the labels with one row for each example. MATLAB stores a vector as a single row."""
    return labels[0] if labels.ndim == 2 and len(labels) == 1 else np.atleast_1d(labels)


def _read_array(entry: _ArrayEntry) -> NDArray[Any]:
    """Read an array in chunks, since `np.load` would hold all of an .npz file's array in memory."""
    with entry.open() as file:
        try:
            version = np.lib.format.read_magic(file)
            read_header = (
                np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            )
            shape, is_fortran_order, dtype = read_header(file)
        except (ValueError, SyntaxError, TokenError):
            raise InputError(
                f"{entry.location} is not a NumPy array.", DOWNLOAD_AGAIN_HINT, code="invalid_numpy_file"
            ) from None
        if dtype.hasobject:
            raise InputError(
                f"{entry.location} holds pickled Python objects, which could run code when they are loaded.",
                "Save plain arrays: np.stack(images), and for names labels.astype(str). "
                "Images of several sizes go into class folders.",
                code="pickled_array",
            )
        content = concatenate_bytes(iter_file_chunks(file))
    if not len(content) or len(content) != math.prod(shape) * dtype.itemsize:
        raise InputError(f"{entry.location} is empty or cut short.", DOWNLOAD_AGAIN_HINT, code="file_truncated")
    return content.view(dtype).reshape(shape, order="F" if is_fortran_order else "C")
