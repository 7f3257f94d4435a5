"""A step that changes the network with a user-defined function, for example to add hooks or wrap it.

The function receives a copy, because all conditions share the original network. The step records whether the copy
differs from the original, so that a function without any effect can be reported.
"""

import dataclasses

from hypotest.lab.conditions.base import StepContext, apply_step, randomness_affects_whole_test_set
from hypotest.lab.intervened_model import CustomStepEffect, IntervenedModel
from hypotest.lab.models.inspection.hooks import STATISTIC_BUFFERS
from hypotest.lab.models.inspection.tracing import tensors_differ
from hypotest.lab.randomness import seed_global_generators
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.modify import Modify
from hypotest.spec.errors import InputError
from hypotest.spec.options import copy_arguments

_NUM_EXTRA_SEEDS = 4
"""How many more seeds to try. A function that picks among a few options may pick the same one for two seeds."""


@randomness_affects_whole_test_set.register
def _is_modification_random(step: Modify, intervened_model: IntervenedModel, context: StepContext) -> bool:
    """Return whether the function gives different networks for different seeds.

    One random draw then affects all test examples at once, because they all pass through the same network.

    hypotest rejects networks whose forward pass is random, so any difference in outputs comes from the function.
    """
    seeds = range(intervened_model.seed, intervened_model.seed + 1 + _NUM_EXTRA_SEEDS)
    networks = (
        apply_modification(
            step, dataclasses.replace(intervened_model, seed=seed), earlier_steps=(), context=context
        ).network
        for seed in seeds
    )
    first = next(networks)
    # `differs_from` compares the networks' outputs on a few examples, and ignores rounding error.
    return any(network.differs_from(first) for network in networks)


@apply_step.register
def apply_modification(
    step: Modify, intervened_model: IntervenedModel, earlier_steps: tuple[Step, ...], context: StepContext
) -> IntervenedModel:
    """Return the model with a modified copy of its network.

    Earlier swaps carry over to the norm layers that the copy still has.

    Raises:
        InputError: If the function changes a statistic that an earlier swap has replaced.
    """
    with seed_global_generators(intervened_model.seed, "modify", intervened_model.data.device):
        network = intervened_model.network.modified_copy(
            lambda module: context.user_code.call(step.modify, module, **copy_arguments(step.options))
        )
    # Maps the name of each statistics buffer that the copy still has to its layer and to "mean" or "variance".
    remaining_buffers = {}
    for layer_name in network.norm_layer_names:
        for statistic, buffer in STATISTIC_BUFFERS.items():
            remaining_buffers[f"{layer_name}.{buffer}"] = layer_name, statistic
    substitutions = []  # The statistics of each earlier swap, limited to the remaining buffers.
    for substitution in intervened_model.substitutions:
        statistics = {name: values for name, values in substitution.statistics.items() if name in remaining_buffers}
        for name in statistics:
            layer_name, statistic = remaining_buffers[name]
            original_value = intervened_model.network.norm_layers.get_statistic(layer_name, statistic)
            if tensors_differ(original_value, network.norm_layers.get_statistic(layer_name, statistic)):
                raise InputError(
                    f'{step.modify} changes the buffer "{name}", but an earlier swap replaces that buffer and would '
                    "hide the change.",
                    "Put this step before the swap, or apply the two steps to different layers.",
                    code="modifies_swapped_statistic",
                )
        substitutions.append(dataclasses.replace(substitution, statistics=statistics))
    custom_step_effects = (
        *intervened_model.custom_step_effects,
        # A hook is unused if the function put it on a layer that the network never calls.
        CustomStepEffect(
            changed_anything=network.differs_from(intervened_model.network), n_unused_hooks=network.n_unused_hooks
        ),
    )
    return dataclasses.replace(
        intervened_model, network=network, substitutions=tuple(substitutions), custom_step_effects=custom_step_effects
    )
