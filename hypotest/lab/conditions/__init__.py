"""Apply a plan's conditions to a network.

A condition is a sequence of steps. Each step takes an `IntervenedModel` and returns a new one, so steps compose. Start
with `apply_condition` below, then read `base`, which defines the generic functions that each kind of step implements.
`statistics` estimates the normalisation statistics that `swap` uses. Every other module is the torch implementation of
one kind of step, whose options are in the module of the same name in `hypotest.spec.conditions`.
"""

import functools
from dataclasses import replace

from hypotest.lab.conditions.base import StepContext, apply_step
from hypotest.lab.data.splits import SplitView
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.spec.conditions import STEP_KINDS, Condition, condition_from_steps, steps
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.base import Step
from hypotest.spec.conditions.like import MatchedControl
from hypotest.spec.kinds import require_implementations

# A matched control needs no implementation, because it is replaced by an ablation before it runs.
require_implementations(__name__, [kind for kind in STEP_KINDS if kind is not MatchedControl], apply_step.registry)


def apply_condition(
    condition: Condition, intervened_model: IntervenedModel, context: StepContext, n_steps_applied: int = 0
) -> IntervenedModel:
    """Return the model with all steps of a condition applied.

    Args:
        condition: The condition to apply.
        intervened_model: The model to start from. It is not modified.
        context: The resources that the steps may need.
        n_steps_applied: How many of the condition's first steps have already been applied to `intervened_model`.

    Returns:
        The model under the condition.

    Raises:
        InputError: If a step cannot be applied to this network or its data.
    """
    condition_steps = steps(condition)
    intervened_model = with_access_to_other_conditions(intervened_model, context)
    for position, step in enumerate(condition_steps[n_steps_applied:], n_steps_applied):
        intervened_model = apply_step(step, intervened_model, condition_steps[:position], context)
    return intervened_model


def with_access_to_other_conditions(unmodified_model: IntervenedModel, context: StepContext) -> IntervenedModel:
    """Return the model with `apply_other_condition` set, so that other conditions can be applied to the same network.

    A model that has this function already is returned as it is. Any other model must not have had a step applied.

    Activation patching needs this to take activations from another condition, and the KL divergence to compare outputs
    with those of another condition. The models of the four most recently used conditions are cached, together with
    their outputs.
    """
    if unmodified_model.apply_other_condition:  # The function is attached already.
        return unmodified_model
    return replace(
        unmodified_model,
        apply_other_condition=functools.lru_cache(maxsize=4)(
            lambda condition_steps: apply_condition(condition_from_steps(condition_steps), unmodified_model, context)
        ),
    )


def prepare_training_split(
    condition_steps: tuple[Step, ...], split: str, intervened_model: IntervenedModel, context: StepContext
) -> tuple[SplitView, Attack | None]:
    """Prepare the data of a network that is trained under a condition, by applying the condition's steps to `split`.

    Returns:
        The changed split, and the attack to run on each training batch, if any. A final white-box attack is returned
        instead of applied, because it depends on the weights that are being trained.
    """
    last_step = condition_steps[-1] if condition_steps else None
    attack = last_step if isinstance(last_step, Attack) and last_step.is_white_box else None
    fixed_steps = condition_steps[:-1] if attack else condition_steps
    return apply_condition(condition_from_steps(fixed_steps), intervened_model, context).view(split), attack
