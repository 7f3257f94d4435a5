"""Memory: knowing when it has run out, and keeping what one batch frees for the next."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hypotest.spec.errors import RunError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of mallopt's parameters, from malloc.h
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED")
"""The last two are status codes of cuBLAS, cuDNN and their like."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error is a failed allocation. Only CUDA's caching allocator has a class for that."""
    is_told = isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    return is_told or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def recycling() -> Iterator[None]:
    """Let glibc keep freed activations. By default it hands them back, and the next batch faults each page in anew.

    Its settings cannot be read, so afterwards they are those that it reaches by itself once it has freed a large block.
    """
    if platform.system() != "Linux" or not hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        yield
        return
    libc.mallopt(_MMAP_THRESHOLD, 2**25)
    libc.mallopt(_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


@contextmanager
def needing_memory(network: str, step: str | None = None) -> Iterator[None]:
    """`step` is one whose batch the plan sets."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        note = f'The "batch" of {step} shapes the result, so it is never made smaller unless the plan says so. '
        raise RunError(
            f"The device ran out of memory on {network}. {note * bool(step)}Free some memory, use fewer --workers or "
            "choose another --device, then run again. Finished work is kept."
        ) from error
