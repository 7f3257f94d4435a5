"""Validate a plan whose source is PyTorch networks, check its files, and return an object that can run it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hypotest.lab.device import choose_device, deterministic_mode
from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design, TrialBudget
from hypotest.plan.pilots import to_pilot_plan
from hypotest.registration.entries import LockEntry, PlanVersion, RunEntry
from hypotest.registration.inputs import InputKey
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.commands.validation import check_commands
from hypotest.runner.executors.assignment import Job
from hypotest.runner.inputs.function_observer import FunctionObserver
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.base import RunCounts, TrialKey, WorkEstimate, count_sample_sizes
from hypotest.sources.execution import ExecutablePlan, ExecutableSource, ReplayResult
from hypotest.sources.networks.catalog import list_networks
from hypotest.sources.networks.collector.cache import ResourceCache
from hypotest.sources.networks.collector.command_checkpoints import list_command_jobs
from hypotest.sources.networks.collector.evaluation import required_command_jobs
from hypotest.sources.networks.collector.experiment import Experiment
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.preflight.dry_run import find_single_draw_flaws_in_functions, try_user_code
from hypotest.sources.networks.collector.replay import NetworkReplay
from hypotest.sources.networks.files import file_exists, find_missing_files, list_datasets
from hypotest.sources.networks.flaws import find_design_flaws, find_identical_seed_flaws, find_single_draw_flaws
from hypotest.sources.networks.status import (
    build_storage_design,
    find_trials_seen_in,
    find_unrecorded_trials,
)
from hypotest.spec.errors import InputError
from hypotest.spec.execution import ExecutionOptions
from hypotest.spec.formatting import format_list
from hypotest.spec.models import ModelOptions
from hypotest.spec.notes import Note
from hypotest.trials.measurements import Measurements


def prepare_networks(
    source: ExecutableSource, workspace: Workspace, pilot_seeds: Sequence[int], keep_runs: bool = False
) -> "PreparedNetworks":
    """Read and check everything that a plan needs, without locking or training anything.

    If the workspace is not about to run, missing files are not an error: the checks that need them are skipped, and a
    warning says so.

    Args:
        source: The source of the trials.
        workspace: The study's workspace.
        pilot_seeds: The seeds of a pilot, which replace the plan's. It is empty for the study itself.
        keep_runs: Whether finished runs still count after a change to their inputs.

    Returns:
        The prepared plan, with its design, warnings and flaws.

    Raises:
        InputError: At the first mistake in the plan, its data, its checkpoints or its code.
    """
    execution = workspace.execution
    device = _device_for_main_process(execution, keep_runs=keep_runs)
    plan = to_pilot_plan(workspace.plan, pilot_seeds) if pilot_seeds else workspace.plan
    folder = workspace.path.parent
    tracker = InputTracker(workspace, plan, is_pilot=bool(pilot_seeds), keep_runs=keep_runs)
    # The observer records which inputs the user's Python functions use. The cache loads the datasets and that code.
    observer = FunctionObserver(tracker.recorder, plan, tracker.python_file_paths)
    cache = ResourceCache(folder, device, workspace.report_progress, observer, may_download=workspace.will_run)
    will_run_on_this_machine = bool(execution and not execution.slurm)
    command_warnings = dict.fromkeys(check_commands(plan, tracker.project, runs_here=will_run_on_this_machine))
    hashed_python_files = tracker.code_files
    revisions = tracker.command_revisions
    with cache.running_user_code(plan), deterministic_mode():
        # The lock records a pilot's plan as a "draft", and the plan of the study itself as a "register" entry.
        kind: Literal["draft", "register"] = "draft" if pilot_seeds else "register"
        norm_layers_by_model = cache.find_norm_layers(plan)
        modules_by_model = cache.find_ablatable_modules(plan)
        version = PlanVersion(
            kind=kind,
            plan=plan,
            norm_layers_by_model=norm_layers_by_model,
            modules_by_model=modules_by_model,
            code_files=hashed_python_files,
            command_revisions=revisions,
        )
        # Store keys are computed from this design. It omits the revisions of the user's code and commands, so that a
        # change to one input does not discard the stored results that never used that input.
        design = build_storage_design(version)
        missing_downloads = (
            cache.describe_missing_dataset(data) for data in list_datasets(design) if data.built_in_name
        )
        missing_paths: list[str] = []
        if not workspace.will_run:
            missing_paths = list(dict.fromkeys([*find_missing_files(design, folder), *filter(None, missing_downloads)]))
        checked_inputs = None if missing_paths else CheckedInputs(design, cache)
        flaws = [*checked_inputs.flaws, *try_user_code(checked_inputs)] if checked_inputs else []
        single_draw_flaws = list(find_single_draw_flaws_in_functions(checked_inputs)) if checked_inputs else []
    if checked_inputs:
        checked_inputs.flaws |= dict.fromkeys(single_draw_flaws)  # The dict serves as an ordered set.
    # A "single draw" flaw means that a hypothesis has one seed, although it depends on a random choice such as which
    # heads to ablate. This does not stop a pilot, which still shows typical values and timings. Its verdicts are
    # invalid.
    if not pilot_seeds:
        flaws += [*single_draw_flaws, *find_single_draw_flaws(design)]
    # The input record of each of the plan's Python files lists the inputs that its functions have used so far.
    observed_inputs = {path: observer.get_observation(path).record for path in tracker.python_file_paths}
    # If a file is missing, `checked_inputs` is None, and the user's functions could not all be tried in a dry run.
    version = dataclasses.replace(
        tracker.add_inputs_to_version(version, observed_inputs, all_functions_tried=bool(checked_inputs)),
        # The models whose weights exist before the plan is locked.
        models_with_existing_weights=tuple(
            name for name, model in plan.models.items() if _has_existing_weights(model, folder)
        ),
        locked_without_data=bool(missing_paths),
    )
    missing_warning = Note(
        "missing_files_not_checked",
        f"These files do not exist yet, so they were not checked: {format_list(missing_paths, 6)}. "
        "Paths are relative to the plan's folder.",
    )
    return PreparedNetworks(
        source=source,
        workspace=workspace,
        version=version,
        design=design,
        warnings=(
            *command_warnings,
            *(checked_inputs.warnings() if checked_inputs else [missing_warning]),
            *_find_whole_split_notes(design),
        ),
        flaws=(*find_design_flaws(design), *flaws),
        # Predicted flaws are those that the trials are expected to show. They prevent the plan from being locked. If it
        # is already locked, they count only if the trials do show them.
        predicted_flaws=tuple(find_identical_seed_flaws(design)),
        inputs=checked_inputs,
        tracker=tracker,
        commands=CommandRunner(workspace, version, tracker),
    )


def _find_whole_split_notes(design: Design) -> Iterator[Note]:
    """Yield a note that names the hypotheses which need all examples, and so cannot be decided at an interim look."""
    names = [f'"{claim.name}"' for claim in design.hypotheses if not design.can_stop_early(claim.comparisons)]
    if names:
        yield Note(
            "needs_whole_split",
            f"The looks do not apply to {format_list(names, 6)}, whose measures or conditions need the whole split. "
            "A measure can stop early only if it is a mean of scores that have a limited range, as accuracy is.",
        )


def _has_existing_weights(model: ModelOptions, folder: Path) -> bool:
    """Return whether the model is pretrained, or loads a checkpoint that already exists for some seed."""
    if model.pretrained:
        return True
    if not model.checkpoint or model.command:
        return False
    return any(file_exists(model.checkpoint_path(seed), folder) for seed in model.seeds)


def _device_for_main_process(execution: ExecutionOptions | None, keep_runs: bool) -> str:
    """Return the device for this process, which must not occupy a GPU that workers need.

    With Slurm it is the CPU, because a login node has no GPU. With `keep_runs`, finished runs are replayed in this
    process, so it does need the device.
    """
    if execution is None or execution.slurm:
        return "cpu"
    choose_device(execution.device)  # This refuses a device that does not exist, before anything is locked.
    has_workers = (execution.workers or 1) > 1 and not keep_runs
    return "cpu" if has_workers else execution.device


@dataclass(frozen=True, kw_only=True)
class PreparedNetworks(ExecutablePlan):
    """A network plan that has been validated and is ready to run."""

    inputs: CheckedInputs | None
    """The data and checkpoints of the design, loaded and validated, or None if a file is missing."""

    @cached_property
    def experiment(self) -> Experiment:
        assert self.inputs
        return Experiment(self.version, self.inputs, self.commands, self.workspace.trials_folder / "store")

    def estimate_work(self) -> WorkEstimate:
        design = self.design
        models = design.plan.models
        networks = {
            (name, seed)
            for used_model, seed in list_networks(design)
            for name in design.catalog.model_and_bases(used_model)
        }
        # These networks are trained or loaded. The others are derived from the base model that their `from_` names.
        origins = [(name, models[name], seed) for name, seed in networks if not models[name].from_]
        checkpoints = {
            (name, None if model.seeds_share_weights else seed)
            for name, model, seed in origins
            if not model.is_trained_by_plan
        }
        work = WorkEstimate(
            trials=sum(1 for _ in design.trials()),
            networks_to_train=sum(1 for _, model, _ in origins if model.train),
            epochs=sum(model.train.epochs for _, model, _ in origins if model.train),
            networks_to_load=len(checkpoints),
            commands_to_run=len(list_command_jobs(design)),
            files_to_lock=self.tracker.known_input_files(self.version),
            # A derivation is the unlearning method or user's function that is applied to the base model's network.
            networks_to_derive=sum(1 for name, _ in networks if models[name].derivation),
        )
        if not self.inputs:
            return work
        # The field `images` holds the remaining work, counted in forward passes of one example.
        remaining_forward_passes = self.experiment.remaining_cost()
        return dataclasses.replace(
            work, trials_stored=len(self.experiment.stored_trials()), images=remaining_forward_passes
        )

    def remaining_work(self, trial_budget: TrialBudget) -> int:
        """Return the number of unfinished training commands if the plan has any, and otherwise of forward passes."""
        jobs = list_command_jobs(dataclasses.replace(self.design, trial_budget=trial_budget))
        if jobs and not self.design.looks_count_examples:
            return sum(not self.commands.find_finished(job) for job in jobs)
        return self.experiment.remaining_cost(trial_budget)

    def sample_sizes(self) -> dict[str, int]:
        design = self.design
        inputs = self.inputs  # Its `count_units` counts the classes, clusters or examples on which a cell is scored.
        cells = (
            cell
            for claim in design.hypotheses
            if design.sampling_unit(claim) in ("example", "class")
            for cell in claim.cells
        )
        return count_sample_sizes(design, {cell: inputs.count_units(cell) for cell in cells} if inputs else {})

    def example_counts(self) -> dict[Cell, int]:
        cells = self.design.cells_with_block_sums | self.design.cells_with_example_scores
        return {cell: self.inputs.count_examples(cell) for cell in cells} if self.inputs else {}

    def make_run_entry(self, version_hash: str, unrecorded_trials: Sequence[TrialKey]) -> RunEntry:
        """Return the lock's entry for a new run of the study.

        The entry lists the trials that already exist although no run in the lock produced them, because the author may
        have seen them. They are found in the store, among the runs of commands, and in the output folder. The caller
        passes those in the output folder as `unrecorded_trials`.
        """
        lock = self.workspace.lock
        run = RunEntry(
            kind="pilot" if self.version.kind == "draft" else "run",
            version=version_hash,
            inputs=self.experiment.inputs.hashes,
            class_counts={model: len(data.classes) for model, data in self.experiment.inputs.data.items()},
        )
        preexisting = [
            trial for trial, stored_version in self.experiment.stored_trials().items() if stored_version != version_hash
        ]
        trials_in_output_folder = {(Cell(*cell), seed) for *cell, seed in unrecorded_trials}
        unrecorded_command_jobs = self.commands.find_runs_from_other_locks(lock)
        if unrecorded_command_jobs:
            preexisting += [
                (cell, seed)
                for cell, seed in self.design.trials()
                if not unrecorded_command_jobs.isdisjoint(required_command_jobs(self.design, [cell.model], seed))
            ]
        seen_trials = [
            # Keep those of the preexisting trials that no earlier run in the lock accounts for.
            *find_unrecorded_trials(lock, run, preexisting),
            *(trial for trial in self.design.trials() if trial in trials_in_output_folder),
        ]
        return dataclasses.replace(
            run, unrecorded_trials=tuple((*cell, seed) for cell, seed in dict.fromkeys(seen_trials))
        )

    def collect_trials(self, run: RunEntry, trial_budget: TrialBudget | None) -> Measurements:
        assert self.workspace.execution
        return self.experiment.run(
            run.version,
            run.hash,
            trial_budget=trial_budget,
            listener=self.workspace.listener,
            execution=self.workspace.execution,
        )

    def run_counts(self) -> RunCounts:
        return self.experiment.count_runs()

    def pending_lock_entries(self, run: RunEntry) -> Iterator[LockEntry]:
        return self.commands.find_unrecorded_attempts(self.workspace.lock, run.version)

    def failed_in_user_code(self, run: RunEntry, error: BaseException | None) -> bool:
        """Return whether the run produced no result at all because the user's code failed."""
        for evaluation in self.experiment.evaluations:
            evaluation.refresh()  # Look in the store again, because other processes may have added results.
        if self.experiment.stored_trials():
            return False
        if self.commands.recipes_by_job:  # Some networks are trained by the user's commands.
            return self.commands.all_failed_without_results(run.version)
        return bool(self.version.code_files) and isinstance(error, InputError)

    def finished_trials(self) -> set[tuple[Cell, int]]:
        evaluations = self.experiment.evaluations
        return {
            (cell, evaluation.seed)
            for evaluation in evaluations
            for cell in evaluation.cells
            if cell in evaluation.trials
        }

    def finished_runs(self) -> dict[Job, set[InputKey]]:
        return self._replay.list_finished_runs()

    def replay(self, jobs: Sequence[Job], folder: Path) -> ReplayResult:
        return self._replay.replay(jobs, folder)

    @cached_property
    def _replay(self) -> NetworkReplay:
        return NetworkReplay(self.workspace, self.experiment, self.commands, self.tracker)

    def trials_seen_in(self, other: Lock) -> set[tuple[Cell, int]]:
        return find_trials_seen_in(other, self.version, self.inputs.hashes if self.inputs else {})
