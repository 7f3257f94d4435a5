"""Execute one attempt at a command, in this process or in a worker, and record the inputs that it used."""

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
from hypotest.runner.executors.assignment import Assignment, Task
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
from hypotest.spec.progress import ProgressReporter

LOG_BYTES = 10_000_000
TRACE_VARIABLE = "HYPOTEST_TRACE"
"""Setting this variable to 0 turns off the tracing of system calls.

A traced program cannot gain privileges, as sudo needs to.
"""
_MAX_INPUTS_CHECKED_BEFORE_RUN = 2_000
"""How many of an earlier run's inputs are checked before a run starts. The rest are compared afterwards."""
_SPONTANEOUS_FAILURE = re.compile(
    r"exited with status (?!(?:130|137|143)$)\d+|could not be started.*|was ended by SIG(?:SEGV|ABRT|BUS|FPE|ILL)"
)
"""Matches the failures that were not caused by someone stopping the command.

A shell exits with status 130, 137 or 143 when its command was interrupted or killed.
"""


@dataclass(frozen=True, kw_only=True)
class CommandAssignment(Assignment):
    """The runs of a plan's commands, in the form that is sent to workers."""

    noun = "run"
    can_resume = False
    recipes: dict[Task, RunRecipe]
    version: str
    """The hash of the plan's version."""
    setup: RecorderSetup
    thread_variables: dict[str, str | None]
    """The thread counts that the user has set, such as OMP_NUM_THREADS. They override a worker's defaults."""
    device: str
    is_alone: bool
    """Whether the commands run one at a time, in which case each may use all GPUs."""

    @property
    def identity(self) -> object:
        return self.store, self.version, [recipe.key for recipe in self.recipes.values()]

    def run_tasks(self, worker_number: int, tasks: Iterable[Task], progress: ProgressReporter) -> Iterator[Task]:
        recorder = RunRecorder(self.setup)
        store = RunStore(self.store)
        variables = recorder.state.environment | {name: value for name, value in self.thread_variables.items() if value}
        variables = assign_gpu(variables, self.device, None if self.is_alone else worker_number)
        for task in tasks:
            progress.begin(f"{task}: running its command")
            recipe = self.recipes[task]
            recorder.state.refresh()
            recorder.journal.refresh()
            if not store.find_finished(recipe, recorder):  # A job that Slurm has requeued may have finished it already.
                expected = _expected_inputs(recipe, recorder)
                recorder.require_unchanged(expected)
                _run_attempt(recipe, store.begin_attempt(recipe, self.version), variables, recorder, expected)
            progress.advance(1)
            yield task


def _expected_inputs(recipe: RunRecipe, recorder: RunRecorder) -> InputRecord:
    """Return the inputs that this run is known to have, with the hashes that they had when the study started."""
    # `listed` holds the entries of the plan's `code` and `inputs`. Only the exclusions among them are applied here.
    declared = dataclasses.replace(recipe.declared, listed=_exclusions(recipe))
    expected = build_declared_record(declared, recorder.state)
    for path in recorder.setup.small_files.keys() & set(recipe.declared.argument_paths):
        key = InputKey("file", recorder.state.project.name_of(path))
        if key in expected:
            _, digest_at_start = recorder.setup.small_files[path]
            expected[key] = digest_at_start
    for record in recorder.records_with_results([recipe.revision]):
        earlier_inputs = ((key, digest) for key, digest in record.items() if not recipe.declared.excludes(key.name))
        expected.update(itertools.islice(earlier_inputs, _MAX_INPUTS_CHECKED_BEFORE_RUN))
    return expected


def _exclusions(recipe: RunRecipe) -> tuple[str, ...]:
    """Return the entries such as "!log.txt", with which the plan says that a file is no input."""
    return tuple(entry for entry in recipe.declared.listed if entry.startswith("!"))


def _run_attempt(
    recipe: RunRecipe, attempt: CommandAttempt, variables: dict[str, str], recorder: RunRecorder, expected: InputRecord
) -> None:
    """Run the command and record its outcome. Raise if its inputs changed meanwhile, or it read a stale file.

    A file is stale if an earlier run wrote it, and that run's inputs have changed since.
    """
    # A file's signature is its size and times. It shows later whether this run has written the file.
    signatures_before: dict[Path, str] = {}
    if recipe.external_output:  # The command writes its result outside the attempt's own folder.
        signatures_before = {path: file_signature(str(path)) for path in recipe.external_output.find_paths()}
    version = attempt.record.version
    outputs = recorder.state.outputs
    event_log = recorder.begin_event_log(attempt.record.name, version, recipe.revision)
    # This run's entry in the history of who wrote which file.
    writer = outputs.begin(
        hash_command(recipe.command), expected, event_log=str(event_log.absolute()), exclusions=_exclusions(recipe)
    )
    start_time = event_log.stat().st_ctime_ns  # By the file system's clock, as the times of the inputs are.
    context = dataclasses.replace(recorder.make_context(recipe.declared, start_time), writer=writer)
    failure = INTERRUPTED
    try:
        failure = _run_supervised(recipe, attempt, variables, event_log, outputs.write_log_path(writer))
    finally:  # Record what the run has read and written, even after Ctrl-C.
        recorder.state.refresh()
        observed = analyze_events(read_event_log(event_log), context, recorder.state)
        observed.record_outputs(writer, outputs)
        conflicts = recorder.find_conflicts(observed.record)
        if observed.stale_files or conflicts:
            attempt.save_outcome("read an outdated file" if observed.stale_files else "ran while its inputs changed")
        else:
            _save_results(recipe, attempt, failure, observed, signatures_before, recorder)
        recorder.end_event_log(event_log)
    if observed.stale_files:
        raise stale_files_error(observed.stale_files)
    if conflicts:
        raise changed_during_run_error(conflicts)


def _run_supervised(
    recipe: RunRecipe, attempt: CommandAttempt, variables: dict[str, str], event_log: Path, write_log: Path
) -> str:
    """Run the command under the supervisor script. Return how it failed, or an empty string after a success."""
    arguments = [expand_argument(word) for word in recipe.command.build_argv(recipe.seed, str(attempt.out))]
    uses_untraceable_launcher = not UNTRACEABLE_LAUNCHERS.isdisjoint(map(os.path.basename, arguments))
    may_trace = os.environ.get(TRACE_VARIABLE) != "0" and not uses_untraceable_launcher
    settings = supervisor.SupervisorSettings(
        timeout=recipe.command.timeout or 0,
        log=str(attempt.log),
        log_limit=LOG_BYTES,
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
            env=variables,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            # Poll, because once Polars is loaded Ctrl-C cannot interrupt a wait without a timeout.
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
                    destination = attempt.out / path.relative_to(recipe.external_output.root)
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, destination)
        results = attempt.result_files(recipe)
        digests = {path.relative_to(attempt.out).as_posix(): str(hash_file(path)) for path in results}
        failure = "" if digests else NO_RESULT
    wrote_nothing = failure == NO_RESULT and not observed.written and not attempt.output_files()
    # A run that someone stopped counts as having results, since they may have seen its output first.
    has_results = not (wrote_nothing or _SPONTANEOUS_FAILURE.fullmatch(failure))
    journal_id = recorder.add_run(attempt.record.version, recipe.revision, observed.record, has_results=has_results)
    attempt.save_outcome(failure, digests=digests, inputs=journal_id, has_results=has_results)
