"""Run all trials of a network design, and assemble the results."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from hypotest.lab.device import compute_settings, describe_device, deterministic_mode
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, SeedBudget
from hypotest.registration.entries import PlanVersion
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors import slurm
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.runner.executors.local import run_locally
from hypotest.sources.base import RunCounts
from hypotest.sources.networks.collector import command_checkpoints
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.sources.networks.collector.assignment import NetworkAssignment
from hypotest.sources.networks.collector.job import NetworkJob, group_cells_by_network, worker_task_for
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.provenance import CodeProvenance
from hypotest.sources.networks.collector.tabulation import (
    build_blocks_table,
    build_details_table,
    build_examples_table,
    build_trials_table,
)
from hypotest.sources.networks.collector.versions import get_library_versions
from hypotest.sources.versions import load_stored_versions, merge_versions, package_versions
from hypotest.spec.errors import RunError
from hypotest.spec.execution import ExecutionOptions, count_usable_cores
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, format_noun_list
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressListener, ProgressTracker
from hypotest.trials.manifest import Manifest, ModelRecord
from hypotest.trials.measurements import Measurements


class Experiment:
    """The jobs of a design, one for each model and seed.

    The constructor looks up which work is already finished. It writes nothing.
    """

    def __init__(
        self, version: PlanVersion, inputs: CheckedInputs, commands: CommandRunner, store_folder: Path
    ) -> None:
        self._version = version
        self.inputs = inputs
        self._commands = commands
        self.provenance = CodeProvenance(version.code, inputs.cache.observer)
        self.store = TensorStore(store_folder, self.provenance, get_library_versions(version.plan))
        self._design = inputs.design
        self._collect_checkpoints(reject=False)
        self.jobs = self._build_jobs(self._design)
        self._finished_before = {(job.model, job.seed) for job in self.jobs if job.is_finished}

    def count_runs(self) -> RunCounts:
        """Return how many networks the last run computed or reused, and how many commands failed."""
        networks = {(job.model, job.seed) for job in self.jobs}
        reused = len(networks & self._finished_before)
        failed = sum(
            not self._commands.find_finished(task) for task in command_checkpoints.list_command_tasks(self._design)
        )
        return RunCounts(made=len(networks) - reused, reused=reused, failed=failed)

    def stored_trials(self) -> dict[tuple[Cell, int], str]:
        """Return the finished trials, each with the hash of the plan's version under which it ran."""
        finished = ((job, cell) for job in self.jobs for cell in job.cells if cell in job.trials)
        return {(cell, job.seed): job.trials[cell].version_hash for job, cell in finished}

    def remaining_cost(self) -> int:
        """Return the remaining work, in forward passes of one image."""
        return self._cost_of(self.jobs)

    def run(
        self,
        version_hash: str,
        run_hash: str,
        seed_budget: SeedBudget | None,
        listener: ProgressListener,
        execution: ExecutionOptions,
    ) -> Measurements:
        """Run the trials that are not stored yet, and return the results of all trials.

        Args:
            version_hash: The hash of the lock's entry for the plan's version.
            run_hash: The hash of the lock's entry for this run.
            seed_budget: The seeds that are needed up to the next look, or None for all seeds.
            listener: Receives progress updates.
            execution: Where and how the jobs run.

        Returns:
            The tables of results, with their manifest.

        Raises:
            InputError: If the user's code or a checkpoint turns out to be faulty.
            RunError: If a job fails, or an input changes during the run.
        """
        self.provenance.record_all(version_hash)
        if seed_budget or self._commands.recipes:
            self._design = dataclasses.replace(self.inputs.design, seed_budget=seed_budget)
            tasks = command_checkpoints.list_command_tasks(self._design)
            # The first checkpoint is validated early, so that a mistake in the plan does not waste all runs.
            self._commands.run(tasks, version_hash, check_first=lambda task: self._collect_checkpoints(reject=False))
            self._collect_checkpoints(reject=True)
            self.jobs = self._build_jobs(self._design)
        jobs = self.jobs
        inputs = self.inputs
        self._find_unfinished()  # Refresh the jobs from the store, so that the cost is current.
        progress = ProgressTracker(listener, self.remaining_cost())
        with (
            compute_settings(execution.threads, inputs.cache.device),
            inputs.cache.running_user_code(self._version.plan),
        ):
            if execution.slurm:
                self._run_on_slurm(version_hash, progress, execution)
            elif (execution.workers or 1) > 1:
                self._run_in_workers(version_hash, progress, execution)
            else:
                for job in jobs:
                    job.run(version_hash, progress)
            self.provenance.record_all(version_hash)
            cells_with_blocks = inputs.design.cells_storing_blocks(is_pilot=self._version.kind == "draft")
            examples = build_examples_table(jobs, inputs)
            details = build_details_table(jobs, inputs)
            blocks = build_blocks_table(jobs, inputs, cells_with_blocks)
            return Measurements(
                build_trials_table(jobs), examples, self._build_manifest(run_hash), details, blocks
            ).with_hashes()

    def _collect_checkpoints(self, *, reject: bool) -> None:
        if self._commands.recipes:
            with self.inputs.cache.running_user_code(self._version.plan), deterministic_mode():
                command_checkpoints.collect_checkpoints(self._design, self._commands, self.inputs, reject=reject)

    def _build_jobs(self, design: Design) -> list[NetworkJob]:
        return [
            NetworkJob(model, seed, cells, self.inputs, self.store)
            for (model, seed), cells in group_cells_by_network(design, self.inputs.command_checkpoints).items()
        ]

    def _cost_of(self, jobs: Sequence[NetworkJob]) -> int:
        work: dict[object, int] = {}
        for job in jobs:
            work |= job.remaining_costs(self.inputs.model_contexts[job.model].sizes)
        return sum(work.values())

    def _find_unfinished(self) -> dict[Task, list[NetworkJob]]:
        """Refresh all jobs from the store, and return the unfinished ones grouped by worker task."""
        self.store.remove_partial_files()
        tasks: dict[Task, list[NetworkJob]] = {}
        for job in self.jobs:
            job.refresh()
            if not job.is_finished:
                tasks.setdefault(worker_task_for(self.inputs.design, job.model, job.seed), []).append(job)
        return tasks

    def _schedule(self, tasks: dict[Task, list[NetworkJob]]) -> list[Task]:
        """Sort the tasks: source models first, so that few workers wait for them, and then the longest first."""
        design = self.inputs.design
        source_names = [worker_task_for(design, source, seed=0).model for source in design.source_models]

        def priority(task: Task) -> tuple[int, int]:
            source_rank = source_names.index(task.model) if task.model in source_names else len(source_names)
            return source_rank, -self._cost_of(tasks[task])

        return sorted(tasks, key=priority)

    def _build_assignment(self, version_hash: str, device: str, threads: int) -> Assignment:
        observer = self.inputs.cache.observer
        setup = observer.recorder.setup
        return NetworkAssignment(
            version=self._version,
            version_hash=version_hash,
            folder=self.inputs.cache.folder.absolute(),
            store=self.store.folder.resolve(),
            inputs=self.inputs.hashes,
            initial_weights=self.inputs.initial_weights,
            command_checkpoints=self.inputs.command_checkpoints,
            setup=dataclasses.replace(setup, variables={**setup.variables, **observer.original_variables}),
            seed_budget=self._design.seed_budget,
            device=device,
            threads=threads,
        )

    def _run_in_workers(self, version_hash: str, progress: ProgressTracker, execution: ExecutionOptions) -> None:
        assert execution.workers
        threads = execution.threads or max(1, min(torch.get_num_threads(), count_usable_cores()) // execution.workers)
        assignment = self._build_assignment(version_hash, execution.device, threads)
        for _ in range(2):  # The second round repeats work whose file was damaged in the meantime.
            tasks = self._find_unfinished()
            if tasks:
                run_locally(assignment, self._schedule(tasks), execution.workers, progress)
        tasks = self._find_unfinished()
        if tasks:
            task_names = format_list((f"({task})" for task in tasks), 5)
            raise RunError(
                f"What the workers stored in {self.store.folder} cannot be read for {task_names}. Check that disk.",
                code="worker_results_unreadable",
            )

    def _run_on_slurm(self, version_hash: str, progress: ProgressTracker, execution: ExecutionOptions) -> None:
        assert execution.slurm
        remaining = self.remaining_cost()

        def poll_unfinished() -> Sequence[Task]:
            nonlocal remaining
            tasks = self._find_unfinished()
            previous = remaining
            remaining = self.remaining_cost()
            progress.advance(max(0, previous - remaining))
            return list(tasks)  # Source models are already first.

        device = "cuda" if execution.slurm.gpus else "cpu"
        assignment = self._build_assignment(version_hash, device, execution.threads or slurm.DEFAULT_THREADS)
        if remaining or poll_unfinished():
            slurm.run_on_slurm(assignment, poll_unfinished, execution.slurm, execution.workers, progress)

    def _divergence_warnings(self, model: str) -> list[Note]:
        seeds = [job.seed for job in self.jobs if job.model == model and job.weights.diverged]
        if not seeds:
            return []
        options = self._version.plan.models[model]
        if options.unlearn:
            stage = "Unlearning, or its base,"
        elif options.apply:
            stage = "Its function, or its base,"
        else:
            stage = "Training"
        return [
            Note(
                "weights_diverged",
                f"{stage} diverged for {format_noun_list('seed', seeds)}: the weights are not numbers. "
                "A lower learning rate may help.",
            )
        ]

    def _unchanged_weights_warnings(self, model: str) -> list[Note]:
        """Return a warning if a model has the same weights as its base, unless its method is meant to change none."""
        jobs = [job for job in self.jobs if job.model == model]
        seeds = [job.seed for job in jobs if job.weights.equals_base and not job.weights.diverged]
        method = self._version.plan.models[model].unlearn
        if not seeds or (method and method.is_placebo):
            return []
        return [
            Note(
                "weights_unchanged",
                f"Its method left every weight and statistic as it was, for {format_count(len(seeds), 'seed')}.",
            )
        ]

    def _unchanged_weights_flaws(self) -> Iterator[Flaw]:
        """Yield a flaw for each model whose `apply` function changed no weight for any seed."""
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
        """Return the names of the devices that did the work, which may have been spread over several runs."""
        used = {trial.device for job in self.jobs for trial in job.trials.values()}
        used |= {job.weights.device_name for job in self.jobs}
        return " and ".join(sorted(used - {""})) or describe_device(self.inputs.cache.device)

    def _versions(self) -> dict[str, str]:
        """Return the versions of the libraries that did the work, which may have been spread over several runs."""
        current = get_library_versions(self._version.plan)
        command_tasks = self._commands.recipes
        used = [json.loads(text) for text in sorted(self.store.libraries_used)]
        records = [
            *self.provenance.records_in_use(),
            *(self._commands.inputs_of(task, original=True) for task in command_tasks),
        ]
        # Artifacts of earlier formats record no versions.
        fallback = load_stored_versions(self.store.folder.parent) or current
        libraries = [fallback if versions is None else versions for versions in used] or [current]
        return merge_versions([*libraries, *map(package_versions, records)]) | {"hypotest": current["hypotest"]}

    def _build_manifest(self, run_hash: str) -> Manifest:
        design = self._design
        models = {}
        for name, data in self.inputs.data.items():
            normalize = self.inputs.normalize[name]
            models[name] = ModelRecord(
                data=data.digest,
                shape=data.shape,
                classes=data.vocabulary_size or len(data.classes),
                noun=data.example_noun,
                revision=self.inputs.hub_revision(name),
                examples=self.inputs.model_contexts[name].sizes,  # The size of each split.
                mean=normalize.mean,
                std=normalize.std,
                guessing=self.inputs.model_contexts[name].majority_class_rates(),
                names=data.class_names,
                notes=data.notes,
                # The warnings about this model.
                cautions=(
                    *self.inputs.warnings_by_model[name],
                    *self._divergence_warnings(name),
                    *self._unchanged_weights_warnings(name),
                ),
                weights={job.seed: str(job.weights.digest) for job in self.jobs if job.model == name},
            )
        return Manifest(
            run=run_hash,
            expected=design.expected_trials,
            models=models,
            flaws=(
                *self.inputs.flaws,
                *command_checkpoints.find_identical_checkpoints(design, self.inputs),
                *self._unchanged_weights_flaws(),
            ),
            # The missing trials, each with its cause.
            gaps=tuple(command_checkpoints.find_missing_trials(design, self._commands, self.inputs)),
            # The cells in which duplicate examples count as one cluster.
            clustered=tuple(
                cell for cell in design.cells if design.resamples_examples and self.inputs.has_duplicates(cell)
            ),
            device=self._devices(),
            versions=self._versions(),
        )
