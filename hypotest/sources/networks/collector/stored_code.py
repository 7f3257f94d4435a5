"""Tie each artifact in the store to the inputs of the user's functions that had a part in it."""

from collections.abc import Iterable, Mapping

from hypotest.registration.code import CodeFile
from hypotest.registration.inputs import InputKey
from hypotest.runner.inputs.functions import FunctionObserver
from hypotest.runner.inputs.journal import Record
from hypotest.runner.inputs.records import Observed, outdated_files_error
from hypotest.runner.inputs.runs import changed_during_run
from hypotest.runner.store import Key


class StoredCode:
    """The plan's Python files, as the store sees them."""

    def __init__(self, files: Iterable[CodeFile], observer: FunctionObserver) -> None:
        self.files, self._observer, self._runs = tuple(files), observer, observer.runs
        self._accepted: dict[tuple[str, str], None] = {}
        """The journal's entries of the artifacts that are in use, each with the revision that it counts for."""
        self._entered: dict[tuple[str, str], tuple[Observed, str]] = {}

    def files_in(self, key: str) -> list[CodeFile]:
        """Return the files that have a part in the artifact of this key."""
        return [file for file in self.files if isinstance(key, Key) and file.digest in key.code]

    def accepts(
        self, key: str, version: str, entries: Mapping[str, str], earlier_reads: Mapping[str, Mapping[str, str]]
    ) -> bool:
        """Return whether a stored artifact was made from the inputs that count now.

        Args:
            key: Its key in the store.
            version: The hash of the plan's version under which it was made.
            entries: For each of its files' digests, the identifier of an entry in the journal.
            earlier_reads: What format 2 stored in their place: the digests of the files that each had read.
        """
        for file in self.files_in(key):
            if file.digest in entries:
                pair = entries[file.digest], file.full_revision
                if pair not in self._accepted and not self._runs.counts(*pair):
                    return False
                self._accepted[pair] = None
            elif file.digest not in earlier_reads:
                return False
            elif file.full_revision not in self._runs.setup.versions.get(version, ()):
                record = {InputKey("file", name): digest for name, digest in earlier_reads[file.digest].items()}
                if self._runs.state.differences(record, strict=True):
                    return False
        return True

    def enter(self, key: str, version: str) -> dict[str, str]:
        """Record the inputs of a new artifact, and return what `accepts` takes as `entries`."""
        return {file.digest: self.enter_file(file, version) for file in self.files_in(key)}

    def enter_file(self, file: CodeFile, version: str) -> str:
        """Record what one file has depended on so far, and return the identifier of that entry in the journal."""
        observed = self._observer.observed(file.path)
        entered = self._entered.get((file.path, version))
        if entered is None or entered[0] is not observed:
            if observed.outdated:
                raise outdated_files_error(observed.outdated)
            if conflicts := self._runs.conflicts(observed.record):
                raise changed_during_run(conflicts)
            entered = observed, self._runs.enter(version, file.full_revision, observed.record)
            self._entered[file.path, version] = entered
        return entered[1]

    def enter_all(self, version: str) -> None:
        """Record the inputs of every file, and of the artifacts from other revisions that are in use."""
        for identifier, revision in self._accepted:
            self._runs.carry_over(identifier, version, revision)
        for file in self.files:
            self.enter_file(file, version)

    def records_in_use(self) -> list[Record]:
        """Return the inputs that the artifacts in use were really made from."""
        return [self._runs.record_of(identifier, as_made=True) for identifier, _ in self._accepted]
