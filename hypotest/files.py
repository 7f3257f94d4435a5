"""Writing files so that a crash leaves the old content or the new, never a part of either."""

import os
import uuid
from pathlib import Path

from hypotest.spec.errors import RunError


def write_atomically(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a temporary file beside `path`, flush it to disk, then move it into place.

    With `replace=False` the first writer wins and a file that exists is left as it is.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if replace or not _link(temporary, path):
                temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(
            f"{path} could not be written: {error.strerror or error}.\n"
            "Check the folder's permissions and free space, then run the command again. Finished work is kept."
        ) from error


def _link(source: Path, target: Path) -> bool:
    """Whether `target` exists afterwards. Some file systems (FAT, many network mounts) have no hard links."""
    try:
        os.link(source, target)
    except OSError:
        return target.exists()
    return True
