"""Choose the revision of each command and each Python file in a plan.

A *revision* names one state of the inputs. A command's revisions are "1", "2" and so on. A Python file's revision is
the file's hash, followed by "+1", "+2" and so on if only its other inputs have changed. Stored results belong to a
revision, so a new revision means that the runs are made again.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from hypotest.plan.schema import Plan
from hypotest.registration.changes import diff_plans
from hypotest.registration.entries import PlanVersion
from hypotest.registration.inputs import MISSING, InputKey
from hypotest.registration.lock import Lock
from hypotest.registration.user_code import CodeFile, find_function_files
from hypotest.registration.workspace import Workspace
from hypotest.runner.inputs.change_detection import ChangeDetector, ChangedInput, ChangedInputs
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.record_builder import build_declared_record
from hypotest.runner.inputs.run_recorder import hash_command, hash_plan_commands
from hypotest.runner.inputs.snapshot import ProjectSnapshot
from hypotest.runner.inputs.state import InputState, hash_text


class RevisionChooser:
    """Decides whether each command and Python file keeps its revision, returns to an earlier one, or gets a new one.

    Args:
        workspace: The study.
        plan: The study's plan, or a pilot's draft of it.
        state: The current state of the inputs.
        detector: Finds the inputs that have changed.
        snapshot: Tells which of the project's small files have been edited since the plan was locked.
        is_pilot: Whether the plan is a pilot's, which needs no amendment after a change.
        keep_runs: Whether finished runs are to be kept although their inputs have changed.

    The attributes below start empty, and are filled in as the revisions are chosen.

    Attributes:
        changes_by_revision: For each revision in the plan's latest locked version, the inputs that have changed since.
        moved_files_by_revision: The files that are gone, but whose content a function now reads under another path.
        inputs_known_before_running: The inputs of each revision that are known without a run.
    """

    def __init__(
        self,
        workspace: Workspace,
        plan: Plan,
        state: InputState,
        detector: ChangeDetector,
        snapshot: ProjectSnapshot,
        *,
        is_pilot: bool,
        keep_runs: bool,
    ) -> None:
        self._workspace = workspace
        self._plan = plan
        self._state = state
        self._detector = detector
        self._snapshot = snapshot
        self._is_pilot = is_pilot
        self._keep_runs = keep_runs
        self.changes_by_revision: dict[str, ChangedInputs] = {}
        self.moved_files_by_revision: dict[str, ChangedInputs] = {}
        self.inputs_known_before_running: dict[str, InputRecord] = defaultdict(dict)

    def changes_and_moves(self, revision: str) -> ChangedInputs:
        """Return a revision's changed inputs together with its moved files."""
        return self.changes_by_revision.get(revision, {}) | self.moved_files_by_revision.get(revision, {})

    # Commands

    @cached_property
    def command_revisions(self) -> dict[str, str]:
        """The revision of each model that has a command. Models with the same command share a revision."""
        digest_by_model = hash_plan_commands(self._plan)
        revision_by_digest: dict[str, str] = {}
        for digest in dict.fromkeys(digest_by_model.values()):
            revision_by_digest[digest] = self._choose_command_revision(digest, revision_by_digest.values())
        return {model: revision_by_digest[digest] for model, digest in digest_by_model.items()}

    def _choose_command_revision(self, digest: str, revisions_of_other_commands: Iterable[str]) -> str:
        """Return the revision for the command with this hash. A new one differs from those of all other commands."""
        versions = self._lock.entries_of_type(PlanVersion)
        earlier_revisions = []
        locked_revision = None
        for version in reversed(versions):
            for model, (command, _output_path, _seeds) in version.plan.all_commands.items():
                if model in version.command_revisions and hash_command(command) == digest:
                    earlier_revisions.append(version.command_revisions[model])
                    if locked_revision is None and version is self._lock.latest_version:
                        locked_revision = version.command_revisions[model]
        used_revisions = list(revisions_of_other_commands)
        for version in versions:
            used_revisions += version.command_revisions.values()
        new_revision = str(max(map(int, used_revisions), default=0) + 1)
        return self._choose_revision(locked_revision, list(dict.fromkeys(earlier_revisions)), new_revision)

    # Python files

    @cached_property
    def python_file_paths(self) -> dict[str, Path]:
        """The location of each Python file that the plan names, by its path as written in the plan."""
        return find_function_files(self._plan, self._workspace.path.parent)

    @cached_property
    def code_files(self) -> tuple[CodeFile, ...]:
        """The plan's Python files, each with the hash that goes into the store's keys.

        A file keeps its locked hash if none of its inputs has changed, and also after an edit under --keep-runs.
        Otherwise it takes the hash of an earlier version with the same content, or else the hash of its content now.
        """
        code_files: list[CodeFile] = []
        for path_in_plan, path in self.python_file_paths.items():
            earlier_files = self._find_earlier_files(path_in_plan)
            locked_file = self._find_locked_file(path_in_plan)
            reused_file: CodeFile | None  # The file's entry in the lock whose hash is kept, if any.
            if locked_file and (self._keep_runs or not self._detector.find_changes(locked_file.revision_label)):
                reused_file = locked_file
            else:
                reused_file = next((file for file in earlier_files if self._has_same_content(file, path)), None)
            if reused_file:
                digest = reused_file.digest
            else:
                digest = str(self._state.hash_cache.digest(str(path.resolve())))
                # Identical files in two folders may import different modules, so their hashes must differ.
                if digest in (file.digest for file in code_files):
                    digest = hash_text(digest + path_in_plan)
            code_files.append(CodeFile(path=path_in_plan, digest=digest))
        return tuple(code_files)

    def choose_file_revision(self, file: CodeFile, dry_run_inputs: InputRecord, all_functions_tried: bool) -> CodeFile:
        """Return one of `code_files` with its revision set.

        Args:
            file: The Python file.
            dry_run_inputs: The inputs that its functions used when hypotest tried them out, to check the plan.
            all_functions_tried: Whether the dry run covered all functions. It cannot if the data is missing.
        """
        earlier_files = self._find_earlier_files(file.path)
        earlier_revisions = [earlier.revision_label for earlier in earlier_files if earlier.digest == file.digest]
        new_revision = self._unused_file_revision(file.digest)
        locked_file = self._find_locked_file(file.path)
        path = self.python_file_paths[file.path]
        declared = DeclaredInputs.from_function(file.path, path, self._plan)
        record = build_declared_record(declared, self._state) | dry_run_inputs

        def adjust_changes(revision: str, changed: ChangedInputs) -> ChangedInputs:
            """Return `changed` without the files that have only moved, and with the files that are newly read."""
            # A file has moved if its locked hash is among `current_digests`. Locks before format 3 hold a single hash
            # for a Python file and its imports (an input of the kind "imports"), so that hash is included too.
            current_digests = {*record.values(), self._state.digest(InputKey("imports", str(path.resolve())))}
            moved = {key: change for key, change in changed.items() if self._is_move(change, current_digests)}
            self.moved_files_by_revision[revision] = moved
            remaining = {key: change for key, change in changed.items() if key not in moved}
            # After a move, the search for newly read files is skipped. It would find the moved file at its new path.
            if moved or not all_functions_tried:
                return remaining
            return remaining | self._find_newly_read_files(revision, dry_run_inputs)

        locked_revision = locked_file.revision_label if locked_file else None
        revision = self._choose_revision(locked_revision, earlier_revisions, new_revision, adjust_changes)
        # `_choose_revision` keeps the locked revision after an edit that affects no result. If that edit was to the
        # file itself, the revision must change all the same, because a revision starts with the file's hash.
        if not revision.startswith(file.digest):
            revision = new_revision
        self.inputs_known_before_running[revision] |= record
        return dataclasses.replace(file, revision_suffix=revision.removeprefix(file.digest))

    def _unused_file_revision(self, digest: str) -> str:
        """Return the first of "HASH", "HASH+1", "HASH+2" and so on that no version in the lock has used."""
        versions = self._lock.entries_of_type(PlanVersion)
        used_revisions = {file.revision_label for version in versions for file in version.code_files}
        revisions = itertools.chain([digest], (f"{digest}+{number}" for number in itertools.count(1)))
        return next(revision for revision in revisions if revision not in used_revisions)

    def _is_move(self, change: ChangedInput, current_digests: Iterable[str | None]) -> bool:
        """Return whether a file is gone, but one of the current inputs has the content that it had."""
        if change.after != MISSING:
            return False
        return any(self._detector.digests_match(change.before, digest) for digest in current_digests)

    def _find_earlier_files(self, path_in_plan: str) -> list[CodeFile]:
        """Return this Python file's entries in earlier versions, the latest first, including under a former path."""
        current_paths = self.python_file_paths

        def was_renamed_to_this_file(file: CodeFile) -> bool:
            return file.path not in current_paths and self._has_same_content(file, current_paths[path_in_plan])

        files = (file for version in reversed(self._lock.entries_of_type(PlanVersion)) for file in version.code_files)
        return [file for file in dict.fromkeys(files) if file.path == path_in_plan or was_renamed_to_this_file(file)]

    def _find_locked_file(self, path_in_plan: str) -> CodeFile | None:
        locked_version = self._lock.latest_version
        locked_files = locked_version.code_files if locked_version else ()
        return next((file for file in self._find_earlier_files(path_in_plan) if file in locked_files), None)

    def _has_same_content(self, file: CodeFile, path: Path) -> bool:
        """Return whether the Python file at `path` has the content that the lock recorded for `file`."""
        for key, locked_input in self._lock.inputs_of([file.revision_label]).items():
            has_same_name = key.kind == "file" and Path(key.name).name == Path(file.path).name
            # Older locks record the file itself as an input of the kind "imports".
            if has_same_name or key.kind == "imports":
                current_digest = self._state.digest(InputKey(key.kind, str(path.resolve())))
                if self._detector.digests_match(locked_input.digest, current_digest):
                    return True
        return False

    def _find_newly_read_files(self, revision: str, dry_run_inputs: InputRecord) -> ChangedInputs:
        """Return the project's files that a function reads now, but did not read when the same plan was locked."""
        locked_version = self._lock.latest_version
        if locked_version is None:
            return {}
        # The lock's list of inputs is incomplete in two cases. Format 1 did not record what functions read. And if the
        # data was missing when the plan was locked, not all functions could be tried out.
        records_reads = locked_version.format_features.records_function_reads
        has_incomplete_inputs = not records_reads or locked_version.locked_without_data
        if has_incomplete_inputs or diff_plans(locked_version.plan, self._plan):
            return {}
        known_names = {key.name for key in self._detector.known_keys(revision)}
        newly_read = {}
        for key, digest in dry_run_inputs.items():
            is_file = key.kind in ("file", "dotenv")  # The second kind is a .env file.
            if not is_file or key.name in known_names:
                continue
            # Older locks have no snapshot, so any new configuration file is a change.
            if locked_version.snapshot is None:
                is_changed = self._is_config_file(key)
            else:
                is_changed = self._snapshot.is_edited_since_lock(key, digest)
            if is_changed:
                newly_read[key] = ChangedInput(before=MISSING, after=digest, affects_results=self._lock.has_results)
        return newly_read

    def _is_config_file(self, key: InputKey) -> bool:
        """Return whether the input is one of the project's small files, and is not source code."""
        return not key.is_source_code and self._is_in_snapshot(key)

    def _is_in_snapshot(self, key: InputKey) -> bool:
        small_file_paths = self._snapshot.fingerprints.keys()
        return self._state.path_of(key) in small_file_paths

    # The rule for both commands and Python files

    def _choose_revision(
        self,
        locked_revision: str | None,
        earlier_revisions: list[str],
        new_revision: str,
        adjust_changes: Callable[[str, ChangedInputs], ChangedInputs] = lambda revision, changed: changed,
    ) -> str:
        """Return the revision that fits the current inputs: the locked one, an earlier one, or a new one.

        Args:
            locked_revision: The revision in the latest locked version, if there is one.
            earlier_revisions: The revisions in all earlier versions and drafts, the latest first.
            new_revision: An unused name, for the case that no existing revision fits.
            adjust_changes: A function that corrects the changes which were found for a revision.
        """
        latest_revision = locked_revision or next(iter(earlier_revisions), None)
        if latest_revision is None:
            return new_revision
        changed = adjust_changes(latest_revision, self._detector.find_changes(latest_revision))
        if locked_revision:
            self.changes_by_revision[locked_revision] = changed
        if not changed or (locked_revision and self._keep_runs):
            return latest_revision

        for revision in earlier_revisions:
            if revision != latest_revision and self._changes_restore_revision(changed, revision):
                return revision

        # If no result depends on the changed inputs, there is nothing to run again.
        affects_results = any(change.affects_results for change in changed.values())
        if locked_revision and not self._is_pilot and not affects_results:
            return locked_revision
        self.inputs_known_before_running[new_revision] |= {
            key: change.after for key, change in changed.items() if change.after != MISSING
        }
        return new_revision

    def _changes_restore_revision(self, changed: ChangedInputs, revision: str) -> bool:
        """Return whether the changes bring back the inputs of an earlier revision, whose runs are then valid again."""
        inputs_of_runs_with_results = self._detector.known_keys(revision, only_with_results=True)
        if not inputs_of_runs_with_results:
            return False
        # If a changed input still exists and is not among the recorded inputs of the earlier runs, there is no hash to
        # compare it with. Those runs are then not known to be valid.
        if any(key not in inputs_of_runs_with_results and change.after != MISSING for key, change in changed.items()):
            return False
        # `strict` also compares the inputs that the plan excludes, and the files that runs have rewritten.
        return not self._detector.find_changes(revision, strict=True)

    @property
    def _lock(self) -> Lock:
        return self._workspace.lock
