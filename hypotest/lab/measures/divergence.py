"""The Kullback-Leibler divergence from another condition's outputs, example by example."""

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured, row_scores, scorer, unless_broken
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.divergence import Divergence


@measured.register
def _measured(measure: Divergence, subject: Subject, code: Code, tick: Tick) -> Outcome:
    return {"scores": row_scores(measure, subject, tick)}


@scorer.register
def _scorer(measure: Divergence, subject: Subject, tick: Tick) -> Scorer:
    assert subject.beside or not measure.referred, "only a subject that has been under no condition knows no other"
    reference = (subject.beside(measure.referred) if subject.beside else subject).outputs(measure.split, tick)

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        own, other = (rows.cpu().double().log_softmax(1) for rows in (outputs, reference[index]))
        found = functional.kl_div(own, other, reduction="none", log_target=True).sum(1).clamp(min=0)
        return unless_broken(unless_broken(found, own), other)

    return score
