"""Everything that a report is made from. Its pages depend on nothing else: no clock, no path, no machine."""

from dataclasses import dataclass, field

from hypotest.analysis.results import Verdicts
from hypotest.plan.design import Design
from hypotest.plan.history import judged_version
from hypotest.plan.lock import Lock, Run, Version
from hypotest.plan.privacy import WITHHELD
from hypotest.plan.schema import Byline
from hypotest.tables.trials import Measurements


@dataclass(frozen=True)
class Dossier:
    lock: Lock
    design: Design
    measurements: Measurements
    verdicts: Verdicts
    byline: Byline = field(default_factory=Byline)

    @property
    def run(self) -> Run:
        """The lock's entry for the run that gave the trials."""
        run = self.lock.run(self.measurements.manifest.run)
        assert run
        return run

    @property
    def first_run(self) -> Run:
        """The run from which results could be seen. Evidence of a plan's date must be older than that."""
        return next((run for run in self.lock.runs if run.kind == "run" == self.run.kind), self.run)

    @property
    def version(self) -> Version:
        """The version of the plan that is judged."""
        return judged_version(self.lock, self.run)


def moment(time: str) -> str:
    """`2026-01-31 09:30 UTC` from a lock's time stamp."""
    return f"{time[:10]} {time[11:16]} UTC"


def commit_name(commit: str) -> str:
    return f"({WITHHELD})" if commit.startswith(WITHHELD) else commit[:12]
