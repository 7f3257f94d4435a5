"""Describe the work that is sent to a worker process or to Slurm.

A worker runs one job at a time. A job evaluates one network, which is one model with one seed. If hypotest trains that
network, the same job also evaluates the networks that are derived from it.

These objects are pickled. The module imports torch only when a worker starts to run jobs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hypotest.plan.design import TrialBudget
from hypotest.registration.entries import InputDigests, PlanVersion
from hypotest.runner.executors.assignment import Assignment, Job
from hypotest.runner.inputs.run_recorder import RecorderSetup, RunRecorder
from hypotest.sources.networks.collector.weight_records import CommandCheckpoint, InitialWeights
from hypotest.spec.progress import ProgressReporter


@dataclass(frozen=True, kw_only=True)
class NetworkAssignment(Assignment):
    """Everything that another process needs in order to run a study's jobs.

    The base class adds `store_folder`, and `threads`, the number of CPU threads for each worker.

    Attributes:
        version: The plan as it was locked. The plan's file is not read again, so it may be edited while jobs wait.
        version_hash: The hash of that version's entry in the lock.
        folder: The plan's folder.
        inputs: The hashes of each model's data and checkpoints.
        initial_weights: A hash and a numerical summary of the initial weights of each user-defined network that
            hypotest trains. A worker uses them to check that it builds the same network.
        command_checkpoints: The checkpoints that commands have written, by model and seed.
        recorder_setup: The settings for tracking the inputs of the user's code.
        trial_budget: The seeds or examples that are needed up to the next look, or None for all of them.
        device: The device that the user requested.
    """

    version: PlanVersion
    version_hash: str
    folder: Path
    inputs: dict[str, InputDigests]
    initial_weights: dict[str, InitialWeights]
    command_checkpoints: dict[tuple[str, int], CommandCheckpoint]
    recorder_setup: RecorderSetup
    trial_budget: TrialBudget | None
    device: str

    @property
    def identity(self) -> object:
        """The values that distinguish this work from any other, so that a queued Slurm job can be found again."""
        return (
            self.store_folder,
            self.version_hash,
            self.inputs,
            [weights.digest for weights in self.initial_weights.values()],
            self.trial_budget,
            *self.command_checkpoints.values(),
        )

    def run_jobs(self, worker_number: int, jobs: Iterable[Job], progress: ProgressReporter) -> Iterator[Job]:
        from hypotest.lab.device import choose_worker_device, compute_settings
        from hypotest.registration.user_code import find_function_files
        from hypotest.runner.inputs.function_observer import FunctionObserver
        from hypotest.sources.networks.collector.artifacts import TensorStore
        from hypotest.sources.networks.collector.cache import ResourceCache
        from hypotest.sources.networks.collector.evaluation import (
            NetworkEvaluation,
            group_cells_by_network,
            job_for_network,
        )
        from hypotest.sources.networks.collector.inputs import NetworkInputs
        from hypotest.sources.networks.collector.provenance import CodeProvenance
        from hypotest.sources.networks.collector.versions import get_library_versions
        from hypotest.sources.networks.status import build_storage_design

        plan_version = self.version
        # Store keys are computed from this design. It omits the revisions of the user's code and commands, so that a
        # change to one input does not discard the stored results that never used that input.
        design = replace(build_storage_design(plan_version), trial_budget=self.trial_budget)
        recorder = RunRecorder(self.recorder_setup)
        # Stop if an input of the user's Python files has changed since it was used for a stored result.
        code_revisions = [file.revision_label for file in plan_version.code_files]
        for input_record in recorder.records_with_results(code_revisions):
            recorder.require_unchanged(input_record)
        observer = FunctionObserver(recorder, plan_version.plan, find_function_files(plan_version.plan, self.folder))
        cache = ResourceCache(
            self.folder, choose_worker_device(self.device, worker_number), progress.begin, observer, may_download=True
        )
        network_inputs = NetworkInputs(design, cache, hashes=self.inputs, initial_weights=self.initial_weights)
        network_inputs.command_checkpoints = self.command_checkpoints
        cells_by_network = group_cells_by_network(design, self.command_checkpoints)
        # This links each stored result to the inputs that the user's Python files had when it was computed.
        provenance = CodeProvenance(plan_version.code_files, observer)
        store = TensorStore(self.store_folder, provenance, get_library_versions(plan_version.plan))
        # The user's Python files are imported on entering this block, and what they read inside it is recorded.
        with cache.running_user_code(plan_version.plan):
            for job in jobs:
                with compute_settings(self.threads, cache.device):
                    for (model, seed), cells in cells_by_network.items():
                        if job_for_network(design, model, seed) == job:
                            evaluation = NetworkEvaluation(model, seed, cells, network_inputs, store, self.trial_budget)
                            evaluation.run(self.version_hash, progress)
                yield job
