"""Execute one attempt at a command, in this process or in a worker, and record the inputs that it used.

The command is started by a small supervisor script, which enforces the timeout and traces the command. The files that
it opens go into an event log, from which its inputs are worked out afterwards. The files that it writes also go into
the output history, which records for the whole project which run wrote which file.
"""

import dataclasses
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hypotest.registration.inputs import InputKey
from hypotest.registration.user_code import hash_file
from hypotest.runner import supervisor
from hypotest.runner.commands.attempts import INTERRUPTED, NO_RESULT, CommandAttempt, RunRecipe, RunStore
from hypotest.runner.commands.environment import assign_gpu, expand_argument
from hypotest.runner.executors.assignment import Assignment, Job
from hypotest.runner.inputs.events import file_signature, read_event_log
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.record_builder import (
    UNTRACEABLE_LAUNCHERS,
    RunObservation,
    analyze_events,
    build_declared_record,
    stale_files_error,
)
from hypotest.runner.inputs.run_recorder import RecorderSetup, RunRecorder, changed_during_run_error, hash_command
from hypotest.spec.commands import STANDARD_OUTPUT_PATH
from hypotest.spec.progress import ProgressReporter

MAX_LOG_BYTES = 10_000_000
"""The maximum size of a command's log."""
MAX_RESULT_LOG_BYTES = 1_000_000_000
"""The size limit of a log from which the results are read."""
TRACE_VARIABLE = "HYPOTEST_TRACE"
"""Setting this environment variable to 0 turns off the tracing of system calls.

A command that uses sudo needs that, because a traced program cannot gain privileges.
"""
_MAX_INPUTS_CHECKED_BEFORE_RUN = 2_000
"""How many of an earlier run's inputs are checked before a run starts. The rest are compared afterwards."""
_FAILURE_WITHOUT_INTERRUPTION = re.compile(
    r"exited with status (?!(?:130|137|143)$)\d+|could not be started.*|was ended by SIG(?:SEGV|ABRT|BUS|FPE|ILL)"
)
"""Matches the failures that were not caused by someone stopping the command.

A shell exits with status 130, 137 or 143 when its command was interrupted or killed.
"""


@dataclass(frozen=True, kw_only=True)
class CommandAssignment(Assignment):
    """The runs of a plan's commands, in the form that is sent to workers."""

    job_noun = "run"  # The word for a job in messages.
    can_resume = False  # A command that was stopped must start again from the beginning.
    recipes: dict[Job, RunRecipe]
    version_hash: str
    """The hash of the plan's version."""
    recorder_setup: RecorderSetup
    thread_variables: dict[str, str | None]
    """The thread counts that the user has set, such as OMP_NUM_THREADS. They override a worker's defaults."""
    device: str
    runs_one_at_a_time: bool
    """Whether only one command runs at any time, in which case it may use all GPUs."""

    @property
    def identity(self) -> object:
        """The values that distinguish this work from any other, so that a queued Slurm job can be found again."""
        return self.store_folder, self.version_hash, [recipe.key for recipe in self.recipes.values()]

    def run_jobs(self, worker_number: int, jobs: Iterable[Job], progress: ProgressReporter) -> Iterator[Job]:
        recorder = RunRecorder(self.recorder_setup)
        store = RunStore(self.store_folder)
        thread_counts = {name: value for name, value in self.thread_variables.items() if value}
        environment = recorder.current_inputs.environment | thread_counts
        environment = assign_gpu(environment, self.device, worker=None if self.runs_one_at_a_time else worker_number)
        for job in jobs:
            progress.begin(f"{job}: running its command")
            recipe = self.recipes[job]
            recorder.current_inputs.refresh()
            recorder.journal.refresh()
            if not store.find_finished(recipe, recorder):  # If Slurm requeued this job, it may be finished.
                expected = _expected_inputs(recipe, recorder)
                recorder.require_unchanged(expected)
                _run_attempt(recipe, store.begin_attempt(recipe, self.version_hash), environment, recorder, expected)
            progress.advance(1)
            yield job


def _expected_inputs(recipe: RunRecipe, recorder: RunRecorder) -> InputRecord:
    """Return the inputs that this run is known to have, with the hashes that they had when the study started."""
    # `recipe.declared` holds the inputs that are known from the plan alone: paths among the command's arguments,
    # environment variables, and the entries of the options `code` and `inputs`. Of those entries, only exclusions such
    # as "!log.txt" are kept here.
    declared = dataclasses.replace(recipe.declared, listed_entries=recipe.declared.exclusions)
    expected = build_declared_record(declared, recorder.current_inputs)
    # For a script or configuration file among the command's arguments, expect the hash from the start of the study.
    signature_and_hash_by_path = recorder.setup.fingerprints_at_start
    for path in signature_and_hash_by_path.keys() & set(recipe.declared.argument_paths):
        # A portable name stays valid if the project is moved. In the project, it is relative to the plan's folder.
        key = InputKey("file", recorder.current_inputs.project.portable_name(path))
        if key in expected:
            _, digest_at_start = signature_and_hash_by_path[path]
            expected[key] = digest_at_start
    # Add the inputs that finished runs of the same revision were observed to use.
    for record in recorder.records_with_results([recipe.revision]):
        earlier_inputs = ((key, digest) for key, digest in record.items() if not recipe.declared.excludes(key.name))
        expected.update(itertools.islice(earlier_inputs, _MAX_INPUTS_CHECKED_BEFORE_RUN))
    return expected


