"""Read NumPy files: one .npz file, or a folder of .npz or .npy files.

An array's split, and whether it holds images or labels, are inferred from its name, such as `x_train`.

In the functions below, `tree` is the folder or archive that holds the data, and `numpy_files` are the paths of the .npz
and .npy files within it.
"""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.clusters import parse_cluster_names
from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath, iter_file_chunks
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.lab.data.split_names import (
    IMAGE_NAMES,
    LABEL_NAMES,
    NO_SPLIT,
    choose_splits,
    find_mentioned_split,
    find_split_names,
    split_into_words,
)
from hypotest.lab.data.storage import concatenate_bytes
from hypotest.lab.targets import get_target_type
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list

_SAVE_HINT = (
    "Or save the arrays under the usual names: np.savez(FILE, x_train=..., y_train=..., x_test=..., y_test=...)."
)


class _StoredArray(NamedTuple):
    """An array that has not been read yet, with its name (`key`), its split and a function that opens its bytes."""

    key: str
    split: str
    location: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def has_training_arrays(tree: FileTree, numpy_files: list[TreePath]) -> bool:
    """Return whether the arrays include training images and training labels."""
    train = [array for array in _list_arrays(tree, numpy_files) if array.split == "train"]
    # `IMAGE_NAMES` also has words such as "data" and "features", which need not mean images.
    unambiguous_image_names = "x", "image", "images"
    return all(
        _match_arrays(train, requested_name=None, usual_names=usual_names)
        for usual_names in (unambiguous_image_names, LABEL_NAMES)
    )


def read_numpy(tree: FileTree, numpy_files: list[TreePath], options: DataOptions) -> RawDataset:
    """Find and read the array of images and the array of labels for each split."""
    arrays = _list_arrays(tree, numpy_files)
    named_splits = {array.split for array in arrays} - {NO_SPLIT}
    if named_splits and "train" not in named_splits:
        # Arrays without a split, such as x and y, are the training split if they come with x_test.
        arrays = [array._replace(split="train") if array.split == NO_SPLIT else array for array in arrays]
    target_type = get_target_type(options.targets)
    label_names = target_type.usual_column_names
    labelled_splits = {array.split for array in _match_arrays(arrays, options.label, label_names)}
    splits, notes = choose_splits(labelled_splits, tree.path, options)
    input_arrays = [_find_single_array(tree, arrays, split, options.image, IMAGE_NAMES, "image") for split in splits]
    label_arrays = [_find_single_array(tree, arrays, split, options.label, label_names, "label") for split in splits]
    labels = target_type.read(
        [(array.location, _put_examples_first(_read_array(array))) for array in label_arrays], notes
    )
    raw_splits = [
        RawSplit(array.location, _read_array(array), split_labels)
        for array, split_labels in zip(input_arrays, labels, strict=True)
    ]
    if options.cluster:
        raw_splits = [
            _with_clusters(raw_split, _find_single_array(tree, arrays, split, options.cluster, (), "cluster"))
            for split, raw_split in zip(splits, raw_splits, strict=True)
        ]
    return RawDataset.from_splits(raw_splits, notes)


def _with_clusters(raw_split: RawSplit, array: _StoredArray) -> RawSplit:
    """Return the split with the clusters that the array names."""
    entries = _read_array(array).ravel().tolist()
    if len(entries) != len(raw_split.labels):
        raise InputError(
            f"{array.location} has {len(entries):,} values, but there are {len(raw_split.labels):,} examples.",
            "Name one cluster for each example.",
            code="cluster_count_mismatch",
            where=("cluster",),
        )
    names = parse_cluster_names(entries, array.key, lambda position: f"{array.location}, index {position}")
    return replace(raw_split, cluster_names=names)


def _list_arrays(tree: FileTree, numpy_files: list[TreePath]) -> list[_StoredArray]:
    """List the arrays in the files. An array's split is inferred from its name, or else from its file's path."""

    def make_stored_array(key: str, file: TreePath, location: str, opener: Any) -> _StoredArray:
        archive_name = tree.path.name if tree.is_archive else ""
        splits = (find_mentioned_split(text) for text in (key, *reversed(file.parts), archive_name))
        return _StoredArray(key, next((split for split in splits if split), NO_SPLIT), location, opener)

    arrays = []
    for path in numpy_files:
        if path.suffix.lower() == ".npy":
            arrays.append(make_stored_array(path.stem, path, tree.get_location(path), partial(tree.open, path)))
            continue
        with tree.open(path) as file, zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                key = member.removesuffix(".npy")
                opener = partial(_open_member, tree, path, member)
                arrays.append(make_stored_array(key, path, f"{tree.get_location(path)}/{member}", opener))
    return arrays


