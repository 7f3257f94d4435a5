"""Repeat finished runs after their inputs have changed, without modifying the study's store.

If the repeated runs give the same values, the change does not affect the results and the stored runs can be kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.journal import InputRecord


@dataclass
class ReplayResult:
    """The outcome of repeating finished runs.

    Attributes:
        tasks: The model and seed of each run that was repeated.
        differences: A sentence fragment for each way in which the repeated runs differed from the stored runs.
        records: The inputs that the repeated runs used, keyed by revision (the identifier of a command and its inputs).
    """

    tasks: set[Task] = field(default_factory=set)
    differences: list[str] = field(default_factory=list)
    records: dict[str, InputRecord] = field(default_factory=dict)


def replay_commands(
    commands: CommandRunner, tasks: Sequence[Task], space: Workspace, folder: Path
) -> tuple[CommandRunner, ReplayResult]:
    """Run commands again, in a temporary store in `folder`.

    Returns:
        The command runner for the temporary store, and a result in which each failed run counts as a difference. The
            caller compares the values of the runs that succeeded.
    """
    replay_runner = commands.with_store(folder)
    result = ReplayResult(set(tasks))
    if tasks:
        latest_version = space.lock.versions[-1]
        replay_runner.run(tasks, latest_version.hash)
    for task in tasks:
        if replay_runner.find_finished(task):
            revision = commands.recipes[task].revision
            result.records.setdefault(revision, {}).update(replay_runner.inputs_of(task))
        else:
            attempt = replay_runner.last_attempt(task)
            result.differences.append(f"the command of {task} {attempt.record.failure if attempt else 'did not run'}")
    return replay_runner, result
