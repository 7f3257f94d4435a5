"""All runs of a plan's commands: which are finished, running the others, and what the lock and the report learn."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from hypotest.plan.schema import Plan
from hypotest.registration import lock
from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.advice import look_over
from hypotest.runner.commands.assignment import CommandAssignment
from hypotest.runner.commands.attempts import INTERRUPTED, Attempt, Recipe, RunStore
from hypotest.runner.commands.environment import search_path, with_gpu
from hypotest.runner.commands.scripts import Finder
from hypotest.runner.executors import slurm
from hypotest.runner.executors.assignment import Task
from hypotest.runner.executors.local import run_locally
from hypotest.spec.errors import InputError
from hypotest.spec.execution import Execution
from hypotest.spec.progress import Meter
from hypotest.spec.wording import family_of

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


class Commands:
    """Making one looks the commands and their files over. It runs and writes nothing."""

    def __init__(self, space: Workspace, plan: Plan) -> None:
        """`plan` is the workspace's, or its pilot's."""
        self._space, self._store = space, RunStore((space.trials / "store").resolve())
        finder, execution = Finder(space.path.parent, space.lock.versions), space.execution
        self.scripts = finder.scripts(plan)
        runs_here = bool(execution and not execution.slurm)
        told = (text for own in self.scripts for text in look_over(plan, own, finder, runs_here=runs_here))
        self.warnings = tuple(dict.fromkeys(told))
        files = {model: own for own in self.scripts for model in own.models}
        self.recipes = {
            Task(model, seed): Recipe(command, seed, output, files[model], finder.folder)
            for model, (command, output, seeds) in plan.all_commands.items()
            for seed in seeds
        }
        self._finished: dict[str, Attempt] = {}
        if execution and self.recipes:
            self._check(execution)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(file.path for own in self.scripts for file in own.files))

    def finished(self, task: Task) -> Attempt | None:
        recipe = self.recipes[task]
        if recipe.key not in self._finished and (attempt := self._store.finished(recipe)):
            self._finished[recipe.key] = attempt
        return self._finished.get(recipe.key)

    def run(self, tasks: Iterable[Task], version: str) -> None:
        """Make one attempt at each that is not finished. One that fails is tried again only by the next command."""
        execution, recipes = self._space.execution, {task: self.recipes[task] for task in tasks}
        assert execution
        earlier = self._failed_earlier
        once = {recipe.key: task for task, recipe in sorted(recipes.items(), reverse=True)}.values()

        def unfinished() -> Sequence[Task]:
            left = (task for task in once if not self.finished(task) and earlier.issuperset(self._failures(task)))
            return sorted(left, key=lambda task: (task.seed, task.model))

        if not (left := unfinished()):
            return
        meter, workers = Meter(self._space.listener, len(left)), execution.workers or 1
        assignment = self._assignment(recipes, version, execution)
        if execution.slurm:
            slurm.run_on_slurm(assignment, unfinished, execution.slurm, execution.workers, meter)
        elif workers > 1:
            run_locally(assignment, left, workers, meter)
        else:
            list(assignment.serve(0, left, meter))

    def reject(self, task: Task, failure: str) -> None:
        """Make a finished run a failed one, as its results have turned out to be of no use."""
        if attempt := self._finished.pop(self.recipes[task].key, None):
            self._failed_earlier.discard(attempt.ended(failure).record.name)

    def cause(self, task: Task) -> str:
        """Why the run gave no value, with its log. The study's name stays out, as a report may be anonymous."""
        attempt = self.finished(task) or next(reversed(list(self._store.attempts(self.recipes[task]))), None)
        if attempt is None:
            return ""
        failure = "wrote no such value" if self.finished(task) else attempt.record.failure or "had its results altered"
        log = f"trials/*/store/{attempt.log.relative_to(self._store.folder).as_posix()}"
        return f'The command of "{task.model}" {failure} for seed {task.seed}; its log is {log}.'

    def foreign(self, known: lock.Lock) -> set[Task]:
        """The runs that were started under a version that this lock does not have."""
        hashes = {entry.hash for entry in known.entries}
        found = ((task, self._store.attempts(recipe)) for task, recipe in self.recipes.items())
        return {task for task, attempts in found if any(own.record.version not in hashes for own in attempts)}

    def unnoted(self, known: lock.Lock, version: str) -> Iterator[lock.Attempts]:
        """The lock's entry for the attempts that it does not have, if there are any."""
        noted = (entry.attempts for entry in known.entries if isinstance(entry, lock.Attempts))
        failures = {attempt.name: attempt.failure for attempts in noted for attempt in attempts}
        new = {
            own.name: lock.Attempt(name=own.name, recipe=recipe.key[-12:], model=model, seed=seed, failure=own.failure)
            for (model, seed), recipe in self.recipes.items()
            for own in (attempt.record for attempt in self._store.attempts(recipe))
            if failures.get(own.name) != own.failure
        }
        if new:
            yield lock.Attempts(version=version, attempts=tuple(new.values()))

    @cached_property
    def _failed_earlier(self) -> set[str]:
        return {name for task in self.recipes for name in self._failures(task)}

    def _failures(self, task: Task) -> Iterator[str]:
        """The attempts that have come to an end by themselves, for a task that is not finished."""
        records = (attempt.record for attempt in self._store.attempts(self.recipes[task]))
        return (record.name for record in records if record.failure != INTERRUPTED)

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
        shared = slurm.THREADS if execution.slurm else max(1, (os.cpu_count() or 1) // (execution.workers or 1))
        variables = {"PATH": search_path(), "PYTHONPATH": os.environ.get("PYTHONPATH")}
        variables |= {name: os.environ[name] for name in _THREADS if name in os.environ}
        return CommandAssignment(
            store=self._store.folder,
            threads=execution.threads or shared,
            recipes=recipes,
            version=version,
            variables=variables | dict.fromkeys(_THREADS if execution.threads else (), str(execution.threads)),
            device="auto" if execution.slurm else execution.device,
            is_alone=not execution.slurm and (execution.workers or 1) == 1,
        )
