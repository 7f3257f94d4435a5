"""Collect the checkpoints of networks that the user's own commands train.

A model with a `command` is trained outside hypotest, once for each seed. hypotest then validates the checkpoint that
the command wrote, and measures it like any other.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hypotest.plan.design import Design
from hypotest.runner.commands.command_runner import CommandRunner
from hypotest.runner.executors.assignment import Job
from hypotest.sources.networks.catalog import list_networks
from hypotest.sources.networks.collector.evaluation import required_command_jobs
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_list, strip_sweep_label


def list_command_jobs(design: Design) -> list[Job]:
    """Return the runs of commands that the design's networks need, without duplicates."""
    return list(
        dict.fromkeys(
            job for model, seed in list_networks(design) for job in required_command_jobs(design, [model], seed)
        )
    )


def find_checkpoint(job: Job, design: Design, commands: CommandRunner) -> Path:
    """Return the checkpoint that a finished run wrote, with the plan's `#PART` suffix, if any.

    That suffix names the part of the file that holds the weights.
    """
    attempt = commands.find_finished(job)
    assert attempt
    path, *others = attempt.result_files(commands.recipes_by_job[job])
    if others:
        problem = (
            f"the command for {job} wrote several checkpoints: {format_list(file.name for file in (path, *others))}."
        )
        remedy = 'Change "checkpoint" so that it matches only the file that should be evaluated.'
        raise InputError(problem, remedy, code="several_checkpoints_written").at(
            "models", strip_sweep_label(job.model), "checkpoint"
        )
    _, separator, part = str(design.plan.models[job.model].checkpoint).partition("#")
    return path.with_name(path.name + separator + part)


def collect_checkpoints(
    design: Design, commands: CommandRunner, inputs: CheckedInputs, *, fail_faulty_runs: bool
) -> None:
    """Validate the checkpoints of finished runs, and add the valid ones to `inputs`.

    `inputs` holds the design's data and checkpoints that have been loaded and checked so far.

    With `fail_faulty_runs`, a run whose checkpoint is faulty is marked as failed. If a model has no valid checkpoint at
    all, the cause is more likely a mistake in the plan, so the error is raised instead.
    """
    errors: dict[Job, InputError] = {}
    for job in list_command_jobs(design):
        if job not in inputs.command_checkpoints and commands.find_finished(job):
            path = find_checkpoint(job, design, commands)
            # If the command was locked before format 3, the store keys of its networks also include the hashes of its
            # files and environment variables.
            legacy = commands.recipes_by_job[job].legacy_recipe
            try:
                inputs.add_command_checkpoint(job.model, job.seed, path, legacy.input_digests if legacy else None)
            except InputError as error:
                errors[job] = error
    for job, checkpoint_error in errors.items():
        if not any(model == job.model for model, _ in inputs.command_checkpoints):
            checkpoint_error.remedy += "\nThe finished runs are kept."
            raise checkpoint_error
        if fail_faulty_runs:
            commands.reject(job, failure="wrote a damaged checkpoint")  # This marks the finished run as failed.


def find_missing_trials(
    design: Design, commands: CommandRunner, inputs: CheckedInputs
) -> Iterator[tuple[str, str, str, int, str]]:
    """Yield (model, condition, measure, seed, cause) for each trial that lacks a command's checkpoint."""
    if not commands.recipes_by_job:  # No model is trained by a command.
        return
    for cell, seed in design.trials():
        needed = required_command_jobs(design, design.catalog.dependency_models(cell), seed)
        missing = [job for job in needed if job not in inputs.command_checkpoints]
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
                f'The command of model "{model}" wrote identical weights for the seeds {format_list(seeds, 6)}.',
                "Check that the command contains {seed}, and that your script uses that value.",
                accept_name="identical_seeds",  # A plan accepts this flaw by listing this name under `accept`.
                cells=tuple(cell for cell in design.cells if model in design.catalog.model_and_bases(cell.model)),
            )
