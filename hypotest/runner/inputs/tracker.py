"""Compare a study's inputs with those in its lock and journal, and prepare the lock's entries about inputs.

Each command and each Python file has a *revision*, which names one state of its inputs: "1", "2" and so on for
commands, and the file's hash with an optional "+1", "+2" and so on for Python files. Stored results belong to a
revision, so a new revision means that the runs are made again. A `CodeFile` holds a Python file's revision as
`full_revision`, and the suffix alone as `revision`.

A study uses the tracker in this order:

1. Before locking or running, `add_inputs_to_version` finds the changed inputs and chooses the revisions.
2. After runs, `collect_observed_inputs` returns the lock entry for the inputs that the runs turned out to have.
3. After an amendment, `carry_runs_over` updates the journal for the runs that are kept.

A file that no run has read yet is not a known input. To notice edits to such files, each version has a *snapshot*,
which holds a salted hash of every small file in the project.
"""

import dataclasses
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.schema import Plan
from hypotest.registration.changes import diff_plans
from hypotest.registration.entries import ObservedInputsEntry, PlanVersion
from hypotest.registration.inputs import DROPPED, MISSING, UNSET, InputChange, InputKey, LockedInput, salt_digest
from hypotest.registration.lock import Lock
from hypotest.registration.user_code import CodeFile, find_function_files
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.environment import build_search_path
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.journal import InputRecord, JournalEntry
from hypotest.runner.inputs.record_builder import UNKNOWN_DIGEST, build_declared_record
from hypotest.runner.inputs.run_recorder import RecorderSetup, RunRecorder, hash_command
from hypotest.runner.inputs.state import InputDifference, hash_text, is_dotenv
from hypotest.spec.errors import errors_under
from hypotest.spec.formatting import strip_sweep_label

# Beyond these numbers of data files, the lock has one hash for a whole folder. Source files are always listed.
MAX_LISTED_FILES = 300
MAX_LISTED_IN_FOLDER = 30
MAX_LISTED_CHANGES = 30
_MAX_FOLDER_GROUPS = 10
_ONLY_IN_JOURNAL = ("absence", "listing", "output")
"""The kinds of input that the lock leaves out: files that were not found, folder listings, and other runs' outputs."""

_RevisionsByInput = dict[tuple[InputKey, str, bool], list[str]]
"""Maps an input's (key, hash, has_results) to the revisions for which the lock should record it."""


class ChangedInput(NamedTuple):
    """The recorded hash and the current hash of an input that has changed."""

    before: str
    after: str
    has_results: bool
    """Whether the input was used by a run whose results the author could have seen."""


