"""The data that a report is built from, and the interface through which each source describes itself."""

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
    """Everything that a report is built from.

    The pages depend on nothing else (not on the time, a path or the machine), which lets `verify` reproduce them.

    Attributes:
        lock: The study's lock, anonymized or redacted as the report should show it.
        design: The design under which the trials were judged.
        measurements: The trials and their manifest.
        verdicts: The results of the analysis.
        wording: The text that is specific to the plan's source.
        byline: The authors, and other settings of the plan file that are not locked.
        code: The locked source files. This is empty unless the plan sets `attach_code`.
    """

    lock: Lock
    design: Design
    measurements: Measurements
    verdicts: Verdicts
    wording: "Wording"
    byline: Byline = field(default_factory=Byline)
    code: tuple[SourceFile, ...] = ()

    @property
    def run(self) -> Run:
        """The lock's entry for the run that produced the trials."""
        run = self.lock.run(self.measurements.manifest.run)
        assert run
        return run

    @property
    def first_run(self) -> Run:
        """The first run whose results the author could have seen. For a pilot's report, the pilot itself.

        Evidence of the plan's date only counts if it is older than this run.
        """
        if self.run.kind != "run":
            return self.run
        return next((run for run in self.lock.seen_runs if run.kind == "run"), self.run)

    @property
    def version(self) -> Version:
        """The version of the plan that is judged."""
        return self.lock.judged_version(self.run)


class Wording(ABC):
    """The parts of a report's text that depend on the source of the trials.

    Each source (networks, command or table) has a subclass, so that this package needs no knowledge of sources.
    """

    statuses: ClassVar[Mapping[Status, str]]
    """An explanation of each status, for the first page."""
    run_event: ClassVar[str]
    """The phrase that the history table uses for the start of a run."""
    first_event: ClassVar[str]
    """A clause that names the moment from which results could be seen. It completes "when ..." or "after ..."."""

    @abstractmethod
    def study_line(self, context: Context) -> str:
        """Return one line for the first page that says where the trials come from."""

    @abstractmethod
    def methods(self, context: Context) -> Iterable[Block]:
        """Return the contents of the report's Methods section."""

    @abstractmethod
    def planned(self, version: Version) -> Iterable[Block]:
        """Return the Methods section of a plan's PDF, which can only use what the plan itself states."""

    def when(self, lock: Lock, version: Version) -> str:
        """Return a phrase that says whether an amendment came before or after results could be seen."""
        return f"{'before any' if lock.precedes_runs(version) else 'after'} trials had run"

    def limits(self, context: Context) -> Iterable[str]:
        """Return the source's own items for the "Scope and limits" section."""
        return ()

    def state(self, version: Version) -> str:
        """Return text to append to the history table's row for a locked version."""
        return ""

    def foreknowledge(self, version: Version) -> str:
        """Return text to add to a plan's PDF if the results may have been known when `version` was locked."""
        return ""


def commit_name(commit: str) -> str:
    """Return the abbreviated hash of a git commit, or a placeholder if an anonymous report withholds it."""
    return f"({WITHHELD})" if commit.startswith(WITHHELD) else commit[:12]
