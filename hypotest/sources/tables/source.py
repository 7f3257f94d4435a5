"""The `Source` implementation for tables."""

from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.registration.entries import RunEntry
from hypotest.registration.inputs import TableInventory, hash_trials
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import FileCheckResult, Source
from hypotest.sources.tables.files import find_files_for_version
from hypotest.sources.tables.status import compute_table_statuses, table_design
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import SourceWording
    from hypotest.sources.tables.collector.preparation import PreparedTable
    from hypotest.trials.measurements import Measurements

_VALUE_HASH_LENGTH = 8
"""The number of leading digits of a trial's hash that cover its value. The rest cover its per-example scores."""


class TableSource(Source):
    """Reads trials from a table that another program wrote. The design depends on the names that the table holds."""

    key = "table"

    def prepare(
        self, workspace: Workspace, n_pilot_seeds: int | None = None, *, keep_runs: bool = False
    ) -> "PreparedTable":
        """Validate the plan against its table. `keep_runs` is ignored, because hypotest runs nothing for a table."""
        if n_pilot_seeds is not None:
            problem = "--pilot needs a plan that runs its own trials, but this plan reads them from a table."
            remedy = 'Run a pilot yourself, and pass its results to "hypotest check" as --effect and --spread.'
            raise InputError(problem, remedy, code="pilot_needs_runs").at("table")  # Point to the plan's key "table".

        from hypotest.sources.tables.collector.preparation import prepare_table

        return prepare_table(self, workspace)

    def design_for_run(self, lock: Lock, run: RunEntry) -> Design:
        return table_design(lock, run)

    def make_inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.tables.inspector import TableInspector

        return TableInspector(design, measurements)

    def report_wording(self) -> "SourceWording":
        from hypotest.sources.tables.wording import TableWording

        return TableWording()

    def compute_statuses(self, lock: Lock, run: RunEntry | None = None) -> Statuses:
        return compute_table_statuses(lock, run)

    def recheck_files(self, workspace: Workspace, run: RunEntry) -> FileCheckResult:
        """Tell the caller whether to collect the trials from the table again, or to use the stored trials.

        They are collected again if the plan was amended or the table's files exist on this machine. The new trials
        then replace the stored ones, so stored trials that no longer match the table cause no error.
        """
        was_amended = workspace.lock.version_of(run) != workspace.lock.versions[-1]
        if was_amended or find_files_for_version(workspace, workspace.plan):
            return FileCheckResult(should_recollect=True)
        return FileCheckResult(
            notes=[Note("table_not_here", "The table was not found, so the stored trials were analysed instead.")]
        )

    def is_outdated(self, workspace: Workspace, run: RunEntry) -> bool:
        """Return whether the table now gives other trials than those that the run read."""
        recorded_inventory = run.table
        if not (recorded_inventory and find_files_for_version(workspace, workspace.plan)):
            return False
        table = self.prepare(workspace).table
        return table is None or table.inventory.digest != recorded_inventory.digest

    def find_altered_trials(self, measurements: "Measurements", lock: Lock, run: RunEntry) -> list[str]:
        assert run.table  # This is the inventory of the table that the run read.
        # The hash of the whole table depends on names that an anonymous report may have withheld, so it may not match
        # although nothing was altered. For such a report, compare the hash of each trial's value instead.
        trials_match_lock = run.table.digest == measurements.digest or (
            lock.is_anonymous
            and set(hash_trials(measurements.trials.iter_rows(named=True))) == _recorded_value_hashes(run.table)
        )
        # A run is judged by the plan's latest version. Only a pilot is judged by the draft under which it ran.
        was_amended_since_run = lock.version_of(run) != lock.version_for_judging(run)
        if not trials_match_lock or was_amended_since_run:
            return ["The stored trials differ from those that the lock records for the latest version of the plan."]
        return []


def _recorded_value_hashes(inventory: TableInventory) -> set[tuple[str, str, str, int, str]]:
    """Return each trial of the inventory with the hash of its value alone."""
    hashed_trials = inventory.trial_digests
    return {
        (model, condition, measure, seed, trial_hash[:_VALUE_HASH_LENGTH])
        for model, condition, measure, seed, trial_hash in hashed_trials
    }
