"""Apply a plan's conditions to a network.

A condition is a sequence of steps. Each step takes an `IntervenedModel` and returns a new one, so steps compose. Start
with `apply_condition` below, then read `base`, which defines the generic functions that each kind of step implements.
`statistics` estimates the normalisation statistics that `swap` uses. Every other module is the torch implementation of
one kind of step, whose options are in the module of the same name in `hypotest.spec.conditions`.
"""

import functools
from dataclasses import replace

from hypotest.lab.conditions.kind import Means, apply
from hypotest.lab.data.splits import View
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions import KINDS, Condition, composed, steps
from hypotest.spec.conditions.attack import Attack
from hypotest.spec.conditions.kind import Step
from hypotest.spec.kinds import require_halves

require_halves(__name__, [kind for kind in KINDS if kind.is_applied], apply.registry)


def under(condition: Condition, intervened_model: Subject, context: Means, done: int = 0) -> Subject:
    """Return the model with all steps of a condition applied.

    Args:
        condition: The condition to apply.
        intervened_model: The model to start from. It is not modified.
        context: The resources that the steps may need.
        done: How many of the condition's leading steps have already been applied to `intervened_model`.

    Returns:
        The model under the condition.

    Raises:
        InputError: If a step cannot be applied to this network or its data.
    """
    condition_steps = steps(condition)
    intervened_model = with_others(intervened_model, context)
    for position, step in enumerate(condition_steps[done:], done):
        intervened_model = apply(step, intervened_model, condition_steps[:position], context)
    return intervened_model


def with_others(base_model: Subject, context: Means) -> Subject:
    """Return the model with a function attached that applies other conditions to the same network.

    Activation patching and the KL divergence need such a reference condition. The four most recently used models are
    cached, together with their outputs.
    """
    if base_model.beside:
        return base_model
    return replace(
        base_model,
        beside=functools.lru_cache(4)(lambda condition_steps: under(composed(condition_steps), base_model, context)),
    )


def training_images(
    condition_steps: tuple[Step, ...], split: str, intervened_model: Subject, context: Means
) -> tuple[View, Attack | None]:
    """Apply the steps under which a network is trained to its training split.

    Returns:
        The changed split, and the attack to run on each training batch, if any. A final white-box attack is returned
        instead of applied, because it depends on the weights that are being trained.
    """
    last_step = condition_steps[-1] if condition_steps else None
    attack = last_step if isinstance(last_step, Attack) and last_step.is_white_box else None
    fixed_steps = condition_steps[:-1] if attack else condition_steps
    return under(composed(fixed_steps), intervened_model, context).view(split), attack
