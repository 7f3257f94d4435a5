"""Digests of files, cached by size and times so that unchanged data is read only once."""

import hashlib
import json
import os
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hypotest.files import cache_folder, write_atomically
from hypotest.registration.code import content_digest
from hypotest.runner.inputs.events import FOLDER, SPECIAL, signature
from hypotest.spec.errors import RunError

_SETTLING_NANOSECONDS = 2 * 10**9
"""On a coarse clock, a file this new could be edited again without changing its times, so it is not saved."""
_MOST_SAVED = 5_000_000

Fingerprint = tuple[str, str]
"""A file's signature, and the digest of its content."""


class Fingerprints:
    """The cache for one project.

    Args:
        project: The project's folder, which names the cache's file.
        earlier: Fingerprints that another process took. They tell what a run read of a file that has since changed.
    """

    def __init__(self, project: str, earlier: dict[str, Fingerprint] | None = None) -> None:
        self._project = project
        self._earlier = dict(earlier or {})
        self._fresh: dict[str, Fingerprint] = {}
        self._is_saved = True

    def digest(self, path: str) -> str | None:
        """Return the digest of the file as it is now, or None if there is no such file."""
        return self.digest_when(path, signature(path))

    def fingerprint(self, path: str) -> Fingerprint | None:
        current = signature(path)
        digest = self.digest_when(path, current)
        return (current, digest) if digest else None

    def digest_when(self, path: str, wanted: str) -> str | None:
        """Return the digest that the file had with that signature, or None if that can no longer be told."""
        if wanted in ("", FOLDER, SPECIAL):
            return None
        for table in (self._fresh, self._earlier, self._saved):
            known = table.get(path)
            if known and known[0] == wanted:
                return known[1]
        digest = content_digest(Path(path))
        if digest is None or signature(path) != wanted:
            return None
        if path in self._fresh:
            self._earlier[path] = self._fresh[path]
        self._fresh[path] = wanted, digest
        if int(wanted.rpartition(":")[2]) < time.time_ns() - _SETTLING_NANOSECONDS:
            self._saved[path], self._is_saved = (wanted, digest), False
        return digest

    def save(self) -> None:
        if not self._is_saved:
            latest = dict(list(self._saved.items())[-_MOST_SAVED:])
            with suppress(RunError):  # Without a writable cache, the files are simply read again.
                write_atomically(self._file, json.dumps(latest).encode())
            self._is_saved = True

    @cached_property
    def _file(self) -> Path:
        return cache_folder() / "fingerprints" / f"{hashlib.sha256(os.fsencode(self._project)).hexdigest()[:32]}.json"

    @cached_property
    def _saved(self) -> dict[str, Fingerprint]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._file.read_bytes()))
        return {}
