"""The data that a report is built from, and the interface through which each source describes itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from hypotest.analysis.results import Verdicts
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.schema import WITHHELD, Byline
from hypotest.registration.entries import PlanVersion, RunEntry
from hypotest.registration.inputs import SourceFile
from hypotest.registration.lock import Lock
from hypotest.registration.status import Status
from hypotest.reporting.blocks import ReportBlock
from hypotest.spec.formatting import InlineText
from hypotest.spec.notes import Note
from hypotest.trials.measurements import Measurements


@dataclass(frozen=True)
class ReportContext:
    """Everything that a report is built from.

    The pages depend on nothing else (not on the time, a path or the machine), which lets `verify` reproduce them.

    Attributes:
        lock: The study's lock, anonymized or redacted as the report should show it.
        design: The design under which the trials were judged.
        measurements: The trials and their manifest.
        verdicts: The results of the analysis.
        wording: The text that is specific to the plan's source.
        byline: The authors, and other settings of the plan file that are not locked.
        code: The files of the author's code, as they were locked. This is empty unless the plan sets `attach_code`.
    """

    lock: Lock
    design: Design
    measurements: Measurements
    verdicts: Verdicts
    wording: "SourceWording"
    byline: Byline = field(default_factory=Byline)
    code: tuple[SourceFile, ...] = ()

    @property
    def run(self) -> RunEntry:
        """The lock's entry for the call of `hypotest run` that produced the trials."""
        run = self.lock.find_run(self.measurements.manifest.run_entry_hash)
        assert run
        return run

    @property
    def first_run(self) -> RunEntry:
        """The first run of the study whose results the author could have seen. For a pilot's report, the pilot itself.

        Evidence of the plan's date only counts if it is older than this run.
        """
        if self.run.kind == "pilot":
            return self.run
        # An entry's kind is either "pilot" or, for the study proper, "run".
        return next((run for run in self.lock.runs_with_results if run.kind == "run"), self.run)

    @property
    def version(self) -> PlanVersion:
        """The version of the plan that is judged."""
        return self.lock.version_for_judging(self.run)


class NameDefinitions(NamedTuple):
    """What the names on the first page mean. Each field maps a name to its definition.

    If the page is short of space, the definitions in `others` move to the next page before those in `compared`.

    Attributes:
        compared: The conditions that the claims compare. For a table without conditions, these are its models.
        others: The measures, and any other models.
    """

    compared: Mapping[str, InlineText]
    others: Mapping[str, InlineText]


class SourceWording(ABC):
    """The parts of a report's text that depend on the source of the trials.

    Each source (networks, command or table) has a subclass, so that this package needs no knowledge of sources.
    """

    status_meanings: ClassVar[Mapping[Status, str]]
    """An explanation of each status, for the first page."""
    run_event: ClassVar[str]
    """The phrase for the start of a run in the report's history table, such as "Trials started"."""
    first_results_event: ClassVar[str]
    """A clause that names the moment from which results could be seen, such as "the first trials started".

    It completes a sentence after "when" or "after".
    """

    scope_of_seeds: ClassVar[str] = "new seeds, with whatever the runs hold fixed, such as their test set"
    """What a verdict applies to if its bounds include only the variation between seeds."""

    @abstractmethod
    def describe_study(self, context: ReportContext) -> str:
        """Return one line for the first page that says where the trials come from."""

    @abstractmethod
    def define_names(self, context: ReportContext, cells: Sequence[Cell]) -> NameDefinitions:
        """Return short definitions of the names in `cells`, for the first page."""

    @abstractmethod
    def build_methods(self, context: ReportContext) -> Iterable[ReportBlock]:
        """Return the contents of the report's Methods section."""

    @abstractmethod
    def build_planned_methods(self, version: PlanVersion) -> Iterable[ReportBlock]:
        """Return the Methods section of a plan's PDF, which can only use what the plan itself states."""

    def describe_amendment_timing(self, lock: Lock, version: PlanVersion) -> str:
        """Return a phrase that says whether an amendment came before or after results could be seen."""
        return f"{'before any' if lock.precedes_results(version) else 'after'} trials had run"

    def axis_label(self, key: str) -> str:
        """Return the axis label for a figure that sweeps the option `key`."""
        return key

    def true_label_notes(self, context: ReportContext, cells: Iterable[Cell]) -> list[Note]:
        """Return a note if the condition of any of these cells uses the true label, and otherwise an empty list."""
        return []

    def list_limitations(self, context: ReportContext) -> Iterable[str]:
        """Return the source's own items for the "Scope and limits" section."""
        return ()

    def describe_state_at_lock(self, version: PlanVersion) -> str:
        """Return text on what existed when `version` was locked, to append to its row in the history table."""
        return ""

    def describe_prior_knowledge(self, version: PlanVersion) -> str:
        """Return text to add to a plan's PDF if the results may have been known when `version` was locked."""
        return ""


def format_commit(commit: str) -> str:
    """Return the abbreviated hash of a git commit, or a placeholder if an anonymous report withholds it."""
    return f"({WITHHELD})" if commit.startswith(WITHHELD) else commit[:12]