ChangedInputs = dict[InputKey, ChangedInput]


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
        self._command_digests = {model: hash_command(command) for model, (command, _, _) in plan.all_commands.items()}
        setup = RecorderSetup(
            plan=workspace.path.absolute(),
            output_folders=(workspace.trials_folder.absolute(), workspace.analysis_folder.absolute()),
            store=(workspace.trials_folder / "store").resolve(),
            versions=self._revisions_by_version(),
            commands=frozenset(self._command_digests.values()),
            variables={"PATH": build_search_path(), "PYTHONPATH": os.environ.get("PYTHONPATH")},
            small_files={},
        )
        self.recorder = RunRecorder(setup)
        self.state = self.recorder.state
        self.project = self.recorder.state.project
        self.changes: dict[str, ChangedInputs] = {}
        """The changed inputs of each revision of the locked version. `add_inputs_to_version` fills this in."""
        self._moved_files: dict[str, ChangedInputs] = {}
        """For each revision, the files that are gone but whose content a function has read under another path."""
        self._already_collected: set[tuple[str, frozenset[JournalEntry]]] = set()
        """The revisions and journal entries that `collect_observed_inputs` has already processed."""
        self._declared_records: dict[str, InputRecord] = defaultdict(dict)
        """For each revision, the inputs that are known without a run."""

    # Choosing revisions

    @cached_property
    def files(self) -> dict[str, Path]:
        """The location of each Python file that the plan names, by its path as written in the plan."""
        return find_function_files(self._plan, self._workspace.path.parent)

    @cached_property
    def code_files(self) -> tuple[CodeFile, ...]:
        """The plan's Python files, each with the hash that goes into the store's keys.

        A file keeps its locked hash as long as its revision continues, even after an edit under --keep-runs. Otherwise
        it takes the hash of an earlier version with the same content, or else the hash of its current content.
        """
        code_files: list[CodeFile] = []
        for plan_path, path in self.files.items():
            earlier_files = self._find_earlier_files(plan_path)
            locked = self._find_locked_file(plan_path)
            previous: CodeFile | None
            if locked and (self._keep_runs or not self.find_changes(locked.full_revision)):
                previous = locked
            else:
                previous = next((file for file in earlier_files if self._has_content(file, path)), None)
            if previous:
                digest = previous.digest
            else:
                digest = str(self.state.fingerprints.digest(str(path.resolve())))
                # Identical files in two folders may import different modules, so their hashes must differ.
                if digest in (file.digest for file in code_files):
                    digest = hash_text(digest + plan_path)
            code_files.append(CodeFile(path=plan_path, digest=digest))
        return tuple(code_files)

    def known_input_files(self, version: PlanVersion) -> tuple[str, ...]:
        """Return the names of the files known so far to be inputs of a version from `add_inputs_to_version`."""
        inputs = (*self._lock.inputs_of(version.all_revisions).values(), *version.inputs)
        # The kind "files" stands for many files under one folder. DROPPED marks what has ceased to be an input.
        files = (item for item in inputs if item.kind in ("file", "dotenv", "files") and item.digest != DROPPED)
        return tuple(sorted({item.name for item in files}))

    def declared_inputs(self, model: str, seed: int) -> DeclaredInputs:
        """Return the inputs that the plan declares for one run of a model's command."""
        with errors_under("models", strip_sweep_label(model), "command"):
            command, _, _ = self._plan.all_commands[model]
            return DeclaredInputs.from_command(command, seed, self._plan, self.project.folder)

    @cached_property
    def command_revisions(self) -> dict[str, str]:
        """The revision of each model that has a command. Models with the same command share a revision."""
        by_command: dict[str, str] = {}
        for digest in dict.fromkeys(self._command_digests.values()):
            by_command[digest] = self._choose_command_revision(digest, taken=by_command.values())
        return {model: by_command[digest] for model, digest in self._command_digests.items()}

    def add_inputs_to_version(
        self, version: PlanVersion, dry_run_inputs: Mapping[str, InputRecord], *, all_functions_tried: bool = True
    ) -> PlanVersion:
        """Return the version with its revisions and inputs, as the lock would hold it if the plan were locked now.

        This also fills in `changes`.

        Args:
            version: The version without revisions and inputs.
            dry_run_inputs: For each Python file, the inputs that its functions used in a dry run.
            all_functions_tried: Whether the dry run covered all functions. It cannot if the data is missing.

        Returns:
            A copy of `version`.
        """
        if not (self._command_digests or self.files):
            return version
        revisions = self.command_revisions
        for model, revision in revisions.items():
            _, _, seeds = self._plan.all_commands[model]
            for declared in dict.fromkeys(self.declared_inputs(model, seed) for seed in seeds):
                self._declared_records[revision] |= build_declared_record(declared, self.state)
        code = tuple(
            self._choose_file_revision(file, dry_run_inputs[file.path], all_functions_tried) for file in self.code_files
        )
        version = dataclasses.replace(
            version,
            code=code,
            revisions=revisions,
            inputs=self._new_inputs(),
            input_changes=self.summarize_changes(self.all_changes)
            if self._lock.versions and not self._is_pilot
            else (),
            snapshot=self.take_snapshot(),
        )
        self.recorder.setup = dataclasses.replace(
            self.recorder.setup, revisions=tuple(version.all_revisions), small_files=self._small_files
        )
        self.state.fingerprints.save()
        return version

    @property
    def all_changes(self) -> ChangedInputs:
        """The changed inputs of all revisions. An input counts as having results if it does in any revision."""
        merged: ChangedInputs = {}
        for changed in self.changes.values():
            merged |= {key: change for key, change in changed.items() if change.has_results or key not in merged}
        return merged

    def _choose_command_revision(self, digest: str, taken: Iterable[str]) -> str:
        """Return the revision for the command with this hash. `taken` holds the revisions of other commands."""
        versions = self._lock.entries_of_type(PlanVersion)
        earlier_uses = []
        for version in reversed(versions):
            for model, (command, _, _) in version.plan.all_commands.items():
                if model in version.revisions and hash_command(command) == digest:
                    earlier_uses.append((version, model))
        candidates = list(dict.fromkeys(version.revisions[model] for version, model in earlier_uses))
        locked_revisions = [
            version.revisions[model] for version, model in earlier_uses if version is self._locked_version
        ]
        used = [*taken, *(revision for version in versions for revision in version.revisions.values())]
        new_revision = str(max(map(int, used), default=0) + 1)
        return self._choose_revision(next(iter(locked_revisions), None), candidates, new_revision)

    def _choose_file_revision(self, file: CodeFile, dry_run_inputs: InputRecord, all_functions_tried: bool) -> CodeFile:
        """Return the Python file with its revision set, given the inputs that it used in a dry run."""
        earlier_files = self._find_earlier_files(file.path)
        candidates = [other.full_revision for other in earlier_files if other.digest == file.digest]
        used = {other.full_revision for version in self._lock.entries_of_type(PlanVersion) for other in version.code}
        numbered = (file.digest + (f"+{number}" if number else "") for number in itertools.count())
        new_revision = next(revision for revision in numbered if revision not in used)
        locked = self._find_locked_file(file.path)
        path = self.files[file.path]
        record = (
            build_declared_record(DeclaredInputs.from_function(file.path, path, self._plan), self.state)
            | dry_run_inputs
        )

        def adjust_changes(revision: str, changed: ChangedInputs) -> ChangedInputs:
            """Remove the files that have only moved, and add the files that are newly read."""
            # Older locks hash a Python file together with its imports, as an input of the kind "imports".
            current_digests = {*record.values(), self.state.digest(InputKey("imports", str(path.resolve())))}
            moved = {
                key: change
                for key, change in changed.items()
                if change.after == MISSING
                and any(self._digests_match(change.before, digest) for digest in current_digests)
            }
            self._moved_files[revision] = moved
            remaining = {key: change for key, change in changed.items() if key not in moved}
            if moved or not all_functions_tried:
                return remaining
            return remaining | self._find_newly_read_files(revision, dry_run_inputs)

        locked_revision = locked.full_revision if locked else None
        revision = self._choose_revision(locked_revision, candidates, new_revision, adjust_changes)
        if not revision.startswith(file.digest):  # The file itself was edited, and no run with results had read it.
            revision = new_revision
        self._declared_records[revision] |= record
        return dataclasses.replace(file, revision=revision.removeprefix(file.digest))

    def _choose_revision(
        self,
        locked_revision: str | None,
        candidates: list[str],
        new_revision: str,
        adjust_changes: Callable[[str, ChangedInputs], ChangedInputs] = lambda revision, changed: changed,
    ) -> str:
        """Return the revision that fits the current inputs: the locked one, an earlier one, or a new one.

        Args:
            locked_revision: The revision in the latest locked version, if there is one.
            candidates: The revisions in all earlier versions and drafts, the latest first.
            new_revision: An unused name, for the case that no existing revision fits.
            adjust_changes: A function that corrects the changes which were found for a revision.
        """
        latest = locked_revision or next(iter(candidates), None)
        if latest is None:
            return new_revision
        changed = adjust_changes(latest, self.find_changes(latest))
        if locked_revision:
            self.changes[locked_revision] = changed
        if not changed or (locked_revision and self._keep_runs):
            return latest

        # The change may undo an earlier change, in which case the runs of an earlier revision are valid again.
        for candidate in candidates:
            if candidate == latest:
                continue
            known_keys = {key for record in self._known_records(candidate, only_with_results=True) for key in record}
            covers_changes = all(key in known_keys or change.after == MISSING for key, change in changed.items())
            if known_keys and covers_changes and not self.find_changes(candidate, strict=True):
                return candidate

        # If no result depends on the changed inputs, there is nothing to run again.
        if locked_revision and not self._is_pilot and not any(change.has_results for change in changed.values()):
            return locked_revision
        self._declared_records[new_revision] |= {
            key: change.after for key, change in changed.items() if change.after != MISSING
        }
        return new_revision

    def _find_earlier_files(self, plan_path: str) -> list[CodeFile]:
        """Return this Python file's entries in earlier versions, the latest first, including under a former path."""
        files = (file for version in reversed(self._lock.entries_of_type(PlanVersion)) for file in version.code)
        return [
            file
            for file in dict.fromkeys(files)
            if file.path == plan_path
            or (file.path not in self.files and self._has_content(file, self.files[plan_path]))
        ]

    def _find_locked_file(self, plan_path: str) -> CodeFile | None:
        locked_files = self._locked_version.code if self._locked_version else ()
        return next((file for file in self._find_earlier_files(plan_path) if file in locked_files), None)

    def _has_content(self, file: CodeFile, path: Path) -> bool:
        """Return whether the Python file at `path` has the content that the lock recorded for `file`."""
        for key, item in self._lock.inputs_of([file.full_revision]).items():
            is_main_file = key.kind == "imports" or (key.kind == "file" and Path(key.name).name == Path(file.path).name)
            if is_main_file:
                current = self.state.digest(InputKey(key.kind, str(path.resolve())))
                if self._digests_match(item.digest, current):
                    return True
        return False

    def _find_newly_read_files(self, revision: str, dry_run_inputs: InputRecord) -> ChangedInputs:
        """Return the project's files that a function reads now, but did not read when the same plan was locked."""
        locked = self._locked_version
        # An `unchecked` version was locked without its data, so its functions may not all have been tried.
        # Format 1 did not record what functions read.
        if not locked or locked.format == 1 or locked.unchecked or diff_plans(locked.plan, self._plan):
            return {}
        known_names = {key.name for record in self._known_records(revision) for key in record}
        newly_read = {}
        for key, digest in dry_run_inputs.items():
            if key.kind not in ("file", "dotenv") or key.name in known_names:
                continue
            if locked.snapshot is None:  # Older locks have no snapshot, so any new configuration file is a change.
                is_changed = self._is_config_file(key)
            else:
                is_changed = self._is_edited_since_lock(key, digest)
            if is_changed:
                newly_read[key] = ChangedInput(MISSING, digest, self._lock.has_results)
        return newly_read

    def _is_config_file(self, key: InputKey) -> bool:
        return not key.is_source and self.state.path_of(key) in self._small_files

    # Finding changes

    def find_changes(self, revision: str, *, strict: bool = False, with_packages: bool = True) -> ChangedInputs:
        """Return the inputs of a revision that differ from what its runs used, or from what was locked.

        Args:
            revision: The revision.
            strict: Whether to include the inputs that the plan excludes, and the files that runs have rewritten.
            with_packages: Whether to compare the versions of packages.
        """
        keys_with_results = {key for record in self._known_records(revision, only_with_results=True) for key in record}
        changed: ChangedInputs = {}
        for record in self._known_records(revision):
            compared = ((key, digest) for key, digest in record.items() if with_packages or key.kind != "package")
            mismatched = {
                key: digest for key, digest in compared if not self._digests_match(digest, self.state.digest(key))
            }
            for key, before, after in self.state.find_differences(mismatched, strict=strict):
                if strict or not self._is_excluded(revision, key):
                    changed.setdefault(key, ChangedInput(before, after, key in keys_with_results))
        return changed

    def find_changes_affecting_results(self, version: PlanVersion, *, with_packages: bool = True) -> ChangedInputs:
        """Return the changed inputs on which the results of a locked version depend."""
        per_revision = (self.find_changes(revision, with_packages=with_packages) for revision in version.all_revisions)
        return {key: change for changed in per_revision for key, change in changed.items() if change.has_results}

    def has_different_variables(self, other: Lock, revision: str) -> bool:
        """Return whether a revision in another lock ran with other values of environment variables than now.

        Files that are found through a variable are compared too.
        """
        for key, item in other.inputs_of([revision]).items():
            current = self.state.digest(key) if key.kind == "variable" or key.name.startswith("${") else None
            if current is not None and item.digest not in (current, salt_digest(current, other.salt)):
                return True
        return False

    def _known_records(self, revision: str, *, only_with_results: bool = False) -> Iterator[InputRecord]:
        """Yield a revision's inputs according to the lock, then its journal records, then its unfinished runs."""
        locked = self._lock.inputs_of([revision]).values()
        yield {item.key: item.digest for item in locked if item.has_results or not only_with_results}
        entries = (entry for entry in self._journal_entries(revision) if entry.has_results or not only_with_results)
        for identifier in dict.fromkeys(entry.record for entry in entries):
            yield self.recorder.journal.records.get(identifier) or {}
        yield from (record for other, record in self._unfinished_runs if other == revision)

    def _journal_entries(self, revision: str) -> list[JournalEntry]:
        """Return a revision's current journal entries. Those of failed runs count only until the next version."""
        latest_version = self.recorder.journal.versions[-1:]  # This list is empty if nothing is locked.
        return [
            entry
            for entry in self.recorder.journal.current_entries(revision)
            if entry.has_results or entry.version in latest_version
        ]

    @cached_property
    def _unfinished_runs(self) -> list[tuple[str, InputRecord]]:
        """The revision and inputs of each killed or running command, since the last amendment of inputs."""
        versions = self._lock.entries_of_type(PlanVersion)
        start = max((position for position, version in enumerate(versions) if version.input_changes), default=0)
        recent_hashes = {version.hash for version in versions[start:]}
        return [
            (revision, record)
            for version, revision, record in self.recorder.unfinished_runs()
            if version in recent_hashes
        ]

    def _is_excluded(self, revision: str, key: InputKey) -> bool:
        """Return whether the locked plan excludes an input.

        The current plan's exclusions are ignored, or adding one would hide a change that has already been made.
        """
        locked = self._locked_version
        return locked is not None and DeclaredInputs(listed=_listed_entries(locked, revision)).excludes(key.name)

    def _digests_match(self, recorded: str, current: str | None) -> bool:
        """Return whether a recorded hash, which is salted if it comes from the lock, equals a current hash."""
        return current is not None and (recorded == current or recorded == salt_digest(current, self._lock.salt))

    # The snapshot

    @cached_property
    def _small_files(self) -> dict[str, tuple[str, str]]:
        """The fingerprint of each small file in the project, by path."""
        fingerprints = {path: self.state.fingerprints.fingerprint(path) for path in self.project.small_files}
        return {path: fingerprint for path, fingerprint in fingerprints.items() if fingerprint}

    def take_snapshot(self) -> tuple[str, ...]:
        """Return a salted hash of each small file in the project. The hashes reveal neither names nor contents."""
        digests = []
        for path, (_, digest) in self._small_files.items():
            name = self.project.name_of(path)
            if is_dotenv(path):
                digest = str(self.state.digest(InputKey("dotenv", name)))
            digests.append(self._snapshot_digest(name, digest))
        return tuple(sorted(digests))

    def _snapshot_digest(self, name: str, digest: str) -> str:
        return salt_digest(f"{name}\0{digest}", self._lock.salt)[:12]

    def _is_edited_since_lock(self, key: InputKey, digest: str) -> bool:
        """Return whether a small file was edited or added after the locked snapshot, other than by a run."""
        snapshot = self._locked_version.snapshot if self._locked_version else None
        path = self.state.path_of(key)
        if snapshot is None or key.kind not in ("file", "dotenv") or path not in self._small_files:
            return False
        assert path
        is_in_snapshot = self._snapshot_digest(self.project.name_of(path), digest) in snapshot
        return not is_in_snapshot and not self.state.outputs.writers_of(path)

    # Entries for the lock

    def summarize_changes(self, changed: ChangedInputs) -> tuple[InputChange, ...]:
        """Return the changes as the lock stores them. Beyond `MAX_LISTED_CHANGES`, they are grouped by folder."""
        # Source files come first and data files last.
        keys = sorted(changed, key=lambda key: (not key.is_source, key.kind == "file", key))
        listed = {key: (changed[key].before, changed[key].after) for key in keys[:MAX_LISTED_CHANGES]}
        rest = keys[MAX_LISTED_CHANGES:]
        before = _group_by_folder({key: changed[key].before for key in rest})
        after = _group_by_folder({key: changed[key].after for key in rest})
        listed |= {key: (before[key], after[key]) for key in before}
        return tuple(
            InputChange(
                kind=key.kind,
                name=key.name,
                before=self._digest_for_lock(key, old),
                after=self._digest_for_lock(key, new),
            )
            for key, (old, new) in listed.items()
        )

    def collect_observed_inputs(self, version: PlanVersion) -> tuple[ObservedInputsEntry | None, ChangedInputs]:
        """Return what the runs of a version have revealed about their inputs since the lock last recorded that.

        Args:
            version: The version under which the runs were made.

        Returns:
            A pair. The first item is the entry to append to the lock, or None if there is nothing new. The second holds
            the newly observed files that were edited or added after the plan was locked.
        """
        self.refresh()
        revisions_by_input: _RevisionsByInput = defaultdict(list)
        edited: ChangedInputs = {}
        for revision in version.all_revisions:
            locked_inputs = self._lock.inputs_of([revision])
            for key in locked_inputs:
                if self.state.is_written_by_a_run(key):  # It has turned out to be an output.
                    has_results = False
                    revisions_by_input[key, DROPPED, has_results].append(revision)
            journal_state = revision, frozenset(self._journal_entries(revision))
            if journal_state in self._already_collected:
                continue
            self._already_collected.add(journal_state)
            for key, (digest, has_results) in self._merge_observed_inputs(revision).items():
                locked = locked_inputs.get(key)
                if locked is None:
                    if version.kind != "draft" and self._is_edited_since_lock(key, digest):
                        edited[key] = ChangedInput(UNKNOWN_DIGEST, digest, has_results)
                    revisions_by_input[key, digest, has_results].append(revision)
                    continue
                is_same = self._digests_match(locked.digest, digest)
                is_first_result = has_results and not locked.has_results and is_same
                is_changed_folder = key.kind == "files" and not is_same
                if is_first_result or is_changed_folder:
                    revisions_by_input[key, digest, has_results].append(revision)
        if not revisions_by_input:
            return None, edited
        return ObservedInputsEntry(version=version.hash, inputs=self._to_locked_inputs(revisions_by_input)), edited

    def _merge_observed_inputs(self, revision: str) -> dict[InputKey, tuple[str, bool]]:
        """Return the inputs of a revision's runs as the lock lists them, each with (hash, has_results)."""
        merged: InputRecord = {}
        keys_with_results: set[InputKey] = set()
        for entry in sorted(self._journal_entries(revision), key=lambda entry: (entry.has_results, entry.identifier)):
            record = self.recorder.journal.records.get(entry.record) or {}
            merged |= record
            if entry.has_results:
                keys_with_results |= record.keys()
        inputs = {
            key: digest
            for key, digest in merged.items()
            if digest != UNKNOWN_DIGEST and not self.state.is_written_by_a_run(key)
        }
        return {
            key: (digest, key in keys_with_results or key.kind == "files")
            for key, digest in _summarize_record(inputs).items()
        }

    def _new_inputs(self) -> tuple[LockedInput, ...]:
        """Return the inputs for a new version: declared inputs that the lock lacks, and updates of changed ones."""
        revisions_by_input: _RevisionsByInput = defaultdict(list)
        for revision, record in self._declared_records.items():
            locked = self._lock.inputs_of([revision])
            updates = self._changes_and_moves(revision)
            has_results = any(item.has_results for item in locked.values())
            for key, digest in _summarize_record(record).items():
                if key not in locked and not self.state.is_written_by_a_run(key):
                    revisions_by_input[key, digest, has_results].append(revision)
            for key in sorted(updates.keys() & locked.keys()):
                digest = DROPPED if updates[key].after == MISSING else updates[key].after
                revisions_by_input[key, digest, locked[key].has_results].append(revision)
        return self._to_locked_inputs(revisions_by_input)

    def _to_locked_inputs(self, revisions_by_input: _RevisionsByInput) -> tuple[LockedInput, ...]:
        return tuple(
            LockedInput(
                **key._asdict(),
                digest=self._digest_for_lock(key, digest),
                revisions=tuple(revisions),
                has_results=has_results,
            )
            for (key, digest, has_results), revisions in sorted(revisions_by_input.items())
        )

    def _digest_for_lock(self, key: InputKey, digest: str) -> str:
        """Salt a hash for the lock, unless it is a package version, a placeholder or already salted."""
        is_salted = len(digest) == len(salt_digest("x", ""))  # Salted hashes are half as long as plain ones.
        if key.kind == "package" or is_salted or digest in (UNKNOWN_DIGEST, UNSET):
            return digest
        return salt_digest(digest, self._lock.salt)

    # Updating after new lock entries

    def refresh(self) -> None:
        """Reload the lock's versions, the journal's entries, and the state of the inputs on disk."""
        versions = self._revisions_by_version()
        self.recorder.setup = dataclasses.replace(self.recorder.setup, versions=versions)
        self.recorder.journal.versions = list(versions)
        self.recorder.journal.refresh()
        self.state.refresh()

    def carry_runs_over(self, version: PlanVersion, replays: Mapping[str, InputRecord]) -> None:
        """Update the journal after an amendment, for the revisions that continue with changed or newly listed inputs.

        Args:
            version: The amendment, as the lock has it.
            replays: For each revision, the inputs of the runs that --keep-runs repeated as a check. The changed code
                may read further files.
        """
        self.refresh()
        journal = self.recorder.journal
        for revision in version.all_revisions:
            updates = self._changes_and_moves(revision)
            listed = build_declared_record(DeclaredInputs(listed=_listed_entries(version, revision)), self.state)
            for entry in journal.current_entries(revision):
                if not entry.has_results:
                    continue
                record = journal.records.get(entry.record) or {}
                changed_keys = updates.keys() & record.keys()
                newly_listed_keys = listed.keys() - record.keys()
                if changed_keys or newly_listed_keys:
                    record = record | {key: updates[key].after for key in changed_keys}
                    # An input that is gone is dropped, unless the run depended on the very absence of that file.
                    updated = {
                        key: digest for key, digest in record.items() if digest != MISSING or key.kind == "absence"
                    }
                    updated = listed | replays.get(revision, {}) | updated
                    record_id = journal.records.put(updated)
                    journal.add(
                        JournalEntry(version.hash, revision, record_id, has_results=True, replaces=entry.identifier)
                    )
            if revision in replays:
                self.recorder.add_run(version.hash, revision, replays[revision])
            # These changes must not make the files that earlier runs wrote count as stale.
            harmless = updates if self._keep_runs else self._moved_files.get(revision, {})
            self.state.outputs.accept_changes(
                [InputDifference(key, change.before, change.after) for key, change in harmless.items()],
                self._digests_match,
            )

    def _revisions_by_version(self) -> dict[str, list[str]]:
        return {version.hash: version.all_revisions for version in self._lock.entries_of_type(PlanVersion)}

    def _changes_and_moves(self, revision: str) -> ChangedInputs:
        return self.changes.get(revision, {}) | self._moved_files.get(revision, {})

    @property
    def _lock(self) -> Lock:
        return self._workspace.lock

    @property
    def _locked_version(self) -> PlanVersion | None:
        return next(reversed(self._lock.versions), None)


