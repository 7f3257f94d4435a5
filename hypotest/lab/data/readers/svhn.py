"""Read SVHN's cropped digits: MATLAB 5 files with the images `X`, of shape (32, 32, 3, N), and the labels `y`."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.file_trees import DOWNLOAD_AGAIN_HINT, FileTree, TreePath
from hypotest.lab.data.labels import encode_labels
from hypotest.lab.data.raw import RawDataset, RawSplit
from hypotest.lab.data.split_names import choose_splits, find_mentioned_split
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note


def find_svhn_folders(tree: FileTree) -> list[TreePath]:
    """Return the folders that hold SVHN's files."""
    return [path.parent for path in tree.files if _is_svhn_file(path)]


def read_svhn(tree: FileTree, folder: TreePath, options: DataOptions) -> RawDataset:
    """Read the training and the test file. SVHN labels the digit 0 as 10, which is changed to 0."""
    # The split is read from the file's name, such as "train" from train_32x32.mat.
    path_by_split = {find_mentioned_split(path.name): path for path in tree.files if _is_svhn_file(path)}
    splits, notes = choose_splits(path_by_split, tree.get_location(folder), options)
    raw_splits = []
    for split in splits:
        location = tree.get_location(path_by_split[split])
        arrays = _load_matlab_arrays(tree.read(path_by_split[split]), location)
        if not {"X", "y"} <= arrays.keys() or arrays["X"].ndim != 4:
            raise InputError(
                f"{location} does not contain the arrays X and y of SVHN's cropped digits.",
                DOWNLOAD_AGAIN_HINT,
                code="missing_svhn_arrays",
            )
        # `encode_labels` converts several columns of labels to class numbers. Here there is only one column.
        (labels,) = encode_labels([(location, arrays["y"].ravel())], notes)
        images = arrays["X"].transpose(3, 2, 0, 1)  # (N, C, H, W).
        raw_splits.append(RawSplit(location, images, np.where(labels == 10, 0, labels)))
    notes.append(
        Note("svhn_label_remapped", 'SVHN\'s label 10 was read as the digit 0. Its "extra" split is not used.')
    )
    return RawDataset.from_splits(raw_splits, notes)


def _is_svhn_file(path: TreePath) -> bool:
    return path.name.lower() in ("train_32x32.mat", "test_32x32.mat")


def _load_matlab_arrays(content: bytes, location: str) -> dict[str, NDArray[Any]]:
    from scipy.io import loadmat

    if content.startswith(b"MATLAB 7.3"):
        raise InputError(
            f"{location} is in MATLAB's 7.3 format, which is not supported.",
            "Use the file as SVHN publishes it, or save it again in MATLAB with the option -v7.",
            code="unsupported_matlab_version",
        )
    try:
        arrays: dict[str, NDArray[Any]] = loadmat(io.BytesIO(content), variable_names=("X", "y"))
    except Exception:  # A damaged file can raise almost any exception.
        raise InputError(
            f"{location} is truncated, damaged or not a MATLAB file.", DOWNLOAD_AGAIN_HINT, code="invalid_matlab_file"
        ) from None
    return arrays
