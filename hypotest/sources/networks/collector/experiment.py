"""Run all trials of a network design, and assemble the results."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from hypotest.lab.device import compute_settings, describe_device, deterministic_mode
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, TrialBudget
from hypotest.registration.entries import PlanVersion
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors import slurm
from hypotest.runner.executors.assignment import Assignment, Job
from hypotest.runner.executors.local import run_locally
from hypotest.sources.base import RunCounts
from hypotest.sources.networks.collector import command_checkpoints
from hypotest.sources.networks.collector.artifacts import TensorStore
from hypotest.sources.networks.collector.assignment import NetworkAssignment
from hypotest.sources.networks.collector.evaluation import NetworkEvaluation, group_cells_by_network, job_for_network
from hypotest.sources.networks.collector.example_parts import LookCache
from hypotest.sources.networks.collector.model_records import build_model_record
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.provenance import CodeProvenance
from hypotest.sources.networks.collector.tabulation import build_measurements
from hypotest.sources.networks.collector.versions import get_library_versions
from hypotest.sources.versions import load_stored_versions, merge_versions, package_versions
from hypotest.spec.errors import RunError
from hypotest.spec.execution import ExecutionOptions, count_usable_cores
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, format_list, format_noun_list
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressListener, ProgressTracker
from hypotest.trials.manifest import Manifest
from hypotest.trials.measurements import Measurements


class Experiment:
    """The evaluations of all networks of a design, one for each model and seed.

    The constructor looks up which work is already finished. It writes nothing.

    Args:
        version: The version of the plan to run.
        inputs: The design, with its data and checkpoints loaded and validated. `inputs.cache` holds the loaded datasets
            and the user's Python modules, and knows the plan's folder and the compute device.
        commands: Runs the user's training commands, for the models whose checkpoints are written by a command.
        store_folder: The folder of the store.

    Attributes:
        provenance: Records which files, packages and environment variables the user's Python functions read.
    """

    def __init__(
        self, version: PlanVersion, inputs: CheckedInputs, commands: CommandRunner, store_folder: Path
    ) -> None:
        self._version = version
        self.inputs = inputs
        self._commands = commands
        self.provenance = CodeProvenance(version.code_files, inputs.cache.observer)
        self.store = TensorStore(store_folder, self.provenance, get_library_versions(version.plan))
        self._design = inputs.design
        self._collect_checkpoints(fail_faulty_runs=False)
        self.evaluations = self._build_evaluations(self._design)
        # Under looks over examples, a network counts as finished here if it has completed at least its first look.
        self._networks_finished_at_start = {
            (evaluation.model, evaluation.seed)
            for evaluation in self.evaluations
            if evaluation.up_to_last_stored_look().is_finished
        }
        # If each look scores more examples, this keeps the latest network in memory from one look to the next.
        self._look_cache = LookCache() if self._design.looks_count_examples else None

    def count_runs(self) -> RunCounts:
        """Return how many networks `run` computed or reused, and how many runs of commands did not finish."""
        networks = {(evaluation.model, evaluation.seed) for evaluation in self.evaluations}
        reused = len(networks & self._networks_finished_at_start)
        failed = sum(
            not self._commands.find_finished(job) for job in command_checkpoints.list_command_jobs(self._design)
        )
        return RunCounts(made=len(networks) - reused, reused=reused, failed=failed)

    def stored_trials(self) -> dict[tuple[Cell, int], str]:
        """Return the finished trials, each with the hash of the plan's version under which it ran.

        If the plan has looks over examples, a trial counts as finished once the examples of its first look are scored.
        """
        finished = (
            (evaluation, cell)
            for evaluation in map(NetworkEvaluation.up_to_last_stored_look, self.evaluations)
            for cell in evaluation.cells
            if cell in evaluation.trials
        )
        return {(cell, evaluation.seed): evaluation.trials[cell].version_hash for evaluation, cell in finished}

    def remaining_cost(self, trial_budget: TrialBudget | None = None) -> int:
        """Return the remaining work, in forward passes of one image.

        `trial_budget` says how many seeds or examples each cell needs. By default, the design's current budget is used.
        """
        if trial_budget:
            return self._cost_of(self._build_evaluations(dataclasses.replace(self._design, trial_budget=trial_budget)))
        return self._cost_of(self.evaluations)

    def run(
        self,
        version_hash: str,
        run_hash: str,
        trial_budget: TrialBudget | None,
        listener: ProgressListener,
        execution: ExecutionOptions,
    ) -> Measurements:
        """Run the trials that are not stored yet, and return the results of all trials.

        Args:
            version_hash: The hash of the lock's entry for the plan's version.
            run_hash: The hash of the lock's entry for this run.
            trial_budget: The seeds or examples that are needed up to the next look, or None for all of them.
            listener: Receives progress updates.
            execution: Where and how the work runs.

        Returns:
            The tables of results, with their manifest.

        Raises:
            InputError: If the user's code or a checkpoint turns out to be faulty.
            RunError: If a worker fails, or an input changes during the run.
        """
        # Record what the user's Python files have read so far. This is repeated after the trials, which may read more.
        self.provenance.record_all_inputs(version_hash)
        has_training_commands = bool(self._commands.recipes_by_job)
        if trial_budget or has_training_commands:
            self._design = dataclasses.replace(self.inputs.design, trial_budget=trial_budget)
            jobs = command_checkpoints.list_command_jobs(self._design)
            # The first checkpoint is validated early, so that a mistake in the plan does not waste all runs.
            self._commands.run(
                jobs, version_hash, check_first_run=lambda job: self._collect_checkpoints(fail_faulty_runs=False)
            )
            self._collect_checkpoints(fail_faulty_runs=True)
            self.evaluations = self._build_evaluations(self._design)
        evaluations = self.evaluations
        inputs = self.inputs
        # This also refreshes the evaluations from the store, so that the cost is current.
        for unfinished in self._find_unfinished_jobs().values():
            self._networks_finished_at_start -= {(evaluation.model, evaluation.seed) for evaluation in unfinished}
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
                for evaluation in evaluations:
                    evaluation.run(version_hash, progress, self._look_cache)
            self.provenance.record_all_inputs(version_hash)
            cells_with_block_sums = inputs.design.cells_with_stored_block_sums(is_pilot=self._version.kind == "draft")
            return build_measurements(evaluations, inputs, cells_with_block_sums, self._build_manifest(run_hash))

    def _collect_checkpoints(self, *, fail_faulty_runs: bool) -> None:
        """Validate the checkpoints that the user's commands have written, and add the valid ones to `inputs`.

        With `fail_faulty_runs`, a run of a command is marked as failed if its checkpoint is not valid.
        """
        has_training_commands = bool(self._commands.recipes_by_job)
        if has_training_commands:
            with self.inputs.cache.running_user_code(self._version.plan), deterministic_mode():
                command_checkpoints.collect_checkpoints(
                    self._design, self._commands, self.inputs, fail_faulty_runs=fail_faulty_runs
                )

    def _build_evaluations(self, design: Design) -> list[NetworkEvaluation]:
        return [
            NetworkEvaluation(model, seed, cells, self.inputs, self.store, design.trial_budget)
            for (model, seed), cells in group_cells_by_network(design, self.inputs.command_checkpoints).items()
        ]

    def _cost_of(self, evaluations: Sequence[NetworkEvaluation]) -> int:
        """Return the remaining cost of these evaluations. A piece of work that several of them share counts once."""
        cost_by_piece: dict[object, int] = {}
        for evaluation in evaluations:
            data_context = self.inputs.model_contexts[evaluation.model]  # It describes the model's data and splits.
            split_sizes = data_context.sizes
            cost_by_piece |= evaluation.remaining_costs(split_sizes)
        return sum(cost_by_piece.values())

    def _find_unfinished_jobs(self) -> dict[Job, list[NetworkEvaluation]]:
        """Refresh all evaluations from the store, and return the unfinished ones, grouped into workers' jobs."""
        self.store.remove_partial_files()
        jobs: dict[Job, list[NetworkEvaluation]] = {}
        for evaluation in self.evaluations:
            evaluation.refresh()
            if not evaluation.is_finished:
                job = job_for_network(self.inputs.design, evaluation.model, evaluation.seed)
                jobs.setdefault(job, []).append(evaluation)
        return jobs

    def _order_jobs(self, jobs: dict[Job, list[NetworkEvaluation]]) -> list[Job]:
        """Sort the jobs: source models first, so that few workers wait for them, and then the longest first."""
        design = self.inputs.design
        source_names = [job_for_network(design, source, seed=0).model for source in design.source_models]

        def priority(job: Job) -> tuple[int, int]:
            source_rank = source_names.index(job.model) if job.model in source_names else len(source_names)
            return source_rank, -self._cost_of(jobs[job])

        return sorted(jobs, key=priority)

    def _build_assignment(self, version_hash: str, device: str, threads: int) -> Assignment:
        """Bundle everything that a worker process needs in order to run jobs."""
        observer = self.inputs.cache.observer  # It watches which inputs the user's functions read.
        recorder_setup = observer.recorder.setup
        # `variable_overrides` are the environment variables that a worker sets or removes for a run. The user's code
        # may have changed some variables in this process, and workers need their original values.
        variable_overrides = {**recorder_setup.variable_overrides, **observer.original_variables}
        return NetworkAssignment(
            version=self._version,
            version_hash=version_hash,
            folder=self.inputs.cache.folder.absolute(),
            store_folder=self.store.folder.resolve(),
            inputs=self.inputs.hashes,
            initial_weights=self.inputs.initial_weights,
            command_checkpoints=self.inputs.command_checkpoints,
            recorder_setup=dataclasses.replace(recorder_setup, variable_overrides=variable_overrides),
            trial_budget=self._design.trial_budget,
            device=device,
            threads=threads,
        )

    def _run_in_workers(self, version_hash: str, progress: ProgressTracker, execution: ExecutionOptions) -> None:
        assert execution.workers
        threads = execution.threads or max(1, min(torch.get_num_threads(), count_usable_cores()) // execution.workers)
        assignment = self._build_assignment(version_hash, execution.device, threads)
        for _ in range(2):  # The second round repeats any job whose stored results turn out to be unreadable.
            jobs = self._find_unfinished_jobs()
            if jobs:
                # This starts worker processes on this machine, and waits until they have ended.
                run_locally(assignment, self._order_jobs(jobs), execution.workers, progress)
        jobs = self._find_unfinished_jobs()
        if jobs:
            job_names = format_list((f"({job})" for job in jobs), 5)
            raise RunError(
                f"The results that the workers stored in {self.store.folder} cannot be read for {job_names}. "
                "Check that disk for errors and free space.",
                code="worker_results_unreadable",
            )

    def _run_on_slurm(self, version_hash: str, progress: ProgressTracker, execution: ExecutionOptions) -> None:
        assert execution.slurm
        remaining = self.remaining_cost()

        def poll_unfinished() -> Sequence[Job]:
            nonlocal remaining
            jobs = self._find_unfinished_jobs()
            previous = remaining
            remaining = self.remaining_cost()
            progress.advance(max(0, previous - remaining))
            return list(jobs)  # Source models are already first.

        device = "cuda" if execution.slurm.gpus else "cpu"
        assignment = self._build_assignment(version_hash, device, execution.threads or slurm.DEFAULT_THREADS)
        if remaining or poll_unfinished():
            slurm.run_on_slurm(assignment, poll_unfinished, execution.slurm, execution.workers, progress)

    def _divergence_warnings(self, model: str) -> list[Note]:
        seeds = [
            evaluation.seed
            for evaluation in self.evaluations
            if evaluation.model == model and evaluation.weights.diverged
        ]
        if not seeds:
            return []
        options = self._version.plan.models[model]
        if options.unlearn:
            stage = "Unlearning (or the training of the base model)"
        elif options.apply:
            stage = 'The "apply" function (or the training of the base model)'
        else:
            stage = "Training"
        return [
            Note(
                "weights_diverged",
                f"{stage} diverged for {format_noun_list('seed', seeds)}: the weights contain NaN. "
                "A lower learning rate may help.",
            )
        ]

    def _unchanged_weights_warnings(self, model: str) -> list[Note]:
        """Return a warning if a model has the same weights as its base, unless its method is meant to change none."""
        evaluations = [evaluation for evaluation in self.evaluations if evaluation.model == model]
        seeds = [
            evaluation.seed
            for evaluation in evaluations
            if evaluation.weights.equals_base and not evaluation.weights.diverged
        ]
        method = self._version.plan.models[model].unlearn
        if not seeds or (method and method.is_placebo):
            return []
        return [
            Note(
                "weights_unchanged",
                f"For {format_count(len(seeds), 'seed')}, its weights and running statistics are identical to those of "
                "its base model.",
            )
        ]

    def _unchanged_weights_flaws(self) -> Iterator[Flaw]:
        """Yield a flaw for each model whose `apply` function changed no weight for any seed."""
        for name in self.inputs.design.models:
            evaluations = [evaluation for evaluation in self.evaluations if evaluation.model == name]
            if (
                self._version.plan.models[name].apply
                and evaluations
                and all(evaluation.weights.equals_base for evaluation in evaluations)
            ):
                yield Flaw(
                    f'The "apply" function of model "{name}" did not change any weight.',
                    "Check that the function modifies the module that it receives, or returns the modified module.",
                    accept_name="idle_condition",  # A plan uses this name to accept any function that has no effect.
                    cells=tuple(cell for cell in self._design.cells if cell.model == name),
                )

    def _describe_devices_used(self) -> str:
        """Return the names of the devices that did the work, which may have been spread over several runs."""
        used = {trial.device for evaluation in self.evaluations for trial in evaluation.trials.values()}
        used |= {evaluation.weights.device_name for evaluation in self.evaluations}
        return " and ".join(sorted(used - {""})) or describe_device(self.inputs.cache.device)

    def _versions(self) -> dict[str, str]:
        """Return the versions of the libraries that did the work, which may have been spread over several runs."""
        current = get_library_versions(self._version.plan)
        command_jobs = self._commands.recipes_by_job
        stored_version_sets = [json.loads(text) for text in sorted(self.store.library_versions_as_json)]
        # The input records of the user's functions and commands, with the package versions that they ran with.
        # `original=True` gives the versions at the time of the run, even if `amend --keep-runs` has updated them since.
        records = [
            *self.provenance.records_in_use(),
            *(self._commands.inputs_of(job, original=True) for job in command_jobs),
        ]
        # Files that were stored in earlier formats record no versions. Use those of the previous manifest for them.
        fallback = load_stored_versions(self.store.folder.parent) or current
        version_sets = [fallback if versions is None else versions for versions in stored_version_sets] or [current]
        return merge_versions([*version_sets, *map(package_versions, records)]) | {"hypotest": current["hypotest"]}

    def _build_manifest(self, run_hash: str) -> Manifest:
        design = self._design
        models = {}
        dataset_by_model = self.inputs.data
        for name in dataset_by_model:
            warnings = (*self._divergence_warnings(name), *self._unchanged_weights_warnings(name))
            models[name] = build_model_record(name, self.inputs, self.evaluations, warnings)
        return Manifest(
            run_entry_hash=run_hash,
            expected_trials=design.expected_trials,
            models=models,
            flaws=(
                *self.inputs.flaws,
                *command_checkpoints.find_identical_checkpoints(design, self.inputs),
                *self._unchanged_weights_flaws(),
            ),
            missing_trials=tuple(command_checkpoints.find_missing_trials(design, self._commands, self.inputs)),
            # The cells in which duplicate examples count as one cluster.
            cells_with_duplicates=tuple(
                cell
                for cell in design.cells
                if design.includes_example_uncertainty and self.inputs.has_duplicates(cell)
            ),
            device=self._describe_devices_used(),
            versions=self._versions(),
        )
