"""What the sources share that make their own trials, and whose design follows from the plan alone."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.formats import FORMAT
from hypotest.plan.pilots import pilot_seeds
from hypotest.plan.predictions.units import TooFewSeedsError
from hypotest.registration.entries import LockEntry, Run, Version
from hypotest.registration.inputs import MISSING, UNSET, InputKey
from hypotest.registration.lock import Lock
from hypotest.registration.outcomes import with_registered_verdicts
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.runner.executors.slurm import require_slurm
from hypotest.runner.inputs.tracker import Changes, InputTracker
from hypotest.sources.replay import Replay
from hypotest.sources.source import Prepared, Recheck, Source
from hypotest.spec.wording import listing

_PILOT = "This is a pilot, on seeds outside the plan's. It informs the plan and confirms nothing."


@dataclass(frozen=True, kw_only=True)
class PreparedRuns(Prepared):
    """A plan whose trials hypotest makes itself, from networks or from commands."""

    design: Design
    tracker: InputTracker
    commands: Commands

    @abstractmethod
    def unnoted(self, lock: Lock, run: Run) -> Iterable[LockEntry]:
        """Return the entries for what the commands have done, and the lock does not have yet."""

    @abstractmethod
    def failed_by_itself(self, run: Run, error: BaseException | None) -> bool:
        """Return whether `collect` gave no result at all, because the user's code failed. It raised `error`, if any."""

    @abstractmethod
    def finished_trials(self) -> set[tuple[Cell, int]]: ...

    @abstractmethod
    def finished_runs(self) -> dict[Task, set[InputKey]]:
        """Return each finished run with its inputs, or at least with those that have changed."""

    @abstractmethod
    def replay(self, tasks: Sequence[Task], folder: Path) -> Replay:
        """Make these finished runs again in an empty folder, and compare their values with the stored ones."""

    @abstractmethod
    def seen_in(self, other: Lock) -> set[tuple[Cell, int]]:
        """Return those of its trials that the runs in another plan's lock have shown."""


def require_unchanged(space: Workspace, tracker: InputTracker, changes: Changes) -> None:
    """Refuse to report on runs whose inputs have changed.

    A report may be written on another machine, so packages do not count, and neither does what is not here.
    """
    relevant = {
        key: change
        for key, change in changes.items()
        if change.has_results and key.kind != "package" and change.after not in (MISSING, UNSET)
    }
    if relevant:
        raise space.changed_inputs_error(tracker.listed_changes(relevant))


class RunningSource(Source):
    def prepare(self, space: Workspace, pilot: int | None = None, *, keep: bool = False) -> Prepared:
        seeds = () if pilot is None else pilot_seeds(space.plan, pilot)
        if space.execution and space.execution.slurm:
            require_slurm()
        try:
            return self._prepare(space, seeds, keep)
        except TooFewSeedsError as error:
            error.remedy = "Give --pilot 2 or more." if seeds else error.remedy
            raise

    def design(self, lock: Lock, run: Run) -> Design:
        return self.planned_design(lock.judged_version(run))

    def statuses(self, lock: Lock, run: Run | None = None, format: int = FORMAT) -> Statuses:
        if run and run.kind == "pilot":
            return Statuses(dict.fromkeys(lock.version_of(run).plan.hypotheses, "exploratory"), notes=(_PILOT,))
        return with_registered_verdicts(self._statuses(lock, run), lock)

    def require_current(self, space: Workspace, run: Run) -> Recheck:
        locked = space.lock.versions[-1]
        if not locked.all_revisions:
            return Recheck()
        tracker = InputTracker(space, locked.plan)
        changes = tracker.changes_since_runs(locked, with_packages=False)
        require_unchanged(space, tracker, changes)
        absent = [key.label for key, change in changes.items() if change.after in (MISSING, UNSET)]
        note = f"Whether the runs' inputs are unchanged was not checked for what is not here: {listing(absent, 3)}."
        return Recheck([note] if absent else [])

    @abstractmethod
    def planned_design(self, version: Version) -> Design: ...

    @abstractmethod
    def _prepare(self, space: Workspace, pilot_seeds: Sequence[int], keep: bool) -> Prepared: ...

    @abstractmethod
    def _statuses(self, lock: Lock, run: Run | None) -> Statuses:
        """Those of the study itself."""
