"""What a study asks of the source of its trials. The heavy libraries are imported by the step that needs them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach
from hypotest.plan.formats import FORMAT
from hypotest.registration.entries import Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.spec.flaws import Flaw

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.analysis.power.effect_sizes import Pilot
    from hypotest.reporting.context import Wording
    from hypotest.trials.measurements import Measurements

Trial = tuple[str, str, str, int]
"""A trial's model, condition, measure and seed."""


@dataclass(frozen=True, kw_only=True)
class Work:
    """What a plan asks for. A plan with a table has only trials."""

    trials: int
    networks_to_train: int = 0
    epochs: int = 0
    """The epochs over all networks."""
    networks_to_load: int = 0
    networks_to_derive: int = 0
    commands_to_run: int = 0
    files_to_lock: tuple[str, ...] = ()
    """The files that its commands and functions are known to use so far."""
    trials_stored: int | None = None
    """The trials that are finished already under `out`. This and the next are None while a file is missing."""
    images: int | None = None
    """The work left, in forward passes of one image. Training and attacks take several for each."""


@dataclass(frozen=True, kw_only=True)
class RunCounts:
    """What became of the runs that a study needed. A run is one start of a command, or one network with its trials."""

    made: int
    reused: int
    failed: int

    def __str__(self) -> str:
        failures = f", {self.failed:,} failed" if self.failed else ""
        return f"Runs: {self.made:,} made, {self.reused:,} reused{failures}."


@dataclass(frozen=True, kw_only=True)
class Prepared(ABC):
    """A plan and its files, looked over and ready to run. There may be no design while a table does not exist."""

    space: Workspace
    version: Version
    """The plan as a lock would record it."""
    design: Design | None
    warnings: tuple[str, ...]
    flaws: tuple[Flaw, ...] = ()
    foreseen: tuple[Flaw, ...] = ()
    """Flaws that are refused before the lock, and that afterwards only the trials can show."""

    @abstractmethod
    def work(self) -> Work | None:
        """The work ahead, if it is known. Under looks, that is the most that it can be."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Each claim's number of differences, as far as it is known."""

    def example_counts(self) -> dict[Cell, int]:
        """The number of examples of each judged cell, where that is known and the analysis takes them as a sample."""
        return {}

    @abstractmethod
    def entry(self, lock: Lock, version: str, lost: Sequence[Trial]) -> Run:
        """The lock's entry for a run under that version. `lost` are the trials of a run that the lock lacks."""

    @abstractmethod
    def collect(self, run: Run, reach: Reach | None) -> "Measurements":
        """The trials of a run that the lock has noted. Under looks, none need be made beyond `reach`."""

    def supposed_run(self, version: str) -> Run | None:
        """The entry that a run would get, if the files can tell already what it would see."""
        return None

    def counts(self) -> RunCounts | None:
        """What `collect` has done so far, if it runs anything."""
        return None

    def gaps(self) -> Iterable[str]:
        """Warnings of the trials that a run would lack."""
        return ()

    def pilot(self) -> tuple["Pilot | None", list[str]]:
        """What the latest pilot measured of this plan's cells, and warnings about it."""
        return None, []

    def sizes_by(self, units: Mapping[Cell, int]) -> dict[str, int]:
        """Each claim's number of seeds; for a single run, of its examples or the like, where `units` has them."""
        sizes = {}
        for claim in self.design.claims if self.design else ():
            if self.design and self.design.unit_of(claim) == "seed":
                sizes[claim.name] = min(len(comparison.seeds) for comparison in claim.comparisons)
            elif all(cell in units for cell in claim.cells):
                sizes[claim.name] = min(units[cell] for cell in claim.cells)
        return sizes


class Recheck(NamedTuple):
    """What another look at a finished study's files has shown."""

    notes: Sequence[str] = ()
    """They say what could not be looked at."""
    flaws: Sequence[Flaw] = ()
    """The release that ran the trials may not have known some of them."""


class Source(ABC):
    key: ClassVar[str]
    """The key of a plan that chooses this source."""

    @abstractmethod
    def prepare(self, space: Workspace, pilot: int | None = None, *, keep: bool = False) -> Prepared:
        """Look a plan and its files over, and raise at the first mistake. Nothing is written.

        With `keep`, finished runs still count after a change to their inputs.
        """

    @abstractmethod
    def design(self, lock: Lock, run: Run) -> Design:
        """The design by which a run's trials are judged."""

    @abstractmethod
    def planned_design(self, version: Version) -> Design | None:
        """The design, if the plan alone gives it."""

    @abstractmethod
    def inspector(self, design: Design, measurements: "Measurements") -> "Inspector": ...

    @abstractmethod
    def wording(self) -> "Wording": ...

    @abstractmethod
    def statuses(self, lock: Lock, run: Run | None = None, format: int = FORMAT) -> Statuses:
        """The statuses of the current hypotheses: with the trials of `run`, or else before any more are run.

        With an earlier `format`, they are those that a report of that format gave.
        """

    @abstractmethod
    def require_current(self, space: Workspace, run: Run) -> "Recheck":
        """Raise if a run's trials no longer follow from the files."""

    def reads_anew(self, space: Workspace, run: Run) -> bool:
        """Whether a report collects the trials again, and does not take those that `run` stored."""
        return False

    def is_outdated(self, space: Workspace, run: Run) -> bool:
        """Whether collecting the trials again would give others than `run` did."""
        return False

    def altered_trials(self, measurements: "Measurements", lock: Lock, run: Run) -> list[str]:
        """Where a report's trials differ from what the lock itself records of them."""
        return []
