"""Store arrays in memory while they are small, and in memory-mapped files otherwise.

The operating system keeps as much of a mapped file in memory as fits, and reads the rest when a batch needs it. Data
sets can therefore be larger than memory.
"""

import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hypotest.files import CACHE_VARIABLE, get_cache_folder, make_temporary_path, remove_abandoned_temporaries
from hypotest.spec.errors import RunError

MAX_IN_MEMORY_BYTES = 2**29
"""The size of the largest array that is held in memory without a file behind it."""

_READ_BYTES = 2**22
_CHECKSUM_BYTES = 4


def build_cache_write_error(reason: object) -> RunError:
    """Return the error to raise when the data cache cannot be written."""
    return RunError(
        f"cannot write to the data cache {get_cache_folder()}: {reason}.\n"
        f"Free some space there, or set the environment variable {CACHE_VARIABLE} to another folder.",
        code="write_failed",
    )


def concatenate_bytes(pieces: Iterable[bytes], n_bytes: int = 0) -> NDArray[np.uint8]:
    """Concatenate byte strings into one uint8 array, which spills to a temporary file if it is large.

    `n_bytes` is the total number of bytes, if it is known in advance.
    """
    pieces = iter(pieces)
    buffer = bytearray()
    if n_bytes <= MAX_IN_MEMORY_BYTES:
        for piece in pieces:
            buffer += piece
            if len(buffer) > MAX_IN_MEMORY_BYTES:
                break
        else:
            return np.frombuffer(buffer, np.uint8)
    with ExitStack() as stack:
        with _translate_write_errors():  # The file has no name, so it disappears however the process ends.
            file = stack.enter_context(tempfile.TemporaryFile(dir=_prepare_cache_folder(n_bytes), buffering=0))
        _write(file, [buffer])
        del buffer
        _write(file, pieces)
        return np.memmap(file, np.uint8, "r")


def concatenate_arrays(arrays: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Concatenate arrays into one of the given shape and type, which spills to a temporary file if it is large."""
    content = concatenate_bytes((array.tobytes() for array in arrays), math.prod(shape) * dtype.itemsize)
    return content.view(dtype).reshape(shape)


def load_or_cache_array(
    key: str, arrays: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """Return the array that is cached on disk under `key`, first writing it from `arrays` if necessary.

    `arrays` is not consumed if the cache has the array. The file ends in a checksum, because a damaged file would
    otherwise be read as different images. If the cache cannot be written, a small array is built in memory instead.
    """
    path = get_cache_folder() / "decoded" / f"{key}.bin"
    n_bytes = math.prod(shape) * dtype.itemsize
    if _is_intact(path, n_bytes):
        return np.memmap(path, dtype, "r", shape=shape)
    # Concurrent processes each write their own file. The bytes are the same, so either may replace the other's.
    temporary_path = make_temporary_path(path)
    try:
        with _translate_write_errors():
            _prepare_cache_folder(n_bytes)
            file = temporary_path.open("x+b", buffering=0)
    except RunError:
        if n_bytes > MAX_IN_MEMORY_BYTES:
            raise
        return concatenate_arrays(arrays, shape, dtype)
    try:
        with file:
            _write(file, _append_checksum(array.tobytes() for array in arrays))
            with _translate_write_errors():
                os.fsync(file.fileno())
        with _translate_write_errors():
            if not _is_intact(path, n_bytes):
                temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return np.memmap(path, dtype, "r", shape=shape)


def _append_checksum(pieces: Iterable[bytes]) -> Iterator[bytes]:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield checksum.to_bytes(_CHECKSUM_BYTES)


def _is_intact(path: Path, n_bytes: int) -> bool:
    """Return whether the file holds exactly `n_bytes` of data followed by their checksum."""
    try:
        with path.open("rb") as file:
            checksum = 0
            for start in range(0, n_bytes, _READ_BYTES):
                checksum = zlib.crc32(file.read(min(_READ_BYTES, n_bytes - start)), checksum)
            # Reading one byte more shows whether anything follows the checksum.
            return file.read(_CHECKSUM_BYTES + 1) == checksum.to_bytes(_CHECKSUM_BYTES)
    except OSError:
        return False


def _prepare_cache_folder(n_bytes: int) -> Path:
    """Create and return the folder for decoded data, and remove old temporary files from it.

    Raises:
        RunError: If the disk has fewer than `n_bytes` free.
    """
    folder = get_cache_folder() / "decoded"
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned_temporaries(folder)
    free_bytes = shutil.disk_usage(folder).free
    if free_bytes < n_bytes:
        raise build_cache_write_error(
            f"the data needs {n_bytes / 1e9:.1f} GB, but only {free_bytes / 1e9:.1f} GB are free"
        )
    return folder


def _write(file: IO[bytes], pieces: Iterable[bytes | bytearray]) -> None:
    """Write the pieces with ordinary writes. On a full disk, writing through a memory map would kill the process."""
    for piece in pieces:
        remaining = memoryview(piece)
        with _translate_write_errors():
            while remaining:
                remaining = remaining[file.write(remaining) :]


@contextmanager
def _translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise build_cache_write_error(error.strerror or error) from None
