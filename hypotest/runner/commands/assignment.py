"""Make one attempt at a command, in this process or in a worker, and record what it depended on."""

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

from hypotest.registration.code import content_digest
from hypotest.registration.inputs import InputKey
from hypotest.runner import keeper
from hypotest.runner.commands.attempts import INTERRUPTED, NO_RESULT, Attempt, Recipe, RunStore
from hypotest.runner.commands.environment import expanded, with_gpu
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.inputs.events import read_log, signature
from hypotest.runner.inputs.journal import Record
from hypotest.runner.inputs.records import DELEGATES, Observed, declared_record, observe, outdated_files_error
from hypotest.runner.inputs.runs import RunRecords, RunSetup, changed_during_run, command_digest
from hypotest.spec.progress import Gauge

LOG_BYTES = 10_000_000
TRACE_VARIABLE = "HYPOTEST_TRACE"
"""Set to 0, it turns off the tracing of commands, under which a program cannot gain privileges as sudo does."""
_CHECKED_BEFORE_A_RUN = 2_000
"""Of a larger number of inputs, the others are only compared after the run."""
_FAILED_BY_ITSELF = re.compile(
    r"exited with status (?!(?:130|137|143)$)\d+|could not be started.*|was ended by SIG(?:SEGV|ABRT|BUS|FPE|ILL)"
)
"""A shell exits with one of those three numbers when its command was interrupted or killed."""


@dataclass(frozen=True, kw_only=True)
class CommandAssignment(Assignment):
    noun = "run"
    can_resume = False
    recipes: dict[Task, Recipe]
    version: str
    """The hash of the plan's version."""
    setup: RunSetup
    thread_variables: dict[str, str | None]
    """The numbers of threads that the user has chosen, which take the place of a worker's own."""
    device: str
    is_alone: bool

    @property
    def work(self) -> object:
        return self.store, self.version, [recipe.key for recipe in self.recipes.values()]

    def serve(self, number: int, tasks: Iterable[Task], gauge: Gauge) -> Iterator[Task]:
        runs, store = RunRecords(self.setup), RunStore(self.store)
        variables = runs.state.environment | {name: value for name, value in self.thread_variables.items() if value}
        variables = with_gpu(variables, self.device, None if self.is_alone else number)
        for task in tasks:
            gauge.begin(f"{task}: running its command")
            recipe = self.recipes[task]
            runs.state.refresh()
            runs.journal.refresh()
            if not store.finished(recipe, runs):  # It may be, in a task that Slurm has requeued.
                expected = _expected_inputs(recipe, runs)
                runs.require_unchanged(expected)
                _run(recipe, store.begin(recipe, self.version), variables, runs, expected)
            gauge.advance(1)
            yield task


def _expected_inputs(recipe: Recipe, runs: RunRecords) -> Record:
    """Return the inputs that this run is known to have, with the digests that they had when the study started."""
    expected = declared_record(dataclasses.replace(recipe.declared, listed=_exclusions(recipe)), runs.state)
    for path in runs.setup.small_files.keys() & set(recipe.declared.named):
        key = InputKey("file", runs.state.project.name_of(path))
        if key in expected:
            expected[key] = runs.setup.small_files[path][1]
    for record in runs.records_with_results([recipe.revision]):
        known = ((key, digest) for key, digest in record.items() if not recipe.declared.excludes(key.name))
        expected.update(itertools.islice(known, _CHECKED_BEFORE_A_RUN))
    return expected


def _exclusions(recipe: Recipe) -> tuple[str, ...]:
    return tuple(entry for entry in recipe.declared.listed if entry.startswith("!"))


def _run(recipe: Recipe, attempt: Attempt, variables: dict[str, str], runs: RunRecords, expected: Record) -> None:
    before = {path: signature(str(path)) for path in recipe.outside.paths()} if recipe.outside else {}
    version, outputs = attempt.record.version, runs.state.outputs
    event_log = runs.begin_event_log(attempt.record.name, version, recipe.revision)
    writer = outputs.begin(command_digest(recipe.command), expected)
    context = dataclasses.replace(runs.context(recipe.declared, event_log.stat().st_ctime_ns), writer=writer)
    failure = INTERRUPTED
    try:
        failure = _keep(recipe, attempt, variables, event_log, outputs.write_log(writer))
    finally:  # After Ctrl-C, too, what the run has read and written is recorded.
        runs.state.refresh()
        observed = observe(read_log(event_log), context, runs.state)
        observed.enter_outputs(writer, outputs)
        conflicts = runs.conflicts(observed.record)
        if observed.outdated or conflicts:
            attempt.ended("read an outdated file" if observed.outdated else "ran while its inputs changed")
        else:
            _conclude(recipe, attempt, failure, observed, before, runs)
        runs.end_event_log(event_log)
    if observed.outdated:
        raise outdated_files_error(observed.outdated)
    if conflicts:
        raise changed_during_run(conflicts)


def _keep(recipe: Recipe, attempt: Attempt, variables: dict[str, str], event_log: Path, write_log: Path) -> str:
    """Run the command under its keeper. Returns how it failed, or an empty text if it did not."""
    arguments = [expanded(word) for word in recipe.command.arguments(recipe.seed, str(attempt.out))]
    may_trace = os.environ.get(TRACE_VARIABLE) != "0" and DELEGATES.isdisjoint(map(os.path.basename, arguments))
    settings = keeper.Settings(
        recipe.command.timeout or 0, str(attempt.log), LOG_BYTES, str(event_log), str(write_log), may_trace
    )
    with (
        attempt.log.open("ab") as log,
        subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, json.dumps(settings), *arguments],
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
            while process.poll() is None:  # once Polars is loaded, Ctrl-C no longer ends a wait without a limit
                time.sleep(0.01)
        finally:
            process.stdin.close()
            process.wait()
        answer = process.stdout.read().decode()
    return answer.strip() if answer else "was ended from outside"


def _conclude(
    recipe: Recipe, attempt: Attempt, failure: str, observed: Observed, before: dict[Path, str], runs: RunRecords
) -> None:
    """Collect the results of a run that ended well, and write the attempt's record."""
    digests = {}
    if not failure:
        for path in recipe.outside.paths() if recipe.outside else ():
            if recipe.outside and signature(str(path)) != before.get(path):
                (copy := attempt.out / path.relative_to(recipe.outside.root)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
        results = attempt.written(recipe)
        digests = {path.relative_to(attempt.out).as_posix(): str(content_digest(path)) for path in results}
        failure = "" if digests else NO_RESULT
    wrote_nothing = failure == NO_RESULT and not observed.written and not attempt.files()
    has_results = not (wrote_nothing or _FAILED_BY_ITSELF.fullmatch(failure))
    entry = runs.enter(attempt.record.version, recipe.revision, observed.record, has_results=has_results)
    attempt.ended(failure, digests=digests, inputs=entry, has_results=has_results)
