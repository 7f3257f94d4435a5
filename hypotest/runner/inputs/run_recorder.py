"""Record the inputs of runs in the journal, and decide which stored runs are still valid.

The main process and each worker have their own `RunRecorder`. A stored run is identified by its journal entry, which
names the run's revision and its input record. An input of the kind "output" is a file that another run wrote.

When a run is carried over to a new revision, or an amendment updates its hashes, the journal gets a new entry that
*replaces* the run's earlier one.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hypotest.plan.schema import Plan
from hypotest.registration.credentials import mask_credentials
from hypotest.registration.inputs import InputKey
from hypotest.runner.inputs.declarations import DeclaredInputs
from hypotest.runner.inputs.events import read_event_log
from hypotest.runner.inputs.journal import InputRecord, Journal, JournalEntry
from hypotest.runner.inputs.project import Project
from hypotest.runner.inputs.record_builder import RunContext, analyze_events, find_staleness_cause, find_writer_inputs
from hypotest.runner.inputs.state import Fingerprint, InputState, hash_text
from hypotest.spec.commands import CommandOptions
from hypotest.spec.errors import RunError
from hypotest.spec.formatting import format_list


@dataclass(frozen=True, kw_only=True)
class RecorderSetup:
    """The picklable settings from which a worker builds its own `RunRecorder`."""

    plan_path: Path
    output_folders: tuple[Path, ...]
    """The folders that the study itself writes to."""
    store_folder: Path
    revisions_by_version: dict[str, list[str]]
    """The hashes of the lock's versions and drafts, in order, each with its revisions."""
    revisions: tuple[str, ...] = ()
    """The revisions that are being run."""
    command_digests: frozenset[str] = frozenset()
    """The hashes of the plan's commands."""
    variable_overrides: Mapping[str, str | None]
    """Overrides of the worker's environment variables for a run. None removes a variable."""
    fingerprints_at_start: dict[str, Fingerprint]
    """The fingerprint (file signature and hash) of each code and configuration file when the study started.

    If such a file is edited after a run has read it, its fingerprint still gives the hash of what the run read.
    """


class UnfinishedRun(NamedTuple):
    """A command that was killed or is still running, with the inputs that it has used so far."""

    version_hash: str
    revision: str
    record: InputRecord


