"""Read SVHN's cropped digits: MATLAB 5 files with the images `X`, of shape (32, 32, 3, N), and the labels `y`."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.lab.data.labels import numbered
from hypotest.lab.data.naming import chosen_splits, split_of
from hypotest.lab.data.parts import Found, Part
from hypotest.lab.data.trees import FETCH_AGAIN, Name, Tree
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError


def find(tree: Tree) -> list[Name]:
    """Return the folders that hold SVHN's files."""
    return [name.parent for name in tree.files if _is_svhn_file(name)]


def read(tree: Tree, folder: Name, options: Data) -> Found:
    """Read the training and the test file. SVHN labels the digit 0 as 10, which is changed to 0."""
    files = {split_of(name.name): name for name in tree.files if _is_svhn_file(name)}
    splits, notes = chosen_splits(files, tree.place(folder), options)
    raw_splits = []
    for split in splits:
        location = tree.place(files[split])
        arrays = _load_matlab_arrays(tree.read(files[split]), location)
        if not {"X", "y"} <= arrays.keys() or arrays["X"].ndim != 4:
            raise InputError(f"{location} lacks the arrays X and y of SVHN's cropped digits.", FETCH_AGAIN)
        (labels,) = numbered([(location, arrays["y"].ravel())], notes)
        raw_splits.append(Part(location, arrays["X"].transpose(3, 2, 0, 1), np.where(labels == 10, 0, labels)))
    notes.append("SVHN's label 10 was read as the digit 0. Its extra images are not used.")
    return Found.of(raw_splits, notes)


def _is_svhn_file(name: Name) -> bool:
    return name.name.lower() in ("train_32x32.mat", "test_32x32.mat")


def _load_matlab_arrays(content: bytes, location: str) -> dict[str, NDArray[Any]]:
    from scipy.io import loadmat

    if content.startswith(b"MATLAB 7.3"):
        raise InputError(f"{location} is in MATLAB's format 7.3.", "Use the published file, or save it with -v7.")
    try:
        arrays: dict[str, NDArray[Any]] = loadmat(io.BytesIO(content), variable_names=("X", "y"))
    except Exception:  # A damaged file can raise almost any exception.
        raise InputError(f"{location} is cut short, damaged, or no MATLAB file.", FETCH_AGAIN) from None
    return arrays
