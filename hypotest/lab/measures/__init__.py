"""Compute a measure on a network under a condition, which gives the value of one trial.

Start with `take_measure` below, then read `base`, which defines the generic functions that each kind of measure
implements. Every other module is the torch implementation of one kind, whose options are in the module of the same name
in `hypotest.spec.measures`. `score` is the simplest.
"""

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.subjects import Subject
from hypotest.spec.findings import IDLE_HOOKS, IDLE_STEPS
from hypotest.spec.kinds import require_halves
from hypotest.spec.measures import KINDS
from hypotest.spec.measures.kind import Measure

require_halves(__name__, KINDS, measured.registry)


def take(intervened_model: Subject, measure: Measure, code: Code, on_progress: Tick = no_tick) -> Outcome:
    """Compute a measure, and attach the diagnostic counts from attacks and user-defined steps.

    Args:
        intervened_model: The network under a condition.
        measure: The measure's options.
        code: Loads and calls user-defined functions.
        on_progress: Called with the amount of work done.

    Returns:
        The trial's results by name, as described at `MeasureResult`.

    Raises:
        InputError: If the measure cannot be computed on this model, or a user-defined measure returns a bad result.
    """
    outcome = measured(measure, intervened_model, code, on_progress)
    counts = dict(intervened_model.view(measure.split).findings)
    if intervened_model.effects:
        counts[IDLE_HOOKS] = sum(effect.idle_hooks for effect in intervened_model.effects)
        counts[IDLE_STEPS] = sum(effect.has_changed is False for effect in intervened_model.effects)
    return outcome | {name: torch.tensor(count) for name, count in counts.items()}


def value_of(outcome: Outcome) -> float:
    """Return the trial's value, which is the mean of the per-example scores unless the result has a "value"."""
    return outcome["value" if "value" in outcome else "scores"].double().mean().item()
