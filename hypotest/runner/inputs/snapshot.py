"""Take the snapshot of a project, and use it to notice edits to files that no run had read yet.

A file becomes a known input only when a run reads it. An author could therefore lock a plan, edit a helper module, and
only then start the first run. To notice such an edit, each version in the lock has a *snapshot*, which holds a salted
hash of every small file in the project. Small files are where code and configuration are found.
"""

from functools import cached_property

from hypotest.registration.inputs import InputKey, salt_digest
from hypotest.registration.workspace import Workspace
from hypotest.runner.inputs.state import Fingerprint, InputState, is_dotenv

_DIGEST_LENGTH = 12


class ProjectSnapshot:
    """The small files of a project, as they were when this object first looked at them."""

    def __init__(self, workspace: Workspace, state: InputState) -> None:
        self._workspace = workspace
        self._state = state
        self._project = state.project

    @cached_property
    def fingerprints(self) -> dict[str, Fingerprint]:
        """The file signature and the hash of each small file in the project, by path."""
        hash_cache = self._state.hash_cache
        by_path = {path: hash_cache.fingerprint(path) for path in self._project.small_files}
        return {path: fingerprint for path, fingerprint in by_path.items() if fingerprint}

    def salted_digests(self) -> tuple[str, ...]:
        """Return a salted hash of each small file, for the lock. The hashes reveal neither names nor contents."""
        digests = []
        for path, (_signature, digest) in self.fingerprints.items():
            name = self._project.portable_name(path)  # This name stays the same if the project is moved.
            if is_dotenv(path):  # A .env file is hashed without its credentials.
                digest = str(self._state.digest(InputKey("dotenv", name)))
            digests.append(self._salted_digest(name, digest))
        return tuple(sorted(digests))

    def is_edited_since_lock(self, key: InputKey, digest: str) -> bool:
        """Return whether a small file was edited or added after the plan was locked, other than by a run."""
        locked_version = self._workspace.lock.latest_version
        locked_digests = locked_version.snapshot if locked_version else None
        path = self._state.path_of(key)
        if locked_digests is None or key.kind not in ("file", "dotenv") or path not in self.fingerprints:
            return False
        assert path
        is_unchanged = self._salted_digest(self._project.portable_name(path), digest) in locked_digests
        return not is_unchanged and not self._is_written_by_run(path)

    def _is_written_by_run(self, path: str) -> bool:
        return bool(self._state.output_history.writers_of(path))

    def _salted_digest(self, name: str, digest: str) -> str:
        return salt_digest(f"{name}\0{digest}", self._workspace.lock.salt)[:_DIGEST_LENGTH]
