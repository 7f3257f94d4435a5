"""A step that changes the network with a user-defined function, for example to prune or quantise it.

The function receives a copy, because all conditions share the original network. The step records whether the copy
differs from the original, so that a function without any effect can be reported.
"""

import dataclasses

from hypotest.lab.conditions.kind import Means, apply, draws_once
from hypotest.lab.models.inspection.tapping import BUFFERS
from hypotest.lab.models.inspection.tracing import differ
from hypotest.lab.randomness import global_stream
from hypotest.lab.subjects import Effect, Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.modify import Modify
from hypotest.spec.errors import InputError
from hypotest.spec.options import arguments

_NUM_EXTRA_SEEDS = 4
"""How many more seeds to try. A function that picks among a few options may pick the same one for two seeds."""


@draws_once.register
def _modification_has_shared_randomness(step: Modify, intervened_model: Subject, context: Means) -> bool:
    """Return whether the function gives different networks for different seeds.

    A network that is random in each forward pass is rejected elsewhere, so any difference comes from the function.
    """
    seeds = range(intervened_model.seed, intervened_model.seed + 1 + _NUM_EXTRA_SEEDS)
    networks = (modified(step, dataclasses.replace(intervened_model, seed=seed), (), context).network for seed in seeds)
    first = next(networks)
    return any(network.differs_from(first) for network in networks)


@apply.register
def modified(step: Modify, intervened_model: Subject, earlier_steps: tuple[Step, ...], context: Means) -> Subject:
    """Return the model with a modified copy of its network.

    Earlier swaps carry over to the norm layers that the copy still has.

    Raises:
        InputError: If the function changes a statistic that an earlier swap has replaced.
    """
    with global_stream(intervened_model.seed, "modify", intervened_model.data.device):
        network = intervened_model.network.modified(
            lambda module: context.code.call(step.modify, module, **arguments(step.options))
        )
    remaining_buffers = {}
    for site in network.sites:
        for statistic, buffer in BUFFERS.items():
            remaining_buffers[f"{site}.{buffer}"] = site, statistic
    substitutions = []
    for substitution in intervened_model.substitutions:
        table = {name: rows for name, rows in substitution.table.items() if name in remaining_buffers}
        for name in table:
            if differ(
                intervened_model.network.stored(*remaining_buffers[name]), network.stored(*remaining_buffers[name])
            ):
                problem = f'{step.modify} changes "{name}", which an earlier swap has replaced.'
                raise InputError(problem, "Put this condition before the swap, or keep the two to different layers.")
        substitutions.append(dataclasses.replace(substitution, table=table))
    effects = *intervened_model.effects, Effect(network.differs_from(intervened_model.network), network.idle_hooks)
    return dataclasses.replace(intervened_model, network=network, substitutions=tuple(substitutions), effects=effects)
