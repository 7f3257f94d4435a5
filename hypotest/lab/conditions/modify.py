"""A user's function that changes a copy of the network."""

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

_OTHER_SEEDS = 4
"""A function that picks one of a few options may well pick the same under a second seed."""


@draws_once.register
def _draws_once(step: Modify, subject: Subject, means: Means) -> bool:
    """A network that draws anew in each pass is refused elsewhere, so any difference comes from the function."""
    seeds = range(subject.seed, subject.seed + 1 + _OTHER_SEEDS)
    networks = (modified(step, dataclasses.replace(subject, seed=seed), (), means).network for seed in seeds)
    first = next(networks)
    return any(network.differs_from(first) for network in networks)


@apply.register
def modified(step: Modify, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    with global_stream(subject.seed, "modify", subject.data.device):
        network = subject.network.modified(
            lambda module: means.code.call(step.modify, module, **arguments(step.options))
        )
    kept = {f"{site}.{buffer}": (site, kind) for site in network.sites for kind, buffer in BUFFERS.items()}
    substitutions = []
    for swap in subject.substitutions:
        table = {name: rows for name, rows in swap.table.items() if name in kept}
        for name in table:
            if differ(subject.network.stored(*kept[name]), network.stored(*kept[name])):
                problem = f'{step.modify} changes "{name}", which an earlier swap has replaced.'
                raise InputError(problem, "Put this condition before the swap, or keep the two to different layers.")
        substitutions.append(dataclasses.replace(swap, table=table))
    effects = *subject.effects, Effect(network.differs_from(subject.network), network.idle_hooks)
    return dataclasses.replace(subject, network=network, substitutions=tuple(substitutions), effects=effects)
