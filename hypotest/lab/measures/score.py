"""Accuracy, confidence and the log-likelihood, example by example."""

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured, row_scores, scorer, unless_broken
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.score import Score


@measured.register
def _measured(measure: Score, subject: Subject, code: Code, tick: Tick) -> Outcome:
    return {"scores": scores(subject, measure, tick)}


def scores(subject: Subject, measure: Score, tick: Tick = no_tick) -> torch.Tensor:
    return row_scores(measure, subject, tick)


@scorer.register
def _scorer(measure: Score, subject: Subject, tick: Tick) -> Scorer:
    """Whether the largest output is the label's (1 or 0), the label's probability, or its logarithm or minus that."""
    labels = subject.view(measure.split).labels

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        if measure.measure == "accuracy":
            return unless_broken((outputs.argmax(dim=1) == labels[index]).float(), outputs)
        found = outputs.log_softmax(dim=1).gather(1, labels[index, None])[:, 0]
        found = found.exp() if measure.measure == "confidence" else -found if measure.measure == "nll" else found
        return unless_broken(found, outputs)

    return score
