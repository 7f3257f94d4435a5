"""The source whose trials the user's commands write."""

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.registration.entries import Misnaming, Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.status import Definition, Exposure, Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources.commands.catalog import command_design
from hypotest.sources.exposure import definitions, statuses_after
from hypotest.sources.running import RunningSource
from hypotest.sources.source import Prepared, Recheck
from hypotest.spec.errors import InputError

if TYPE_CHECKING:
    from hypotest.analysis.inspector import Inspector
    from hypotest.reporting.context import Wording
    from hypotest.trials.measurements import Measurements


class CommandSource(RunningSource):
    key = "commands"

    def _prepare(self, space: Workspace, pilot_seeds: Sequence[int], keep: bool) -> Prepared:
        from hypotest.sources.commands.collector import prepare

        return prepare(space, pilot_seeds, keep)

    def planned_design(self, version: Version) -> Design:
        return command_design(version)

    def inspector(self, design: Design, measurements: "Measurements") -> "Inspector":
        from hypotest.sources.commands.inspector import CommandInspector, informed

        return CommandInspector(informed(design, measurements), measurements)

    def wording(self) -> "Wording":
        from hypotest.sources.commands.wording import CommandWording

        return CommandWording()

    def _statuses(self, lock: Lock, run: Run | None) -> Statuses:
        @functools.cache
        def design_at(position: int) -> Design:
            return command_design(lock.all(Version)[position], lock.all(Misnaming))

        def design_of(version: Version) -> Design:
            return design_at([other.hash for other in lock.all(Version)].index(version.hash))

        def define(version: Version, run: Run | None) -> list[Definition]:
            return definitions(design_of(version), _glimpses)

        exposures, seen = [], lock.seen_runs
        for earlier in lock.runs:
            version = lock.version_of(earlier)
            exposures.append(Exposure(frozenset(trial[3] for trial in earlier.found)))
            if earlier in seen:
                design, claims = design_of(version), define(version, earlier) if earlier.kind == "run" else ()
                exposures.append(Exposure(_glimpses(design, design.cells), claims))
        return statuses_after(lock, exposures, define, run, ())

    def require_current(self, space: Workspace, run: Run) -> Recheck:
        recheck = super().require_current(space, run)
        if space.plan.has_examples and space.lock.version_of(run).plan != space.lock.versions[-1].plan:
            remedy = 'Run "hypotest run" on the plan. It reuses all finished work.'
            raise InputError("the amended plan must pair the examples of its runs anew.", remedy, where=())
        return recheck


def _glimpses(design: Design, cells: Sequence[Cell]) -> frozenset[Hashable]:
    """Nothing tells how much a change to a command matters, so any run on a seed counts as a sight of that seed."""
    return frozenset(seed for _, seed in design.trials(cells))
