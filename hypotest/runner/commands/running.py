"""All runs of a plan's commands: which are finished, running the others, and what the lock and the report learn."""

import copy
import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from hypotest.registration import entries
from hypotest.registration.entries import Version
from hypotest.registration.inputs import salted
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.assignment import CommandAssignment
from hypotest.runner.commands.attempts import INTERRUPTED, Attempt, Recipe, RunStore
from hypotest.runner.commands.environment import with_gpu
from hypotest.runner.executors import slurm
from hypotest.runner.executors.assignment import Task
from hypotest.runner.executors.local import run_locally
from hypotest.runner.inputs.journal import Record
from hypotest.runner.inputs.records import outdated_files_error
from hypotest.runner.inputs.runs import RunRecords
from hypotest.runner.inputs.tracker import InputTracker
from hypotest.spec.errors import InputError
from hypotest.spec.execution import Execution, usable_cores
from hypotest.spec.progress import Meter
from hypotest.spec.wording import family_of

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Commands:
    """Making one runs and writes nothing.

    Args:
        space: The study.
        version: Its plan or its pilot's, with the revision of each command.
        tracker: The tracker that gave those revisions.
    """

    def __init__(self, space: Workspace, version: Version, tracker: InputTracker) -> None:
        self._space, self._runs = space, tracker.runs
        self._store = RunStore(tracker.runs.setup.store)
        self.recipes = {
            Task(model, seed): Recipe(
                command=command,
                seed=seed,
                output=output,
                folder=Path(tracker.project.folder),
                revision=version.revisions[model],
                declared=tracker.declared(model, seed),
                earlier=space.lock.migration.recipes.get(version.revisions[model]),
            )
            for model, (command, output, seeds) in version.plan.all_commands.items()
            for seed in seeds
        }
        self.started: set[Task] = set()
        """The runs that this process has started, or waited for."""
        self._finished: dict[str, Attempt] = {}
        self._failures_shown: set[str] = set()
        if space.execution and self.recipes:
            self._check(space.execution)

    def finished(self, task: Task) -> Attempt | None:
        recipe = self.recipes[task]
        if recipe.key not in self._finished and (attempt := self._store.finished(recipe, self._runs)):
            self._finished[recipe.key] = attempt
        return self._finished.get(recipe.key)

    def last_attempt(self, task: Task) -> Attempt | None:
        return self.finished(task) or next(reversed(list(self._store.attempts(self.recipes[task]))), None)

    def inputs_of(self, task: Task, *, as_made: bool = False) -> Record:
        """Return the inputs of a finished run."""
        attempt, earlier = self.finished(task), self.recipes[task].earlier
        if attempt and attempt.record.inputs:
            return self._runs.record_of(attempt.record.inputs, as_made=as_made)
        return earlier.inputs if attempt and earlier else {}

    def run(self, tasks: Iterable[Task], version: str, check_first: Callable[[Task], None] | None = None) -> None:
        """Make one attempt at each run that is not finished. One that fails is tried again only by the next command.

        Args:
            tasks: The runs that are needed.
            version: The hash of the plan's version.
            check_first: It is given each model's first run to end. If it raises, no further run is started.
        """
        execution, recipes = self._space.execution, {task: self.recipes[task] for task in tasks}
        assert execution
        earlier = self._failed_earlier
        once = {recipe.key: task for task, recipe in sorted(recipes.items(), reverse=True)}.values()
        checked_models = {task.model for task in self.recipes if self.finished(task)}
        for task in once:
            if (attempt := self.finished(task)) and attempt.record.inputs:
                self._runs.carry_over(attempt.record.inputs, version, recipes[task].revision)

        def is_waiting(task: Task) -> bool:
            return not self.finished(task) and earlier.issuperset(self._failures(task))

        waiting = dict.fromkeys(sorted(filter(is_waiting, once), key=lambda task: (task.seed, task.model)))
        if not waiting:
            return
        self._refuse_outdated_files()
        meter, workers = Meter(self._space.listener, len(waiting)), execution.workers or 1
        assignment = self._assignment(recipes, version, execution)
        self.started.update(waiting)

        def ended(task: Task) -> None:
            del waiting[task]
            attempt = self.last_attempt(task)
            if attempt and attempt.record.failure:
                self._show_failure(task, attempt, meter)
            if check_first and task.model not in checked_models and attempt and attempt.exited_normally:
                checked_models.add(task.model)
                check_first(task)

        def unfinished() -> Sequence[Task]:
            for task in [task for task in waiting if not is_waiting(task)]:
                ended(task)
            return list(waiting)

        if execution.slurm:
            slurm.run_on_slurm(assignment, unfinished, execution.slurm, execution.workers, meter)
        elif workers > 1:
            run_locally(assignment, list(waiting), workers, meter, ended)
        else:
            for task in assignment.serve(0, list(waiting), meter):
                ended(task)

    def in_store(self, folder: Path) -> "Commands":
        """Return the same commands with an empty store, in which runs can be repeated without touching the study's."""
        other = copy.copy(self)
        other._store, other._finished, other.started = RunStore(folder), {}, set()
        other._runs = RunRecords(dataclasses.replace(self._runs.setup, store=folder), self._runs.state)
        other._failed_earlier = set()
        return other

    def reject(self, task: Task, failure: str) -> None:
        """Make a finished run a failed one, as its results have turned out to be of no use."""
        if attempt := self._finished.pop(self.recipes[task].key, None):
            self._failed_earlier.discard(attempt.ended(failure).record.name)

    def cause(self, task: Task) -> str:
        """Why the run gave no value, with its log. The study's name stays out, as a report may be anonymous."""
        attempt = self.last_attempt(task)
        if attempt is None:
            return ""
        failure = "wrote no such value" if self.finished(task) else attempt.record.failure or "had its results altered"
        log = f"trials/*/store/{attempt.log.relative_to(self._store.folder).as_posix()}"
        return f'The command of "{task.model}" {failure} for seed {task.seed}; its log is {log}.'

    def failed_by_themselves(self, version: str) -> bool:
        """Return whether commands were started under this version, and all failed without giving any result."""
        attempts = (attempt for recipe in self.recipes.values() for attempt in self._store.attempts(recipe))
        outcomes = [attempt.record.has_results for attempt in attempts if attempt.record.version == version]
        return bool(outcomes) and not any(outcomes) and not any(map(self.finished, self.recipes))

    def foreign(self, lock: Lock) -> set[Task]:
        """The runs that gave results under a version that this lock does not have."""
        hashes = {entry.hash for entry in lock.entries}
        return {
            task
            for task, recipe in self.recipes.items()
            for attempt in self._store.attempts(recipe)
            if attempt.record.version not in hashes and attempt.record.has_results
        }

    def unnoted(self, lock: Lock, version: str) -> Iterator[entries.Attempts]:
        """The lock's entry for the attempts that it does not have, if there are any."""
        failures = {attempt.name: attempt.failure for entry in lock.all(entries.Attempts) for attempt in entry.attempts}
        new = {}
        for (model, seed), recipe in self.recipes.items():
            for record in (attempt.record for attempt in self._store.attempts(recipe)):
                if failures.get(record.name) != record.failure:
                    # The key is a hash of the command, which the lock must not hold without its salt.
                    same_work = recipe.key if recipe.earlier else salted(recipe.key + record.revision, lock.salt)
                    new[record.name] = entries.Attempt(
                        name=record.name, recipe=same_work[-12:], model=model, seed=seed, failure=record.failure
                    )
        if new:
            yield entries.Attempts(version=version, attempts=tuple(new.values()))

    @cached_property
    def _failed_earlier(self) -> set[str]:
        return {name for task in self.recipes for name in self._failures(task)}

    def _failures(self, task: Task) -> Iterator[str]:
        """The attempts that have come to an end by themselves, for a task that is not finished."""
        records = (attempt.record for attempt in self._store.attempts(self.recipes[task]))
        return (record.name for record in records if record.failure != INTERRUPTED)

    def _refuse_outdated_files(self) -> None:
        """Stop before any time is spent on a run that would read an outdated cache, as earlier ones read it."""
        outdated, project = self._runs.outdated_files(), self._runs.state.project
        for declared in {recipe.declared for recipe in self.recipes.values()} if outdated else ():
            listed = declared.listed_files(project)
            remaining = (path for path in outdated if path not in listed)
            outdated = {path: outdated[path] for path in remaining if not declared.excludes(project.name_of(path))}
        if outdated:
            raise outdated_files_error({project.name_of(path): cause for path, cause in outdated.items()})

    def _show_failure(self, task: Task, attempt: Attempt, meter: Meter) -> None:
        """Warn of a failed run with the end of its log, unless an earlier one failed alike."""
        lines = attempt.last_lines()
        last_line = "".join(lines[-1:]).replace(str(attempt.folder), "")
        kind = attempt.record.failure + re.sub(r"0x[0-9a-f]+|[\d.]+", "", last_line)
        if kind not in self._failures_shown:
            self._failures_shown.add(kind)
            quoted = "".join(f"\n  {line}" for line in lines)
            log = f"The end of its log {attempt.log}:{quoted}" if lines else f"Its log {attempt.log} is empty."
            meter.warn(f"The command of {task} {attempt.record.failure}. {log}")

    def _check(self, execution: Execution) -> None:
        if not execution.slurm:
            with_gpu(os.environ, execution.device, None)
        if execution.slurm or (execution.workers or 1) > 1:
            outside = {recipe.key: task for task, recipe in self.recipes.items() if recipe.outside}.values()
            places = Counter(self.recipes[task].outside for task in outside)
            for task in (task for task in outside if places[self.recipes[task].outside] > 1):
                problem = f'several runs write to "{self.recipes[task].output}", so they cannot go on side by side.'
                remedy = "Run them one at a time on this machine, or have each write under {out}."
                raise InputError(problem, remedy).at("models", family_of(task.model))

    def _assignment(self, recipes: dict[Task, Recipe], version: str, execution: Execution) -> CommandAssignment:
        shared = slurm.THREADS if execution.slurm else max(1, usable_cores() // (execution.workers or 1))
        chosen = {name: str(execution.threads) if execution.threads else os.environ.get(name) for name in _THREADS}
        return CommandAssignment(
            store=self._store.folder,
            threads=execution.threads or shared,
            recipes=recipes,
            version=version,
            setup=self._runs.setup,
            thread_variables=chosen,
            device="auto" if execution.slurm else execution.device,
            is_alone=not execution.slurm and (execution.workers or 1) == 1,
        )
