"""The store: an on-disk cache of finished results, with one file for each result.

A result's key is a hash of everything that determines the result, so an interrupted or amended study recomputes only
what is missing.
"""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import ClassVar

from hypotest.files import file_lock, remove_abandoned_temporaries, write_atomically, write_gitignore
from hypotest.spec.options import non_default_fields

ENGINE_VERSION = 1
"""Part of every key. Increase it when a bug fix changes results, so that older results are not reused."""


class StoreKey(str):
    """The name of a result in the store."""

    code_digests: frozenset[str] = frozenset()
    """The hashes of the user's Python files that the result depends on."""


def compute_store_key(kind: str, *recipe: object) -> StoreKey:
    """Compute the key of a result from everything that determines the result.

    Callers leave out the names that the plan gave, so that renaming a model or condition does not discard its results.
    Options at their default values are left out too, so that a release which adds an option keeps the old keys.

    Args:
        kind: The store's subfolder for this type of result.
        *recipe: Options objects, seeds, and the hashes of dependencies.

    Returns:
        A key of the form `kind/hash`.
    """
    text = json.dumps([ENGINE_VERSION, *recipe], default=non_default_fields, sort_keys=True)
    key = StoreKey(f"{kind}/{hashlib.sha256(text.encode()).hexdigest()[:32]}")
    # A recipe names a user's function as `HASH.py:function`, with the hash of its file in place of the path.
    key.code_digests = frozenset(re.findall(r'"([0-9a-f]{64})\.py:', text))
    return key


class Store:
    """A folder of results, each in a file that is named by its key. Each source subclasses it to read its results."""

    suffix: ClassVar[str]
    """The file name extension of a result."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, key: str, content: bytes, *, replace: bool) -> None:
        """Write a result atomically. An existing result is overwritten only if `replace` is true."""
        write_gitignore(self.folder)
        write_atomically(self._path(key), content, replace=replace)

    def exclusive_access(self, key: str, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Return a file lock for a result that several workers need.

        The first worker computes the result. The others call `on_wait`, wait, and then find the result in the store.
        """
        lock_file = self._path(key).with_suffix(".turn")  # The workers take turns to hold this file.
        return file_lock(lock_file, on_wait)

    def discard(self, key: str) -> None:
        with suppress(OSError):
            self._path(key).unlink()

    def remove_partial_files(self) -> None:
        """Remove the temporary files of killed writers.

        Listing the folders has a useful side effect: it makes NFS show the files that other machines have added.
        """
        for folder in (self.folder, *self.folder.glob("*/")):
            remove_abandoned_temporaries(folder)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{self.suffix}"
