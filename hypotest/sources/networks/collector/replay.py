"""Measure finished networks again with the code as it is now, to see whether an edit has changed their trials."""

from collections.abc import Collection, Sequence
from pathlib import Path

from hypotest.lab.device import working
from hypotest.lab.digests import tensor_digest
from hypotest.lab.models.weights.checkpoints import read_checkpoint
from hypotest.registration.code import CodeFile, functions_of
from hypotest.registration.inputs import MISSING, InputKey
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.records import outdated_files_error
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.sources.networks.collector import handover
from hypotest.sources.networks.collector.artifacts import Artifact, TensorStore
from hypotest.sources.networks.collector.experiment import Experiment
from hypotest.sources.networks.collector.job import Job
from hypotest.sources.replay import Replay, replay_commands
from hypotest.spec.errors import InputError
from hypotest.spec.functions import function_of
from hypotest.spec.progress import Meter


class NetworkReplay:
    """The finished runs of a plan of networks, found as if the changes to their inputs had been accepted."""

    def __init__(self, space: Workspace, experiment: Experiment, commands: Commands, tracker: InputTracker) -> None:
        self._space, self._experiment, self._commands = space, experiment, commands
        self._changes = tracker.changes
        self._edited = {file for file in experiment.code.files if tracker.changes.get(file.full_revision)}
        self._observer = experiment.inputs.cache.observer
        self._require_same_start()

    def finished_runs(self) -> dict[Task, set[InputKey]]:
        """Return each finished run, with those of its inputs that may have changed."""
        commands = self._commands
        runs = {task: set(commands.inputs_of(task)) for task in commands.recipes if commands.finished(task)}
        for job in (job for job in self._experiment.jobs if job.trials):
            changed = (key for file in self._edited_files(job) for key in self._changes[file.full_revision])
            runs.setdefault(Task(job.model, job.seed), set()).update(changed)
        return runs

    def replay(self, tasks: Sequence[Task], folder: Path) -> Replay:
        recipes, design = self._commands.recipes, self._experiment.inputs.design
        of_commands = [task for task in tasks if task in recipes and self._changes.get(recipes[task].revision)]
        replayed, result = replay_commands(self._commands, of_commands, self._space, folder)
        for task in filter(replayed.finished, of_commands):
            weights = read_checkpoint(handover.checkpoint_of(task, design, replayed))
            if tensor_digest(weights) != self._experiment.inputs.made[task].digest:
                result.differences.append(f"the command of {task} now writes other weights")
        affected = [job for job in self._experiment.jobs if job.trials and self._edited_files(job)]
        for job in sorted(affected, key=lambda job: (job.model, job.seed) not in tasks):
            if result.differences or ((job.model, job.seed) not in tasks and not self._is_any_file_unread()):
                break
            result.tasks.add(Task(job.model, job.seed))
            result.differences += self._replay_network(job, folder)
        for file in self._edited:
            observed = self._observer.observed(file.path)
            if observed.outdated:
                raise outdated_files_error(observed.outdated)
            result.records[file.full_revision] = observed.record
        return result

    def _replay_network(self, job: Job, folder: Path) -> list[str]:
        assert self._space.execution
        inputs, cells = self._experiment.inputs, [cell for cell in job.cells if cell in job.trials]
        again = Job(job.model, job.seed, cells, inputs, _ReplayStore(folder, self._experiment, self._edited))
        with working(self._space.execution.threads, inputs.cache.device), inputs.cache.running_code(inputs.design.plan):
            again.run("", Meter(self._space.listener, sum(again.work(inputs.settings[job.model].sizes).values())))
        return [
            f"{cell.named(job.seed)} was {job.trials[cell].value:.10g}, and is now {again.trials[cell].value:.10g}"
            for cell in cells
            if tensor_digest(again.outcome(cell)) != tensor_digest(job.outcome(cell))
        ]

    def _is_any_file_unread(self) -> bool:
        """A changed file that only one seed reads is not tested by the replay of another, so more have to follow."""
        return any(
            key.kind == "file" and not key.is_source and key not in self._observer.observed(file.path).record
            for file in self._edited
            for key, change in self._changes[file.full_revision].items()
            if change.has_results and change.after != MISSING
        )

    def _edited_files(self, job: Job) -> set[CodeFile]:
        """Return the edited Python files that have a part in a network's finished trials.

        The keys of its scores hold those of its conditions and measures. The others act through its weights and data.
        """
        catalog, code = self._experiment.inputs.catalog, self._experiment.code
        models = {model for cell in job.trials for model in catalog.behind(cell)}
        options: list[object] = [step for model in models for step in catalog.under(model)]
        for model in (catalog.plan.models[name] for derived in models for name in catalog.lineage(derived)):
            options += [model, model.data, model.unlearn, model.apply]
        paths = {function_of(function).file for entry in options for function in functions_of(entry).values()}
        in_keys = {file for key in job.trial_keys() for file in code.files_in(key)}
        return {file for file in self._edited if file.path in paths or file in in_keys}

    def _require_same_start(self) -> None:
        """The runs of a model whose data or initial weights have changed are not found, and would pass for unmade."""
        earlier = [run for run in self._space.lock.seen_runs if run.kind == "run"]
        for name, now in self._experiment.inputs.digests.items():
            then = earlier[-1].inputs.get(name) if earlier else None
            if then and (then.data != now.data or then.start not in ("", now.start)):
                problem = f'model "{name}" now gets other data or other initial weights, so its runs cannot be kept.'
                raise InputError(problem, "Undo the change, or amend without --keep-runs.").at("models", name)


class _ReplayStore(TensorStore):
    """An empty store that falls back on the study's for whatever the edited files had no part in."""

    def __init__(self, folder: Path, experiment: Experiment, edited: Collection[CodeFile]) -> None:
        super().__init__(folder)
        self._experiment, self._edited = experiment, set(edited)

    def get(self, key: str | None) -> Artifact | None:
        replayed = super().get(key)
        if replayed or key is None or not self._edited.isdisjoint(self._experiment.code.files_in(key)):
            return replayed
        return self._experiment.store.get(key)
