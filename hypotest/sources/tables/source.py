"""The `Source` implementation for tables."""

from dataclasses import replace
from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.plan.formats import FORMAT
from hypotest.registration.entries import Run, Version
from hypotest.registration.inventory import marks_of
from hypotest.registration.lock import Lock
from hypotest.registration.outcomes import with_registered_verdicts
from hypotest.registration.status import Status, Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.source import Recheck, Source
from hypotest.sources.tables.files import files_of
from hypotest.sources.tables.status import table_design, table_statuses, unconfirmed
from hypotest.spec.errors import InputError

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import Wording
    from hypotest.sources.tables.collector.preparing import PreparedTable
    from hypotest.trials.measurements import Measurements


class TableSource(Source):
    """Reads trials from a table that another program wrote. The design depends on the names that the table holds."""

    key = "table"

    def prepare(self, space: Workspace, pilot: int | None = None, *, keep: bool = False) -> "PreparedTable":
        if pilot is not None:
            remedy = 'Give "hypotest check" the --effect and --spread that your own pilot showed.'
            raise InputError("a pilot runs trials, but this plan reads them from a table.", remedy).at("table")

        from hypotest.sources.tables.collector.preparing import prepare

        return prepare(space)

    def design(self, lock: Lock, run: Run) -> Design:
        return table_design(lock, run)

    def planned_design(self, version: Version) -> None:
        return None

    def inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.tables.inspector import TableInspector

        return TableInspector(design, measurements)

    def wording(self) -> "Wording":
        from hypotest.sources.tables.wording import TableWording

        return TableWording()

    def statuses(self, lock: Lock, run: Run | None = None, format: int = FORMAT) -> Statuses:
        result = with_registered_verdicts(table_statuses(lock, run), lock)
        if format == 1:
            return result
        reason = unconfirmed(lock, run)
        if not reason:
            return result
        downgraded: dict[str, Status] = {
            name: "exploratory" if status == "confirmatory" else status for name, status in result.status.items()
        }
        return replace(result, status=downgraded, notes=(reason, *result.notes))

    def require_current(self, space: Workspace, run: Run) -> Recheck:
        existing_files = files_of(space, space.plan)
        return Recheck([] if existing_files else ["The table is not here, so its stored trials were judged."])

    def reads_anew(self, space: Workspace, run: Run) -> bool:
        return space.lock.version_of(run) != space.lock.versions[-1] or bool(files_of(space, space.plan))

    def is_outdated(self, space: Workspace, run: Run) -> bool:
        if not (run.table and files_of(space, space.plan)):
            return False
        table = self.prepare(space).table
        return table is None or table.inventory.digest != run.table.digest

    def altered_trials(self, measurements: "Measurements", lock: Lock, run: Run) -> list[str]:
        assert run.table
        # An anonymous report may withhold names that the table's hash covers. In that case, compare the
        # hashes of the individual trials' values.
        is_same = run.table.digest == measurements.digest or (
            lock.is_anonymous
            and set(marks_of(measurements.trials.iter_rows(named=True)))
            == {(*mark[:4], mark[4][:8]) for mark in run.table.marks}
        )
        if not is_same or lock.version_of(run) != lock.judged_version(run):
            return ["These are not the trials that the lock says were read from the table under its latest version."]
        return []
