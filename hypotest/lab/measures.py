"""Measures: from a subject to a trial's value, and to each image's score where there is one."""

import torch

from hypotest.lab.calibration import calibration_error, reliability
from hypotest.lab.data import Tick, no_tick
from hypotest.lab.drift import layer_drifts
from hypotest.lab.functions import Code
from hypotest.lab.ligs import ligs
from hypotest.lab.membership import membership
from hypotest.lab.offsets import class_offset
from hypotest.lab.own_measures import own_values, wanted_by
from hypotest.lab.predictiveness import predictiveness
from hypotest.lab.probe import probe_scores
from hypotest.lab.subjects import Subject
from hypotest.spec.findings import IDLE_HOOKS, IDLE_STEPS
from hypotest.spec.measures import (
    AnyMeasure,
    ClassOffset,
    Drift,
    Ece,
    Ligs,
    Measure,
    Membership,
    OwnMeasure,
    Predictiveness,
    Probe,
)

Outcome = dict[str, torch.Tensor]
"""A "value", or "scores", one an image, whose mean is the value if none is given. Beside them ECE's "bins", the
drift's "layers", and single numbers under the names in `spec.findings`."""


def take(subject: Subject, measure: AnyMeasure, code: Code, tick: Tick = no_tick) -> Outcome:
    outcome, noted = _measured(subject, measure, code, tick), dict(subject.view(measure.split).findings)
    if subject.effects:
        noted[IDLE_HOOKS] = sum(effect.idle_hooks for effect in subject.effects)
        noted[IDLE_STEPS] = sum(effect.has_changed is False for effect in subject.effects)
    return outcome | {name: torch.tensor(count) for name, count in noted.items()}


def _measured(subject: Subject, measure: AnyMeasure, code: Code, tick: Tick) -> Outcome:
    match measure:
        case Ligs():
            return ligs(subject, measure, tick)
        case Predictiveness():
            return {"value": predictiveness(subject, measure, tick)}
        case Measure():
            return {"scores": scores(subject, measure, tick)}
        case Probe():
            return {"scores": probe_scores(subject, measure, tick)}
        case Ece():
            bins = reliability(subject.outputs(measure.split, tick), subject.view(measure.split).labels, measure.bins)
            return {"value": calibration_error(bins), "bins": bins}
        case ClassOffset():
            return {"value": class_offset(subject, measure, tick)}
        case Membership():
            return {"value": membership(subject, measure, tick)}
        case Drift():
            layers = layer_drifts(subject, measure.split)
            diverged = any(weight.isnan().any() for weight in subject.network.module.parameters())
            return {"value": layers.sum() / max(1, len(layers)) + (torch.nan if diverged else 0), "layers": layers}
    values = own_values(subject, measure, code, tick)
    return {"scores" if values.dim() else "value": values}


def outputs_for(measure: AnyMeasure, code: Code) -> tuple[str, ...]:
    """The splits whose outputs `take` will ask for."""
    if isinstance(measure, Membership):
        return measure.splits
    reads = (
        "outputs" in wanted_by(measure, code) if isinstance(measure, OwnMeasure) else isinstance(measure, Measure | Ece)
    )
    return (measure.split,) * reads


def value_of(outcome: Outcome) -> float:
    return outcome["value" if "value" in outcome else "scores"].double().mean().item()


def scores(subject: Subject, measure: Measure, tick: Tick = no_tick) -> torch.Tensor:
    """Whether the largest output is the label's (1 or 0), the label's probability, or minus its logarithm.

    An image whose outputs are not finite scores NaN. Otherwise a diverged network would pass for one at chance.
    """
    outputs, labels = subject.outputs(measure.split, tick), subject.view(measure.split).labels
    if measure.measure == "accuracy":
        found = (outputs.argmax(dim=1) == labels).float()
    else:
        log_probability = outputs.log_softmax(dim=1).gather(1, labels[:, None])[:, 0]
        found = log_probability.exp() if measure.measure == "confidence" else -log_probability
    return found.masked_fill(~outputs.isfinite().all(dim=1), torch.nan)
