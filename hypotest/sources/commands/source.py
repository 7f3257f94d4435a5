"""Implement the `Source` interface for plans whose trials come from the user's commands."""

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.registration.entries import MisnamingEntry, PlanVersion, RunEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import HypothesisDefinition, SeenResults, Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import FileCheckResult, PreparedPlan
from hypotest.sources.commands.catalog import build_command_design
from hypotest.sources.definitions import build_definitions
from hypotest.sources.execution import ExecutableSource
from hypotest.sources.status import compute_run_statuses
from hypotest.spec.errors import InputError

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import SourceWording
    from hypotest.trials.measurements import Measurements


class CommandSource(ExecutableSource):
    """The source for commands. Its methods import the analysis and reporting code only when they need it."""

    key = "commands"  # The section of a plan that selects this source.

    def _prepare(self, workspace: Workspace, pilot_seeds: Sequence[int], keep_runs: bool) -> PreparedPlan:
        from hypotest.sources.commands.collector import prepare_commands

        return prepare_commands(self, workspace, pilot_seeds, keep_runs)

    def planned_design(self, version: PlanVersion) -> Design:
        return build_command_design(version)

    def make_inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.commands.inspector import CommandInspector, with_measure_ranges

        return CommandInspector(with_measure_ranges(design, measurements), measurements)

    def report_wording(self) -> "SourceWording":
        from hypotest.sources.commands.wording import CommandWording

        return CommandWording()

    def _statuses(self, lock: Lock, run: RunEntry | None) -> Statuses:
        """Decide each hypothesis's status from whether it was locked before its seeds had been run.

        `run` is the run that is being judged, or None for the latest.
        """

        # Designs are cached by the version's position among the lock's plan versions, which include pilots' drafts.
        @functools.cache
        def design_at(position: int) -> Design:
            # A `MisnamingEntry` records that the runs wrote a result under another name than the plan expected.
            return build_command_design(
                lock.entries_of_type(PlanVersion)[position], name_corrections=lock.entries_of_type(MisnamingEntry)
            )

        def design_of(version: PlanVersion) -> Design:
            return design_at([other.hash for other in lock.entries_of_type(PlanVersion)].index(version.hash))

        def definitions_of(version: PlanVersion, run: RunEntry | None) -> list[HypothesisDefinition]:
            """Return the version's hypotheses, in a form that can be compared between versions."""
            design = design_of(version)
            return build_definitions(design, lambda cells: _seen_seeds(design, cells))

        # Each item holds the seeds whose results could be seen at some moment, and the hypotheses locked before then.
        seen_results = []
        runs_with_results = lock.runs_with_results
        for earlier_run in lock.runs:
            version = lock.version_of(earlier_run)
            # Trials that already existed when the run began may have been seen before any hypothesis was locked.
            existing_seeds = frozenset(seed for _model, _condition, _measure, seed in earlier_run.unrecorded_trials)
            seen_results.append(SeenResults(existing_seeds, definitions=()))
            if earlier_run in runs_with_results:
                design = design_of(version)
                # A pilot commits the author to no hypothesis, but its results have still been seen.
                locked_hypotheses = definitions_of(version, earlier_run) if earlier_run.kind == "run" else ()
                seen_results.append(SeenResults(_seen_seeds(design, design.cells), locked_hypotheses))
        return compute_run_statuses(lock, seen_results, get_definitions=definitions_of, judged_run=run, notes=())

    def recheck_files(self, workspace: Workspace, run: RunEntry) -> FileCheckResult:
        result = super().recheck_files(workspace, run)
        # Which examples are paired, and how they are grouped into blocks, depends on the plan's comparisons. The stored
        # trials therefore cannot be reused for an amended plan, and the result files must be read again.
        has_per_example_scores = workspace.plan.has_per_example_scores
        if has_per_example_scores and workspace.lock.version_of(run).plan != workspace.lock.versions[-1].plan:
            remedy = 'Run "hypotest run" on the plan. It reuses all finished work.'
            raise InputError(
                "the plan was amended, so the per-example results of its runs must be read again.",
                remedy,
                where=(),  # The error concerns the plan as a whole.
                code="examples_need_pairing_again",
            )
        return result


def _seen_seeds(design: Design, cells: Sequence[Cell]) -> frozenset[Hashable]:
    """Return the seeds of these cells' trials.

    hypotest cannot tell how much a change to a command matters, so any run on a seed counts as having seen every result
    for that seed.
    """
    return frozenset(seed for _, seed in design.trials(cells))
