"""A plan of commands, looked over and ready to run; and from the files that its runs wrote to its trials."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach
from hypotest.plan.pilots import with_seeds
from hypotest.registration.entries import LockEntry, Misnaming, Run, Version
from hypotest.registration.inputs import InputKey
from hypotest.registration.inventory import Mark
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.advice import check_commands
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.runs import command_digest
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.commands.catalog import catalog_of, command_design
from hypotest.sources.commands.results import ResultReader, reading_results
from hypotest.sources.replay import Replay, replay_commands
from hypotest.sources.running import PreparedRuns
from hypotest.sources.source import RunCounts, Trial, Work
from hypotest.sources.tables.collector.importing import measured
from hypotest.sources.tables.collector.placing import Placed
from hypotest.sources.versions import merged_versions, package_versions, stored_versions
from hypotest.spec.flaws import Flaw
from hypotest.trials.manifest import Manifest
from hypotest.trials.measurements import TRIAL, TRIALS, Measurements
from hypotest.version import __version__

if TYPE_CHECKING:
    from hypotest.analysis.power.effect_sizes import Pilot


def prepare(space: Workspace, pilot_seeds: Sequence[int], keep: bool) -> "PreparedCommands":
    plan, execution = with_seeds(space.plan, pilot_seeds) if pilot_seeds else space.plan, space.execution
    tracker = InputTracker(space, plan, is_pilot=bool(pilot_seeds), keep=keep)
    advice = dict.fromkeys(check_commands(plan, tracker.project, runs_here=bool(execution and not execution.slurm)))
    version = tracker.complete(Version(kind="draft" if pilot_seeds else "register", plan=plan, layers={}), {})
    return PreparedCommands(
        space=space,
        version=version,
        design=command_design(version),
        warnings=tuple(advice),
        tracker=tracker,
        commands=Commands(space, version, tracker),
    )


@dataclass(frozen=True, kw_only=True)
class PreparedCommands(PreparedRuns):
    _needed: dict[Task, None] = dataclasses.field(default_factory=dict)
    """The runs that `collect` has been asked for."""

    def work(self) -> Work:
        trials = [Task(cell.model, seed) for cell, seed in self.design.trials()]
        return Work(
            trials=len(trials),
            trials_stored=sum(1 for task in trials if self.commands.finished(task)),
            commands_to_run=len(set(trials)),
            files_to_lock=self.tracker.known_files(self.version),
        )

    def sizes(self) -> dict[str, int]:
        return self.sizes_by(self.example_counts())

    def example_counts(self) -> dict[Cell, int]:
        return catalog_of(self.design).planned_counts(self.design, None)

    def entry(self, lock: Lock, version: str, lost: Sequence[Trial]) -> Run:
        seen = self.commands.foreign(lock) - _exposed(lock) | {Task(trial[0], trial[3]) for trial in lost}
        found = tuple((*cell, seed) for cell, seed in self.design.trials() if (cell.model, seed) in seen)
        return Run(kind="pilot" if self.version.kind == "draft" else "run", version=version, found=found)

    def collect(self, run: Run, reach: Reach | None) -> Measurements:
        design = dataclasses.replace(self.design, reach=reach)
        tasks = list(dict.fromkeys(Task(cell.model, seed) for cell, seed in design.trials()))
        self._needed.update(dict.fromkeys(tasks))
        self.commands.run(tasks, run.version, self._reader.check_first)
        self.space.tell("Reading the results")
        found = self._measured(design, self._reader.parts(tasks))
        held, causes = set(found.trials.select(TRIAL).iter_rows()), {gap[:4]: gap[4] for gap in found.manifest.gaps}
        missing = ((*cell, seed) for cell, seed in design.trials() if (*cell, seed) not in held)
        manifest = dataclasses.replace(
            found.manifest,
            run=run.hash,
            gaps=tuple((*own, causes.get(own) or self.commands.cause(Task(own[0], own[3]))) for own in missing),
            versions=self._versions(tasks),
        )
        return dataclasses.replace(found, manifest=manifest)

    def _versions(self, tasks: Sequence[Task]) -> dict[str, str]:
        attempts = (attempt for attempt in map(self.commands.finished, tasks) if attempt)
        unrecorded = stored_versions(self.space.trials) if any(not own.record.inputs for own in attempts) else {}
        recorded = (package_versions(self.commands.inputs_of(task, as_made=True)) for task in tasks)
        return merged_versions([{"hypotest": __version__}, unrecorded, *recorded]) | {"hypotest": __version__}

    @functools.cached_property
    def _reader(self) -> ResultReader:
        return ResultReader(self.space, self.design, self.commands)

    def counts(self) -> RunCounts:
        finished = set(filter(self.commands.finished, self._needed))
        made = len(finished & self.commands.started)
        return RunCounts(made=made, reused=len(finished) - made, failed=len(self._needed) - len(finished))

    def unnoted(self, lock: Lock, run: Run) -> Iterator[LockEntry]:
        yield from self.commands.unnoted(lock, run.version)
        noted = {(entry.subject, entry.named) for entry in lock.all(Misnaming)}
        for (subject, named), written in self._reader.misnamings.items():
            if (subject, named) not in noted and run.kind == "run":
                yield Misnaming(version=run.version, subject=subject, named=named, written=written)

    def failed_by_itself(self, run: Run, error: BaseException | None) -> bool:
        return self.commands.failed_by_themselves(run.version)

    def finished_trials(self) -> set[tuple[Cell, int]]:
        return {(cell, seed) for cell, seed in self.design.trials() if self.commands.finished(Task(cell.model, seed))}

    def finished_runs(self) -> dict[Task, set[InputKey]]:
        return {
            task: set(self.commands.inputs_of(task)) for task in self.commands.recipes if self.commands.finished(task)
        }

    def replay(self, tasks: Sequence[Task], folder: Path) -> Replay:
        replayed, result = replay_commands(self.commands, tasks, self.space, folder)
        reader = ResultReader(self.space, self.design, replayed)
        for task in filter(replayed.finished, tasks):
            before, after = self._reader.values(task), reader.values(task)
            differing = sorted(name for name in before | after if before.get(name) != after.get(name))
            result.differences += [
                f"{name} was {before.get(name, 'missing')}, and is now {after.get(name, 'missing')}"
                for name in differing
            ]
        return result

    def seen_in(self, other: Lock) -> set[tuple[Cell, int]]:
        """A run is known by its command and its seed. Another value of a variable in the command makes it another."""
        seen = set()
        for version in map(other.version_of, other.seen_runs):
            for model, (command, _, seeds) in version.plan.all_commands.items():
                if not self.tracker.has_other_variables(other, version.revisions[model]):
                    seen |= {(command_digest(command), seed) for seed in seeds}
        digests = {model: command_digest(command) for model, command in self.version.plan.commands.items()}
        return {(cell, seed) for cell, seed in self.design.trials() if (digests[cell.model], seed) in seen}

    def pilot(self) -> tuple["Pilot | None", list[str]]:
        from hypotest.sources.pilots import latest_pilot

        return latest_pilot(self.space, self.version, command_design)

    def _measured(self, design: Design, parts: Sequence[Placed]) -> Measurements:
        if not parts:
            return Measurements(TRIALS.to_frame(), None, Manifest(run="", expected=design.expected)).signed()
        self._reader.require_columns(design, parts)
        in_blocks = design.blocks_kept(is_pilot=self.version.kind == "draft")
        with reading_results():
            found = measured(parts, design, catalog_of(design).inventory, in_blocks, ())
        manifest = found.measurements.manifest
        flaws = (*manifest.flaws, *self._piloted_copies(design, found.inventory.marks))
        return dataclasses.replace(found.measurements, manifest=dataclasses.replace(manifest, flaws=flaws))

    def _piloted_copies(self, design: Design, marks: Sequence[Mark]) -> Iterator[Flaw]:
        """Copies with examples count as one run. But then a pilot on other seeds has shown that very run."""
        if self.version.kind == "draft" or not (design.takes_examples and self.space.lock.drafts):
            return
        results = Counter(cell for cell, _ in {(mark[:3], mark[4]) for mark in marks})
        for claim in (claim for claim in design.claims if claim.budget > 1):
            if all(results[cell] == 1 for cell in claim.cells):
                yield Flaw(
                    "All seeds are copies of one result, which the pilot has therefore shown already.",
                    "Check that the commands get {seed}, and use it.",
                    "identical_seeds",
                    hypotheses=(claim.name,),
                )


def _exposed(lock: Lock) -> set[Task]:
    """The runs that the lock knows already to have been found."""
    return {Task(trial[0], trial[3]) for run in lock.runs for trial in run.found}
