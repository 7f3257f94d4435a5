"""Identify a file's format from its first bytes, because a file's name is often wrong or says too little."""

import gzip
import io
from pathlib import Path
from typing import Literal

from hypotest.files import read_limited
from hypotest.spec.errors import InputError

FileFormat = Literal[
    "zip", "gzip", "bzip2", "xz", "zstd", "tar", "xls", "parquet", "npy", "matlab", "lfs_pointer", "html"
]
N_BYTES_TO_DETECT_FORMAT = 512
"""How many bytes at the start of a file `detect_format` looks at."""

_TAR_MAGIC_POSITION = slice(257, 263)
_MAGIC_BYTES: dict[FileFormat, bytes | tuple[bytes, ...]] = {
    "zip": (b"PK\x03\x04", b"PK\x05\x06", b"PK\x07\x08"),  # An ordinary, an empty and a split archive.
    "gzip": b"\x1f\x8b",
    "bzip2": b"BZh",
    "xz": b"\xfd7zXZ",
    "zstd": b"\x28\xb5\x2f\xfd",
    "xls": b"\xd0\xcf\x11\xe0",
    "parquet": b"PAR1",
    "npy": b"\x93NUMPY",
    "matlab": b"MATLAB",
}
_TEXT_PREFIXES: dict[FileFormat, bytes | tuple[bytes, ...]] = {
    "lfs_pointer": b"version https://git-lfs",
    "html": (b"<!doctype", b"<html"),
}
"""The text files that a failed download often leaves in place of the data. Case and leading whitespace are ignored."""


def detect_format(content: bytes) -> FileFormat | None:
    """Return the format that a file's first bytes announce, or None for any other file, such as CSV or a pickle.

    The standard library has no such function, and chardet's table of formats lacks XLS, NumPy, MATLAB and Git LFS.
    """
    head = content[:N_BYTES_TO_DETECT_FORMAT]
    for file_format, prefix in _MAGIC_BYTES.items():
        if head.startswith(prefix):
            return file_format
    for file_format, prefix in _TEXT_PREFIXES.items():
        if head.lstrip().lower().startswith(prefix):
            return file_format
    return "tar" if head[_TAR_MAGIC_POSITION] in (b"ustar\0", b"ustar ") else None


def read_unpacked(path: Path, limit: int, expected_content: str, remedy: str) -> bytes:
    """Return a file's content, decompressed if it is gzipped.

    Args:
        path: The file.
        limit: The largest allowed size, in bytes.
        expected_content: What the file should be, such as "a table", for the error message.
        remedy: What the error message advises.

    Raises:
        InputError: If the content is over `limit` bytes, before or after decompression.
    """
    content = read_limited(path, limit, expected_content, remedy)
    if detect_format(content) == "gzip":
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(limit + 1)
    if len(content) > limit:
        raise InputError(
            f"this file is larger than {limit // 10**6:,} MB after decompression, which is the limit for "
            f"{expected_content}.",
            remedy,
            code="file_too_large",
            file=path,
        )
    return content
