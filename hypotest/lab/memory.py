"""Detect and explain out-of-memory errors, and tune the C allocator for repeated batches."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hypotest.spec.errors import RunError

# Parameter numbers for mallopt, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_MEBIBYTE = 2**20
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|out of memory|_ALLOC_FAILED|_ALLOCATION_FAILED")
"""Matches the messages of failed allocations. The last two patterns are status codes of cuBLAS, cuDNN and others."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error is a failed allocation.

    Only CUDA's caching allocator raises a dedicated class, so other failures are recognised by their messages.
    """
    has_matching_message = isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    return has_matching_message or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Make glibc keep freed memory for the next batch.

    By default, glibc returns large blocks to the system, and the next batch takes a page fault on every page. The
    previous thresholds cannot be read, so on exit they are set to the values that glibc reaches by itself after it has
    freed a large block.
    """
    # `CDLL(None)` opens the running process, with the C library that it has already loaded.
    libc = ctypes.CDLL(None) if platform.system() == "Linux" else None
    if libc is None or not hasattr(libc, "gnu_get_libc_version"):
        yield
        return
    libc.mallopt(_MMAP_THRESHOLD, 32 * _MEBIBYTE)
    libc.mallopt(_TRIM_THRESHOLD, 1024 * _MEBIBYTE)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 64 * _MEBIBYTE)
        libc.malloc_trim(0)


@contextmanager
def explain_out_of_memory(network_name: str, step_name: str | None = None) -> Iterator[None]:
    """Turn an out-of-memory error into a `RunError` that says what to do.

    `step_name` names a step whose batch size is fixed by the plan, and so cannot be reduced automatically.
    """
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        batch_advice = ""
        if step_name:
            batch_advice = (
                f'The "batch" of {step_name} shapes the result, so it is never made smaller unless the plan says so. '
            )
        raise RunError(
            f"The device ran out of memory on {network_name}. {batch_advice}Free some memory, use fewer --workers or "
            "choose another --device, then run again. Finished work is kept.",
            code="out_of_memory",
        ) from error
