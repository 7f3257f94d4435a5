"""The source whose trials hypotest runs itself."""

from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.plan.formats import FORMAT
from hypotest.plan.pilots import pilot_seeds
from hypotest.registration.lock import Lock, Run, Version
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.record import require_locked_scripts
from hypotest.runner.executors.slurm import require_slurm
from hypotest.sources.exposure import pilot_statuses
from hypotest.sources.networks.currency import require_current
from hypotest.sources.networks.status import network_design, network_statuses
from hypotest.sources.source import Prepared, Source

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import Wording
    from hypotest.trials.measurements import Measurements


class NetworkSource(Source):
    key = "models"

    def prepare(self, space: Workspace, pilot: int | None = None) -> Prepared:
        seeds = () if pilot is None else pilot_seeds(space.plan, pilot)
        if space.execution and space.execution.slurm:
            require_slurm()

        from hypotest.sources.networks.collector.preparing import prepare

        return prepare(space, seeds)

    def design(self, lock: Lock, run: Run) -> Design:
        return network_design(lock.judged_version(run))

    def planned_design(self, version: Version) -> Design:
        return network_design(version)

    def inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.networks.inspector import NetworkInspector

        return NetworkInspector(design, measurements)

    def wording(self) -> "Wording":
        from hypotest.sources.networks.wording import NetworkWording

        return NetworkWording()

    def statuses(self, lock: Lock, run: Run | None = None, format: int = FORMAT) -> Statuses:
        if run and run.kind == "pilot":
            return pilot_statuses(lock, run)
        return network_statuses(lock, run)

    def require_current(self, space: Workspace, run: Run) -> list[str]:
        return [*require_locked_scripts(space), *require_current(space, run)]
