"""Hash tensors, for keys in the store and for provenance records."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def hash_tensors(tensors: Mapping[str, torch.Tensor | NDArray[Any]]) -> str:
    """Return the SHA-256 hash of each tensor's name, dtype, shape and bytes, taken in order of name.

    A NumPy array has the same hash as a tensor with the same values. A contiguous array is not copied, so it may be a
    memory map that is larger than memory.
    """
    digest = hashlib.sha256()
    for name in sorted(tensors):
        tensor = tensors[name]
        if isinstance(tensor, np.ndarray):
            dtype = torch.from_numpy(np.empty(0, tensor.dtype)).dtype
            content = tensor.ravel().view(np.uint8)
        else:
            dtype = tensor.dtype
            content = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        digest.update(f"{name}:{dtype}:{tuple(tensor.shape)};".encode())
        digest.update(content.data)
    return digest.hexdigest()