def _listed_entries(version: PlanVersion, revision: str) -> tuple[str, ...]:
    """Return the entries of the plan's `code` and `inputs` that apply to a revision."""
    entries = list(version.plan.inputs)
    commands = version.plan.all_commands
    for model, model_revision in version.revisions.items():
        if model_revision == revision:
            command, _, _ = commands[model]
            entries += [*command.code, *command.inputs]
    return tuple(entries)


def _summarize_record(record: InputRecord) -> InputRecord:
    """Return the part of a record that a lock lists, with a single hash for each folder of many data files."""
    record = {key: digest for key, digest in record.items() if key.kind not in _ONLY_IN_JOURNAL}
    data_files = [key for key in record if key.kind == "file" and not key.is_source]
    data_files.sort(key=lambda key: (len(key.name), key))
    files_per_folder = Counter(map(_folder_of, data_files))
    in_small_folders = (key for key in data_files if files_per_folder[_folder_of(key)] <= MAX_LISTED_IN_FOLDER)
    grouped = set(data_files) - set(itertools.islice(in_small_folders, MAX_LISTED_FILES))
    listed = {key: digest for key, digest in record.items() if key not in grouped}
    return listed | _group_by_folder({key: record[key] for key in grouped})


def _folder_of(key: InputKey) -> str:
    folder, _, _ = key.name.rpartition("/")
    return folder


def _group_by_folder(record: InputRecord) -> InputRecord:
    """Combine the hashes of files into one for each folder, merging the deepest folders until few are left."""
    folders = {key: _folder_of(key) for key in record}
    while len(set(folders.values())) > _MAX_FOLDER_GROUPS:
        depth = max(folder.count("/") for folder in folders.values())
        if not depth:
            break
        folders = {key: "/".join(folder.split("/")[:depth]) for key, folder in folders.items()}
    lines = defaultdict(list)
    for key in sorted(record):
        lines[folders[key]].append(f"{key.name}\0{record[key]}")
    return {InputKey("files", f"{folder or '.'}/"): hash_text("\n".join(lines[folder])) for folder in lines}
