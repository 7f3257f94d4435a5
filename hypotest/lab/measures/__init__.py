"""Measures: from a subject to a trial's value. Each file here is the torch half of one kind."""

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


def take(subject: Subject, measure: Measure, code: Code, tick: Tick = no_tick) -> Outcome:
    outcome, noted = measured(measure, subject, code, tick), dict(subject.view(measure.split).findings)
    if subject.effects:
        noted[IDLE_HOOKS] = sum(effect.idle_hooks for effect in subject.effects)
        noted[IDLE_STEPS] = sum(effect.has_changed is False for effect in subject.effects)
    return outcome | {name: torch.tensor(count) for name, count in noted.items()}


def value_of(outcome: Outcome) -> float:
    return outcome["value" if "value" in outcome else "scores"].double().mean().item()
