"""Build the plan that a pilot runs: the same experiment, on seeds that the real study does not use."""

import dataclasses
import itertools
from collections.abc import Sequence

from hypotest.plan.reading.sections import MAX_SEEDS
from hypotest.plan.schema import Plan
from hypotest.spec.errors import InputError
from hypotest.spec.tables import ListedModel

FIRST_PILOT_SEED = 1_000_000
"""Pilot seeds start far above the usual ones, so that a plan can add seeds later without reusing a pilot's."""


def choose_pilot_seeds(plan: Plan, count: int) -> tuple[int, ...]:
    """Choose seeds for a pilot that no model of the plan uses.

    Args:
        plan: The plan of the real study.
        count: The number of seeds to choose.

    Returns:
        The smallest unused seeds from `FIRST_PILOT_SEED` upwards.

    Raises:
        InputError: If `count` is out of range, if the analysis's unit is not the seed, or if other seeds would not give
            other networks or runs. In the last two cases, the pilot would reveal the results of the real study.
    """
    if not 1 <= count <= MAX_SEEDS:
        raise InputError(
            f"a pilot of {count} seeds cannot be run.",
            f"Give --pilot a number of seeds from 1 to {MAX_SEEDS:,}.",
            code="invalid_pilot_size",
        )
    if plan.analysis.unit != "seed":
        problem = (
            f'a pilot runs the experiment on other seeds, but "unit: {plan.analysis.unit}" analyses a single network.'
        )
        raise InputError(
            problem,
            "To try out the design, write a separate plan that uses another network.",
            code="pilot_needs_seed_unit",
        ).at("analysis", "unit")
    for name, model in plan.models.items():
        if not model.is_trained_by_plan:
            how_obtained = "loaded from a checkpoint" if model.checkpoint else "pretrained"
            problem = f'a pilot trains networks on other seeds, but model "{name}" is {how_obtained}.'
            remedy = "To try out the design, write a separate plan that uses other checkpoints."
            raise InputError(problem, remedy, code="pilot_needs_training").at(
                "models", name, "checkpoint" if model.checkpoint else "pretrained"
            )
    # `table_models` are the models whose results are read from a table, or from the files that a command writes.
    for name, table_model in plan.table_models.items():
        if len(table_model.seeds or ()) < 2:
            problem = (
                f'a pilot runs the experiment on other seeds, but model "{name}" has a single run, so the pilot would '
                "reveal its results."
            )
            raise InputError(
                problem,
                "To try out the commands, write a separate plan that uses other examples.",
                code="pilot_of_single_run",
            ).at("models")
    used_seeds = {seed for seeds in _seed_lists(plan) for seed in seeds}
    unused_seeds = (seed for seed in itertools.count(FIRST_PILOT_SEED) if seed not in used_seeds)
    return tuple(itertools.islice(unused_seeds, count))


def to_pilot_plan(plan: Plan, seeds: Sequence[int]) -> Plan:
    """Return the plan with `seeds` for every model and without looks, because a pilot always runs all its seeds."""
    models = {name: dataclasses.replace(model, seeds=tuple(seeds)) for name, model in plan.models.items()}
    table_models = dict.fromkeys(plan.table_models, ListedModel(seeds=tuple(seeds)))
    # `spending` divides alpha among the looks. A plan without looks must leave it at its default.
    analysis = dataclasses.replace(plan.analysis, looks=(), spending="pocock")
    return dataclasses.replace(plan, models=models, table_models=table_models, analysis=analysis)


def get_pilot_seeds(pilot_plan: Plan) -> tuple[int, ...]:
    """Return the seeds of a plan made by `to_pilot_plan`. All of its models have the same seeds."""
    return _seed_lists(pilot_plan)[0]


def _seed_lists(plan: Plan) -> list[tuple[int, ...]]:
    """Return the seeds of each model."""
    return [
        *(model.seeds for model in plan.models.values()),
        *(model.seeds or () for model in plan.table_models.values()),
    ]
