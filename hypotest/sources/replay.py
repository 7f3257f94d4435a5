"""Repeat finished runs after a change to their inputs, without touching the study's store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hypotest.registration.workspace import Workspace
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.journal import Record


@dataclass
class Replay:
    tasks: set[Task] = field(default_factory=set)
    """The runs that were repeated."""
    differences: list[str] = field(default_factory=list)
    """A clause for each way in which they did not give the same values."""
    records: dict[str, Record] = field(default_factory=dict)
    """For each revision, the inputs that its replays had."""


def replay_commands(
    commands: Commands, tasks: Sequence[Task], space: Workspace, folder: Path
) -> tuple[Commands, Replay]:
    """Run these commands again in a store of their own. A run that fails counts as a difference."""
    replayed, result = commands.in_store(folder), Replay(set(tasks))
    if tasks:
        replayed.run(tasks, space.lock.versions[-1].hash)
    for task in tasks:
        if replayed.finished(task):
            result.records.setdefault(commands.recipes[task].revision, {}).update(replayed.inputs_of(task))
        else:
            attempt = replayed.last_attempt(task)
            result.differences.append(f"the command of {task} {attempt.record.failure if attempt else 'did not run'}")
    return replayed, result
