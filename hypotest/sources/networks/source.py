"""Implement the `Source` interface for plans whose trials hypotest runs on PyTorch networks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hypotest.plan.design import Design
from hypotest.registration.entries import PlanVersion, RunEntry
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.base import FileCheckResult, PreparedPlan
from hypotest.sources.execution import ExecutableSource
from hypotest.sources.networks.staleness import check_code_data_and_checkpoints_unchanged
from hypotest.sources.networks.status import build_network_design, compute_network_statuses

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import SourceWording
    from hypotest.trials.measurements import Measurements


class NetworkSource(ExecutableSource):
    """The source for PyTorch networks. Its methods import torch and the reporting code only when they need them."""

    key = "models"
    """The section of a plan that selects this source."""

    def _prepare(self, workspace: Workspace, pilot_seeds: Sequence[int], keep_runs: bool) -> PreparedPlan:
        from hypotest.sources.networks.collector.preparation import prepare_networks

        return prepare_networks(self, workspace, pilot_seeds, keep_runs=keep_runs)

    def planned_design(self, version: PlanVersion) -> Design:
        return build_network_design(version)

    def make_inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.networks.inspector import NetworkInspector

        return NetworkInspector(design, measurements)

    def report_wording(self) -> "SourceWording":
        from hypotest.sources.networks.wording import NetworkWording

        return NetworkWording()

    def _statuses(self, lock: Lock, run: RunEntry | None) -> Statuses:
        return compute_network_statuses(lock, run)

    def recheck_files(self, workspace: Workspace, run: RunEntry) -> FileCheckResult:
        """Raise `InputError` if the inputs, data or checkpoints have changed since `run`. Return notes and flaws."""
        inputs_check = super().recheck_files(workspace, run)
        data_check = check_code_data_and_checkpoints_unchanged(self, workspace, run)
        return data_check._replace(notes=[*inputs_check.notes, *data_check.notes])
