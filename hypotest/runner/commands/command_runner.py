"""Run a plan's commands for all seeds, skipping the runs that are already finished in the store.

`CommandRunner` also answers questions about earlier attempts, for the lock and for the report.
"""

import copy
import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from hypotest.registration import entries
from hypotest.registration.entries import PlanVersion
from hypotest.registration.inputs import salt_digest
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.assignment import CommandAssignment
from hypotest.runner.commands.attempts import INTERRUPTED, CommandAttempt, RunRecipe, RunStore
from hypotest.runner.commands.environment import assign_gpu
from hypotest.runner.executors import slurm
from hypotest.runner.executors.assignment import Task
from hypotest.runner.executors.local import run_locally
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.record_builder import stale_files_error
from hypotest.runner.inputs.run_recorder import RunRecorder
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.spec.errors import InputError
from hypotest.spec.execution import ExecutionOptions, count_usable_cores
from hypotest.spec.formatting import strip_sweep_label
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressTracker

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class CommandRunner:
    """The runs of all commands in a plan. Creating an instance runs nothing and writes nothing.

    Args:
        workspace: The study.
        version: The plan, or a pilot's draft of it, with the revision of each command.
        tracker: The tracker that chose those revisions.
    """

    def __init__(self, workspace: Workspace, version: PlanVersion, tracker: InputTracker) -> None:
        self._workspace = workspace
        self._recorder = tracker.recorder
        self._store = RunStore(tracker.recorder.setup.store)
        self.recipes = {
            Task(model, seed): RunRecipe(
                command=command,
                seed=seed,
                output=output,
                folder=Path(tracker.project.folder),
                revision=version.revisions[model],
                declared=tracker.declared_inputs(model, seed),
                legacy=workspace.lock.migration.recipes.get(version.revisions[model]),  # Only before format 3.
            )
            for model, (command, output, seeds) in version.plan.all_commands.items()
            for seed in seeds
        }
        self.started: set[Task] = set()
        """The runs that this process has started, or waited for."""
        self._finished: dict[str, CommandAttempt] = {}
        self._failures_shown: set[str] = set()
        if workspace.execution and self.recipes:
            self._validate_execution(workspace.execution)

    def find_finished(self, task: Task) -> CommandAttempt | None:
        """Return the successful attempt of a run, or None if the run is not finished."""
        recipe = self.recipes[task]
        if recipe.key not in self._finished:
            attempt = self._store.find_finished(recipe, self._recorder)
            if attempt:
                self._finished[recipe.key] = attempt
        return self._finished.get(recipe.key)

    def last_attempt(self, task: Task) -> CommandAttempt | None:
        """Return the successful attempt of a run, or else its latest attempt, or None if it never started."""
        return self.find_finished(task) or next(reversed(list(self._store.attempts(self.recipes[task]))), None)

    def inputs_of(self, task: Task, *, original: bool = False) -> InputRecord:
        """Return a finished run's inputs as amendments updated them or, if `original`, as they were when it ran."""
        attempt = self.find_finished(task)
        legacy = self.recipes[task].legacy  # Locks before format 3 hold the inputs themselves, and have no journal.
        if attempt and attempt.record.inputs:  # This field identifies the attempt's entry in the journal.
            return self._recorder.get_record(attempt.record.inputs, original=original)
        return legacy.inputs if attempt and legacy else {}

    def run(self, tasks: Iterable[Task], version: str, check_first: Callable[[Task], None] | None = None) -> None:
        """Make one attempt at each unfinished run. A failed run is retried only when hypotest is invoked again.

        Args:
            tasks: The runs that are needed.
            version: The hash of the plan's version.
            check_first: Called with the first run of each model that exits normally, so that a mistake in the plan
                shows early. If it raises, no further run is started.

        Raises:
            InputError: If the runs would read a stale file that an earlier run wrote.
            RunError: If an input changes while the runs are going on.
        """
        execution = self._workspace.execution
        recipes = {task: self.recipes[task] for task in tasks}
        assert execution
        earlier_failures = self._failed_earlier
        # Models with the same command share their runs, so only the first task with each key is kept.
        # The order is reversed because, in a dict, the last value for a key wins.
        unique_tasks = {recipe.key: task for task, recipe in sorted(recipes.items(), reverse=True)}.values()
        checked_models = {task.model for task in self.recipes if self.find_finished(task)}
        # A finished run may come from an earlier revision. Add it to this one, so that its inputs keep being checked.
        for task in unique_tasks:
            attempt = self.find_finished(task)
            if attempt and attempt.record.inputs:
                self._recorder.carry_over(attempt.record.inputs, version, recipes[task].revision)

        def is_pending(task: Task) -> bool:
            """Return whether a run is unfinished, and has not already failed during this invocation."""
            return not self.find_finished(task) and earlier_failures.issuperset(self._failed_attempt_names(task))

        pending = dict.fromkeys(sorted(filter(is_pending, unique_tasks), key=lambda task: (task.seed, task.model)))
        if not pending:
            return
        self._require_no_stale_files()
        meter = ProgressTracker(self._workspace.listener, len(pending))
        workers = execution.workers or 1
        assignment = self._build_assignment(recipes, version, execution)
        self.started.update(pending)

        def on_end(task: Task) -> None:
            del pending[task]
            attempt = self.last_attempt(task)
            if attempt and attempt.record.failure:
                self._warn_of_failure(task, attempt, meter)
            if check_first and task.model not in checked_models and attempt and attempt.exited_normally:
                checked_models.add(task.model)
                check_first(task)

        def list_unfinished() -> Sequence[Task]:
            """Handle the runs that have ended since the last call, and return the others."""
            for task in [task for task in pending if not is_pending(task)]:
                on_end(task)
            return list(pending)

        if execution.slurm:
            slurm.run_on_slurm(assignment, list_unfinished, execution.slurm, execution.workers, meter)
        elif workers > 1:
            run_locally(assignment, list(pending), workers, meter, on_end)
        else:
            for task in assignment.run_tasks(worker_number=0, tasks=list(pending), progress=meter):
                on_end(task)

    def with_store(self, folder: Path) -> "CommandRunner":
        """Return a copy that uses an empty store, in which runs can be repeated without touching the study's."""
        other = copy.copy(self)
        other._store = RunStore(folder)
        other._finished = {}
        other.started = set()
        other._recorder = RunRecorder(dataclasses.replace(self._recorder.setup, store=folder), self._recorder.state)
        other._failed_earlier = set()
        return other

    def reject(self, task: Task, failure: str) -> None:
        """Mark a finished run as failed, because its results have turned out to be unusable."""
        attempt = self._finished.pop(self.recipes[task].key, None)
        if attempt:
            attempt.save_outcome(failure)
            self._failed_earlier.discard(attempt.record.name)  # Do not retry it during this invocation.

    def explain_missing_value(self, task: Task) -> str:
        """Return a sentence that says why a run gave no value, and where its log is.

        The log's path omits the study's name, because the report may be anonymous.
        """
        attempt = self.last_attempt(task)
        if attempt is None:
            return ""
        failure = (
            "wrote no such value" if self.find_finished(task) else attempt.record.failure or "had its results altered"
        )
        log = f"trials/*/store/{attempt.log.relative_to(self._store.folder).as_posix()}"
        text = f'The command of "{task.model}" {failure} for seed {task.seed}; its log is {log}.'
        return Note("command_gave_no_value", text)

    def all_failed_without_results(self, version: str) -> bool:
        """Return whether commands were started under this version, and all of them failed without any result."""
        attempts = (attempt for recipe in self.recipes.values() for attempt in self._store.attempts(recipe))
        gave_results = [attempt.record.has_results for attempt in attempts if attempt.record.version == version]
        return bool(gave_results) and not any(gave_results) and not any(map(self.find_finished, self.recipes))

    def find_foreign_runs(self, lock: Lock) -> set[Task]:
        """Return the runs that have stored results from a plan version which is not in this lock."""
        hashes = {entry.hash for entry in lock.entries}
        return {
            task
            for task, recipe in self.recipes.items()
            for attempt in self._store.attempts(recipe)
            if attempt.record.version not in hashes and attempt.record.has_results
        }

    def find_unrecorded_attempts(self, lock: Lock, version: str) -> Iterator[entries.AttemptsEntry]:
        """Yield one lock entry for the attempts that are missing from the lock or have changed, if there are any."""
        recorded_failures = {
            attempt.name: attempt.failure
            for entry in lock.entries_of_type(entries.AttemptsEntry)
            for attempt in entry.attempts
        }
        unrecorded = {}
        for (model, seed), recipe in self.recipes.items():
            for stored in self._store.attempts(recipe):
                record = stored.record
                if recorded_failures.get(record.name) != record.failure:
                    # The key is a hash of the command, which is private, so the lock holds it only in salted form.
                    recipe_id = recipe.key if recipe.legacy else salt_digest(recipe.key + record.revision, lock.salt)
                    unrecorded[record.name] = entries.RecordedAttempt(
                        name=record.name, recipe=recipe_id[-12:], model=model, seed=seed, failure=record.failure
                    )
        if unrecorded:
            yield entries.AttemptsEntry(version=version, attempts=tuple(unrecorded.values()))

    @cached_property
    def _failed_earlier(self) -> set[str]:
        """The names of the attempts that had ended before this invocation started any."""
        return {name for task in self.recipes for name in self._failed_attempt_names(task)}

    def _failed_attempt_names(self, task: Task) -> Iterator[str]:
        """Return the names of the attempts that ended without being interrupted.

        If the task is not finished, these are its failures.
        """
        records = (attempt.record for attempt in self._store.attempts(self.recipes[task]))
        return (record.name for record in records if record.failure != INTERRUPTED)

    def _require_no_stale_files(self) -> None:
        """Raise if earlier runs read a cache file that is now stale, before new runs waste time on it.

        A file is stale if a run wrote it, and that run's inputs have changed since.
        """
        stale = self._recorder.find_stale_files()
        if not stale:
            return
        project = self._recorder.state.project
        for declared in {recipe.declared for recipe in self.recipes.values()}:
            # A file that the plan lists as an input, or excludes from the inputs, is not treated as a cache.
            listed = declared.listed_files(project)
            unlisted = (path for path in stale if path not in listed)
            stale = {path: stale[path] for path in unlisted if not declared.excludes(project.name_of(path))}
        if stale:
            raise stale_files_error({project.name_of(path): cause for path, cause in stale.items()})

    def _warn_of_failure(self, task: Task, attempt: CommandAttempt, meter: ProgressTracker) -> None:
        """Warn of a failed run and quote the end of its log, unless a similar failure was shown already."""
        lines = attempt.read_log_tail()
        last_line = "".join(lines[-1:]).replace(str(attempt.folder), "")
        # Numbers and memory addresses differ between runs that fail for the same reason.
        failure_pattern = attempt.record.failure + re.sub(r"0x[0-9a-f]+|[\d.]+", "", last_line)
        if failure_pattern not in self._failures_shown:
            self._failures_shown.add(failure_pattern)
            quoted = "".join(f"\n  {line}" for line in lines)
            log = f"The end of its log {attempt.log}:{quoted}" if lines else f"Its log {attempt.log} is empty."
            meter.warn(Note("command_failed", f"The command of {task} {attempt.record.failure}. {log}"))

    def _validate_execution(self, execution: ExecutionOptions) -> None:
        """Raise if the device does not exist, or if parallel runs would write to the same file."""
        if not execution.slurm:
            assign_gpu(os.environ, execution.device, worker=None)  # Raises for an invalid device.
        if execution.slurm or (execution.workers or 1) > 1:
            # These runs write their results to a path of the plan's choosing, and not to a folder of their own.
            external_tasks = {
                recipe.key: task for task, recipe in self.recipes.items() if recipe.external_output
            }.values()
            runs_per_output = Counter(self.recipes[task].external_output for task in external_tasks)
            for task in external_tasks:
                if runs_per_output[self.recipes[task].external_output] > 1:
                    problem = f'several runs write to "{self.recipes[task].output}", so they cannot go on side by side.'
                    remedy = "Run them one at a time on this machine, or have each write under {out}."
                    raise InputError(problem, remedy, code="runs_share_output_file").at(
                        "models", strip_sweep_label(task.model)
                    )

    def _build_assignment(
        self, recipes: dict[Task, RunRecipe], version: str, execution: ExecutionOptions
    ) -> CommandAssignment:
        default_threads = (
            slurm.DEFAULT_THREADS if execution.slurm else max(1, count_usable_cores() // (execution.workers or 1))
        )
        thread_variables = {
            name: str(execution.threads) if execution.threads else os.environ.get(name) for name in _THREAD_VARIABLES
        }
        return CommandAssignment(
            store=self._store.folder,
            threads=execution.threads or default_threads,
            recipes=recipes,
            version=version,
            setup=self._recorder.setup,
            thread_variables=thread_variables,
            device="auto" if execution.slurm else execution.device,
            is_alone=not execution.slurm and (execution.workers or 1) == 1,
        )
