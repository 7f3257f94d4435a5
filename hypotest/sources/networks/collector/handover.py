"""Networks that the user's commands train: running those, and taking over the checkpoints that they write."""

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
    return list(
        dict.fromkeys(task for model, seed in design.networks for task in commands_behind(design, [model], seed))
    )


def checkpoint_of(task: Task, design: Design, commands: Commands) -> Path:
    """Return the checkpoint that a finished run wrote, with the `#PART` that the plan names."""
    attempt = commands.finished(task)
    assert attempt
    path, *others = attempt.written(commands.recipes[task])
    if others:
        problem = f"the command of {task} wrote several checkpoints: {listing(p.name for p in (path, *others))}."
        raise InputError(problem, "Name the one that counts.").at("models", family_of(task.model), "checkpoint")
    part = "".join(str(design.plan.models[task.model].checkpoint).partition("#")[1:])
    return path.with_name(path.name + part)


def take_over(design: Design, commands: Commands, inputs: CheckedInputs, *, reject: bool) -> None:
    """Note the checkpoints of the finished runs. With `reject`, one that is faulty among sound ones is a failed run."""
    faults: dict[Task, InputError] = {}
    for task in commands_of(design):
        if task not in inputs.made and commands.finished(task):
            path, earlier = checkpoint_of(task, design, commands), commands.recipes[task].earlier
            try:
                inputs.take(*task, path, earlier.contents if earlier else None)
            except InputError as error:
                faults[task] = error
    for task, fault in faults.items():
        if not any(model == task.model for model, _ in inputs.made):
            fault.remedy += "\nThe finished runs are kept."
            raise fault
        if reject:
            commands.reject(task, "wrote a damaged checkpoint")


def gaps(design: Design, commands: Commands, inputs: CheckedInputs) -> Iterator[tuple[str, str, str, int, str]]:
    for cell, seed in design.trials() if commands.recipes else ():
        behind = commands_behind(design, design.catalog.behind(cell), seed)
        for task in [task for task in behind if task not in inputs.made][:1]:
            yield *cell, seed, commands.cause(task)


def copies(design: Design, inputs: CheckedInputs) -> Iterator[Flaw]:
    seeds = defaultdict(list)
    for (model, seed), made in sorted(inputs.made.items()):
        seeds[model, made.digest].append(seed)
    for (model, _), own in seeds.items():
        if own[1:]:
            yield Flaw(
                f'The command of model "{model}" wrote copies of one network for the seeds {listing(own, 6)}.',
                "Check that it gets {seed}, and uses it.",
                "identical_seeds",
                tuple(cell for cell in design.cells if model in design.catalog.lineage(cell.model)),
            )
