"""Reading files within a limit, writing them so that a crash leaves the old content or the new, and locking them."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hypotest.spec.errors import InputError, RunError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
CACHE_VARIABLE = "HYPOTEST_CACHE"
ABANDONED_AFTER = 3600
"""The seconds after which a temporary file has no writer any more."""


def cache_folder() -> Path:
    if given := os.environ.get(CACHE_VARIABLE):
        return Path(given).expanduser().absolute()
    import pooch

    return Path(pooch.os_cache("hypotest"))


def write_atomically(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write one file whole. With `replace=False` the first writer wins, and a file that exists is left as it is."""
    write_together({path: content}, replace=replace)


def write_together(contents: Mapping[Path, bytes], *, replace: bool = True) -> None:
    """Write a temporary file beside each path and flush it to disk. Once all are whole, move them into place."""
    temporaries = {path: temporary_beside(path) for path in contents}
    try:
        for path, temporary in temporaries.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, temporary in temporaries.items():
            if replace or not _link(temporary, path):
                temporary.replace(path)
    except OSError as error:
        raise RunError(
            f"{path} could not be written: {error.strerror or error}.\n"
            "Close it in any viewer, check the folder's permissions and free space, then run the command again. "
            "Finished work is kept."
        ) from error
    finally:
        for temporary in temporaries.values():
            with suppress(OSError):
                temporary.unlink()


def read_at_most(path: Path, limit: int, kind: str, remedy: str) -> bytes:
    """The file's content. One of over `limit` bytes, or a device, is refused unread; `kind` is what it should be."""
    if path.is_char_device() or path.stat().st_size > limit:
        raise InputError(f"this file is over {limit // 10**6:,} MB, too large for {kind}.", remedy, file=path)
    return path.read_bytes()


def keep_out_of_git(folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", b"*\n")


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


def remove_abandoned(folder: Path) -> None:
    for file in folder.glob(".*.tmp"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - ABANDONED_AFTER:
                file.unlink()


@contextmanager
def file_lock(path: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Let one process at a time hold `path`, a file that is made for this. The system frees the lock of one that dies.

    Where the folder is read-only or has no locks, all go ahead. Nothing is corrupted by that, but work may be repeated.
    """
    from filelock import FileLock, Timeout

    def remove() -> None:
        with suppress(OSError):  # while it is held, so that those who wait see that it is gone, and make another
            path.unlink()

    lock = FileLock(path, fallback_to_soft=False)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                waiting()
                stack.enter_context(lock.acquire(poll_interval=0.25))
            stack.callback(remove)
        yield


def _link(source: Path, target: Path) -> bool:
    """Whether `target` exists afterwards. Some file systems (FAT, many network mounts) have no hard links."""
    try:
        os.link(source, target)
    except OSError:
        return target.exists()
    return True


def decode(content: bytes) -> str:
    """Text as editors and spreadsheets save it, with any line ending.

    charset-normalizer would not do: even among these encodings, it takes some valid UTF-8 for Windows-1252.
    """
    import chardet

    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    text = content.decode(encoding or "cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
