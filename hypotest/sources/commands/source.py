"""Implement the `Source` interface for plans whose trials come from the user's commands."""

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
    """The source for commands. Its methods import the analysis and reporting code only when they need it."""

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

        def definitions_of(version: Version, run: Run | None) -> list[Definition]:
            return definitions(design_of(version), _seen_seeds)

        seen_results = []
        seen_runs = lock.seen_runs
        for earlier_run in lock.runs:
            version = lock.version_of(earlier_run)
            seen_results.append(Exposure(frozenset(seed for *_, seed in earlier_run.found)))
            if earlier_run in seen_runs:
                design = design_of(version)
                # A pilot commits the author to no hypothesis, but its results have still been seen.
                claims = definitions_of(version, earlier_run) if earlier_run.kind == "run" else ()
                seen_results.append(Exposure(_seen_seeds(design, design.cells), claims))
        return statuses_after(lock, seen_results, definitions_of, run, ())

    def require_current(self, space: Workspace, run: Run) -> Recheck:
        recheck = super().require_current(space, run)
        if space.plan.has_examples and space.lock.version_of(run).plan != space.lock.versions[-1].plan:
            remedy = 'Run "hypotest run" on the plan. It reuses all finished work.'
            raise InputError("the amended plan must pair the examples of its runs anew.", remedy, where=())
        return recheck


def _seen_seeds(design: Design, cells: Sequence[Cell]) -> frozenset[Hashable]:
    """Return the seeds of these cells' trials.

    hypotest cannot tell how much a change to a command matters, so any run on a seed counts as having seen every result
    for that seed.
    """
    return frozenset(seed for _, seed in design.trials(cells))
