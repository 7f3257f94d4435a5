"""Read the vector of a direction from a file, without running any code that the file may contain.

A path may have the form `FILE#KEY`, where `KEY` selects one of several vectors in the file.
"""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import torch

from hypotest.lab.hashing import hash_tensors
from hypotest.lab.models.weights.checkpoints import load_tensor_file, split_checkpoint_path
from hypotest.spec.errors import InputError, suggest_choices
from hypotest.spec.formatting import format_list

_SAVE_REMEDY = "Save one vector of numbers, with numpy.save(FILE, array) or torch.save(tensor, FILE)."
_MAX_NESTING_DEPTH = 6


def read_direction(path: Path) -> torch.Tensor:
    """Read a vector from a NumPy, PyTorch or safetensors file, and return it as `to_direction` does.

    Raises:
        InputError: If the file cannot be read safely, or does not hold exactly one usable vector.
    """
    file, key = split_checkpoint_path(path)
    if not file.is_file():
        remedy = "Give the path of the vector's file. A relative path starts at the folder that contains the plan."
        raise InputError(f"there is no file {file}.", remedy, code="file_not_found")
    arrays = dict(_find_arrays(_load(file)))
    if not arrays:
        raise InputError(f"{file} contains no vector.", _SAVE_REMEDY, code="no_direction_in_file")
    if key and key not in arrays:
        is_bare_array = "" in arrays  # An array that is not inside a dict has the empty key.
        remedy = f'Remove "#{key}".' if is_bare_array else suggest_choices(key, arrays, "Its keys are")
        raise InputError(f'{file} contains no vector under the key "{key}".', remedy, code="unknown_direction_key")
    if not key and len(arrays) > 1:
        raise InputError(
            f"{file} contains {len(arrays):,} arrays, under the keys {format_list(arrays, max_items=6)}.",
            f"Choose one by adding its key to the path, as in {file.name}#{next(iter(arrays))}.",
            code="several_directions_in_file",
        )
    return to_direction(arrays[key or next(iter(arrays))], f"the vector in {path}")


def to_direction(values: torch.Tensor | np.ndarray[Any, Any], description: str) -> torch.Tensor:
    """Check a vector, and return a copy in float32 on the CPU, with the shape (channels,).

    Args:
        values: The vector. Axes of length 1 are ignored, so the shapes (1, d) and (d, 1, 1) are accepted too.
        description: How error messages refer to the vector.

    Raises:
        InputError: If `values` is not a single vector of finite real numbers, or if it is zero.
    """
    # NumPy's kinds "biuf" are booleans, signed integers, unsigned integers and floats.
    is_real = values.dtype.kind in "biuf" if isinstance(values, np.ndarray) else not values.is_complex()
    if not is_real:
        raise InputError(
            f"{description} has the type {values.dtype}, but must hold real numbers.",
            _SAVE_REMEDY,
            code="direction_not_numbers",
        )
    # Converting in NumPy first also handles a foreign byte order, which torch refuses.
    tensor = torch.from_numpy(values.astype(np.float64)) if isinstance(values, np.ndarray) else values.detach()
    if tensor.squeeze().dim() > 1:
        raise InputError(
            f"{description} has the shape {tuple(tensor.shape)}, but must have one number for each channel.",
            "Save a single vector. If each row belongs to one layer, save the row of the layer that you want.",
            code="direction_not_a_vector",
        )
    vector = tensor.to_dense().to("cpu", torch.float32, copy=True).flatten()
    if not vector.isfinite().all():
        raise InputError(
            f"{description} contains NaN or infinite values.",
            "Compute the vector again. In half precision, a sum of activations can overflow.",
            code="direction_not_finite",
        )
    if not vector.any():
        raise InputError(
            f"{description} is zero, so it has no direction.",
            "Compute the vector again. If it is a difference of means, check that the two sets of examples differ.",
            code="direction_is_zero",
        )
    return vector


def hash_direction(vector: torch.Tensor) -> str:
    """Return the hash by which the lock and the store identify a vector. It does not depend on the file's format."""
    return hash_tensors({"direction": vector})


def _load(file: Path) -> Any:
    """Return the array, tensor or dict that a file holds."""
    if file.suffix.lower() not in (".npy", ".npz"):
        try:
            return load_tensor_file(file)
        except InputError as error:  # Its remedy is about the weights of a network.
            remedy = error.remedy if error.code in ("file_unreadable", "checkpoint_is_lfs_pointer") else _SAVE_REMEDY
            raise InputError(error.problem, remedy, code=error.code) from None
    try:
        with file.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except (OSError, ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile):
        raise InputError(
            f"{file} cannot be read as a NumPy array. It is damaged, or holds pickled Python objects such as a dict.",
            _SAVE_REMEDY,
            code="invalid_numpy_file",
        ) from None


def _find_arrays(content: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each array in nested dicts with its dotted key. Single numbers, such as a layer's index, are skipped."""
    if isinstance(content, torch.Tensor | np.ndarray) and content.ndim:
        yield ".".join(keys), content
    elif isinstance(content, Mapping) and len(keys) < _MAX_NESTING_DEPTH:
        for key, value in content.items():
            yield from _find_arrays(value, (*keys, str(key)))