class RunRecorder:
    """One process's access to the journal, and to the current state of the inputs."""

    def __init__(self, setup: RecorderSetup, state: InputState | None = None) -> None:
        self.setup = setup
        environment = {
            name: value for name, value in {**os.environ, **setup.variable_overrides}.items() if value is not None
        }
        self.current_inputs = state or InputState(
            Project(setup.plan_path, setup.output_folders), environment, setup.fingerprints_at_start
        )
        """Gives the hash that each input has now on this machine."""
        self.journal = Journal(setup.store_folder, list(setup.revisions_by_version))

    def make_context(self, declared: DeclaredInputs, start_time_ns: int) -> RunContext:
        """Return what is needed, besides the observed events, to build the input record of one run."""
        setup = self.setup
        return RunContext(
            declared=declared,
            start_time_ns=start_time_ns,
            command_digests=setup.command_digests,
            small_files=setup.fingerprints_at_start,  # Its keys are the paths of the code and configuration files.
        )

    def is_valid_for_revision(self, entry_id: str, revision: str) -> bool:
        """Return whether a stored run, identified by its journal entry, can be used for this revision.

        It can if it was made under that revision or carried over to it, or if none of its inputs has changed.
        """
        entry = self.journal.get(entry_id)
        if entry is None:
            return False
        entry = self.journal.latest_replacement(entry)
        if self._belongs_to(entry, revision):
            return True
        record = self.journal.records.get(entry.record_id)
        # A file that one of the runs wrote also counts as a changed input if it has been rewritten or deleted since.
        return record is not None and not self.current_inputs.find_differences(record, count_rewritten_outputs=True)

    def carry_over(self, entry_id: str, version_hash: str, revision: str) -> None:
        """Add a still valid run from another revision to this revision, so that its inputs keep being checked."""
        entry = self.journal.get(entry_id)
        if entry is None:
            return
        entry = self.journal.latest_replacement(entry)
        if not self._belongs_to(entry, revision):
            self.journal.add(JournalEntry(version_hash, revision, entry.record_id, replaces=entry.identifier))

    def get_record(self, entry_id: str, *, original: bool = False) -> InputRecord:
        """Return a run's inputs as updated by amendments or, if `original`, as they were when the run was made."""
        entry = self.journal.get(entry_id)
        if entry is None:
            return {}
        if not original:
            entry = self.journal.latest_replacement(entry)
        return self.journal.records.get(entry.record_id) or {}

    def add_run(
        self, version_hash: str, revision: str, record: InputRecord, *, may_have_shown_results: bool = True
    ) -> str:
        """Add a run to the journal, and return the identifier of its entry.

        `may_have_shown_results` is false if the run ended before it produced anything that the author could have seen.
        """
        return self.journal.add(
            JournalEntry(version_hash, revision, self.journal.records.put(record), may_have_shown_results)
        )

    def records_with_results(self, revisions: Iterable[str]) -> list[InputRecord]:
        """Return the distinct records of these revisions' runs that gave results."""
        entries = (entry for revision in revisions for entry in self.journal.current_entries(revision))
        record_ids = dict.fromkeys(entry.record_id for entry in entries if entry.may_have_shown_results)
        return [record for record in map(self.journal.records.get, record_ids) if record]

    def find_inputs_differing_between_runs(self, record: InputRecord) -> list[InputKey]:
        """Return the inputs of a new run for which other runs of the study recorded a different hash."""
        self.journal.refresh()
        differing: dict[InputKey, None] = {}
        for other in self.records_with_results(self.setup.revisions):
            differing |= {key: None for key in record.keys() & other.keys() if record[key] != other[key]}
        return [key for key in differing if key.kind != "output" and not self.current_inputs.is_written_by_a_run(key)]

    def require_unchanged(self, record: InputRecord) -> None:
        """Raise a `RunError` if any input's current hash differs from its hash in the record."""
        differences = self.current_inputs.find_differences(record)
        if differences:
            raise changed_during_run_error(difference.key for difference in differences)

    def find_stale_files(self) -> dict[str, str]:
        """Return the stale files, each with a description of the input that changed.

        A file is stale if one run wrote it, another run read it, and the writer's inputs have changed since.
        """
        stale = {}
        cause_by_writer: dict[str, str | None] = {}
        history = self.current_inputs.output_history  # It knows which run wrote each file.
        output_keys = {key for record in self.journal.all_records() for key in record if key.kind == "output"}
        for key in output_keys:
            path = self.current_inputs.path_of(key)
            if not path or not os.path.isfile(path):
                continue
            writing_run = history.writer_of_content(path)
            # Skip a file that has been changed by hand since, or a file of the user's that a run read and rewrote.
            if not writing_run or history.is_edited_in_place(path):
                continue
            writer_id = writing_run.name
            if writer_id not in cause_by_writer:
                # `find_writer_inputs` takes the declared inputs and the start time from the writer, not from here.
                placeholder_context = self.make_context(DeclaredInputs(), start_time_ns=0)
                writer_inputs = find_writer_inputs(writing_run, placeholder_context, self.current_inputs)
                cause_by_writer[writer_id] = find_staleness_cause(
                    writing_run, writer_inputs, self.setup.command_digests, self.current_inputs
                )
            cause = cause_by_writer[writer_id]
            if cause:
                stale[path] = cause
        return dict(sorted(stale.items()))

    def begin_event_log(self, name: str, version_hash: str, revision: str) -> Path:
        """Create the log in which a command's events, such as opening a file, are recorded.

        If the run is killed, the log remains and shows what it had read.
        """
        log = self._event_log_folder / f"{name}.events"
        self._event_log_folder.mkdir(parents=True, exist_ok=True)
        log.with_suffix(".json").write_text(json.dumps([version_hash, revision]))
        log.touch()
        return log

    def end_event_log(self, log: Path) -> None:
        log.with_suffix(".json").unlink(missing_ok=True)
        log.unlink(missing_ok=True)

    def unfinished_runs(self) -> Iterator[UnfinishedRun]:
        """Yield each command that was killed or is still running."""
        for metadata_file in sorted(self._event_log_folder.glob("*.json")):
            with suppress(OSError, ValueError):
                version_hash, revision = json.loads(metadata_file.read_bytes())
                context = self.make_context(DeclaredInputs(), metadata_file.stat().st_ctime_ns)
                if version_hash in self.journal.version_hashes:
                    log = read_event_log(metadata_file.with_suffix(".events"))
                    yield UnfinishedRun(
                        version_hash, revision, analyze_events(log, context, self.current_inputs).record
                    )

    @property
    def _event_log_folder(self) -> Path:
        return self.setup.store_folder / "inputs" / "running"

    def _belongs_to(self, entry: JournalEntry, revision: str) -> bool:
        return entry.revision == revision and entry.version_hash in self.journal.version_hashes


def hash_command(command: CommandOptions) -> str:
    """Return a hash of a command line and its options. The time limit and any credentials do not affect it."""
    return hash_text(mask_credentials(f"{command.command}\n{json.dumps(command.options or {}, sort_keys=True)}"))


def hash_plan_commands(plan: Plan) -> dict[str, str]:
    """Return the hash of each model's command."""
    return {model: hash_command(command) for model, (command, _output_path, _seeds) in plan.all_commands.items()}


def changed_during_run_error(keys: Iterable[InputKey]) -> RunError:
    """Return the error for inputs that changed while the study was running."""
    return RunError(
        f"{format_list((key.label for key in keys), max_items=5)} changed while the study was running. "
        "Finished work is kept.\n"
        'Undo the change and run the study again, or record the change with "hypotest amend".',
        code="inputs_changed_during_run",
    )
