"""Accuracy, confidence and the negative log-likelihood, image by image."""

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.score import Score


@measured.register
def _measured(measure: Score, subject: Subject, code: Code, tick: Tick) -> Outcome:
    return {"scores": scores(subject, measure, tick)}


def scores(subject: Subject, measure: Score, tick: Tick = no_tick) -> torch.Tensor:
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
