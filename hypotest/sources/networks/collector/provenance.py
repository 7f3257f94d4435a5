"""Track which inputs of the user's functions each stored artifact depends on.

An artifact is a set of stored tensors, such as weights or scores. A user's function that helps to compute it can read
files, packages and environment variables that the store key does not cover. These inputs are recorded in a journal, and
each artifact stores the identifiers of its journal entries. The artifact is reused only while those entries are still
valid.
"""

from collections.abc import Iterable, Mapping

from hypotest.registration.inputs import InputKey
from hypotest.registration.user_code import CodeFile
from hypotest.runner.inputs.function_observer import FunctionObserver
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.record_builder import RunObservation, stale_files_error
from hypotest.runner.inputs.run_recorder import changed_during_run_error
from hypotest.runner.store import StoreKey


class CodeProvenance:
    """Links artifacts to the recorded inputs of the plan's Python files."""

    def __init__(self, files: Iterable[CodeFile], observer: FunctionObserver) -> None:
        self.files = tuple(files)
        self._observer = observer
        self._recorder = observer.recorder
        self._reused_entries: dict[tuple[str, str], None] = {}
        """An ordered set of the journal entries of reused artifacts, each with the revision for which it is valid."""
        self._last_recorded: dict[tuple[str, str], tuple[RunObservation, str]] = {}
        """For each file and version of the plan, the inputs that were last recorded and their journal entry."""

    def files_in_key(self, key: str) -> list[CodeFile]:
        """Return the Python files whose hashes are part of this store key. A plain `str` carries no such hashes."""
        return [file for file in self.files if isinstance(key, StoreKey) and file.digest in key.code_digests]

    def is_reusable(
        self,
        key: str,
        version_hash: str,
        journal_entries: Mapping[str, str],
        legacy_file_hashes: Mapping[str, Mapping[str, str]],
    ) -> bool:
        """Return whether a stored artifact was computed from inputs that are still valid.

        Args:
            key: The artifact's store key.
            version_hash: The hash of the plan's version under which it was computed.
            journal_entries: The identifier of a journal entry for each of its Python files, keyed by the file's hash.
            legacy_file_hashes: What format 2 stored instead of journal entries. For each Python file, it holds the
                hashes of the files that its code had read.
        """
        revisions_when_computed = self._recorder.setup.revisions_by_version.get(version_hash, ())
        for file in self.files_in_key(key):
            if file.digest in journal_entries:
                entry_and_revision = journal_entries[file.digest], file.revision_label
                was_validated = entry_and_revision in self._reused_entries
                if not was_validated and not self._recorder.is_valid_for_revision(*entry_and_revision):
                    return False
                self._reused_entries[entry_and_revision] = None
            elif file.digest not in legacy_file_hashes:
                return False
            elif file.revision_label not in revisions_when_computed:
                # The Python file now has another revision than in the plan version that computed the artifact. The
                # artifact is still valid if the files that the code read at that time are unchanged.
                record = {InputKey("file", name): digest for name, digest in legacy_file_hashes[file.digest].items()}
                # A file that the runs themselves write also counts as changed if it was rewritten or deleted.
                changed_files = self._recorder.current_inputs.find_differences(record, count_rewritten_outputs=True)
                if changed_files:
                    return False
        return True

    def record_artifact(self, key: str, version_hash: str) -> dict[str, str]:
        """Record the inputs of a new artifact, and return the `journal_entries` to store with it."""
        return {file.digest: self.record_file(file, version_hash) for file in self.files_in_key(key)}

    def record_file(self, file: CodeFile, version_hash: str) -> str:
        """Record the inputs that a Python file has read so far, and return the identifier of the journal entry."""
        observed = self._observer.get_observation(file.path)
        recorded = self._last_recorded.get((file.path, version_hash))
        if recorded is not None:
            last_observed, identifier = recorded
            if last_observed is observed:  # Nothing new has been read since.
                return identifier
        if observed.stale_files:
            raise stale_files_error(observed.stale_files)
        conflicts = self._recorder.find_inputs_differing_between_runs(observed.record)
        if conflicts:
            raise changed_during_run_error(conflicts)
        identifier = self._recorder.add_run(version_hash, file.revision_label, observed.record)
        self._last_recorded[file.path, version_hash] = observed, identifier
        return identifier

    def record_all_inputs(self, version_hash: str) -> None:
        """Record the inputs of every Python file, and mark reused artifacts as valid for the current revision."""
        for identifier, revision in self._reused_entries:
            # This adds the journal entry to the current revision, so that its inputs keep being checked.
            self._recorder.carry_over(identifier, version_hash, revision)
        for file in self.files:
            self.record_file(file, version_hash)

    def records_in_use(self) -> list[InputRecord]:
        """Return the inputs of the reused artifacts, as they were when those artifacts were computed."""
        return [self._recorder.get_record(identifier, original=True) for identifier, _ in self._reused_entries]
