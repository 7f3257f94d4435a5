"""Implement the `Source` interface for plans whose trials hypotest runs on PyTorch networks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.registration.entries import Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.networks.currency import require_current
from hypotest.sources.networks.status import network_design, network_statuses
from hypotest.sources.running import RunningSource
from hypotest.sources.source import Prepared, Recheck

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import Wording
    from hypotest.trials.measurements import Measurements


class NetworkSource(RunningSource):
    """The source for PyTorch networks. Its methods import torch and the reporting code only when they need them."""

    key = "models"

    def _prepare(self, space: Workspace, pilot_seeds: Sequence[int], keep: bool) -> Prepared:
        from hypotest.sources.networks.collector.preparing import prepare

        return prepare(space, pilot_seeds, keep)

    def planned_design(self, version: Version) -> Design:
        return network_design(version)

    def inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.networks.inspector import NetworkInspector

        return NetworkInspector(design, measurements)

    def wording(self) -> "Wording":
        from hypotest.sources.networks.wording import NetworkWording

        return NetworkWording()

    def _statuses(self, lock: Lock, run: Run | None) -> Statuses:
        return network_statuses(lock, run)

    def require_current(self, space: Workspace, run: Run) -> Recheck:
        tracked_inputs = super().require_current(space, run)
        data_and_weights = require_current(space, run)
        return data_and_weights._replace(notes=[*tracked_inputs.notes, *data_and_weights.notes])
