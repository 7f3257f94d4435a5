"""Base classes for the sources that execute runs themselves: networks and commands.

Unlike a table, these sources derive their design from the plan alone. They also support pilots, track the inputs of
their runs, and can replay finished runs.

A replay repeats finished runs after their inputs have changed, without modifying the study's store. If the repeated
runs give the same values, the change does not affect the results and the stored runs can be kept.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.pilots import choose_pilot_seeds
from hypotest.plan.predictions.seeds import TooFewSeedsError
from hypotest.registration.entries import LockEntry, PlanVersion, RunEntry
from hypotest.registration.inputs import MISSING, UNSET, InputKey
from hypotest.registration.lock import Lock
from hypotest.registration.recorded_verdicts import with_verdicts_of_withdrawn
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors.assignment import Job
from hypotest.runner.executors.slurm import require_slurm
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.tracker import ChangedInputs, InputTracker
from hypotest.sources.base import FileCheckResult, PreparedPlan, Source
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note

_PILOT_NOTE = Note(
    "pilot_run",
    "This is a pilot, which uses other seeds than the study. Its results help to design the study, and do not confirm "
    "any hypothesis.",
)


@dataclass
class ReplayResult:
    """The outcome of repeating finished runs.

    Attributes:
        jobs: The model and seed of each run that was repeated.
        differences: A sentence fragment for each way in which the repeated runs differed from the stored runs.
        inputs_by_revision: The inputs that the repeated runs used, keyed by the revision of the command or Python file.
    """

    jobs: set[Job] = field(default_factory=set)
    differences: list[str] = field(default_factory=list)
    inputs_by_revision: dict[str, InputRecord] = field(default_factory=dict)


def replay_commands(
    command_runner: CommandRunner, jobs: Sequence[Job], workspace: Workspace, folder: Path
) -> tuple[CommandRunner, ReplayResult]:
    """Run the commands of `jobs` again, in a temporary store in `folder`.

    Returns:
        The command runner for the temporary store, and a result in which each failed run counts as a difference. The
            caller compares the values of the runs that succeeded.
    """
    replay_runner = command_runner.with_store(folder)
    result = ReplayResult(set(jobs))
    if jobs:
        latest_version = workspace.lock.versions[-1]
        replay_runner.run(jobs, latest_version.hash)
    for job in jobs:
        if replay_runner.find_finished(job):
            revision = command_runner.recipes_by_job[job].revision
            result.inputs_by_revision.setdefault(revision, {}).update(replay_runner.inputs_of(job))
        else:
            attempt = replay_runner.last_attempt(job)
            result.differences.append(f"the command for {job} {attempt.record.failure if attempt else 'did not run'}")
    return replay_runner, result


@dataclass(frozen=True, kw_only=True)
class ExecutablePlan(PreparedPlan):
    """A prepared plan whose trials hypotest produces itself, from networks or from commands.

    Attributes:
        source: The source that prepared the plan.
        design: The plan resolved into cells, which is always known for these sources.
        tracker: Records the inputs that the runs use, and detects changes to them.
        commands: The runner that executes the plan's commands, if it has any.
    """

    source: "ExecutableSource"
    design: Design
    tracker: InputTracker
    commands: CommandRunner

    @abstractmethod
    def pending_lock_entries(self, run: RunEntry) -> Iterable[LockEntry]:
        """Return the entries that the lock still lacks, such as those for the latest attempts at commands."""

    @abstractmethod
    def failed_in_user_code(self, run: RunEntry, error: BaseException | None) -> bool:
        """Return whether `collect_trials` produced no result at all because the user's code failed.

        Args:
            run: The run's lock entry.
            error: The exception that `collect_trials` raised, if any.
        """

    @abstractmethod
    def finished_trials(self) -> set[tuple[Cell, int]]:
        """Return the cell and seed of each trial that is already in the store."""

    @abstractmethod
    def finished_runs(self) -> dict[Job, set[InputKey]]:
        """Return the inputs of each finished run, by its model and seed. Unchanged inputs may be omitted."""

    @abstractmethod
    def replay(self, jobs: Sequence[Job], folder: Path) -> ReplayResult:
        """Repeat finished runs in the empty `folder`, and compare their values with the stored values."""

    @abstractmethod
    def trials_seen_in(self, other: Lock) -> set[tuple[Cell, int]]:
        """Return the cell and seed of each of this plan's trials that a run in the `other` lock already produced."""


