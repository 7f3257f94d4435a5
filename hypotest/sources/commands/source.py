"""The source whose trials the user's commands write."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.registration.lock import Lock, Run, Version
from hypotest.registration.status import Exposure, Statuses
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.record import require_locked_scripts
from hypotest.sources.commands.catalog import command_design
from hypotest.sources.exposure import definitions, statuses_after
from hypotest.sources.running import RunningSource
from hypotest.sources.source import Prepared
from hypotest.spec.errors import InputError

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import Wording
    from hypotest.trials.measurements import Measurements


class CommandSource(RunningSource):
    key = "commands"

    def _prepare(self, space: Workspace, pilot_seeds: Sequence[int]) -> Prepared:
        from hypotest.sources.commands.collector import prepare

        return prepare(space, pilot_seeds)

    def planned_design(self, version: Version) -> Design:
        return command_design(version)

    def inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.commands.inspector import CommandInspector, informed

        return CommandInspector(informed(design, measurements), measurements)

    def wording(self) -> "Wording":
        from hypotest.sources.commands.wording import CommandWording

        return CommandWording()

    def _statuses(self, lock: Lock, run: Run | None) -> Statuses:
        exposures = []
        for earlier in lock.runs:
            design = command_design(lock.version_of(earlier))
            found = (trial[3] for trial in earlier.found)
            claims = definitions(design, _glimpses) if earlier.kind == "run" else ()
            exposures += [Exposure(frozenset(found)), Exposure(_glimpses(design, design.cells), claims)]
        return statuses_after(lock, exposures, definitions(command_design(lock.versions[-1]), _glimpses), ())

    def require_current(self, space: Workspace, run: Run) -> list[str]:
        if space.plan.has_examples and space.lock.version_of(run) != space.lock.versions[-1]:
            remedy = 'Run "hypotest run" on the plan. It reuses all finished work.'
            raise InputError("the amended plan must pair the examples of its runs anew.", remedy, where=())
        return require_locked_scripts(space)


def _glimpses(design: Design, cells: Sequence[Cell]) -> frozenset[Hashable]:
    """Nothing tells how much a change to a command matters, so any run on a seed counts as a sight of that seed."""
    return frozenset(seed for _, seed in design.trials(cells))
