"""Collect the checkpoints of networks that the user's own commands train.

A model with a `command` is trained outside hypotest, once for each seed. hypotest then validates the checkpoint that
the command wrote, and measures it like any other.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hypotest.plan.design import Design
from hypotest.runner.commands.running import Commands
from hypotest.runner.executors.assignment import Task
from hypotest.sources.networks.collector.job import commands_behind
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.wording import family_of, listing


def commands_of(design: Design) -> list[Task]:
    """Return the runs of commands that the design's networks need, without duplicates."""
    return list(
        dict.fromkeys(task for model, seed in design.networks for task in commands_behind(design, [model], seed))
    )


def checkpoint_of(task: Task, design: Design, commands: Commands) -> Path:
    """Return the checkpoint that a finished run wrote, with the `#PART` suffix that the plan gives."""
    attempt = commands.finished(task)
    assert attempt
    path, *others = attempt.written(commands.recipes[task])
    if others:
        problem = f"the command of {task} wrote several checkpoints: {listing(file.name for file in (path, *others))}."
        raise InputError(problem, "Name the one that counts.").at("models", family_of(task.model), "checkpoint")
    _, separator, part = str(design.plan.models[task.model].checkpoint).partition("#")
    return path.with_name(path.name + separator + part)


def take_over(design: Design, commands: Commands, inputs: CheckedInputs, *, reject: bool) -> None:
    """Validate the checkpoints of finished runs, and add the valid ones to `inputs`.

    With `reject`, a run whose checkpoint is faulty is marked as failed. If a model has no valid checkpoint at all, the
    plan is the likelier cause, and the error is raised instead.
    """
    errors: dict[Task, InputError] = {}
    for task in commands_of(design):
        if task not in inputs.made and commands.finished(task):
            path = checkpoint_of(task, design, commands)
            earlier = commands.recipes[task].earlier
            try:
                inputs.take(*task, path, earlier.contents if earlier else None)
            except InputError as error:
                errors[task] = error
    for task, failure in errors.items():
        if not any(model == task.model for model, _ in inputs.made):
            failure.remedy += "\nThe finished runs are kept."
            raise failure
        if reject:
            commands.reject(task, "wrote a damaged checkpoint")


def gaps(design: Design, commands: Commands, inputs: CheckedInputs) -> Iterator[tuple[str, str, str, int, str]]:
    """Yield (model, condition, measure, seed, cause) for each trial that lacks a command's checkpoint."""
    if not commands.recipes:
        return
    for cell, seed in design.trials():
        needed = commands_behind(design, design.catalog.behind(cell), seed)
        missing = [task for task in needed if task not in inputs.made]
        if missing:
            yield *cell, seed, commands.cause(missing[0])


def copies(design: Design, inputs: CheckedInputs) -> Iterator[Flaw]:
    """Yield a flaw for each model whose command wrote the same weights for several seeds."""
    seeds_by_weights = defaultdict(list)
    for (model, seed), checkpoint in sorted(inputs.made.items()):
        seeds_by_weights[model, checkpoint.digest].append(seed)
    for (model, _), seeds in seeds_by_weights.items():
        if len(seeds) > 1:
            yield Flaw(
                f'The command of model "{model}" wrote copies of one network for the seeds {listing(seeds, 6)}.',
                "Check that it gets {seed}, and uses it.",
                "identical_seeds",
                tuple(cell for cell in design.cells if model in design.catalog.lineage(cell.model)),
            )