def _run_attempt(
    recipe: RunRecipe,
    attempt: CommandAttempt,
    environment: dict[str, str],
    recorder: RunRecorder,
    expected: InputRecord,
) -> None:
    """Run the command and record its outcome. Raise if its inputs changed meanwhile, or it read a stale file.

    A file is stale if an earlier run wrote it, and that run's inputs have changed since.
    """
    # A file's signature is its size and times. It shows later whether this run has written the file.
    signatures_before: dict[Path, str] = {}
    if recipe.external_output:  # The command writes its result outside the attempt's own folder.
        signatures_before = {path: file_signature(str(path)) for path in recipe.external_output.find_paths()}
    output_history = recorder.current_inputs.output_history
    attempt_id, version_hash = attempt.record.name, attempt.record.version
    event_log = recorder.begin_event_log(attempt_id, version_hash, recipe.revision)
    history_entry = output_history.begin(
        hash_command(recipe.command),
        expected,
        event_log=str(event_log.absolute()),
        exclusions=recipe.declared.exclusions,
    )
    # The start is read from the file system's clock, because it will be compared with the times of files.
    start_time = event_log.stat().st_ctime_ns
    # The context holds what is known about the run apart from its events, such as the inputs that the plan declares.
    run_context = dataclasses.replace(recorder.make_context(recipe.declared, start_time), history_entry=history_entry)
    failure = INTERRUPTED
    try:
        failure = _run_supervised(
            recipe, attempt, environment, event_log, output_history.written_files_log_path(history_entry)
        )
    finally:  # Record what the run has read and written, even after Ctrl-C.
        recorder.current_inputs.refresh()
        observed = analyze_events(read_event_log(event_log), run_context, recorder.current_inputs)
        observed.add_written_files_to_history(history_entry, output_history)
        changed_inputs = recorder.find_inputs_differing_between_runs(observed.record)
        if observed.stale_files or changed_inputs:
            attempt.save_failure("read an outdated file" if observed.stale_files else "ran while its inputs changed")
        else:
            _save_results(recipe, attempt, failure, observed, signatures_before, recorder)
        recorder.end_event_log(event_log)
    if observed.stale_files:
        raise stale_files_error(observed.stale_files)
    if changed_inputs:
        raise changed_during_run_error(changed_inputs)


def _run_supervised(
    recipe: RunRecipe, attempt: CommandAttempt, environment: dict[str, str], event_log: Path, write_log: Path
) -> str:
    """Run the command under the supervisor script. Return how it failed, or an empty string after a success.

    `write_log` is the file of the output history in which the supervisor lists the files that the command writes.
    """
    arguments = [expand_argument(word) for word in recipe.command.build_argv(recipe.seed, str(attempt.output_folder))]
    # Launchers such as docker or ssh run the work in a container or on another machine, where it cannot be traced.
    uses_untraceable_launcher = not UNTRACEABLE_LAUNCHERS.isdisjoint(map(os.path.basename, arguments))
    may_trace = os.environ.get(TRACE_VARIABLE) != "0" and not uses_untraceable_launcher
    settings = supervisor.SupervisorSettings(
        timeout=recipe.command.timeout or 0,
        log=str(attempt.log),
        log_limit=MAX_RESULT_LOG_BYTES if recipe.output_path == STANDARD_OUTPUT_PATH else MAX_LOG_BYTES,
        event_log=str(event_log),
        write_log=str(write_log),
        may_trace=may_trace,
    )
    with (
        attempt.log.open("ab") as log,
        subprocess.Popen(
            [sys.executable, "-P", supervisor.__file__, json.dumps(settings), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=recipe.folder,
            env=environment,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            # Polars installs a signal handler under which Ctrl-C cannot interrupt `wait()`, so this polls instead.
            while process.poll() is None:
                time.sleep(0.01)
        finally:
            process.stdin.close()  # This tells the supervisor to end the command, if that is still running.
            process.wait()
        # The supervisor prints an empty line after a success. No output at all means that it was killed.
        failure = process.stdout.read().decode()
    return failure.strip() if failure else "was ended from outside"


def _save_results(
    recipe: RunRecipe,
    attempt: CommandAttempt,
    failure: str,
    observed: RunObservation,
    signatures_before: dict[Path, str],
    recorder: RunRecorder,
) -> None:
    """Collect the results if the run succeeded, and save its journal entry and its attempt record."""
    digests = {}
    if not failure:
        if recipe.external_output:  # Copy the files that this run has created or changed into its own folder.
            for path in recipe.external_output.find_paths():
                if file_signature(str(path)) != signatures_before.get(path):
                    destination = attempt.output_folder / path.relative_to(recipe.external_output.base_folder)
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, destination)
        if recipe.output_path == STANDARD_OUTPUT_PATH:
            shutil.copyfile(attempt.log, recipe.output_pattern(attempt.output_folder).path)
        results = attempt.result_files(recipe)
        digests = {path.relative_to(attempt.output_folder).as_posix(): str(hash_file(path)) for path in results}
        failure = "" if digests else NO_RESULT
    wrote_nothing = failure == NO_RESULT and not observed.written_files and not attempt.output_files()
    # Someone who stops a run may have seen its output first. So a run is taken to have shown no results only if it
    # crashed or wrote nothing.
    may_have_shown_results = not (wrote_nothing or _FAILURE_WITHOUT_INTERRUPTION.fullmatch(failure))
    journal_id = recorder.add_run(
        attempt.record.version, recipe.revision, observed.record, may_have_shown_results=may_have_shown_results
    )
    record = dataclasses.replace(
        attempt.record,
        failure=failure,
        result_digests=digests,
        journal_entry_id=journal_id,
        may_have_shown_results=may_have_shown_results,
    )
    CommandAttempt(attempt.folder, record).save()
