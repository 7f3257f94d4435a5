"""What the sources share that make their own trials, and whose design follows from the plan alone."""

from abc import abstractmethod
from collections.abc import Sequence

from hypotest.plan.design import Design
from hypotest.plan.formats import FORMAT
from hypotest.plan.pilots import pilot_seeds
from hypotest.plan.predictions.units import TooFewSeedsError
from hypotest.registration.lock import Lock, Run, Version
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.runner.executors.slurm import require_slurm
from hypotest.sources.source import Prepared, Source

_PILOT = "This is a pilot, on seeds outside the plan's. It informs the plan and confirms nothing."


class RunningSource(Source):
    def prepare(self, space: Workspace, pilot: int | None = None) -> Prepared:
        seeds = () if pilot is None else pilot_seeds(space.plan, pilot)
        if space.execution and space.execution.slurm:
            require_slurm()
        try:
            return self._prepare(space, seeds)
        except TooFewSeedsError as error:
            error.remedy = "Give --pilot 2 or more." if seeds else error.remedy
            raise

    def design(self, lock: Lock, run: Run) -> Design:
        return self.planned_design(lock.judged_version(run))

    def statuses(self, lock: Lock, run: Run | None = None, format: int = FORMAT) -> Statuses:
        if run and run.kind == "pilot":
            return Statuses(dict.fromkeys(lock.version_of(run).plan.hypotheses, "exploratory"), notes=(_PILOT,))
        return self._statuses(lock, run)

    @abstractmethod
    def planned_design(self, version: Version) -> Design: ...

    @abstractmethod
    def _prepare(self, space: Workspace, pilot_seeds: Sequence[int]) -> Prepared: ...

    @abstractmethod
    def _statuses(self, lock: Lock, run: Run | None) -> Statuses:
        """Those of the study itself."""
