"""Everything that a report is made from. Its pages depend on nothing else: no clock, no path, no machine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from hypotest.analysis.results import Verdicts
from hypotest.plan.design import Design
from hypotest.plan.schema import WITHHELD, Byline
from hypotest.registration.entries import Run, Version
from hypotest.registration.inputs import SourceFile
from hypotest.registration.lock import Lock
from hypotest.registration.status import Status
from hypotest.reporting.blocks import Block
from hypotest.trials.measurements import Measurements


@dataclass(frozen=True)
class Context:
    lock: Lock
    design: Design
    measurements: Measurements
    verdicts: Verdicts
    wording: "Wording"
    byline: Byline = field(default_factory=Byline)
    code: tuple[SourceFile, ...] = ()
    """There is none unless the plan has `attach_code`."""

    @property
    def run(self) -> Run:
        """The lock's entry for the run that gave the trials."""
        run = self.lock.run(self.measurements.manifest.run)
        assert run
        return run

    @property
    def first_run(self) -> Run:
        """The run from which results could be seen. Evidence of a plan's date must be older than that."""
        return next((run for run in self.lock.seen_runs if run.kind == "run" == self.run.kind), self.run)

    @property
    def version(self) -> Version:
        """The version of the plan that is judged."""
        return self.lock.judged_version(self.run)


class Wording(ABC):
    """What a report says of the source of its trials."""

    statuses: ClassVar[Mapping[Status, str]]
    """What each status means."""
    run_event: ClassVar[str]
    """What the history calls the start of a run."""
    first_event: ClassVar[str]
    """The moment from which results could be seen, as a clause."""

    @abstractmethod
    def study_line(self, context: Context) -> str:
        """Where the trials come from, in one line for the first page."""

    @abstractmethod
    def methods(self, context: Context) -> Iterable[Block]: ...

    @abstractmethod
    def planned(self, version: Version) -> Iterable[Block]:
        """The methods as far as the plan alone gives them."""

    def when(self, lock: Lock, version: Version) -> str:
        """Whether an amendment came before or after its results could be seen."""
        return f"{'before any' if lock.precedes_runs(version) else 'after'} trials had run"

    def limits(self, context: Context) -> Iterable[str]:
        return ()

    def state(self, version: Version) -> str:
        """What the history adds to the event of locking a version."""
        return ""

    def foreknowledge(self, version: Version) -> str:
        """What a registration adds if the results may have been known by then."""
        return ""


def commit_name(commit: str) -> str:
    return f"({WITHHELD})" if commit.startswith(WITHHELD) else commit[:12]
