"""Detect and explain out-of-memory errors, and tune the C allocator for repeated batches."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hypotest.spec.errors import RunError

# The numbers, from malloc.h, that tell mallopt which of its parameters to set.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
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

    By default, glibc returns large allocations to the operating system when they are freed, so the next batch takes a
    page fault on every page. Raising two of glibc's thresholds prevents that.

    glibc cannot report the previous thresholds, so they cannot be restored exactly. On exit, they are left at the
    values that glibc would choose by itself in a process that frees large allocations.
    """
    # `CDLL(None)` opens the running process, with the C library that it has already loaded.
    libc = ctypes.CDLL(None) if platform.system() == "Linux" else None
    if libc is None or not hasattr(libc, "gnu_get_libc_version"):
        yield
        return
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEBIBYTE)
    libc.mallopt(_M_TRIM_THRESHOLD, 1024 * _MEBIBYTE)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * _MEBIBYTE)
        libc.malloc_trim(0)


@contextmanager
def explain_out_of_memory(network_name: str, advise_smaller_batch_for: str | None = None) -> Iterator[None]:
    """Turn an out-of-memory error into a `RunError` that says what to do.

    Args:
        network_name: The network that is being run, as the message should name it.
        advise_smaller_batch_for: What is being done, such as "training" or "a swap", if the plan sets its batch size.
            hypotest cannot reduce such a batch size, so the message tells the user about it.
    """
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        batch_advice = ""
        if advise_smaller_batch_for:
            batch_advice = (
                f'The "batch" of {advise_smaller_batch_for} affects the results, so hypotest does not reduce it '
                "automatically, but you can lower it in the plan. "
            )
        raise RunError(
            f"The device ran out of memory on {network_name}. {batch_advice}Free some memory, use fewer --workers or "
            "choose another --device, and then run the study again. The work that is already finished is kept.",
            code="out_of_memory",
        ) from error
