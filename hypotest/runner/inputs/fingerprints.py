"""Cache the hashes of files by their size and modification times, so that unchanged data is read only once."""

import hashlib
import json
import os
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hypotest.files import get_cache_folder, write_atomically
from hypotest.registration.user_code import hash_file
from hypotest.runner.inputs.events import FOLDER, SPECIAL, file_signature
from hypotest.spec.errors import RunError

_MIN_AGE_NANOSECONDS = 2 * 10**9
"""A younger file's hash is not saved. With a coarse clock, another edit might leave its times unchanged."""
_MAX_SAVED_FILES = 5_000_000

Fingerprint = tuple[str, str]
"""A file's signature, which is the string "size:mtime:ctime", and the hash of its content."""


class FingerprintCache:
    """The cache of file hashes for one project.

    Args:
        project: The project's folder, from which the name of the cache file is derived.
        earlier: Fingerprints that another process took. If a file has changed since, they still show what a run read.
    """

    def __init__(self, project: str, earlier: dict[str, Fingerprint] | None = None) -> None:
        self._project = project
        self._earlier = dict(earlier or {})
        self._fresh: dict[str, Fingerprint] = {}
        """The fingerprints that this process has taken."""
        self._is_saved = True

    def digest(self, path: str) -> str | None:
        """Return the hash of the file as it is now, or None if there is no such file."""
        return self.digest_for_signature(path, file_signature(path))

    def fingerprint(self, path: str) -> Fingerprint | None:
        current = file_signature(path)
        digest = self.digest_for_signature(path, current)
        return (current, digest) if digest else None

    def digest_for_signature(self, path: str, expected_signature: str) -> str | None:
        """Return the hash that the file had when it had this signature, or None if that is no longer known."""
        if expected_signature in ("", FOLDER, SPECIAL):  # The path is missing, or is not a regular file.
            return None
        for table in (self._fresh, self._earlier, self._saved):
            cached = table.get(path)
            if cached:
                cached_signature, cached_digest = cached
                if cached_signature == expected_signature:
                    return cached_digest
        digest = hash_file(Path(path))
        if digest is None or file_signature(path) != expected_signature:
            return None
        if path in self._fresh:
            self._earlier[path] = self._fresh[path]
        self._fresh[path] = expected_signature, digest
        changed_at = int(expected_signature.rpartition(":")[2])  # A signature ends with the ctime.
        if changed_at < time.time_ns() - _MIN_AGE_NANOSECONDS:
            self._saved[path] = expected_signature, digest
            self._is_saved = False
        return digest

    def save(self) -> None:
        if not self._is_saved:
            latest = dict(list(self._saved.items())[-_MAX_SAVED_FILES:])
            with suppress(RunError):  # Without a writable cache, the files are simply read again.
                write_atomically(self._file, json.dumps(latest).encode())
            self._is_saved = True

    @cached_property
    def _file(self) -> Path:
        project_hash = hashlib.sha256(os.fsencode(self._project)).hexdigest()[:32]
        return get_cache_folder() / "fingerprints" / f"{project_hash}.json"

    @cached_property
    def _saved(self) -> dict[str, Fingerprint]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(self._file.read_bytes()))
        return {}
