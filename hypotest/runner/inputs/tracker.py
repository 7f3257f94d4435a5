"""The `InputTracker`, through which a study finds its changed inputs and records its inputs in the lock.

Each command and each Python file has a *revision*, which names one state of its inputs. Stored results belong to a
revision, so a new revision means that the runs are made again.

A study uses the tracker in this order:

1. Before locking or running, `add_inputs_to_version` finds the changed inputs and chooses the revisions.
2. After runs, `collect_observed_inputs` returns the lock entry for the inputs that the runs turned out to have.
3. After an amendment, `carry_runs_over` updates the journal for the runs that are kept.
"""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from hypotest.plan.schema import Plan
from hypotest.registration.entries import ObservedInputsEntry, PlanVersion
from hypotest.registration.inputs import DROPPED, MISSING, InputChange, InputKey, LockedInput, salt_digest
from hypotest.registration.lock import Lock
from hypotest.registration.user_code import CodeFile
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.environment import build_search_path
from hypotest.runner.inputs.change_detection import ChangeDetector, ChangedInput, get_listed_inputs
from hypotest.runner.inputs.change_detection import ChangedInputs as ChangedInputs
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.journal import InputRecord, JournalEntry
from hypotest.runner.inputs.lock_summaries import (
    InputToLock,
    RevisionsByInput,
    summarize_record,
    to_input_changes,
    to_locked_inputs,
)
from hypotest.runner.inputs.record_builder import UNKNOWN_DIGEST, build_declared_record
from hypotest.runner.inputs.revisions import RevisionChooser
from hypotest.runner.inputs.run_recorder import RecorderSetup, RunRecorder, hash_plan_commands
from hypotest.runner.inputs.snapshot import ProjectSnapshot
from hypotest.runner.inputs.state import InputDifference
from hypotest.spec.errors import locate_errors_under
from hypotest.spec.formatting import strip_sweep_label