@contextmanager
def _open_member(tree: FileTree, path: TreePath, member: str) -> Iterator[IO[bytes]]:
    with tree.open(path) as file, zipfile.ZipFile(file) as archive, archive.open(member) as inner:
        yield inner


def _remove_split_from_name(key: str) -> str:
    """Return an array's name without its split, such as `x` for `X_train`."""
    words_that_name_no_split = (word for word in split_into_words(key) if not find_split_names(word))
    return "_".join(words_that_name_no_split)


def _match_arrays(
    arrays: list[_StoredArray], requested_name: str | None, usual_names: tuple[str, ...]
) -> list[_StoredArray]:
    """Return the arrays with the requested name, or else with a usual name, or else whose name ends in a usual one."""
    if requested_name is not None:
        same_name = [
            array for array in arrays if _remove_split_from_name(array.key) == _remove_split_from_name(requested_name)
        ]
        # `_remove_split_from_name` also drops digits, so compare those separately to tell arr_0 from arr_1.
        return [array for array in same_name if re.findall(r"\d+", array.key) == re.findall(r"\d+", requested_name)]
    exact = [array for array in arrays if _remove_split_from_name(array.key) in usual_names]
    return exact or [array for array in arrays if _remove_split_from_name(array.key).split("_")[-1] in usual_names]


def _find_single_array(
    tree: FileTree,
    arrays: list[_StoredArray],
    split: str,
    requested_name: str | None,
    usual_names: tuple[str, ...],
    option_name: str,
) -> _StoredArray:
    """Return the array of a split's images, labels or clusters. Raise `InputError` unless exactly one array matches.

    `option_name` is "image", "label" or "cluster", the plan's option with which the user can name that array.
    """
    matches = _match_arrays([array for array in arrays if array.split == split], requested_name, usual_names)
    if len(matches) == 1:
        return matches[0]
    # Show each location relative to the folder or archive, without the leading slash.
    names = format_list(
        array.location.removeprefix(str(tree.path))[1:].removesuffix(".npy") for array in matches or arrays
    )
    raise InputError(
        f"cannot tell which array in {tree.path} holds the {f'{split} {option_name}s'.strip()}. It has the arrays "
        f"{names}.",
        f'Name the array in the plan, without its split ("x" for "x_train"), with data: {{path: ..., {option_name}: '
        f"NAME}}. {_SAVE_HINT}",
        code="ambiguous_array",
    )


def _put_examples_first(labels: NDArray[Any]) -> NDArray[Any]:
    """Return the labels with one row for each example. MATLAB stores a vector as a single row."""
    return labels[0] if labels.ndim == 2 and len(labels) == 1 else np.atleast_1d(labels)


def _read_array(array: _StoredArray) -> NDArray[Any]:
    """Read an array in chunks, since `np.load` would hold all of an .npz file's array in memory."""
    with array.open() as file:
        try:
            version = np.lib.format.read_magic(file)
            read_header = (
                np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            )
            shape, is_fortran_order, dtype = read_header(file)
        except (ValueError, SyntaxError, TokenError):
            raise InputError(
                f"{array.location} is not a NumPy array.", DOWNLOAD_AGAIN_HINT, code="invalid_numpy_file"
            ) from None
        if dtype.hasobject:
            raise InputError(
                f"{array.location} holds pickled Python objects, which could run code when they are loaded.",
                "Save plain arrays instead: use np.stack(images) for images, and labels.astype(str) for class names. "
                "If the images differ in size, save them as files in one folder for each class.",
                code="pickled_array",
            )
        # Large content goes to a temporary file instead of staying in memory.
        content = concatenate_bytes(iter_file_chunks(file))
    if not len(content) or len(content) != math.prod(shape) * dtype.itemsize:
        raise InputError(f"{array.location} is empty or truncated.", DOWNLOAD_AGAIN_HINT, code="file_truncated")
    return content.view(dtype).reshape(shape, order="F" if is_fortran_order else "C")
