"""All trials of a design: the jobs, their running, and the tables that come of them."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from hypotest.lab.device import describe_device, repeatable, working
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, Reach
from hypotest.registration.entries import Version
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors import slurm
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.executors.local import run_locally
from hypotest.sources.networks.collector import handover
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.sources.networks.collector.assignment import NetworkAssignment
from hypotest.sources.networks.collector.job import Job, cells_by_network, task_of
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.stored_code import StoredCode
from hypotest.sources.networks.collector.tabulation import blocks_table, details_table, examples_table, trials_table
from hypotest.sources.networks.collector.versions import library_versions
from hypotest.sources.source import RunCounts
from hypotest.sources.versions import merged_versions, package_versions, stored_versions
from hypotest.spec.errors import RunError
from hypotest.spec.execution import Execution, usable_cores
from hypotest.spec.flaws import Flaw
from hypotest.spec.progress import Listener, Meter
from hypotest.spec.wording import counted, listing, named
from hypotest.trials.manifest import Manifest, ModelRecord
from hypotest.trials.measurements import Measurements


class Experiment:
    """Making one finds the finished work. It writes nothing."""

    def __init__(self, version: Version, inputs: CheckedInputs, commands: Commands, store_folder: Path) -> None:
        self._version, self.inputs, self._commands = version, inputs, commands
        self.code = StoredCode(version.code, inputs.cache.observer)
        self.store = TensorStore(store_folder, self.code, library_versions(version.plan))
        self._design = inputs.design
        self._take_over(reject=False)
        self.jobs = self._jobs_of(self._design)
        self._finished_before = {(job.model, job.seed) for job in self.jobs if job.is_finished}

    def counts(self) -> RunCounts:
        """Return how many of the networks that the last run needed were made by it, reused, or left without weights."""
        networks = {(job.model, job.seed) for job in self.jobs}
        reused = len(networks & self._finished_before)
        failed = sum(not self._commands.finished(task) for task in handover.commands_of(self._design))
        return RunCounts(made=len(networks) - reused, reused=reused, failed=failed)

    def stored(self) -> dict[tuple[Cell, int], str]:
        """The trials that are finished already, each with the hash of the plan's version that it ran under."""
        finished = ((job, cell) for job in self.jobs for cell in job.cells if cell in job.trials)
        return {(cell, job.seed): job.trials[cell].version for job, cell in finished}

    def cost(self) -> int:
        """The work left, in forward passes of one image."""
        return self._cost(self.jobs)

    def run(
        self, version: str, run: str, reach: Reach | None, listener: Listener, execution: Execution
    ) -> Measurements:
        """Run the missing trials within `reach`. `version` and `run` are the hashes of the lock's entries for it."""
        self.code.enter_all(version)
        if reach or self._commands.recipes:
            self._design = dataclasses.replace(self.inputs.design, reach=reach)
            tasks = handover.commands_of(self._design)
            self._commands.run(tasks, version, check_first=lambda task: self._take_over(reject=False))
            self._take_over(reject=True)
            self.jobs = self._jobs_of(self._design)
        jobs, inputs = self.jobs, self.inputs
        self._unfinished()
        meter = Meter(listener, self.cost())
        with working(execution.threads, inputs.cache.device), inputs.cache.running_code(self._version.plan):
            if execution.slurm:
                self._run_on_slurm(version, meter, execution)
            elif (execution.workers or 1) > 1:
                self._run_in_workers(version, meter, execution)
            else:
                for job in jobs:
                    job.run(version, meter)
            self.code.enter_all(version)
            in_blocks = inputs.design.blocks_kept(is_pilot=self._version.kind == "draft")
            examples, details = examples_table(jobs, inputs), details_table(jobs, inputs)
            blocks = blocks_table(jobs, inputs, in_blocks)
            return Measurements(trials_table(jobs), examples, self._manifest(run), details, blocks).signed()

    def _take_over(self, *, reject: bool) -> None:
        if self._commands.recipes:
            with self.inputs.cache.running_code(self._version.plan), repeatable():
                handover.take_over(self._design, self._commands, self.inputs, reject=reject)

    def _jobs_of(self, design: Design) -> list[Job]:
        return [
            Job(*key, cells, self.inputs, self.store)
            for key, cells in cells_by_network(design, self.inputs.made).items()
        ]

    def _cost(self, jobs: Sequence[Job]) -> int:
        work: dict[object, int] = {}
        for job in jobs:
            work |= job.work(self.inputs.settings[job.model].sizes)
        return sum(work.values())

    def _unfinished(self) -> dict[Task, list[Job]]:
        self.store.tidy()
        tasks: dict[Task, list[Job]] = {}
        for job in self.jobs:
            job.look_up()
            if not job.is_finished:
                tasks.setdefault(task_of(self.inputs.design, job.model, job.seed), []).append(job)
        return tasks

    def _in_order(self, tasks: dict[Task, list[Job]]) -> list[Task]:
        """Source models come first, so that few workers wait for them. Then the longest first."""
        design = self.inputs.design
        sources = [task_of(design, source, 0).model for source in design.sources]
        return sorted(tasks, key=lambda task: ([*sources, task.model].index(task.model), -self._cost(tasks[task])))

    def _assignment(self, version: str, device: str, threads: int) -> Assignment:
        observer = self.inputs.cache.observer
        setup = observer.runs.setup
        return NetworkAssignment(
            version=self._version,
            hash=version,
            folder=self.inputs.cache.folder.absolute(),
            store=self.store.folder.resolve(),
            inputs=self.inputs.digests,
            starts=self.inputs.starts,
            made=self.inputs.made,
            setup=dataclasses.replace(setup, variables={**setup.variables, **observer.original_variables}),
            reach=self._design.reach,
            device=device,
            threads=threads,
        )

    def _run_in_workers(self, version: str, meter: Meter, execution: Execution) -> None:
        assert execution.workers
        threads = execution.threads or max(1, min(torch.get_num_threads(), usable_cores()) // execution.workers)
        assignment = self._assignment(version, execution.device, threads)
        for _ in range(2):  # the second time for a file that was damaged in the meantime
            if tasks := self._unfinished():
                run_locally(assignment, self._in_order(tasks), execution.workers, meter)
        if tasks := self._unfinished():
            left = listing((f"({task})" for task in tasks), 5)
            raise RunError(
                f"What the workers stored in {self.store.folder} cannot be read for {left}. Check that disk."
            )

    def _run_on_slurm(self, version: str, meter: Meter, execution: Execution) -> None:
        assert execution.slurm
        left = self.cost()

        def unfinished() -> Sequence[Task]:
            nonlocal left
            tasks, before, left = self._unfinished(), left, self.cost()
            meter.advance(max(0, before - left))
            return list(tasks)  # which has the sources first

        device = "cuda" if execution.slurm.gpus else "cpu"
        assignment = self._assignment(version, device, execution.threads or slurm.THREADS)
        if left or unfinished():
            slurm.run_on_slurm(assignment, unfinished, execution.slurm, execution.workers, meter)

    def _divergence(self, model: str) -> list[str]:
        seeds = [job.seed for job in self.jobs if job.model == model and job.weights.diverged]
        if not seeds:
            return []
        options = self._version.plan.models[model]
        step = (
            "Unlearning, or its base,"
            if options.unlearn
            else "Its function, or its base,"
            if options.apply
            else "Training"
        )
        return [
            f"{step} diverged for {named('seed', seeds)}: the weights are not numbers. A lower learning rate may help."
        ]

    def _idleness(self, model: str) -> list[str]:
        jobs = [job for job in self.jobs if job.model == model]
        seeds = [job.seed for job in jobs if job.weights.equals_base and not job.weights.diverged]
        method = self._version.plan.models[model].unlearn
        if not seeds or (method and method.is_placebo):
            return []
        return [f"Its method left every weight and statistic as it was, for {counted(len(seeds), 'seed')}."]

    def _idle_functions(self) -> Iterator[Flaw]:
        for name in self.inputs.design.models:
            jobs = [job for job in self.jobs if job.model == name]
            if self._version.plan.models[name].apply and jobs and all(job.weights.equals_base for job in jobs):
                yield Flaw(
                    f'The function of model "{name}" left every weight as it was.',
                    "Check that it changes the module that it gets, or returns the changed one.",
                    "idle_condition",
                    tuple(cell for cell in self._design.cells if cell.model == name),
                )

    def _devices(self) -> str:
        """The devices that did the work, which may have been done in several runs."""
        used = {trial.device for job in self.jobs for trial in job.trials.values()}
        used |= {job.weights.made_on for job in self.jobs}
        return " and ".join(sorted(used - {""})) or describe_device(self.inputs.cache.device)

    def _versions(self) -> dict[str, str]:
        """The versions that the work was done with, which may have been done in several runs."""
        current, runs = library_versions(self._version.plan), self._commands.recipes
        used = [json.loads(text) for text in sorted(self.store.libraries_used)]
        records = [*self.code.records_in_use(), *(self._commands.inputs_of(task, as_made=True) for task in runs)]
        unrecorded = stored_versions(self.store.folder.parent) or current
        libraries = [unrecorded if versions is None else versions for versions in used] or [current]
        return merged_versions([*libraries, *map(package_versions, records)]) | {"hypotest": current["hypotest"]}

    def _manifest(self, run: str) -> Manifest:
        design, models = self._design, {}
        for name, data in self.inputs.data.items():
            normalize = self.inputs.normalize[name]
            models[name] = ModelRecord(
                data=data.digest,
                shape=data.shape,
                classes=data.vocabulary or len(data.classes),
                noun=data.noun,
                revision=self.inputs.revision(name),
                examples=self.inputs.settings[name].sizes,
                mean=normalize.mean,
                std=normalize.std,
                guessing=self.inputs.settings[name].largest_shares(),
                names=data.names,
                notes=data.notes,
                cautions=(*self.inputs.cautions[name], *self._divergence(name), *self._idleness(name)),
                weights={job.seed: str(job.weights.digest) for job in self.jobs if job.model == name},
            )
        return Manifest(
            run=run,
            expected=design.expected,
            models=models,
            flaws=(*self.inputs.flaws, *handover.copies(design, self.inputs), *self._idle_functions()),
            gaps=tuple(handover.gaps(design, self._commands, self.inputs)),
            clustered=tuple(cell for cell in design.cells if design.takes_examples and self.inputs.has_copies(cell)),
            device=self._devices(),
            versions=self._versions(),
        )
