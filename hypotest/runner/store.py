"""Finished work on disk, each piece in a file of its own."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import ClassVar

from hypotest.files import file_lock, keep_out_of_git, remove_abandoned, write_atomically
from hypotest.spec.options import changed_fields

ENGINE = 1
"""Raise this when a correction changes what a recipe gives, so that work stored before it is not reused."""


class Key(str):
    """An artifact's name in the store. `code` has the digests of the user's Python files that have a part in it."""

    code: frozenset[str] = frozenset()


def recipe_key(kind: str, *ingredients: object) -> Key:
    """A file name from options, seeds and the digests of dependencies. No name from the plan goes into it.

    Nor do options at their defaults, so that a release which adds one keeps the old keys.
    """
    text = json.dumps([ENGINE, *ingredients], default=changed_fields, sort_keys=True)
    key = Key(f"{kind}/{hashlib.sha256(text.encode()).hexdigest()[:32]}")
    key.code = frozenset(re.findall(r'"([0-9a-f]{64})\.py:', text))
    return key


class Store:
    """A folder of files, each named by the key of its recipe. A source says what they hold."""

    suffix: ClassVar[str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, key: str, content: bytes, *, replace: bool) -> None:
        keep_out_of_git(self.folder)
        write_atomically(self._path(key), content, replace=replace)

    def turn(self, key: str, waiting: Callable[[], None]) -> AbstractContextManager[None]:
        """A lock on work that several workers need: the first does it, and the others wait and then find it stored."""
        return file_lock(self._path(key).with_suffix(".turn"), waiting)

    def discard(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def tidy(self) -> None:
        """Remove what killed writers left. Listing the folders also makes NFS show what other machines added."""
        for folder in (self.folder, *self.folder.glob("*/")):
            remove_abandoned(folder)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{self.suffix}"
