"""Accuracy, confidence, log-likelihood and negative log-likelihood, for each example.

Accuracy is 1 if the largest output is the label's and 0 otherwise. Confidence is the softmax probability of the label,
not of the predicted class. Scores are kept for each example so that the analysis can resample examples.
"""

import torch

from hypotest.lab.data.dataset import Tick, no_tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured, row_scores, scorer, unless_broken
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.score import Score


@measured.register
def _compute_score(measure: Score, intervened_model: Subject, code: Code, on_progress: Tick) -> Outcome:
    return {"scores": scores(intervened_model, measure, on_progress)}


def scores(intervened_model: Subject, measure: Score, on_progress: Tick = no_tick) -> torch.Tensor:
    """Return the score of each example in the measure's split."""
    return row_scores(measure, intervened_model, on_progress)


@scorer.register
def _build_score_function(measure: Score, intervened_model: Subject, on_progress: Tick) -> Scorer:
    """Return the function that scores a batch of outputs against the labels."""
    labels = intervened_model.view(measure.split).labels

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        if measure.measure == "accuracy":
            return unless_broken((outputs.argmax(dim=1) == labels[index]).float(), outputs)
        log_likelihood = outputs.log_softmax(dim=1).gather(1, labels[index, None])[:, 0]
        if measure.measure == "confidence":
            return unless_broken(log_likelihood.exp(), outputs)
        if measure.measure == "nll":
            return unless_broken(-log_likelihood, outputs)
        return unless_broken(log_likelihood, outputs)

    return score
