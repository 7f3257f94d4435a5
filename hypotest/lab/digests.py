"""Digests of tensors, by which stored work is keyed and provenance is stated."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def tensor_digest(tensors: Mapping[str, torch.Tensor | NDArray[Any]]) -> str:
    """SHA-256 over each tensor's name, type, shape and bytes, in the order of the names.

    An array counts as the tensor with its values. A contiguous one is not copied, so it may be larger than memory.
    """
    digest = hashlib.sha256()
    for name in sorted(tensors):
        given = tensors[name]
        if isinstance(given, np.ndarray):
            dtype, content = torch.from_numpy(np.empty(0, given.dtype)).dtype, given.ravel().view(np.uint8)
        else:
            dtype, content = given.dtype, given.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        digest.update(f"{name}:{dtype}:{tuple(given.shape)};".encode())
        digest.update(content.data)
    return digest.hexdigest()
