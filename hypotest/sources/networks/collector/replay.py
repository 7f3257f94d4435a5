"""Repeat finished trials with the current code, to test whether an edit has changed their results.

`hypotest amend --keep-runs` keeps the finished runs only if this replay reproduces their values.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from hypotest.lab.device import compute_settings
from hypotest.lab.hashing import hash_tensors
from hypotest.lab.models.weights.checkpoints import read_checkpoint
from hypotest.registration.inputs import MISSING, InputKey
from hypotest.registration.user_code import CodeFile, get_function_options
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors.assignment import Job
from hypotest.runner.inputs.record_builder import stale_files_error
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.execution import ReplayResult, replay_commands
from hypotest.sources.networks.collector import command_checkpoints
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.evaluation import NetworkEvaluation
from hypotest.sources.networks.collector.experiment import Experiment
from hypotest.spec.errors import InputError
from hypotest.spec.functions import parse_function_reference
from hypotest.spec.progress import ProgressTracker


class NetworkReplay:
    """Replays the finished runs of a plan whose source is networks.

    `experiment` holds one evaluation for each model and seed, with its finished trials. It must have been prepared with
    `keep_runs`, because trials whose inputs have since changed would otherwise not count as finished.
    """

    def __init__(
        self, workspace: Workspace, experiment: Experiment, commands: CommandRunner, tracker: InputTracker
    ) -> None:
        self._workspace = workspace
        self._experiment = experiment
        # With looks over examples, a trial is stored in parts. Limit each evaluation to the parts that are stored.
        self._evaluations = [evaluation.up_to_last_stored_look() for evaluation in experiment.evaluations]
        self._commands = commands
        # The changed inputs of each command and Python file, keyed by its revision.
        self._changes_by_revision = tracker.changes_by_revision
        # A Python file of the plan is *affected* if it was edited, or if it read something that has changed.
        # `provenance` lists the plan's Python files, and knows which of them each stored result depends on.
        self._affected_code_files = {
            file for file in experiment.provenance.files if tracker.changes_by_revision.get(file.revision_label)
        }
        # `experiment.inputs` holds the design with its validated data sets and checkpoints. Its `cache` loads the data
        # and the user's code onto a device, and has the observer that records which inputs each Python file reads.
        self._observer = experiment.inputs.cache.observer
        self._require_same_data_and_initial_weights()

    def list_finished_runs(self) -> dict[Job, set[InputKey]]:
        """Return each finished run, with those of its inputs that may have changed."""
        commands = self._commands
        # For a command, all of its inputs are listed. For a network, only those that have changed are added.
        runs = {job: set(commands.inputs_of(job)) for job in commands.recipes_by_job if commands.find_finished(job)}
        for evaluation in self._evaluations:
            if not evaluation.trials:
                continue
            changed_inputs = runs.setdefault(Job(evaluation.model, evaluation.seed), set())
            for file in self._affected_code_files_of(evaluation):
                changed_inputs.update(self._changes_by_revision[file.revision_label])
        return runs

    def replay(self, jobs: Sequence[Job], folder: Path) -> ReplayResult:
        """Repeat the runs in `jobs` in the empty `folder`, and return how their results have changed.

        If those runs do not read every changed data file, further networks are replayed until each has been read.
        Replaying stops at the first network whose results differ.
        """
        recipes = self._commands.recipes_by_job
        design = self._experiment.inputs.design
        command_jobs = [job for job in jobs if job in recipes and self._changes_by_revision.get(recipes[job].revision)]
        replay_runner, result = replay_commands(self._commands, command_jobs, self._workspace, folder)
        for job in filter(replay_runner.find_finished, command_jobs):
            weights = read_checkpoint(command_checkpoints.find_checkpoint(job, design, replay_runner))
            if hash_tensors(weights) != self._experiment.inputs.command_checkpoints[job].digest:
                result.differences.append(f"the command for {job} now writes different weights")
        affected = [
            evaluation
            for evaluation in self._evaluations
            if evaluation.trials and self._affected_code_files_of(evaluation)
        ]
        requested_first = sorted(affected, key=lambda evaluation: (evaluation.model, evaluation.seed) not in jobs)
        for evaluation in requested_first:
            is_requested = (evaluation.model, evaluation.seed) in jobs
            if result.differences or not (is_requested or self._has_unread_changed_data_file()):
                break
            result.jobs.add(Job(evaluation.model, evaluation.seed))
            result.differences += self._replay_network(evaluation, folder)
        for file in self._affected_code_files:
            observed = self._observer.get_observation(file.path)
            if observed.stale_files:
                raise stale_files_error(observed.stale_files)
            result.inputs_by_revision[file.revision_label] = observed.record
        return result

    def _replay_network(self, evaluation: NetworkEvaluation, folder: Path) -> list[str]:
        """Repeat a network's finished trials, and return a sentence for each trial whose result differs."""
        assert self._workspace.execution
        inputs = self._experiment.inputs
        cells = [cell for cell in evaluation.cells if cell in evaluation.trials]
        repeated = NetworkEvaluation(
            evaluation.model,
            evaluation.seed,
            cells,
            inputs,
            _ReplayStore(folder, self._experiment, self._affected_code_files),
            evaluation.look_size_by_cell,
        )
        with (
            compute_settings(self._workspace.execution.threads, inputs.cache.device),
            inputs.cache.running_user_code(inputs.design.plan),
        ):
            costs = repeated.remaining_costs(inputs.model_contexts[evaluation.model].sizes)
            # The repeated trials are only compared, so they need not record the version of the plan.
            repeated.run(version_hash="", progress=ProgressTracker(self._workspace.listener, sum(costs.values())))
        return [
            (
                f"{cell.describe_trial(evaluation.seed)} was {evaluation.trials[cell].value:.10g}, "
                f"and is now {repeated.trials[cell].value:.10g}"
            )
            for cell in cells
            if hash_tensors(repeated.load_trial_tensors(cell)) != hash_tensors(evaluation.load_trial_tensors(cell))
        ]

    def _has_unread_changed_data_file(self) -> bool:
        """Return whether a changed data file has not been read by any replay so far.

        A file that only one seed reads is not tested by replaying another seed.
        """
        for file in self._affected_code_files:
            for key, change in self._changes_by_revision[file.revision_label].items():
                if not change.affects_results or change.after == MISSING:  # No finished run read it, or it is gone.
                    continue
                is_data_file = key.kind == "file" and not key.is_source_code
                if not is_data_file:
                    continue
                inputs_read_so_far = self._observer.get_observation(file.path).record
                if key not in inputs_read_so_far:
                    return True
        return False

    def _affected_code_files_of(self, evaluation: NetworkEvaluation) -> set[CodeFile]:
        """Return the affected Python files on which a network's finished trials depend.

        The hashes of the files that define conditions and measures are part of each trial's key in the store, so those
        files are found through the keys. The files that build the network, load its data or change its weights are
        found in the options of the models on which the trials depend.
        """
        catalog = self._experiment.inputs.catalog
        provenance = self._experiment.provenance
        models = {model for cell in evaluation.trials for model in catalog.dependency_models(cell)}
        options_objects: list[object] = [step for model in models for step in catalog.training_interventions(model)]
        for dependency in models:
            for name in catalog.model_and_bases(dependency):
                model = catalog.plan.models[name]
                # Each of these may name a function. `apply` is the user's own way to derive the model from its base.
                options_objects += [model, model.data, model.unlearn, model.apply]
        paths = {
            parse_function_reference(function).file
            for options in options_objects
            for function in get_function_options(options).values()
        }
        files_in_keys = {file for key in evaluation.trial_keys() for file in provenance.files_in_key(key)}
        return {file for file in self._affected_code_files if file.path in paths or file in files_in_keys}

    def _require_same_data_and_initial_weights(self) -> None:
        """Raise if a model's data or initial weights have changed.

        Its finished runs would then have other store keys, and would look as if they had never run.
        """
        earlier_runs = [run for run in self._workspace.lock.runs_with_results if run.kind != "pilot"]
        for name, current in self._experiment.inputs.hashes.items():
            # A run's `inputs` in the lock are the hashes of each model's data and weights.
            recorded = earlier_runs[-1].inputs.get(name) if earlier_runs else None
            # The recorded hash of the initial weights is "" if none was recorded.
            if recorded and (
                recorded.data != current.data or recorded.initial_weights not in ("", current.initial_weights)
            ):
                problem = f'the data or initial weights of model "{name}" have changed, so its runs cannot be kept.'
                remedy = "Undo the change, or amend without --keep-runs."
                raise InputError(problem, remedy, code="runs_cannot_be_kept").at("models", name)


class _ReplayStore(TensorStore):
    """A store that starts empty, and takes from the study's store any result that depends on no affected file."""

    def __init__(self, folder: Path, experiment: Experiment, affected_code_files: Collection[CodeFile]) -> None:
        super().__init__(folder)
        self._experiment = experiment
        self._affected_code_files = set(affected_code_files)

    def get(self, key: str | None) -> Artifact | None:
        replayed = super().get(key)
        if replayed or key is None:
            return replayed
        depends_on_affected_file = not self._affected_code_files.isdisjoint(
            self._experiment.provenance.files_in_key(key)
        )
        if depends_on_affected_file:
            return None
        return self._experiment.store.get(key)
