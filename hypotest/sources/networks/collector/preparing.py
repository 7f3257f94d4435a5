"""Validate a network plan and its files, and return an object that can run it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hypotest.lab.device import choose_device, repeatable
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Reach
from hypotest.plan.pilots import with_seeds
from hypotest.registration.entries import LockEntry, Run, Version
from hypotest.registration.inputs import InputKey
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.advice import check_commands
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.functions import FunctionObserver
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.networks.collector.cache import Cache
from hypotest.sources.networks.collector.experiment import Experiment
from hypotest.sources.networks.collector.handover import commands_of
from hypotest.sources.networks.collector.job import commands_behind
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.preflight.rehearsal import functions_that_draw_once, rehearse
from hypotest.sources.networks.collector.replay import NetworkReplay
from hypotest.sources.networks.files import absent_files, data_of, is_there
from hypotest.sources.networks.flaws import network_flaws, one_network, single_draws
from hypotest.sources.networks.status import network_design, seen_in, storage_design, unexplained
from hypotest.sources.replay import Replay
from hypotest.sources.running import PreparedRuns
from hypotest.sources.source import RunCounts, Trial, Work
from hypotest.spec.errors import InputError
from hypotest.spec.execution import Execution
from hypotest.spec.models import Model
from hypotest.spec.wording import listing
from hypotest.trials.measurements import Measurements

if TYPE_CHECKING:
    from hypotest.analysis.power.effect_sizes import Pilot


def prepare(space: Workspace, pilot_seeds: Sequence[int], keep: bool = False) -> "PreparedNetworks":
    """Read and check everything that a plan needs, without locking or training anything.

    If the workspace is not about to run, missing files are not an error: the checks that need them are skipped, and a
    warning says so.

    Args:
        space: The study's workspace.
        pilot_seeds: The seeds of a pilot, which replace the plan's. It is empty for the study itself.
        keep: Whether finished runs still count after a change to their inputs.

    Returns:
        The prepared plan, with its design, warnings and flaws.

    Raises:
        InputError: At the first mistake in the plan, its data, its checkpoints or its code.
    """
    execution = space.execution
    device = _device_of_parent(execution, keep)
    plan = with_seeds(space.plan, pilot_seeds) if pilot_seeds else space.plan
    folder = space.path.parent
    tracker = InputTracker(space, plan, is_pilot=bool(pilot_seeds), keep=keep)
    observer = FunctionObserver(tracker.runs, plan, tracker.files)
    cache = Cache(folder, device, space.tell, observer, may_download=space.will_run)
    command_warnings = dict.fromkeys(
        check_commands(plan, tracker.project, runs_here=bool(execution and not execution.slurm))
    )
    code = tracker.code
    revisions = tracker.command_revisions
    with cache.running_code(plan), repeatable():
        kind: Literal["draft", "register"] = "draft" if pilot_seeds else "register"
        layers = cache.survey(plan)
        parts = cache.dissect(plan)
        version = Version(kind=kind, plan=plan, layers=layers, parts=parts, code=code, revisions=revisions)
        design = storage_design(version)
        downloads = (cache.absent(data) for data in data_of(design) if data.well_known)
        missing: list[str] = []
        if not space.will_run:
            missing = list(dict.fromkeys([*absent_files(design, folder), *filter(None, downloads)]))
        inputs = None if missing else CheckedInputs(design, cache)
        flaws = [*inputs.flaws, *rehearse(inputs)] if inputs else []
        single_draw_flaws = list(functions_that_draw_once(inputs)) if inputs else []
    if inputs:
        inputs.flaws |= dict.fromkeys(single_draw_flaws)
    if not pilot_seeds:  # A one-seed pilot may run, to show typical values and timings. Its verdicts are invalid.
        flaws += [*single_draw_flaws, *single_draws(design)]
    observed_inputs = {path: observer.observed(path).record for path in tracker.files}
    version = dataclasses.replace(
        tracker.complete(version, observed_inputs, is_whole=bool(inputs)),
        checkpoints=tuple(name for name, model in plan.models.items() if _has_existing_weights(model, folder)),
        unchecked=bool(missing),
    )
    missing_warning = f"Not there yet, so not checked: {listing(missing, 6)}. Paths start at the plan's folder."
    return PreparedNetworks(
        space=space,
        version=version,
        design=design,
        warnings=(*command_warnings, *(inputs.warnings() if inputs else [missing_warning])),
        flaws=(*network_flaws(design), *flaws),
        foreseen=tuple(one_network(design)),
        inputs=inputs,
        tracker=tracker,
        commands=Commands(space, version, tracker),
    )


def _has_existing_weights(model: Model, folder: Path) -> bool:
    """Return whether the model is pretrained, or loads a checkpoint that already exists for some seed."""
    if model.pretrained:
        return True
    if not model.checkpoint or model.command:
        return False
    return any(is_there(model.checkpoint_of(seed), folder) for seed in model.seeds)


def _device_of_parent(execution: Execution | None, keep: bool) -> str:
    """Return the device for this process, which must not occupy a GPU that workers need.

    With Slurm it is the CPU, because a login node has no GPU.
    """
    if execution is None or execution.slurm:
        return "cpu"
    choose_device(execution.device)  # This refuses a device that does not exist, before anything is locked.
    has_workers = (execution.workers or 1) > 1 and not keep  # With `keep`, replays run in this process.
    return "cpu" if has_workers else execution.device


@dataclass(frozen=True, kw_only=True)
class PreparedNetworks(PreparedRuns):
    """A network plan that has been validated and is ready to run."""

    inputs: CheckedInputs | None
    """The validated inputs, or None if a file is missing."""

    @cached_property
    def experiment(self) -> Experiment:
        assert self.inputs
        return Experiment(self.version, self.inputs, self.commands, self.space.trials / "store")

    def work(self) -> Work:
        design = self.design
        models = design.plan.models
        networks = {(name, seed) for used_model, seed in design.networks for name in design.catalog.lineage(used_model)}
        origins = [(name, models[name], seed) for name, seed in networks if not models[name].from_]
        checkpoints = {
            (name, None if model.shares_weights else seed) for name, model, seed in origins if not model.is_made
        }
        work = Work(
            trials=sum(1 for _ in design.trials()),
            networks_to_train=sum(1 for _, model, _ in origins if model.train),
            epochs=sum(model.train.epochs for _, model, _ in origins if model.train),
            networks_to_load=len(checkpoints),
            commands_to_run=len(commands_of(design)),
            files_to_lock=self.tracker.known_files(self.version),
            networks_to_derive=sum(1 for name, _ in networks if models[name].derivation),
        )
        if not self.inputs:
            return work
        return dataclasses.replace(work, trials_stored=len(self.experiment.stored()), images=self.experiment.cost())

    def sizes(self) -> dict[str, int]:
        design = self.design
        inputs = self.inputs
        cells = (cell for claim in design.claims if design.unit_of(claim) != "seed" for cell in claim.cells)
        return self.sizes_by({cell: inputs.units(cell) for cell in cells} if inputs else {})

    def example_counts(self) -> dict[Cell, int]:
        cells = self.design.in_blocks | self.design.by_example
        return {cell: self.inputs.examples(cell) for cell in cells} if self.inputs else {}

    def entry(self, lock: Lock, version: str, lost: Sequence[Trial]) -> Run:
        """Return the lock's entry for a run. It lists the trials that already exist without a run in the lock."""
        run = Run(
            kind="pilot" if self.version.kind == "draft" else "run",
            version=version,
            inputs=self.experiment.inputs.digests,
        )
        preexisting = [trial for trial, stored_version in self.experiment.stored().items() if stored_version != version]
        lost_trials = {(Cell(*cell), seed) for *cell, seed in lost}
        foreign_tasks = self.commands.foreign(lock)
        if foreign_tasks:
            preexisting += [
                (cell, seed)
                for cell, seed in self.design.trials()
                if not foreign_tasks.isdisjoint(commands_behind(self.design, [cell.model], seed))
            ]
        seen_trials = [
            *unexplained(lock, run, preexisting),
            *(trial for trial in self.design.trials() if trial in lost_trials),
        ]
        return dataclasses.replace(run, found=tuple((*cell, seed) for cell, seed in dict.fromkeys(seen_trials)))

    def collect(self, run: Run, reach: Reach | None) -> Measurements:
        assert self.space.execution
        return self.experiment.run(run.version, run.hash, reach, self.space.listener, self.space.execution)

    def counts(self) -> RunCounts:
        return self.experiment.counts()

    def unnoted(self, lock: Lock, run: Run) -> Iterator[LockEntry]:
        return self.commands.unnoted(lock, run.version)

    def failed_by_itself(self, run: Run, error: BaseException | None) -> bool:
        for job in self.experiment.jobs:
            job.look_up()
        if self.experiment.stored():
            return False
        if self.commands.recipes:
            return self.commands.failed_by_themselves(run.version)
        return bool(self.version.code) and isinstance(error, InputError)

    def finished_trials(self) -> set[tuple[Cell, int]]:
        return set(self.experiment.stored())

    def finished_runs(self) -> dict[Task, set[InputKey]]:
        return self._replay.finished_runs()

    def replay(self, tasks: Sequence[Task], folder: Path) -> Replay:
        return self._replay.replay(tasks, folder)

    @cached_property
    def _replay(self) -> NetworkReplay:
        return NetworkReplay(self.space, self.experiment, self.commands, self.tracker)

    def seen_in(self, other: Lock) -> set[tuple[Cell, int]]:
        return seen_in(other, self.version, self.inputs.digests if self.inputs else {})

    def pilot(self) -> tuple["Pilot | None", list[str]]:
        from hypotest.sources.pilots import latest_pilot

        return latest_pilot(self.space, self.version, network_design)
