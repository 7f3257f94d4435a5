"""Accuracy, confidence, log-likelihood and negative log-likelihood, for each example.

Accuracy is 1 if the largest output is the label's and 0 otherwise. Confidence is the softmax probability of the label,
not of the predicted class. Scores are kept for each example so that the analysis can resample examples.

For a language model, the probability of an answer is the product over its tokens, and the answer is correct if greedy
decoding would produce it. With `choices`, accuracy and confidence are taken among the choices instead.
"""

import torch

from hypotest.lab.data.dataset import Dataset, ProgressCallback, ignore_progress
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
from hypotest.lab.token_scores import ScoredTokens, get_prompts, get_scored_tokens, get_token_scores, score_choices
from hypotest.spec.measures.score import OutputScore


@compute_measure.register
def _compute_score(
    measure: OutputScore, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    return {"scores": compute_scores(intervened_model, measure, on_progress)}


def compute_scores(
    intervened_model: IntervenedModel, measure: OutputScore, on_progress: ProgressCallback = ignore_progress
) -> torch.Tensor:
    """Return the score of each example in the measure's split."""
    scored_tokens = get_scored_tokens(measure, intervened_model.data)
    if scored_tokens is None:  # The network's ordinary outputs are enough, as for a classifier or one-token answers.
        return compute_example_scores(measure, intervened_model, on_progress)
    if scored_tokens.kind == "choices":
        log_probabilities, correct_choices = score_choices(intervened_model, measure.split, on_progress)
        is_correct = log_probabilities.argmax(1) == correct_choices
        log_likelihood = log_probabilities.log_softmax(1).gather(1, correct_choices[:, None])[:, 0]
    else:
        token_scores = get_token_scores(intervened_model, measure.split, scored_tokens, on_progress)
        # Both tensors have the shape (examples, sequences), and the only sequence here is the correct answer.
        # `is_most_likely` is 1 if each of its tokens has the largest logit at its position.
        is_correct = token_scores.is_most_likely[:, 0] == 1
        log_likelihood = token_scores.log_probabilities[:, 0]
    scores = is_correct if measure.measure == "accuracy" else _convert_log_likelihood(measure, log_likelihood)
    # An example whose log-likelihood is not finite gets the score NaN.
    return mask_non_finite(scores.float(), outputs=log_likelihood[:, None])


@get_scored_tokens.register
def _get_scored_answers(measure: OutputScore, data: Dataset) -> ScoredTokens | None:
    prompts = get_prompts(data)
    if prompts and prompts.choices and measure.uses_choices:
        return ScoredTokens("choices")
    return ScoredTokens("answer") if prompts and prompts.longest_answer > 1 else None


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
        return mask_non_finite(_convert_log_likelihood(measure, log_likelihood), outputs)

    return score


def _convert_log_likelihood(measure: OutputScore, log_likelihood: torch.Tensor) -> torch.Tensor:
    """Return the confidence, the negative log-likelihood or the log-likelihood, whichever the measure is."""
    if measure.measure == "confidence":
        return log_likelihood.exp()
    return -log_likelihood if measure.measure == "nll" else log_likelihood
