"""The interfaces that every source of trials implements.

A `Source` is stateless. `Source.prepare` validates a plan and returns a `PreparedPlan`, which estimates the work and
collects the trials. The other methods of `Source` answer questions that come up when the trials are judged and
reported.

Implementations import heavy libraries such as torch inside the method that needs them, so that commands start quickly.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, TrialBudget
from hypotest.registration.entries import PlanVersion, RunEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.spec.flaws import Flaw

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import SourceWording
    from hypotest.trials.measurements import Measurements

TrialKey = tuple[str, str, str, int]
"""The model, condition, measure and seed that identify a trial."""


@dataclass(frozen=True, kw_only=True)
class WorkEstimate:
    """The amount of work that a plan requires. For a table, only `trials` is set.

    Attributes:
        trials: The total number of trials.
        networks_to_train: The number of networks that are trained.
        epochs: The number of training epochs, summed over all networks.
        networks_to_load: The number of networks that are loaded.
        networks_to_derive: The number of networks that are derived from other networks.
        commands_to_run: The number of times that a user's command is started.
        files_to_lock: The files that the plan's commands and functions are known to use so far.
        trials_stored: The number of finished trials in the output folder. None while an input file is missing.
        images: The remaining work, in forward passes of one example. Training and adversarial attacks count as several
            passes per example. None while an input file is missing.
        images_at_first_look: Under looks over examples, the part of that work which the first look takes.
        expected_images: Under looks over examples, the work that the study will typically take. This assumes that each
            hypothesis stops at the median of the looks at which it stopped in the power analysis, and that each control
            stops at the first look. None unless every hypothesis has a power estimate.
    """

    trials: int
    networks_to_train: int = 0
    epochs: int = 0
    networks_to_load: int = 0
    networks_to_derive: int = 0
    commands_to_run: int = 0
    files_to_lock: tuple[str, ...] = ()
    trials_stored: int | None = None
    images: int | None = None
    images_at_first_look: int | None = None
    expected_images: int | None = None


@dataclass(frozen=True, kw_only=True)
class RunCounts:
    """How many of a study's runs were executed, were reused from the store, or failed.

    A run is one execution of a command, or one network together with its trials.
    """

    made: int
    reused: int
    failed: int

    def __str__(self) -> str:
        failures = f", {self.failed:,} failed" if self.failed else ""
        return f"Runs: {self.made:,} made, {self.reused:,} reused{failures}."


@dataclass(frozen=True, kw_only=True)
class PreparedPlan(ABC):
    """A plan that has been validated against its files and is ready to run.

    Attributes:
        source: The source that prepared the plan.
        workspace: The study's workspace, which holds the plan, the lock and the output folders.
        version: The plan as the lock would record it.
        design: The plan resolved into cells. May be None if the plan's table does not exist yet.
        warnings: Messages for the plan's author that do not stop the study.
        flaws: The flaws that were found during preparation.
        predicted_flaws: Flaws that the trials are expected to have. They prevent a plan from being locked. Once the
            plan is locked, they count only if the trials show them.
    """

    source: "Source"
    workspace: Workspace
    version: PlanVersion
    design: Design | None
    warnings: tuple[str, ...]
    flaws: tuple[Flaw, ...] = ()
    predicted_flaws: tuple[Flaw, ...] = ()

    @abstractmethod
    def estimate_work(self) -> WorkEstimate | None:
        """Estimate the work that the plan requires, or return None if it is unknown.

        For a plan with looks, the estimate is an upper bound.
        """

    def remaining_work(self, trial_budget: TrialBudget) -> int:
        """Return the work that `collect_trials` still has to do for the next look, in a unit of the source's choice.

        `trial_budget` says how many seeds or examples each cell needs for that look.
        """
        return 0

    @abstractmethod
    def sample_sizes(self) -> dict[str, int]:
        """Return each hypothesis's sample size (its number of seeds, classes or examples), if it is already known."""

    def example_counts(self) -> dict[Cell, int]:
        """Return the number of examples in each cell that a hypothesis test uses.

        A cell is included only if the number is known and the analysis treats the examples as a random sample.
        """
        return {}

    @abstractmethod
    def make_run_entry(self, version_hash: str, unrecorded_trials: Sequence[TrialKey]) -> RunEntry:
        """Build the lock entry that announces a new run of the study.

        Args:
            version_hash: The hash of the plan version that will run.
            unrecorded_trials: Trials that are already in the output folder, although the lock has no entry for the run
                that produced them.
        """

    @abstractmethod
    def collect_trials(self, run: RunEntry, trial_budget: TrialBudget | None) -> "Measurements":
        """Execute or read the plan's trials.

        Args:
            run: The run's entry, which must already be in the lock.
            trial_budget: For a plan with looks, how many seeds or examples each cell needs for the next look. Later
                ones may be skipped. None requests all trials.

        Returns:
            The trials and their manifest.
        """

    def preview_run_entry(self, version_hash: str) -> RunEntry | None:
        """Return the lock entry that a run of the plan version with this hash would get.

        Return None if the run's results cannot be known without running.
        """
        return None

    def run_counts(self) -> RunCounts | None:
        """Return the counts of the runs that `collect_trials` has handled so far, or None if it executes none."""
        return None

    def missing_trial_warnings(self) -> Iterable[str]:
        """Return warnings about the trials that would be missing if the plan ran now."""
        return ()


