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
from hypotest.runner.executors.assignment import Job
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
_RECIPE_DIGEST_LENGTH = 12


class CommandRunner:
    """The runs of all commands in a plan. Creating an instance runs nothing and writes nothing.

    Args:
        workspace: The study.
        version: The plan, or a pilot's draft of it, with the revision of each command.
        tracker: The tracker that chose those revisions.
    """

    def __init__(self, workspace: Workspace, version: PlanVersion, tracker: InputTracker) -> None:
        self._workspace = workspace
        self._recorder = tracker.recorder  # Keeps the journal of the inputs that each run used.
        self._store = RunStore(tracker.recorder.setup.store_folder)
        self.recipes_by_job = {
            Job(model, seed): RunRecipe(
                command=command,
                seed=seed,
                output_path=output_path,
                folder=Path(tracker.project.plan_folder),
                revision=version.command_revisions[model],
                declared=tracker.declared_inputs(model, seed),  # The inputs that the plan lists or excludes.
                # Only a command that was locked before format 3 has a recipe in the older form.
                legacy_recipe=workspace.lock.migration.recipes.get(version.command_revisions[model]),
            )
            for model, (command, output_path, seeds) in version.plan.all_commands.items()
            for seed in seeds
        }
        self.started_jobs: set[Job] = set()
        """The runs that this process has started, or waited for."""
        self._finished_by_key: dict[str, CommandAttempt] = {}
        self._shown_failure_patterns: set[str] = set()
        if workspace.execution and self.recipes_by_job:
            self._validate_execution(workspace.execution)

    def find_finished(self, job: Job) -> CommandAttempt | None:
        """Return the successful attempt of a run, or None if the run is not finished."""
        recipe = self.recipes_by_job[job]
        if recipe.key not in self._finished_by_key:
            attempt = self._store.find_finished(recipe, self._recorder)
            if attempt:
                self._finished_by_key[recipe.key] = attempt
        return self._finished_by_key.get(recipe.key)

    def last_attempt(self, job: Job) -> CommandAttempt | None:
        """Return the successful attempt of a run, or else its latest attempt, or None if it never started."""
        return self.find_finished(job) or next(reversed(list(self._store.attempts(self.recipes_by_job[job]))), None)

    def inputs_of(self, job: Job, *, original: bool = False) -> InputRecord:
        """Return the hash of each input of a finished run.

        An amendment with `--keep-runs` replaces the recorded hashes by those of the changed inputs. If `original` is
        true, the hashes from the time of the run are returned instead.
        """
        attempt = self.find_finished(job)
        # Before format 3 there was no journal, and the inputs were part of the recipe.
        legacy = self.recipes_by_job[job].legacy_recipe
        if attempt and attempt.record.journal_entry_id:
            return self._recorder.get_record(attempt.record.journal_entry_id, original=original)
        return legacy.inputs if attempt and legacy else {}

    def run(self, jobs: Iterable[Job], version_hash: str, check_first_run: Callable[[Job], None] | None = None) -> None:
        """Make one attempt at each unfinished run. A failed run is retried only when hypotest is invoked again.

        Args:
            jobs: The runs that are needed.
            version_hash: The hash of the plan's version.
            check_first_run: Called with the first run of each model that exits normally, so that a mistake in the plan
                shows early. If it raises, no further run is started.

        Raises:
            InputError: If the runs would read a stale file that an earlier run wrote.
            RunError: If an input changes while the runs are going on.
        """
        execution = self._workspace.execution
        recipes = {job: self.recipes_by_job[job] for job in jobs}
        assert execution
        ended_before_this_invocation = self._attempts_ended_earlier
        # Models with the same command share their runs. Of the jobs that have the same store key, only the first in
        # sorted order is kept. They are visited in reverse, because the last value for a key replaces the others.
        unique_jobs = {recipe.key: job for job, recipe in sorted(recipes.items(), reverse=True)}.values()
        models_already_checked = {job.model for job in self.recipes_by_job if self.find_finished(job)}
        # A finished run may have been made under an earlier revision of its command. Record it under the current
        # revision too, so that later changes to its inputs are still detected.
        for job in unique_jobs:
            attempt = self.find_finished(job)
            if attempt and attempt.record.journal_entry_id:
                self._recorder.carry_over(attempt.record.journal_entry_id, version_hash, recipes[job].revision)

        def is_pending(job: Job) -> bool:
            """Return whether a run is unfinished, and has not already failed during this invocation."""
            if self.find_finished(job):
                return False
            return all(name in ended_before_this_invocation for name in self._ended_attempt_names(job))

        pending = dict.fromkeys(sorted(filter(is_pending, unique_jobs), key=lambda job: (job.seed, job.model)))
        if not pending:
            return
        self._require_no_stale_files()
        progress = ProgressTracker(self._workspace.listener, len(pending))
        workers = execution.workers or 1
        assignment = self._build_assignment(recipes, version_hash, execution)  # What a worker needs to run any job.
        self.started_jobs.update(pending)

        def on_job_finished(job: Job) -> None:
            del pending[job]
            attempt = self.last_attempt(job)
            if attempt and attempt.record.failure:
                self._warn_of_failure(job, attempt, progress)
            if check_first_run and job.model not in models_already_checked and attempt and attempt.exited_normally:
                models_already_checked.add(job.model)
                check_first_run(job)

        def list_unfinished() -> Sequence[Job]:
            """Handle the runs that have ended since the last call, and return the others."""
            for job in [job for job in pending if not is_pending(job)]:
                on_job_finished(job)
            return list(pending)

        if execution.slurm:
            slurm.run_on_slurm(assignment, list_unfinished, execution.slurm, execution.workers, progress)
        elif workers > 1:
            run_locally(assignment, list(pending), workers, progress, on_job_finished)
        else:
            for job in assignment.run_jobs(worker_number=0, jobs=list(pending), progress=progress):
                on_job_finished(job)

    def with_store(self, folder: Path) -> "CommandRunner":
        """Return a copy that uses an empty store, in which runs can be repeated without touching the study's."""
        other = copy.copy(self)
        other._store = RunStore(folder)
        other._finished_by_key = {}
        other.started_jobs = set()
        other._recorder = RunRecorder(
            dataclasses.replace(self._recorder.setup, store_folder=folder), self._recorder.current_inputs
        )
        other._attempts_ended_earlier = set()
        return other

    def reject(self, job: Job, failure: str) -> None:
        """Mark a finished run as failed, because its results have turned out to be unusable."""
        attempt = self._finished_by_key.pop(self.recipes_by_job[job].key, None)
        if attempt:
            attempt.save_failure(failure)
            # It now counts as a failure of this invocation, so it is not retried until the next one.
            self._attempts_ended_earlier.discard(attempt.record.name)

    def explain_missing_value(self, job: Job) -> str:
        """Return a sentence that says why a run gave no value, and where its log is.

        The log's path omits the study's name, because the report may be anonymous.
        """
        attempt = self.last_attempt(job)
        if attempt is None:
            return ""
        if self.find_finished(job):
            what_went_wrong = "did not write this value"
        else:
            what_went_wrong = attempt.record.failure or "wrote results that were modified afterwards"
        log = f"trials/*/store/{attempt.log.relative_to(self._store.folder).as_posix()}"
        text = f'The command of "{job.model}" {what_went_wrong} for seed {job.seed}; its log is {log}.'
        return Note("command_gave_no_value", text)  # A `Note` is a string that also carries a code.

    def all_failed_without_results(self, version_hash: str) -> bool:
        """Return whether commands were started under the plan version with this hash, and all failed without result."""
        attempts = (attempt for recipe in self.recipes_by_job.values() for attempt in self._store.attempts(recipe))
        # This has one flag for each attempt. It is false only if the command failed by itself, before giving a result.
        may_have_shown_results = [
            attempt.record.may_have_shown_results for attempt in attempts if attempt.record.version == version_hash
        ]
        return (
            bool(may_have_shown_results)
            and not any(may_have_shown_results)
            and not any(map(self.find_finished, self.recipes_by_job))
        )

    def find_runs_from_other_locks(self, lock: Lock) -> set[Job]:
        """Return the runs that have stored results from a plan version which is not in this lock."""
        known_hashes = {entry.hash for entry in lock.entries}
        return {
            job
            for job, recipe in self.recipes_by_job.items()
            for attempt in self._store.attempts(recipe)
            if attempt.record.version not in known_hashes and attempt.record.may_have_shown_results
        }

    def find_unrecorded_attempts(self, lock: Lock, version_hash: str) -> Iterator[entries.AttemptsEntry]:
        """Yield one lock entry for the attempts that are missing from the lock or have changed, if there are any."""
        recorded_failures = {
            attempt.name: attempt.failure
            for entry in lock.entries_of_type(entries.AttemptsEntry)
            for attempt in entry.attempts
        }
        unrecorded = {}
        for (model, seed), recipe in self.recipes_by_job.items():
            for stored in self._store.attempts(recipe):
                record = stored.record
                if recorded_failures.get(record.name) != record.failure:
                    # The key is a hash of the command, which is private, so the lock holds it only in salted form.
                    digest = (
                        recipe.key if recipe.legacy_recipe else salt_digest(recipe.key + record.revision, lock.salt)
                    )
                    short_digest = digest[-_RECIPE_DIGEST_LENGTH:]
                    unrecorded[record.name] = entries.RecordedAttempt(
                        name=record.name, recipe_digest=short_digest, model=model, seed=seed, failure=record.failure
                    )
        if unrecorded:
            yield entries.AttemptsEntry(version=version_hash, attempts=tuple(unrecorded.values()))

    @cached_property
    def _attempts_ended_earlier(self) -> set[str]:
        """The names of the attempts that had already ended when this process was first asked to run commands."""
        return {name for job in self.recipes_by_job for name in self._ended_attempt_names(job)}

    def _ended_attempt_names(self, job: Job) -> Iterator[str]:
        """Return the names of the attempts that ended without being interrupted.

        If the job is not finished, these are its failures.
        """
        records = (attempt.record for attempt in self._store.attempts(self.recipes_by_job[job]))
        return (record.name for record in records if record.failure != INTERRUPTED)

    def _require_no_stale_files(self) -> None:
        """Raise if the commands keep a cache file that is now stale, so that new runs do not waste time reading it.

        A file is stale if a run wrote it, and that run's inputs have changed since.
        """
        stale = self._recorder.find_stale_files()
        if not stale:
            return
        # `project.portable_name` gives a path relative to the plan's folder or the home folder, where possible.
        project = self._recorder.current_inputs.project
        for declared_inputs in {recipe.declared for recipe in self.recipes_by_job.values()}:
            # A file that the plan lists as an input, or excludes from the inputs, is not treated as a cache.
            listed = declared_inputs.listed_files(project)
            unlisted = (path for path in stale if path not in listed)
            stale = {
                path: stale[path] for path in unlisted if not declared_inputs.excludes(project.portable_name(path))
            }
        if stale:
            raise stale_files_error({project.portable_name(path): cause for path, cause in stale.items()})

    def _warn_of_failure(self, job: Job, attempt: CommandAttempt, progress: ProgressTracker) -> None:
        """Warn of a failed run and quote the end of its log, unless a similar failure was shown already."""
        lines = attempt.read_log_tail()
        last_line = "".join(lines[-1:]).replace(str(attempt.folder), "")
        # Numbers and memory addresses differ between runs that fail for the same reason.
        failure_pattern = attempt.record.failure + re.sub(r"0x[0-9a-f]+|[\d.]+", "", last_line)
        if failure_pattern not in self._shown_failure_patterns:
            self._shown_failure_patterns.add(failure_pattern)
            quoted = "".join(f"\n  {line}" for line in lines)
            log = f"Its log, {attempt.log}, ends with:{quoted}" if lines else f"Its log, {attempt.log}, is empty."
            progress.warn(Note("command_failed", f"The command of {job} {attempt.record.failure}. {log}"))

    def _validate_execution(self, execution: ExecutionOptions) -> None:
        """Raise if the device does not exist, or if parallel runs would write to the same file."""
        if not execution.slurm:
            assign_gpu(os.environ, execution.device, worker=None)  # Raises for an invalid device.
        if execution.slurm or (execution.workers or 1) > 1:
            # A run has an `external_output` if it writes to a path that the plan names, instead of to its own folder.
            external_jobs = {
                recipe.key: job for job, recipe in self.recipes_by_job.items() if recipe.external_output
            }.values()
            runs_per_output = Counter(self.recipes_by_job[job].external_output for job in external_jobs)
            for job in external_jobs:
                if runs_per_output[self.recipes_by_job[job].external_output] > 1:
                    shared_path = self.recipes_by_job[job].output_path
                    problem = f'several runs write to "{shared_path}", so they cannot run in parallel.'
                    remedy = (
                        "Have the command write its results under {out}, which is a separate folder for each run. "
                        "Or run them one at a time on this machine, without --workers and --executor slurm."
                    )
                    # `at` sets the key path, so that the error points to this model's line in the plan.
                    raise InputError(problem, remedy, code="runs_share_output_file").at(
                        "models", strip_sweep_label(job.model)
                    )

    def _build_assignment(
        self, recipes: dict[Job, RunRecipe], version_hash: str, execution: ExecutionOptions
    ) -> CommandAssignment:
        default_threads = (
            slurm.DEFAULT_THREADS if execution.slurm else max(1, count_usable_cores() // (execution.workers or 1))
        )
        # A variable such as OMP_NUM_THREADS gets the value of --threads, or else keeps the one that the user set.
        thread_variables = {
            name: str(execution.threads) if execution.threads else os.environ.get(name) for name in _THREAD_VARIABLES
        }
        return CommandAssignment(
            store_folder=self._store.folder,
            threads=execution.threads or default_threads,
            recipes=recipes,
            version_hash=version_hash,
            recorder_setup=self._recorder.setup,
            thread_variables=thread_variables,
            device="auto" if execution.slurm else execution.device,
            runs_one_at_a_time=not execution.slurm and (execution.workers or 1) == 1,
        )
