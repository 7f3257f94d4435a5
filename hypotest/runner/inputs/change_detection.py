"""Find the inputs that have changed since a study was locked, or since its runs were made.

The earlier hashes come from three places: the lock, the journal in the store, and the logs of file accesses of commands
that were killed or are still running. The lock salts its hashes, and the other two do not.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from hypotest.registration.entries import PlanVersion
from hypotest.registration.inputs import InputKey, salt_digest
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.journal import InputRecord, JournalEntry
from hypotest.runner.inputs.run_recorder import RunRecorder, UnfinishedRun


class ChangedInput(NamedTuple):
    """The recorded hash and the current hash of an input that has changed."""

    before: str
    after: str
    affects_results: bool
    """Whether the input was used by a run whose results the author could have seen."""


ChangedInputs = dict[InputKey, ChangedInput]


class ChangeDetector:
    """Compares the recorded inputs of each revision with the inputs as they are now."""

    def __init__(self, workspace: Workspace, recorder: RunRecorder) -> None:
        self._workspace = workspace
        self._journal = recorder.journal
        self._recorder = recorder
        self._current_inputs = recorder.current_inputs

    def find_changes(self, revision: str, *, strict: bool = False, with_packages: bool = True) -> ChangedInputs:
        """Return the inputs of a revision that differ from what its runs used, or from what was locked.

        Args:
            revision: The revision.
            strict: Whether to also report two kinds of change that are normally ignored: changes to inputs that the
                plan excludes, and to files that the runs write themselves. Callers set it to decide whether finished
                runs can be reused under a new revision.
            with_packages: Whether to compare the versions of packages.
        """
        keys_affecting_results = self.known_keys(revision, only_with_results=True)
        changed: ChangedInputs = {}
        for record in self._known_records(revision):
            compared = ((key, digest) for key, digest in record.items() if with_packages or key.kind != "package")
            mismatched = {
                key: digest
                for key, digest in compared
                if not self.digests_match(digest, self._current_inputs.digest(key))
            }
            # Not every mismatch is a change. `find_differences` leaves out inputs that have no current hash and,
            # unless `strict` is set, files that the runs write themselves.
            for key, before, after in self._current_inputs.find_differences(mismatched, count_rewritten_outputs=strict):
                if strict or not self._is_excluded(revision, key):
                    changed.setdefault(key, ChangedInput(before, after, key in keys_affecting_results))
        return changed

    def known_keys(self, revision: str, *, only_with_results: bool = False) -> set[InputKey]:
        """Return the inputs that a revision is known to have, or only those of its runs that gave results."""
        return {key for record in self._known_records(revision, only_with_results=only_with_results) for key in record}

    def journal_entries(self, revision: str) -> list[JournalEntry]:
        """Return a revision's journal entries, except those that a later entry has replaced.

        The entry of a run that failed without any result is left out once the lock has a later version of the plan.
        """
        latest_hash_if_any = self._journal.version_hashes[-1:]
        # `may_have_shown_results` is false only if the entry's runs failed, uninterrupted, without giving any result.
        return [
            entry
            for entry in self._journal.current_entries(revision)
            if entry.may_have_shown_results or entry.version_hash in latest_hash_if_any
        ]

    def digests_match(self, recorded: str, current: str | None) -> bool:
        """Return whether a recorded hash, which is salted if it comes from the lock, equals a current hash."""
        return current is not None and (recorded == current or recorded == salt_digest(current, self._lock.salt))

    def _known_records(self, revision: str, *, only_with_results: bool = False) -> Iterator[InputRecord]:
        """Yield a revision's inputs according to the lock, then its journal records, then its unfinished runs."""
        locked_inputs = self._lock.inputs_of([revision]).values()
        yield {item.key: item.digest for item in locked_inputs if item.affects_results or not only_with_results}
        entries = self.journal_entries(revision)
        if only_with_results:
            entries = [entry for entry in entries if entry.may_have_shown_results]
        for record_id in dict.fromkeys(entry.record_id for entry in entries):
            yield self._journal.records.get(record_id) or {}
        yield from (run.record for run in self._unfinished_runs if run.revision == revision)

    @cached_property
    def _unfinished_runs(self) -> list[UnfinishedRun]:
        """The commands that were killed or are still running, except those from before the last change of inputs."""
        versions = self._lock.entries_of_type(PlanVersion)
        last_change = max((position for position, version in enumerate(versions) if version.input_changes), default=0)
        recent_hashes = {version.hash for version in versions[last_change:]}
        return [run for run in self._recorder.unfinished_runs() if run.version_hash in recent_hashes]

    def _is_excluded(self, revision: str, key: InputKey) -> bool:
        """Return whether the locked plan excludes an input, with an entry such as "!log.txt".

        Exclusions that were added to the plan after it was locked are ignored. Otherwise an author could edit a file
        and then hide the edit by excluding that file.
        """
        locked_version = self._lock.latest_version
        return locked_version is not None and get_listed_inputs(locked_version, revision).excludes(key.name)

    @property
    def _lock(self) -> Lock:
        return self._workspace.lock


def get_listed_inputs(version: PlanVersion, revision: str) -> DeclaredInputs:
    """Return the paths and patterns that the plan lists under `code` and `inputs` for a revision's commands."""
    entries = list(version.plan.inputs)
    commands = version.plan.all_commands
    for model, model_revision in version.command_revisions.items():
        if model_revision == revision:
            command, _output_path, _seeds = commands[model]
            entries += [*command.code, *command.inputs]
    return DeclaredInputs(listed_entries=tuple(entries))