def count_sample_sizes(design: Design, counts_by_cell: Mapping[Cell, int]) -> dict[str, int]:
    """Return each hypothesis's sample size, given the number of examples or clusters in each cell.

    If a hypothesis is tested across seeds or tasks, its sample size is their number. Otherwise it is the smallest count
    among its cells, and the hypothesis is omitted if `counts_by_cell` lacks one of those cells.
    """
    sizes = {}
    for claim in design.hypotheses:
        if design.sampling_unit(claim) == "seed":
            sizes[claim.name] = min(len(comparison.seeds) for comparison in claim.comparisons)
        elif design.sampling_unit(claim) == "task":
            sizes[claim.name] = min(len(comparison.tasks) for comparison in claim.comparisons if comparison.tasks)
        elif all(cell in counts_by_cell for cell in claim.cells):
            sizes[claim.name] = min(counts_by_cell[cell] for cell in claim.cells)
    return sizes


class FileCheckResult(NamedTuple):
    """The result of checking a finished study's files again before reporting on it.

    Attributes:
        notes: Notes on what could not be checked, for example because a file is not on this machine.
        flaws: The flaws that were found. They may include some that the release which ran the trials did not detect.
        should_recollect: Whether a report should collect the trials again instead of using the stored trials.
    """

    notes: Sequence[str] = ()
    flaws: Sequence[Flaw] = ()
    should_recollect: bool = False


class Source(ABC):
    """One way of obtaining trials: from networks, from a user's command, or from a table."""

    key: ClassVar[str]
    """The top-level YAML key that selects this source."""

    @abstractmethod
    def prepare(
        self, workspace: Workspace, n_pilot_seeds: int | None = None, *, keep_runs: bool = False
    ) -> PreparedPlan:
        """Validate a plan and its files, without writing anything.

        Args:
            workspace: The study's workspace.
            n_pilot_seeds: The number of seeds of a pilot, or None to prepare the study itself.
            keep_runs: Whether to keep finished runs although their inputs have changed, as `amend --keep-runs` asks.

        Returns:
            The plan, ready to run.

        Raises:
            InputError: At the first mistake in the plan or its files.
        """

    @abstractmethod
    def design_for_run(self, lock: Lock, run: RunEntry) -> Design:
        """Return the design against which a run's trials are judged."""

    @abstractmethod
    def make_inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        """Return the object that checks this source's trials for flaws, such as identical seeds."""

    @abstractmethod
    def report_wording(self) -> "SourceWording":
        """Return the object that writes the source-specific parts of a report."""

    @abstractmethod
    def compute_statuses(self, lock: Lock, run: RunEntry | None = None) -> Statuses:
        """Decide whether each current hypothesis is confirmatory, exploratory or retrospective.

        Args:
            lock: The study's lock.
            run: The run whose trials are being judged. If None, return the statuses that apply before any further
                trials are run.

        Returns:
            The statuses, along with the withdrawn hypotheses and notes for the report.
        """

    @abstractmethod
    def recheck_files(self, workspace: Workspace, run: RunEntry) -> FileCheckResult:
        """Check that the study's files have not changed in a way that affects a run's trials.

        Returns:
            Notes on what could not be checked, any flaws that were found, and whether to collect the trials again.

        Raises:
            InputError: If a change affects the trials, and this source cannot simply collect them again.
        """

    def is_outdated(self, workspace: Workspace, run: RunEntry) -> bool:
        """Return whether collecting the trials again would give different results than `run` did.

        To find out, this may have to collect them.
        """
        return False

    def find_altered_trials(self, measurements: "Measurements", lock: Lock, run: RunEntry) -> list[str]:
        """Return a message for each way in which a report's trials differ from the lock's record of them."""
        return []
