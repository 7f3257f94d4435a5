"""File helpers: size-limited reads, atomic writes, locks between processes, and text decoding."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hypotest.spec.errors import InputError, RunError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_CTRL_Z = "\x1a"
"""The end-of-file mark that some Windows programs write."""
CACHE_VARIABLE = "HYPOTEST_CACHE"
"""The environment variable that sets the cache folder."""
ABANDONED_AFTER_SECONDS = 3600
"""The age at which a temporary file is assumed to belong to a process that has died."""


def get_cache_folder() -> Path:
    """Return the folder named by `HYPOTEST_CACHE`, or else the operating system's cache folder for hypotest."""
    configured = os.environ.get(CACHE_VARIABLE)
    if configured:
        return Path(configured).expanduser().absolute()
    import pooch

    return Path(pooch.os_cache("hypotest"))


def write_atomically(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a file so that a crash leaves either its old content or the new.

    Args:
        path: The file. Missing parent folders are created.
        content: The bytes to write.
        replace: Whether to overwrite an existing file. If False, a file that exists already is left as it is.

    Raises:
        RunError: If the file cannot be written.
    """
    write_all_atomically({path: content}, replace=replace)


def write_all_atomically(contents: Mapping[Path, bytes], *, replace: bool = True) -> None:
    """Write several files, each atomically, and move none into place until all are complete.

    Each file is first written to a temporary file in its folder, and flushed to disk. `replace` and the errors are as
    in `write_atomically`.
    """
    temporaries = {path: make_temporary_path(path) for path in contents}
    try:
        for path, temporary in temporaries.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, temporary in temporaries.items():
            # Unlike a rename, a hard link never overwrites. Fall back to renaming where links are not supported.
            if replace or not _try_hard_link(temporary, path):
                temporary.replace(path)
    except OSError as error:
        raise RunError(
            f"{path} could not be written: {error.strerror or error}.\nClose any program that has the file open, and "
            "check the folder's permissions and free space. Then run the command again. Finished work is kept.",
            code="write_failed",
        ) from error
    finally:
        for temporary in temporaries.values():
            with suppress(OSError):
                temporary.unlink()


def read_limited(path: Path, limit: int, expected_content: str, remedy: str) -> bytes:
    """Return a file's content, unless it is too large or is a character device.

    Args:
        path: The file.
        limit: The largest allowed size, in bytes.
        expected_content: What the file should be, such as "a plan", for the error message.
        remedy: What the error message advises.

    Raises:
        InputError: If the file is too large or is a device, such as /dev/zero. It is not read in that case.
    """
    if path.is_char_device() or path.stat().st_size > limit:
        raise InputError(
            f"this file is larger than {limit // 10**6:,} MB, which is the limit for {expected_content}.",
            remedy,
            file=path,
            code="file_too_large",
        )
    return path.read_bytes()


def write_gitignore(folder: Path) -> None:
    """Make git ignore everything in `folder`, unless the folder already has a `.gitignore`."""
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", b"*\n")


def make_temporary_path(path: Path) -> Path:
    """Return a unique path for a hidden temporary file in the same folder as `path`."""
    return path.with_name(f".{uuid.uuid4().hex}.tmp")


def remove_abandoned_temporaries(folder: Path) -> None:
    """Delete the old temporary files that killed processes have left in `folder`."""
    for file in folder.glob(".*.tmp"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - ABANDONED_AFTER_SECONDS:
                file.unlink()


@contextmanager
def file_lock(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold an exclusive lock between processes for the duration of the block.

    The operating system releases the lock if its process dies. If the folder is read-only or does not support locks,
    the block runs without one. That corrupts nothing, but work may be repeated.

    Args:
        path: The lock file, which is created for this purpose and removed afterwards.
        on_wait: Called once if another process holds the lock.
    """
    from filelock import FileLock, Timeout

    def remove_lock_file() -> None:
        # The file is removed while the lock is still held. A waiting process then notices that the file is gone and
        # creates a new one, so two processes never hold locks on two different files.
        with suppress(OSError):
            path.unlink()

    lock = FileLock(path, fallback_to_soft=False)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                on_wait()
                stack.enter_context(lock.acquire(poll_interval=0.25))
            stack.callback(remove_lock_file)
        yield


def _try_hard_link(source: Path, target: Path) -> bool:
    """Try to hard-link `source` as `target` without overwriting it, and return whether `target` exists afterwards.

    Some file systems, such as FAT and many network mounts, have no hard links.
    """
    try:
        os.link(source, target)
    except OSError:
        return target.exists()
    return True


def decode_text(content: bytes) -> str:
    """Decode text in any encoding that editors and spreadsheets commonly save, and normalise its line endings.

    The encoding is detected with chardet. The alternative, charset-normalizer, mistakes some valid UTF-8 for
    Windows-1252, even when it is limited to these encodings.

    chardet detects no encoding if it considers the content binary, and no option changes that. It does so for
    Windows-1252 text with terminal colour codes or a final Ctrl-Z, so such content is decoded as Windows-1252.
    """
    import chardet

    # `max_bytes` makes chardet examine all of the content, and not only its start.
    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    text = content.decode(encoding or "cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip(_CTRL_Z)
