"""Track which inputs of the user's functions each stored artifact depends on.

A user's function can read files, packages and environment variables that the store key does not cover. These inputs are
recorded in a journal, and each artifact stores the identifiers of its journal entries. The artifact is reused only
while those entries are still valid.
"""

from collections.abc import Iterable, Mapping

from hypotest.registration.code import CodeFile
from hypotest.registration.inputs import InputKey
from hypotest.runner.inputs.functions import FunctionObserver
from hypotest.runner.inputs.journal import Record
from hypotest.runner.inputs.records import Observed, outdated_files_error
from hypotest.runner.inputs.runs import changed_during_run
from hypotest.runner.store import Key


class StoredCode:
    """Links artifacts to the recorded inputs of the plan's Python files."""

    def __init__(self, files: Iterable[CodeFile], observer: FunctionObserver) -> None:
        self.files = tuple(files)
        self._observer = observer
        self._runs = observer.runs
        self._accepted: dict[tuple[str, str], None] = {}
        """An ordered set of the journal entries of reused artifacts, each with the revision for which it is valid."""
        self._recorded: dict[tuple[str, str], tuple[Observed, str]] = {}
        """For each file and version of the plan, the inputs that were last recorded and their journal entry."""

    def files_in(self, key: str) -> list[CodeFile]:
        """Return the Python files whose hashes are part of this store key."""
        return [file for file in self.files if isinstance(key, Key) and file.digest in key.code]

    def accepts(
        self,
        key: str,
        version_hash: str,
        journal_entries: Mapping[str, str],
        earlier_reads: Mapping[str, Mapping[str, str]],
    ) -> bool:
        """Return whether a stored artifact was computed from inputs that are still valid.

        Args:
            key: The artifact's store key.
            version_hash: The hash of the plan's version under which it was computed.
            journal_entries: The identifier of a journal entry for each of its Python files, keyed by the file's hash.
            earlier_reads: What format 2 stored instead: for each Python file, the hashes of the files that it had read.
        """
        for file in self.files_in(key):
            if file.digest in journal_entries:
                entry_and_revision = journal_entries[file.digest], file.full_revision
                if entry_and_revision not in self._accepted and not self._runs.counts(*entry_and_revision):
                    return False
                self._accepted[entry_and_revision] = None
            elif file.digest not in earlier_reads:
                return False
            elif file.full_revision not in self._runs.setup.versions.get(version_hash, ()):
                record = {InputKey("file", name): digest for name, digest in earlier_reads[file.digest].items()}
                if self._runs.state.differences(record, strict=True):
                    return False
        return True

    def enter(self, key: str, version_hash: str) -> dict[str, str]:
        """Record the inputs of a new artifact, and return the `journal_entries` to store with it."""
        return {file.digest: self.enter_file(file, version_hash) for file in self.files_in(key)}

    def enter_file(self, file: CodeFile, version_hash: str) -> str:
        """Record the inputs that a Python file has read so far, and return the identifier of the journal entry."""
        observed = self._observer.observed(file.path)
        recorded = self._recorded.get((file.path, version_hash))
        if recorded is None or recorded[0] is not observed:
            if observed.outdated:
                raise outdated_files_error(observed.outdated)
            conflicts = self._runs.conflicts(observed.record)
            if conflicts:
                raise changed_during_run(conflicts)
            recorded = observed, self._runs.enter(version_hash, file.full_revision, observed.record)
            self._recorded[file.path, version_hash] = recorded
        return recorded[1]

    def enter_all(self, version_hash: str) -> None:
        """Record the inputs of every Python file, and carry reused artifacts' entries over to the current revision."""
        for identifier, revision in self._accepted:
            self._runs.carry_over(identifier, version_hash, revision)
        for file in self.files:
            self.enter_file(file, version_hash)

    def records_in_use(self) -> list[Record]:
        """Return the inputs of the reused artifacts, as they were when those artifacts were computed."""
        return [self._runs.record_of(identifier, as_made=True) for identifier, _ in self._accepted]
