"""A plan of commands, looked over and ready to run; and from the files that its runs wrote to its trials."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach
from hypotest.plan.patterns import Match
from hypotest.plan.pilots import with_seeds
from hypotest.plan.predictions.mentions import entries_of, mentions, writes
from hypotest.registration.inventory import Mark
from hypotest.registration.lock import Attempts, Lock, Run, Version
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.runner.libraries import command_versions
from hypotest.sources.commands.catalog import catalog_of, command_design
from hypotest.sources.source import Prepared, Trial, Work
from hypotest.sources.tables.claims import rows_key
from hypotest.sources.tables.collector.importing import measured
from hypotest.sources.tables.collector.layout import wanted_by
from hypotest.sources.tables.collector.placing import Placed, place
from hypotest.sources.tables.formats.joining import read_sheet
from hypotest.spec.errors import InputError, placing, suggest
from hypotest.spec.flaws import Flaw
from hypotest.spec.tables import Column
from hypotest.spec.wording import family_of
from hypotest.trials.manifest import Manifest
from hypotest.trials.measurements import TRIAL, TRIALS, Measurements
from hypotest.version import __version__

if TYPE_CHECKING:
    from hypotest.analysis.power.effect_sizes import Pilot


def prepare(space: Workspace, pilot_seeds: Sequence[int]) -> "PreparedCommands":
    plan = with_seeds(space.plan, pilot_seeds) if pilot_seeds else space.plan
    commands = Commands(space, plan)
    version = Version(kind="draft" if pilot_seeds else "register", plan=plan, layers={}, scripts=commands.scripts)
    design = command_design(version)
    return PreparedCommands(space=space, version=version, design=design, warnings=commands.warnings, commands=commands)


@dataclass(frozen=True, kw_only=True)
class PreparedCommands(Prepared):
    design: Design
    commands: Commands

    def work(self) -> Work:
        trials = [Task(cell.model, seed) for cell, seed in self.design.trials()]
        return Work(
            trials=len(trials),
            trials_stored=sum(1 for task in trials if self.commands.finished(task)),
            commands_to_run=len(set(trials)),
            files_to_lock=self.commands.files,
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
        self.commands.run(tasks, run.version)
        self.space.tell("Reading the results")
        try:
            found = self._measured(design, list(self._parts(tasks)))
        except InputError as error:
            error.remedy += '\nThe finished runs are kept. After "hypotest amend", "hypotest run" reads them again.'
            raise
        held, causes = set(found.trials.select(TRIAL).iter_rows()), {gap[:4]: gap[4] for gap in found.manifest.gaps}
        missing = ((*cell, seed) for cell, seed in design.trials() if (*cell, seed) not in held)
        manifest = dataclasses.replace(
            found.manifest,
            run=run.hash,
            gaps=tuple((*own, causes.get(own) or self.commands.cause(Task(own[0], own[3]))) for own in missing),
            versions={"hypotest": __version__, **self._versions},
        )
        return dataclasses.replace(found, manifest=manifest)

    @functools.cached_property
    def _versions(self) -> dict[str, str]:
        return command_versions(self.version, self.space.path.parent)

    def unnoted(self, lock: Lock, run: Run) -> Iterator[Attempts]:
        return self.commands.unnoted(lock, run.version)

    def pilot(self) -> tuple["Pilot | None", list[str]]:
        from hypotest.sources.pilots import latest_pilot

        return latest_pilot(self.space, self.version, command_design)

    def _measured(self, design: Design, parts: Sequence[Placed]) -> Measurements:
        if not parts:
            return Measurements(TRIALS.to_frame(), None, Manifest(run="", expected=design.expected)).signed()
        written = {name for part in parts for name in part.found}
        ran = {model for part in parts for model in part.rows["model"].unique()}
        for name in dict.fromkeys(cell.measure for cell in design.cells if ran.issuperset(design.models)):
            if (column := design.plan.columns.get(name, Column()).column or name) not in written:
                remedy = suggest(column, sorted(written), "They have")
                remedy += f" Name it under measures: {{{family_of(name)}: {{column: ...}}}}."
                raise InputError(f'no run has "{column}" among its results.', remedy).at("measures", family_of(name))
        in_blocks = design.blocks_kept(is_pilot=self.version.kind == "draft")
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

    def _parts(self, tasks: Sequence[Task]) -> Iterator[Placed]:
        """One table for the runs that are read alike. A run with a damaged file among sound ones has failed."""
        plan, known, is_named = self.version.plan, list[Match](), writes(self.version.plan)
        alike: dict[Hashable, list[tuple[Task, Match]]] = defaultdict(list)
        for task in tasks:
            if attempt := self.commands.finished(task):
                for file in self.commands.recipes[task].within(attempt.out).matches(is_named):
                    captures = file.captures | {"model": task.model, "seed": str(task.seed)}
                    own = Match(file.path, f"{file.name} ({task})", captures)
                    alike[rows_key(plan.results[task.model]), plan.results[task.model].decimal].append((task, own))
        for files in alike.values():
            model, faults = files[0][0].model, dict[Task, InputError]()
            as_table = dataclasses.replace(plan, table=plan.results[model])

            def note(file: Match, error: InputError, faults: dict[Task, InputError] = faults) -> bool:
                faults[Task(file.captures["model"], int(file.captures["seed"]))] = error
                return True

            with placing("models", family_of(model), "results"):
                wanted, label = wanted_by(as_table, mentions(entries_of(plan))), Path(plan.results[model].path)
                sheet = read_sheet(label, [file for _, file in files], wanted, note, known)
                if faults and not (files := [(task, file) for task, file in files if task not in faults]):
                    raise next(iter(faults.values()))
                for task, error in faults.items():
                    self.commands.reject(task, "wrote a damaged result")
                    self.space.tell("Reading the results", str(error))
                if faults:
                    sheet = read_sheet(label, [file for _, file in files], wanted, known=known)
                part = place(sheet, as_table)
            yield part


def _exposed(lock: Lock) -> set[Task]:
    """The runs that the lock knows already to have been found."""
    return {Task(trial[0], trial[3]) for run in lock.runs for trial in run.found}
