"""Where arrays are kept: in memory while they are small, and else in a file that is mapped.

The system keeps as much of a mapped file in memory as fits, and reads the rest when a batch asks for it.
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

from hypotest.files import CACHE_VARIABLE, cache_folder, remove_abandoned, temporary_beside
from hypotest.spec.errors import RunError

IN_MEMORY = 2**29
"""The most bytes of one array that are held without a file behind them."""

_PIECE = 2**22


def cannot_write(reason: object) -> RunError:
    return RunError(
        f"cannot write to the data cache {cache_folder()}: {reason}.\n"
        f"Make room there, or name another folder in the environment variable {CACHE_VARIABLE}."
    )


def gathered(pieces: Iterable[bytes], size: int = 0) -> NDArray[np.uint8]:
    """The pieces, one after another, for as long as the process needs them. `size` is their length, if it is known."""
    pieces, held = iter(pieces), bytearray()
    if size <= IN_MEMORY:
        for piece in pieces:
            held += piece
            if len(held) > IN_MEMORY:
                break
        else:
            return np.frombuffer(held, np.uint8)
    with ExitStack() as stack:
        with _writing():  # the file has no name, so it goes with the process, however that ends
            file = stack.enter_context(tempfile.TemporaryFile(dir=_folder_with_room(size), buffering=0))
        _write(file, [held])
        del held
        _write(file, pieces)
        return np.memmap(file, np.uint8, "r")


def stacked(runs: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    content = gathered((run.tobytes() for run in runs), math.prod(shape) * dtype.itemsize)
    return content.view(dtype).reshape(shape)


def cached(key: str, runs: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The runs as one array, which is kept for later commands under `key`. If it is there, `runs` is not touched.

    The file ends in a checksum. Without one, a damaged file would pass for other images.
    """
    path, size = cache_folder() / "decoded" / f"{key}.bin", math.prod(shape) * dtype.itemsize
    if _is_whole(path, size):
        return np.memmap(path, dtype, "r", shape=shape)
    # Runs that meet each write a file of their own. Both give the same bytes, so either may replace the other's.
    partial = temporary_beside(path)
    try:
        with _writing():
            _folder_with_room(size)
            file = partial.open("x+b", buffering=0)
    except RunError:
        if size > IN_MEMORY:
            raise
        return stacked(runs, shape, dtype)
    try:
        with file:
            _write(file, _with_checksum(run.tobytes() for run in runs))
            with _writing():
                os.fsync(file.fileno())
        with _writing():
            if not _is_whole(path, size):
                partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return np.memmap(path, dtype, "r", shape=shape)


def _with_checksum(pieces: Iterable[bytes]) -> Iterator[bytes]:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield checksum.to_bytes(4)


def _is_whole(path: Path, size: int) -> bool:
    try:
        with path.open("rb") as file:
            checksum = 0
            for start in range(0, size, _PIECE):
                checksum = zlib.crc32(file.read(min(_PIECE, size - start)), checksum)
            return file.read(5) == checksum.to_bytes(4)
    except OSError:
        return False


def _folder_with_room(size: int) -> Path:
    folder = cache_folder() / "decoded"
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    if (free := shutil.disk_usage(folder).free) < size:
        raise cannot_write(f"the data needs {size / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")
    return folder


def _write(file: IO[bytes], pieces: Iterable[bytes | bytearray]) -> None:
    """Write the pieces by plain writes: on a full disk, a write through a mapping would kill the process."""
    for piece in pieces:
        rest = memoryview(piece)
        with _writing():
            while rest:
                rest = rest[file.write(rest) :]


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(error.strerror or error) from None
