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
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.record_builder import stale_files_error
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.execution import ReplayResult, replay_commands
from hypotest.sources.networks.collector import command_checkpoints
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.experiment import Experiment
from hypotest.sources.networks.collector.job import NetworkJob
from hypotest.spec.errors import InputError
from hypotest.spec.functions import parse_function_reference
from hypotest.spec.progress import ProgressTracker


class NetworkReplay:
    """Replays the finished runs of a network plan.

    The experiment must have been prepared with `keep_runs`, so that it finds runs whose inputs have since changed.
    """

    def __init__(
        self, space: Workspace, experiment: Experiment, commands: CommandRunner, tracker: InputTracker
    ) -> None:
        self._space = space
        self._experiment = experiment
        self._commands = commands
        # The changed inputs by revision. A Python file is listed under its `full_revision`.
        self._changes = tracker.changes
        self._changed_files = {file for file in experiment.provenance.files if tracker.changes.get(file.full_revision)}
        self._observer = experiment.inputs.cache.observer
        self._require_same_data_and_initial_weights()

    def list_finished_runs(self) -> dict[Task, set[InputKey]]:
        """Return each finished run, with those of its inputs that may have changed."""
        commands = self._commands
        runs = {task: set(commands.inputs_of(task)) for task in commands.recipes if commands.find_finished(task)}
        for job in self._experiment.jobs:
            if not job.trials:
                continue
            changed_inputs = runs.setdefault(Task(job.model, job.seed), set())
            for file in self._changed_files_of(job):
                changed_inputs.update(self._changes[file.full_revision])
        return runs

    def replay(self, tasks: Sequence[Task], folder: Path) -> ReplayResult:
        """Repeat the runs in `tasks` in the empty `folder`, and return how their results have changed.

        Further networks are replayed until every changed file has been read. Replaying stops at the first network that
        differs.
        """
        recipes = self._commands.recipes
        design = self._experiment.inputs.design
        command_tasks = [task for task in tasks if task in recipes and self._changes.get(recipes[task].revision)]
        replayed, result = replay_commands(self._commands, command_tasks, self._space, folder)
        for task in filter(replayed.find_finished, command_tasks):
            weights = read_checkpoint(command_checkpoints.find_checkpoint(task, design, replayed))
            if hash_tensors(weights) != self._experiment.inputs.command_checkpoints[task].digest:
                result.differences.append(f"the command of {task} now writes other weights")
        affected = [job for job in self._experiment.jobs if job.trials and self._changed_files_of(job)]
        for job in sorted(affected, key=lambda job: (job.model, job.seed) not in tasks):  # Requested runs come first.
            is_requested = (job.model, job.seed) in tasks
            if result.differences or not (is_requested or self._is_any_file_unread()):
                break
            result.tasks.add(Task(job.model, job.seed))
            result.differences += self._replay_network(job, folder)
        for file in self._changed_files:
            observed = self._observer.get_observation(file.path)
            if observed.stale_files:
                raise stale_files_error(observed.stale_files)
            result.records[file.full_revision] = observed.record
        return result

    def _replay_network(self, job: NetworkJob, folder: Path) -> list[str]:
        """Repeat a job's finished trials, and return a sentence for each trial whose result differs."""
        assert self._space.execution
        inputs = self._experiment.inputs
        cells = [cell for cell in job.cells if cell in job.trials]
        repeated = NetworkJob(
            job.model, job.seed, cells, inputs, _ReplayStore(folder, self._experiment, self._changed_files)
        )
        with (
            compute_settings(self._space.execution.threads, inputs.cache.device),
            inputs.cache.running_user_code(inputs.design.plan),
        ):
            costs = repeated.remaining_costs(inputs.model_contexts[job.model].sizes)
            repeated.run(version_hash="", progress=ProgressTracker(self._space.listener, sum(costs.values())))
        return [
            (
                f"{cell.describe_trial(job.seed)} was {job.trials[cell].value:.10g}, "
                f"and is now {repeated.trials[cell].value:.10g}"
            )
            for cell in cells
            if hash_tensors(repeated.load_outcome(cell)) != hash_tensors(job.load_outcome(cell))
        ]

    def _is_any_file_unread(self) -> bool:
        """Return whether a changed data file has not been read by any replay so far.

        A file that only one seed reads is not tested by replaying another seed.
        """
        for file in self._changed_files:
            for key, change in self._changes[file.full_revision].items():
                if not change.has_results or change.after == MISSING:  # No finished run read it, or it is gone.
                    continue
                is_data_file = key.kind == "file" and not key.is_source  # It is not source code.
                if is_data_file and key not in self._observer.get_observation(file.path).record:
                    return True
        return False

    def _changed_files_of(self, job: NetworkJob) -> set[CodeFile]:
        """Return the changed Python files on which a network's finished trials depend.

        The files of conditions and measures appear in the keys of the scores. The other files act through the network's
        weights and data.
        """
        catalog = self._experiment.inputs.catalog
        provenance = self._experiment.provenance
        models = {model for cell in job.trials for model in catalog.dependency_models(cell)}
        options: list[object] = [step for model in models for step in catalog.training_steps(model)]
        for derived in models:
            for name in catalog.lineage(derived):
                model = catalog.plan.models[name]
                options += [model, model.data, model.unlearn, model.apply]
        paths = {
            parse_function_reference(function).file
            for entry in options
            for function in get_function_options(entry).values()
        }
        files_in_keys = {file for key in job.trial_keys() for file in provenance.files_in_key(key)}
        return {file for file in self._changed_files if file.path in paths or file in files_in_keys}

    def _require_same_data_and_initial_weights(self) -> None:
        """Raise if a model's data or initial weights have changed.

        Its finished runs would then have other store keys, and would look as if they had never run.
        """
        earlier_runs = [run for run in self._space.lock.runs_with_results if run.kind == "run"]
        for name, current in self._experiment.inputs.hashes.items():
            recorded = earlier_runs[-1].inputs.get(name) if earlier_runs else None
            # `start` is the hash of the initial weights, or "" if none was recorded.
            if recorded and (recorded.data != current.data or recorded.start not in ("", current.start)):
                problem = f'model "{name}" now gets other data or other initial weights, so its runs cannot be kept.'
                remedy = "Undo the change, or amend without --keep-runs."
                raise InputError(problem, remedy, code="runs_cannot_be_kept").at("models", name)


class _ReplayStore(TensorStore):
    """An empty store that falls back on the study's store for artifacts that do not depend on the changed files."""

    def __init__(self, folder: Path, experiment: Experiment, changed_files: Collection[CodeFile]) -> None:
        super().__init__(folder)
        self._experiment = experiment
        self._changed_files = set(changed_files)

    def get(self, key: str | None) -> Artifact | None:
        replayed = super().get(key)
        if replayed or key is None or not self._changed_files.isdisjoint(self._experiment.provenance.files_in_key(key)):
            return replayed
        return self._experiment.store.get(key)
