"""Accuracy, confidence, log-likelihood and negative log-likelihood, for each example.

Accuracy is 1 if the largest output is the label's and 0 otherwise. Confidence is the softmax probability of the label,
not of the predicted class. Scores are kept for each example so that the analysis can resample examples.
"""

import torch

from hypotest.lab.data.dataset import ProgressCallback, no_progress
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import (
    MeasureResult,
    build_scorer,
    compute_example_scores,
    compute_measure,
    mask_non_finite,
)
from hypotest.lab.passes.ablations import Scorer
from hypotest.spec.measures.score import OutputScore


@compute_measure.register
def _compute_score(
    measure: OutputScore, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    return {"scores": compute_scores(intervened_model, measure, on_progress)}


def compute_scores(
    intervened_model: IntervenedModel, measure: OutputScore, on_progress: ProgressCallback = no_progress
) -> torch.Tensor:
    """Return the score of each example in the measure's split."""
    return compute_example_scores(measure, intervened_model, on_progress)


@build_scorer.register
def _build_score_function(
    measure: OutputScore, intervened_model: IntervenedModel, on_progress: ProgressCallback
) -> Scorer:
    """Return the function that scores a batch of outputs against the labels."""
    labels = intervened_model.view(measure.split).labels

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """Score the examples at the positions `index` in the split. An output that is not finite gives NaN."""
        if measure.measure == "accuracy":
            return mask_non_finite((outputs.argmax(dim=1) == labels[index]).float(), outputs)
        log_likelihood = outputs.log_softmax(dim=1).gather(1, labels[index, None])[:, 0]
        if measure.measure == "confidence":
            return mask_non_finite(log_likelihood.exp(), outputs)
        if measure.measure == "nll":
            return mask_non_finite(-log_likelihood, outputs)
        return mask_non_finite(log_likelihood, outputs)

    return score