class InputTracker:
    """Tracks the inputs of a plan's commands and functions. Creating an instance runs nothing and writes nothing.

    Args:
        workspace: The study.
        plan: The study's plan, or a pilot's draft of it.
        is_pilot: Whether the plan is a pilot's, which needs no amendment after a change.
        keep_runs: Whether finished runs are to be kept although their inputs have changed.
    """

    def __init__(self, workspace: Workspace, plan: Plan, *, is_pilot: bool = False, keep_runs: bool = False) -> None:
        self._workspace = workspace
        self._plan = plan
        self._is_pilot = is_pilot
        self._keep_runs = keep_runs
        setup = RecorderSetup(
            plan_path=workspace.path.absolute(),
            output_folders=(workspace.trials_folder.absolute(), workspace.analysis_folder.absolute()),
            store_folder=(workspace.trials_folder / "store").resolve(),
            revisions_by_version=self._revisions_by_version(),
            command_digests=frozenset(hash_plan_commands(plan).values()),
            variable_overrides={"PATH": build_search_path(), "PYTHONPATH": os.environ.get("PYTHONPATH")},
            fingerprints_at_start={},  # `add_inputs_to_version` fills these in.
        )
        self.recorder = RunRecorder(setup)
        self.current_inputs = self.recorder.current_inputs
        """The current state of the inputs on this machine, such as their hashes."""
        self.project = self.current_inputs.project
        """The folders and files around the plan."""
        self._detector = ChangeDetector(workspace, self.recorder)
        self._snapshot = ProjectSnapshot(workspace, self.current_inputs)
        self._chooser = RevisionChooser(
            workspace, plan, self.current_inputs, self._detector, self._snapshot, is_pilot=is_pilot, keep_runs=keep_runs
        )
        self._already_collected: set[tuple[str, frozenset[JournalEntry]]] = set()
        """Each revision that `collect_observed_inputs` has processed, with the journal entries that it had then."""

    # Preparing a version for the lock

    @property
    def python_file_paths(self) -> dict[str, Path]:
        """The location of each Python file that the plan names, by its path as written in the plan."""
        return self._chooser.python_file_paths

    @property
    def code_files(self) -> tuple[CodeFile, ...]:
        """The plan's Python files, each with the hash that goes into the store's keys."""
        return self._chooser.code_files

    @property
    def command_revisions(self) -> dict[str, str]:
        """The revision of each model that has a command. Models with the same command share a revision."""
        return self._chooser.command_revisions

    def declared_inputs(self, model: str, seed: int) -> DeclaredInputs:
        """Return the inputs that the plan declares for one run of a model's command."""
        with locate_errors_under("models", strip_sweep_label(model), "command"):
            command, _output_path, _seeds = self._plan.all_commands[model]
            return DeclaredInputs.from_command(command, seed, self._plan, self.project.plan_folder)

    def add_inputs_to_version(
        self, version: PlanVersion, dry_run_inputs: Mapping[str, InputRecord], *, all_functions_tried: bool = True
    ) -> PlanVersion:
        """Return the version with its revisions and inputs, as the lock would hold it if the plan were locked now.

        This also fills in `changes_by_revision`.

        Args:
            version: The version without revisions and inputs.
            dry_run_inputs: For each Python file, the inputs that its functions used when hypotest tried them out.
            all_functions_tried: Whether the dry run covered all functions. It cannot if the data is missing.

        Returns:
            A copy of `version`.
        """
        if not (self._plan.all_commands or self.python_file_paths):
            return version
        for model, revision in self.command_revisions.items():
            _command, _output_path, seeds = self._plan.all_commands[model]
            for declared in dict.fromkeys(self.declared_inputs(model, seed) for seed in seeds):
                self._chooser.inputs_known_before_running[revision] |= build_declared_record(
                    declared, self.current_inputs
                )
        code_files = tuple(
            self._chooser.choose_file_revision(file, dry_run_inputs[file.path], all_functions_tried)
            for file in self.code_files
        )
        would_be_amendment = bool(self._lock.versions) and not self._is_pilot
        version = dataclasses.replace(
            version,
            code_files=code_files,
            command_revisions=self.command_revisions,
            inputs=self._inputs_for_new_version(),
            input_changes=self.summarize_changes(self.all_changes) if would_be_amendment else (),
            snapshot=self.take_snapshot(),
        )
        # The snapshot's `fingerprints` hold the file signature and the hash of each small file in the project.
        self.recorder.setup = dataclasses.replace(
            self.recorder.setup,
            revisions=tuple(version.all_revisions),
            fingerprints_at_start=self._snapshot.fingerprints,
        )
        self.current_inputs.hash_cache.save()
        return version

    def known_input_files(self, version: PlanVersion) -> tuple[str, ...]:
        """Return the names of the files known so far to be inputs of a version from `add_inputs_to_version`."""
        inputs = (*self._lock.inputs_of(version.all_revisions).values(), *version.inputs)
        # "dotenv" is a .env file, and "files" is many files under one folder. The hash of anything that has ceased to
        # be an input is replaced by DROPPED.
        files = (item for item in inputs if item.kind in ("file", "dotenv", "files") and item.digest != DROPPED)
        return tuple(sorted({item.name for item in files}))

    def take_snapshot(self) -> tuple[str, ...]:
        """Return a salted hash of each small file in the project. The hashes reveal neither names nor contents."""
        return self._snapshot.salted_digests()

    def _inputs_for_new_version(self) -> tuple[LockedInput, ...]:
        """Return the declared inputs that the lock lacks, and the new hashes of the locked inputs that have changed."""
        revisions_by_input: RevisionsByInput = defaultdict(list)
        for revision, record in self._chooser.inputs_known_before_running.items():
            locked_inputs = self._lock.inputs_of([revision])
            # A move is a file that is gone, but whose content a function now reads under another path.
            updates = self._chooser.changes_and_moves(revision)
            # A locked input has `affects_results` set if it was used by a run whose results the author may have seen.
            revision_has_results = any(item.affects_results for item in locked_inputs.values())
            # `summarize_record` drops the kinds of input that a lock leaves out, such as folder listings, and gives a
            # folder of many data files a single hash.
            for key, digest in summarize_record(record).items():
                if key not in locked_inputs and not self.current_inputs.is_written_by_a_run(key):
                    revisions_by_input[InputToLock(key, digest, revision_has_results)].append(revision)
            for key in sorted(updates.keys() & locked_inputs.keys()):
                digest = DROPPED if updates[key].after == MISSING else updates[key].after
                revisions_by_input[InputToLock(key, digest, locked_inputs[key].affects_results)].append(revision)
        return to_locked_inputs(revisions_by_input, self._lock.salt)

    # Changed inputs

    @property
    def changes_by_revision(self) -> dict[str, ChangedInputs]:
        """The inputs that have changed since locking, by revision. `add_inputs_to_version` fills this in."""
        return self._chooser.changes_by_revision

    @property
    def all_changes(self) -> ChangedInputs:
        """The changed inputs of all revisions. A change counts as affecting results if it does so in any revision."""
        merged: ChangedInputs = {}
        for changed in self.changes_by_revision.values():
            merged |= {key: change for key, change in changed.items() if change.affects_results or key not in merged}
        return merged

    def find_changes_affecting_results(self, version: PlanVersion, *, with_packages: bool = True) -> ChangedInputs:
        """Return the changed inputs on which the results of a locked version depend."""
        affecting_results: ChangedInputs = {}
        for revision in version.all_revisions:
            changed = self._detector.find_changes(revision, with_packages=with_packages)
            affecting_results |= {key: change for key, change in changed.items() if change.affects_results}
        return affecting_results

    def has_different_variables(self, other_lock: Lock, revision: str) -> bool:
        """Return whether any environment variable that a revision in `other_lock` used has a different value now.

        Files that are found through a variable, and are therefore named "${VARIABLE}/...", are compared too.
        """
        for key, item in other_lock.inputs_of([revision]).items():
            current = self.current_inputs.digest(key) if key.kind == "variable" or key.name.startswith("${") else None
            if current is not None and item.digest not in (current, salt_digest(current, other_lock.salt)):
                return True
        return False

    def summarize_changes(self, changed: ChangedInputs) -> tuple[InputChange, ...]:
        """Return the changes as the lock stores them. If there are many, most are grouped by folder."""
        return to_input_changes(changed, self._lock.salt)

    # After runs

    def collect_observed_inputs(self, version: PlanVersion) -> tuple[ObservedInputsEntry | None, ChangedInputs]:
        """Return the inputs that the runs of a version were observed to use, and that the lock does not hold yet.

        Args:
            version: The version under which the runs were made.

        Returns:
            A pair. The first item is the entry to append to the lock, or None if there is nothing new. The second holds
            the newly observed files that were edited or added after the plan was locked.
        """
        self.refresh()
        revisions_by_input: RevisionsByInput = defaultdict(list)
        edited_files: ChangedInputs = {}
        for revision in version.all_revisions:
            locked_inputs = self._lock.inputs_of([revision])
            for key in locked_inputs:
                if self.current_inputs.is_written_by_a_run(key):  # It has turned out to be an output.
                    revisions_by_input[InputToLock(key, DROPPED, affects_results=False)].append(revision)
            revision_and_entries = revision, frozenset(self._detector.journal_entries(revision))
            if revision_and_entries in self._already_collected:
                continue
            self._already_collected.add(revision_and_entries)
            for observed in self._merge_observed_inputs(revision):
                key, digest, affects_results = observed
                locked_input = locked_inputs.get(key)
                if locked_input is None:
                    if version.kind != "draft" and self._snapshot.is_edited_since_lock(key, digest):
                        edited_files[key] = ChangedInput(
                            before=UNKNOWN_DIGEST, after=digest, affects_results=affects_results
                        )
                    revisions_by_input[observed].append(revision)
                    continue
                is_unchanged = self._detector.digests_match(locked_input.digest, digest)
                newly_affects_results = affects_results and not locked_input.affects_results and is_unchanged
                is_changed_folder = key.kind == "files" and not is_unchanged
                if newly_affects_results or is_changed_folder:
                    revisions_by_input[observed].append(revision)
        if not revisions_by_input:
            return None, edited_files
        inputs = to_locked_inputs(revisions_by_input, self._lock.salt)
        return ObservedInputsEntry(version=version.hash, inputs=inputs), edited_files

    def _merge_observed_inputs(self, revision: str) -> list[InputToLock]:
        """Return the inputs of all runs of a revision, with one hash for each folder of many files (kind "files")."""
        merged: InputRecord = {}
        keys_affecting_results: set[InputKey] = set()
        entries = self._detector.journal_entries(revision)
        # `may_have_shown_results` is false only for runs that failed, uninterrupted, without giving any result. Those
        # are sorted first, so that the hashes from the other runs replace theirs.
        for entry in sorted(entries, key=lambda entry: (entry.may_have_shown_results, entry.identifier)):
            record = self.recorder.journal.records.get(entry.record_id) or {}
            merged |= record
            if entry.may_have_shown_results:
                keys_affecting_results |= record.keys()
        # A hash is unknown if the file changed after a run had read it, and before it could be hashed.
        inputs = {
            key: digest
            for key, digest in merged.items()
            if digest != UNKNOWN_DIGEST and not self.current_inputs.is_written_by_a_run(key)
        }
        return [
            InputToLock(key, digest, affects_results=key in keys_affecting_results or key.kind == "files")
            for key, digest in summarize_record(inputs).items()
        ]

    # After new lock entries

    def refresh(self) -> None:
        """Reload the lock's versions, the journal's entries, and the state of the inputs on disk."""
        revisions_by_version = self._revisions_by_version()
        self.recorder.setup = dataclasses.replace(self.recorder.setup, revisions_by_version=revisions_by_version)
        self.recorder.journal.version_hashes = list(revisions_by_version)
        self.recorder.journal.refresh()
        self.current_inputs.refresh()

    def carry_runs_over(self, version: PlanVersion, replays: Mapping[str, InputRecord]) -> None:
        """Update the journal after an amendment, so that the runs which it keeps have the current hashes of inputs.

        Args:
            version: The amendment, as the lock has it.
            replays: For each revision, the inputs of the runs that --keep-runs repeated as a check. The changed code
                may read further files.
        """
        self.refresh()
        for revision in version.all_revisions:
            updates = self._chooser.changes_and_moves(revision)
            self._replace_journal_entries(version, revision, updates, replays.get(revision, {}))
            if revision in replays:
                self.recorder.add_run(version.hash, revision, replays[revision])
            # `output_history` knows which run wrote each file, and from which inputs. Update those inputs, so that a
            # harmless change does not make the files count as stale.
            # A moved file is always harmless. With --keep-runs, every change counts as harmless.
            harmless_changes = updates if self._keep_runs else self._chooser.moved_files_by_revision.get(revision, {})
            self.current_inputs.output_history.accept_changes(
                [InputDifference(key, change.before, change.after) for key, change in harmless_changes.items()],
                self._detector.digests_match,
            )

    def _replace_journal_entries(
        self, version: PlanVersion, revision: str, updates: ChangedInputs, replay_inputs: InputRecord
    ) -> None:
        """Replace the outdated journal entries of the revision's runs that gave results.

        An entry is outdated if one of its inputs is among `updates`, or if it lacks a file that the plan now lists
        under `code` or `inputs`.
        """
        journal = self.recorder.journal
        paths_listed_in_plan = get_listed_inputs(version, revision)
        listed_inputs = build_declared_record(paths_listed_in_plan, self.current_inputs)
        for entry in journal.current_entries(revision):
            if not entry.may_have_shown_results:
                continue
            record = journal.records.get(entry.record_id) or {}
            changed_keys = updates.keys() & record.keys()
            newly_listed_keys = listed_inputs.keys() - record.keys()
            if not changed_keys and not newly_listed_keys:
                continue
            record = record | {key: updates[key].after for key in changed_keys}
            # An input that is gone is dropped, unless the run depended on the very absence of that file.
            record = {key: digest for key, digest in record.items() if digest != MISSING or key.kind == "absence"}
            record_id = journal.records.put(listed_inputs | replay_inputs | record)
            journal.add(JournalEntry(version.hash, revision, record_id, replaces=entry.identifier))

    def _revisions_by_version(self) -> dict[str, list[str]]:
        return {version.hash: version.all_revisions for version in self._lock.entries_of_type(PlanVersion)}

    @property
    def _lock(self) -> Lock:
        return self._workspace.lock
