"""Read the IDX files of MNIST and similar data sets, whether gzipped or not."""

import gzip
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.file_formats.magic_bytes import N_BYTES_TO_DETECT_FORMAT, detect_format
from hypotest.lab.data.dataset import iter_chunks
from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath, iter_file_chunks
from hypotest.lab.data.labels import encode_labels
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.lab.data.split_names import choose_splits, find_mentioned_split
from hypotest.lab.data.storage import concatenate_bytes
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError

_DTYPE_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx_name(name: str) -> bool:
    """Return whether a file name looks like that of an IDX file, such as train-images-idx3-ubyte.gz."""
    return bool(re.search(r"[-._](idx\d?([-._][a-z]+)?|ubyte)( ?\(\d+\))?(\.gz)?$", name.lower()))


def find_idx_folders(tree: FileTree) -> list[TreePath]:
    """Return the folders that hold IDX files.

    Some tools unpack each file into a folder of the same name. The parent of those folders is returned in that case.
    """
    folders = [path.parent for path in tree.files if is_idx_name(path.name)]
    return [folder.parent if is_idx_name(folder.name) else folder for folder in folders]


def read_idx(tree: FileTree, folder: TreePath, options: DataOptions) -> RawDataset:
    """Read each split from its file of images and its file of labels."""
    paths_by_split: dict[str, dict[str, list[TreePath]]] = {}
    for path in tree.files:
        if is_idx_name(path.name):
            # The digit after "idx" is the number of axes, so an "idx1" file holds labels.
            file_type = "labels" if re.search("label|idx1", path.name.lower()) else "images"
            split_in_file_name = find_mentioned_split(path.name)
            paths_by_file_type = paths_by_split.setdefault(split_in_file_name, {"images": [], "labels": []})
            paths_by_file_type[file_type].append(path)
    # `splits` names the training and the test split, or one split to be divided later. The notes explain the choice.
    splits, notes = choose_splits(paths_by_split, tree.get_location(folder), options)
    raw_splits = []
    for split in splits:
        for file_type, other_file_type in (("images", "labels"), ("labels", "images")):
            if not paths_by_split[split][file_type]:
                unmatched_path = paths_by_split[split][other_file_type][0]
                raise InputError(
                    f"{tree.get_location(unmatched_path)} has no matching IDX file of {file_type}.",
                    'Add the missing file. MNIST, for example, has four files: the images and the labels of "train" '
                    'and of "t10k".',
                    code="incomplete_dataset",
                )
        image_files, label_files = paths_by_split[split]["images"], paths_by_split[split]["labels"]
        raw_labels = np.atleast_1d(_read_identical_files(tree, label_files))
        # Convert the labels to class numbers. The file's location is passed with them for error messages.
        (labels,) = encode_labels([(tree.get_location(label_files[0]), raw_labels)], notes)
        raw_splits.append(RawSplit(tree.get_location(image_files[0]), _read_identical_files(tree, image_files), labels))
    return RawDataset.from_splits(raw_splits, notes)


def _read_identical_files(tree: FileTree, paths: list[TreePath]) -> NDArray[Any]:
    """Read files that must all hold the same array, such as a file and its gzipped copy, and return that array."""
    first = _read_array(tree, paths[0])
    for path in paths[1:]:
        other = _read_array(tree, path)
        if first.shape != other.shape or not all(map(np.array_equal, iter_chunks(first), iter_chunks(other))):
            raise InputError(
                f"{tree.get_location(paths[0])} and {tree.get_location(path)} are named for the same part of the "
                "data, but their contents differ.",
                "Remove one of them, or move each data set into its own folder.",
                code="conflicting_data_files",
            )
    return first


def _read_array(tree: FileTree, path: TreePath) -> NDArray[Any]:
    """Read one IDX file: two zero bytes, the type, the number of axes, their lengths and the values, all big-endian."""
    # Browsers may decompress a file but keep its .gz suffix.
    compressed = detect_format(tree.read(path, N_BYTES_TO_DETECT_FORMAT)) == "gzip"
    with tree.open(path) as stored, gzip.GzipFile(fileobj=stored) if compressed else stored as file:
        magic_bytes = file.read(4)
        type_code, num_axes = tuple(magic_bytes[2:]) if len(magic_bytes) == 4 else (0, 0)
        lengths = file.read(4 * num_axes)  # Four bytes for each axis.
        has_magic_number = magic_bytes.startswith(b"\0\0") and type_code in _DTYPE_BY_CODE
        has_all_lengths = num_axes > 0 and len(lengths) == 4 * num_axes
        if not (has_magic_number and has_all_lengths):
            raise InputError(
                f"{tree.get_location(path)} is not an IDX file.", DOWNLOAD_AGAIN_HINT, code="invalid_idx_file"
            )
        content = concatenate_bytes(iter_file_chunks(file))
    shape = tuple(np.frombuffer(lengths, ">u4").tolist())
    dtype = np.dtype(_DTYPE_BY_CODE[type_code])
    expected_bytes = math.prod(shape) * dtype.itemsize
    if len(content) != expected_bytes:
        problem = (
            f"{tree.get_location(path)} has {len(content):,} bytes of values, but its header specifies "
            f"{expected_bytes:,}."
        )
        raise InputError(problem, DOWNLOAD_AGAIN_HINT, code="file_truncated")
    return content.view(dtype).reshape(shape)
