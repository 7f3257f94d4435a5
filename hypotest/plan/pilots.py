"""A plan as its pilot runs it: the same in everything but the seeds."""

import dataclasses
import itertools
from collections.abc import Sequence

from hypotest.plan.reading.sections import MOST_SEEDS
from hypotest.plan.schema import Plan
from hypotest.spec.errors import InputError
from hypotest.spec.tables import Listed

FIRST_SEED = 1_000_000
"""A pilot's seeds start far from the usual ones, so that a plan can grow without meeting them."""


def pilot_seeds(plan: Plan, count: int) -> tuple[int, ...]:
    if not 1 <= count <= MOST_SEEDS:
        raise InputError(f"a pilot of {count} seeds cannot be run.", f"Give --pilot from 1 to {MOST_SEEDS:,} seeds.")
    if plan.analysis.unit != "seed":
        problem = f"a pilot runs other seeds, but unit: {plan.analysis.unit} is about one network."
        raise InputError(problem, "Try the design on another network, in a plan of its own.").at("analysis", "unit")
    for name, model in plan.models.items():
        if not model.is_made:
            origin = "loaded from a checkpoint" if model.checkpoint else "pretrained"
            problem = f'a pilot trains networks on other seeds, but model "{name}" is {origin}.'
            remedy = "Try the design on other checkpoints, in a plan of its own."
            raise InputError(problem, remedy).at("models", name, "checkpoint" if model.checkpoint else "pretrained")
    for name in (name for name, model in plan.listed.items() if len(model.seeds or ()) < 2):
        problem = f'a pilot runs other seeds, but model "{name}" has a single run, whose results it would show.'
        raise InputError(problem, "Try the commands on other examples, in a plan of its own.").at("models")
    taken = {seed for seeds in _seeds(plan) for seed in seeds}
    return tuple(itertools.islice((seed for seed in itertools.count(FIRST_SEED) if seed not in taken), count))


def with_seeds(plan: Plan, seeds: Sequence[int]) -> Plan:
    """A pilot runs all its seeds, so it has no looks."""
    models = {name: dataclasses.replace(model, seeds=tuple(seeds)) for name, model in plan.models.items()}
    listed = dict.fromkeys(plan.listed, Listed(seeds=tuple(seeds)))
    analysis = dataclasses.replace(plan.analysis, looks=(), spending="pocock")
    return dataclasses.replace(plan, models=models, listed=listed, analysis=analysis)


def seeds_of(draft: Plan) -> tuple[int, ...]:
    """The seeds of a pilot's plan, which all its models share."""
    return _seeds(draft)[0]


def _seeds(plan: Plan) -> list[tuple[int, ...]]:
    return [*(model.seeds for model in plan.models.values()), *(model.seeds or () for model in plan.listed.values())]
