"""Making one attempt at a command, in this process or in a worker."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hypotest.registration.code import content_digest
from hypotest.runner import keeper
from hypotest.runner.commands.attempts import NO_RESULT, Attempt, Recipe, RunStore
from hypotest.runner.commands.environment import expanded, with_gpu
from hypotest.runner.executors.assignment import Assignment, Task
from hypotest.spec.errors import RunError
from hypotest.spec.progress import Gauge
from hypotest.spec.wording import listing

_LAST_LINES = 5


@dataclass(frozen=True, kw_only=True)
class CommandAssignment(Assignment):
    noun = "run"
    recipes: dict[Task, Recipe]
    version: str
    """The hash of the plan's version."""
    variables: dict[str, str | None]
    """What a command's environment has in the place of a worker's own."""
    device: str
    is_alone: bool

    @property
    def work(self) -> object:
        return self.store, self.version, [recipe.key for recipe in self.recipes.values()]

    def serve(self, number: int, tasks: Iterable[Task], gauge: Gauge) -> Iterator[Task]:
        variables = {name: value for name, value in (os.environ | self.variables).items() if value is not None}
        variables = with_gpu(variables, self.device, None if self.is_alone else number)
        store, checked = RunStore(self.store), set[object]()
        for task in tasks:
            gauge.begin(f"{task}: running its command")
            recipe = self.recipes[task]
            if not store.finished(recipe):  # as it may be in a task that Slurm has requeued
                _require_unchanged(recipe, checked)
                attempt = _attempt(recipe, store.begin(recipe, self.version), variables, checked)
                if attempt.record.failure:
                    gauge.warn(f"The command of {task} {attempt.record.failure}. {_told(attempt.log)}")
            gauge.advance(1)
            yield task


def _attempt(recipe: Recipe, attempt: Attempt, variables: dict[str, str], checked: set[object]) -> Attempt:
    before = set(map(_state, recipe.outside.paths() if recipe.outside else ()))
    arguments = [expanded(word) for word in recipe.command.arguments(recipe.seed, str(attempt.out))]
    with (
        attempt.log.open("ab") as log,
        subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, str(recipe.command.timeout or 0), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=recipe.folder,
            env=variables,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            while process.poll() is None:  # once Polars is loaded, Ctrl-C no longer ends a wait without a limit
                time.sleep(0.01)
        finally:
            process.stdin.close()
            process.wait()
        answer = process.stdout.read().decode()
    if not answer:
        return attempt.ended("was ended from outside")
    try:
        _require_unchanged(recipe, checked)
    except RunError:
        attempt.ended("ran while its files changed")
        raise
    if failure := answer.strip():
        return attempt.ended(failure)
    if recipe.outside:
        for path in (path for path in recipe.outside.paths() if _state(path) not in before):
            (copy := attempt.out / path.relative_to(recipe.outside.root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    digests = {path.relative_to(attempt.out).as_posix(): str(content_digest(path)) for path in attempt.written(recipe)}
    return attempt.ended("" if digests else NO_RESULT, digests)


def _state(path: Path) -> object:
    status = path.stat() if path.exists() else None
    return path, status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _require_unchanged(recipe: Recipe, checked: set[object]) -> None:
    """`checked` has the states in which files were found to be as locked, so that a large one is read once."""
    states = {file: (_state(recipe.folder / file.path), file.digest) for file in recipe.scripts.files}
    unchecked = (file for file, state in states.items() if state not in checked)
    if edited := [file.path for file in unchecked if (content_digest(recipe.folder / file.path) or "") != file.digest]:
        raise RunError(
            f"{listing(edited, 5)} changed during the run. Undo that or amend the plan, then run again. If the command "
            f'itself writes it, leave it out of the lock with code: ["!{edited[0]}"]. Finished work is kept.'
        )
    checked.update(states.values())


def _told(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if line.strip()][-_LAST_LINES:]
    shown = ("".join(filter(str.isprintable, line))[:200] for line in lines)
    return (
        f"The end of its log {log}:" + "".join(f"\n  {line}" for line in shown) if lines else f"Its log {log} is empty."
    )
