"""Compute a measure on a network under a condition, which gives the value of one trial.

Start with `take_measure` below, then read `base`, which defines the generic functions that each kind of measure
implements. Every other module is the torch implementation of one kind, whose options are in the module of the same name
in `hypotest.spec.measures`. The module `score` is the simplest example.
"""

import torch

from hypotest.lab.data.dataset import ProgressCallback, ignore_progress
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure
from hypotest.spec.kinds import require_implementations
from hypotest.spec.measures import MEASURE_KINDS
from hypotest.spec.measures.base import Measure
from hypotest.spec.trial_diagnostics import NO_OP_STEP_COUNT, UNUSED_HOOK_COUNT

require_implementations(__name__, MEASURE_KINDS, compute_measure.registry)


def take_measure(
    intervened_model: IntervenedModel,
    measure: Measure,
    user_code: UserCodeLoader,
    on_progress: ProgressCallback = ignore_progress,
) -> MeasureResult:
    """Compute a measure, and attach counts from which flaws can be detected later.

    The counts describe how the attacks went, and how many of the user's hooks and functions had no effect.

    Args:
        intervened_model: The network under a condition.
        measure: The measure's options.
        user_code: Loads and calls user-defined functions.
        on_progress: Called with the amount of work done.

    Returns:
        The trial's results by name, as described at `MeasureResult`.

    Raises:
        InputError: If the measure cannot be computed on this model, or a user-defined measure returns a bad result.
    """
    result = compute_measure(measure, intervened_model, user_code, on_progress)
    counts = dict(intervened_model.view(measure.split).attack_counts)
    if intervened_model.custom_step_effects:
        counts[UNUSED_HOOK_COUNT] = sum(effect.n_unused_hooks for effect in intervened_model.custom_step_effects)
        # `changed_anything` is None for a step that has not seen any example, which does not count as having no effect.
        counts[NO_OP_STEP_COUNT] = sum(
            effect.changed_anything is False for effect in intervened_model.custom_step_effects
        )
    return result | {name: torch.tensor(count) for name, count in counts.items()}


def get_trial_value(result: MeasureResult) -> float:
    """Return the trial's value, which is the mean of the per-example scores unless the result has a "value"."""
    return result["value" if "value" in result else "scores"].double().mean().item()
