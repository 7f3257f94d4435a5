"""Collect the checkpoints of networks that the user's own commands train.

A model with a `command` is trained outside hypotest, once for each seed. hypotest then validates the checkpoint that
the command wrote, and measures it like any other.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hypotest.plan.design import Design
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors.assignment import Task
from hypotest.sources.networks.catalog import list_networks
from hypotest.sources.networks.collector.job import required_command_tasks
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_list, strip_sweep_label


def list_command_tasks(design: Design) -> list[Task]:
    """Return the runs of commands that the design's networks need, without duplicates."""
    return list(
        dict.fromkeys(
            task for model, seed in list_networks(design) for task in required_command_tasks(design, [model], seed)
        )
    )


def find_checkpoint(task: Task, design: Design, commands: CommandRunner) -> Path:
    """Return the checkpoint that a finished run wrote, with the plan's `#PART` suffix, if any.

    That suffix names the part of the file that holds the weights.
    """
    attempt = commands.find_finished(task)
    assert attempt
    path, *others = attempt.result_files(commands.recipes[task])
    if others:
        problem = (
            f"the command of {task} wrote several checkpoints: {format_list(file.name for file in (path, *others))}."
        )
        remedy = "Name the one that counts."
        raise InputError(problem, remedy, code="several_checkpoints_written").at(
            "models", strip_sweep_label(task.model), "checkpoint"
        )
    _, separator, part = str(design.plan.models[task.model].checkpoint).partition("#")
    return path.with_name(path.name + separator + part)


def collect_checkpoints(design: Design, commands: CommandRunner, inputs: CheckedInputs, *, reject: bool) -> None:
    """Validate the checkpoints of finished runs, and add the valid ones to `inputs`.

    With `reject`, a run whose checkpoint is faulty is marked as failed. If a model has no valid checkpoint at all, the
    plan is the likelier cause, and the error is raised instead.
    """
    errors: dict[Task, InputError] = {}
    for task in list_command_tasks(design):
        if task not in inputs.command_checkpoints and commands.find_finished(task):
            path = find_checkpoint(task, design, commands)
            # A command that was locked before format 3 has extra values in its networks' store keys.
            legacy = commands.recipes[task].legacy
            try:
                inputs.add_command_checkpoint(task.model, task.seed, path, legacy.contents if legacy else None)
            except InputError as error:
                errors[task] = error
    for task, failure in errors.items():
        if not any(model == task.model for model, _ in inputs.command_checkpoints):
            failure.remedy += "\nThe finished runs are kept."
            raise failure
        if reject:
            commands.reject(task, "wrote a damaged checkpoint")


def find_missing_trials(
    design: Design, commands: CommandRunner, inputs: CheckedInputs
) -> Iterator[tuple[str, str, str, int, str]]:
    """Yield (model, condition, measure, seed, cause) for each trial that lacks a command's checkpoint."""
    if not commands.recipes:
        return
    for cell, seed in design.trials():
        needed = required_command_tasks(design, design.catalog.dependency_models(cell), seed)
        missing = [task for task in needed if task not in inputs.command_checkpoints]
        if missing:
            yield *cell, seed, commands.explain_missing_value(missing[0])


def find_identical_checkpoints(design: Design, inputs: CheckedInputs) -> Iterator[Flaw]:
    """Yield a flaw for each model whose command wrote the same weights for several seeds."""
    seeds_by_weights = defaultdict(list)
    for (model, seed), checkpoint in sorted(inputs.command_checkpoints.items()):
        seeds_by_weights[model, checkpoint.digest].append(seed)
    for (model, _), seeds in seeds_by_weights.items():
        if len(seeds) > 1:
            yield Flaw(
                f'The command of model "{model}" wrote copies of one network for the seeds {format_list(seeds, 6)}.',
                "Check that it gets {seed}, and uses it.",
                "identical_seeds",
                tuple(cell for cell in design.cells if model in design.catalog.lineage(cell.model)),
            )