def require_unchanged_inputs(workspace: Workspace, tracker: InputTracker, changes: ChangedInputs) -> None:
    """Raise an error if an input of the finished runs has changed.

    A report may be written on another machine than the one that ran the trials. Package versions are therefore ignored,
    as are missing files and unset environment variables.
    """
    relevant_changes = {}
    for key, change in changes.items():
        # `after` is the input's hash on this machine, or a placeholder for a missing file or an unset variable.
        is_absent_here = change.after in (MISSING, UNSET)
        was_used_by_finished_run = change.affects_results
        if was_used_by_finished_run and key.kind != "package" and not is_absent_here:
            relevant_changes[key] = change
    if relevant_changes:
        raise workspace.changed_inputs_error(tracker.summarize_changes(relevant_changes))


class ExecutableSource(Source):
    """A source that executes runs itself. Subclasses implement `planned_design`, `_prepare` and `_statuses`."""

    def prepare(
        self, workspace: Workspace, n_pilot_seeds: int | None = None, *, keep_runs: bool = False
    ) -> PreparedPlan:
        """Validate the plan, or a pilot of it with `n_pilot_seeds` seeds.

        If `keep_runs` is true, finished runs are kept even though their inputs have changed.
        """
        pilot_seeds = () if n_pilot_seeds is None else choose_pilot_seeds(workspace.plan, n_pilot_seeds)
        if workspace.execution and workspace.execution.slurm:
            require_slurm()
        try:
            return self._prepare(workspace, pilot_seeds, keep_runs)
        except TooFewSeedsError as error:
            if pilot_seeds:
                error.remedy = "Run the pilot with at least two seeds: --pilot 2."
            raise

    def design_for_run(self, lock: Lock, run: RunEntry) -> Design:
        # A run is judged by the latest version of the plan, except for a pilot, which is judged by its own draft.
        return self.planned_design(lock.version_for_judging(run))

    def compute_statuses(self, lock: Lock, run: RunEntry | None = None) -> Statuses:
        if run and run.kind == "pilot":
            return Statuses(dict.fromkeys(lock.version_of(run).plan.hypotheses, "exploratory"), notes=(_PILOT_NOTE,))
        statuses = self._statuses(lock, run)
        # Add the verdicts that hypotheses had received before they were withdrawn.
        return with_verdicts_of_withdrawn(statuses, lock)

    def recheck_files(self, workspace: Workspace, run: RunEntry) -> FileCheckResult:
        """Raise an error if an input of the finished runs has changed, and note any that this machine lacks."""
        locked_version = workspace.lock.versions[-1]
        runs_user_code = bool(locked_version.all_revisions)  # Only the user's commands and functions have revisions.
        if not runs_user_code:
            return FileCheckResult()
        tracker = InputTracker(workspace, locked_version.plan)
        changes = tracker.find_changes_affecting_results(locked_version, with_packages=False)
        require_unchanged_inputs(workspace, tracker, changes)
        absent_inputs = [key.label for key, change in changes.items() if change.after in (MISSING, UNSET)]
        note = Note(
            "inputs_not_checked",
            "These inputs of the runs are not available on this machine, so they were not checked for changes: "
            f"{format_list(absent_inputs, 3)}.",
        )
        return FileCheckResult(notes=[note] if absent_inputs else [])

    @abstractmethod
    def planned_design(self, version: PlanVersion) -> Design:
        """Return the design of a plan version."""

    @abstractmethod
    def _prepare(self, workspace: Workspace, pilot_seeds: Sequence[int], keep_runs: bool) -> PreparedPlan:
        """Do the source-specific part of `prepare`. `pilot_seeds` is empty unless this is a pilot."""

    @abstractmethod
    def _statuses(self, lock: Lock, run: RunEntry | None) -> Statuses:
        """Return the statuses for a run that is not a pilot.

        The caller adds the verdicts that the lock recorded for withdrawn hypotheses.
        """
