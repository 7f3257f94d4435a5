"""The perplexity of a language model on the texts themselves, computed by `hypotest.metrics`.

Each token is predicted from the tokens before it in the same text, as in the loss of transformers' causal models. Long
texts therefore weigh more than short ones. Because the value is not a plain mean over the texts, the result also holds
what the analysis needs for its uncertainty: the block sums, and the effective number of blocks, which is smaller than
the actual number if the blocks have unequal weights.
"""

import torch

import hypotest.metrics as metrics
from hypotest.lab.blocks import assign_blocks
from hypotest.lab.data.dataset import Dataset, ProgressCallback
from hypotest.lab.data.splits import SplitView
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, to_measure_result, validate_measure
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.token_scores import ScoredTokens, get_prompts, get_scored_tokens, get_token_scores
from hypotest.spec.errors import InputError
from hypotest.spec.measures.perplexity import Perplexity


@get_scored_tokens.register
def _get_scored_text(measure: Perplexity, data: Dataset) -> ScoredTokens:
    """Ask for the tokens of the text itself to be scored, as opposed to those of an answer that follows it."""
    return ScoredTokens(kind="text")


# This module registers perplexity's implementations of the generic `compute_measure` and `validate_measure`.
@compute_measure.register
def _compute_perplexity(
    measure: Perplexity, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    scores = get_token_scores(intervened_model, measure.split, ScoredTokens(kind="text"), on_progress)
    log_likelihoods = scores.log_probabilities[:, 0]  # There is one column for each scored sequence, so here only one.
    return to_measure_result(_perplexity_of_texts(log_likelihoods, intervened_model.view(measure.split)))


@validate_measure.register
def _validate_perplexity(measure: Perplexity, model_context: ModelContext, name: str) -> CheckFindings:
    """Check that the data holds texts for a language model, and that there are enough of them."""
    has_language_model_texts = bool(get_prompts(model_context.data))
    if not has_language_model_texts:
        raise InputError(
            f'perplexity needs a causal language model and a table of texts, which model "{model_context.model}" does '
            "not have.",
            "Use a pretrained language model with data: {path: FILE, text: COLUMN}. For an architecture of your own, "
            'add "tokenizer" and "labels_of" to the data.',
            code="not_a_language_model",
        )
    split_view = model_context.view(measure.split)
    # Computing the metric on dummy values raises an error now, before the real run, if there are too few texts.
    _perplexity_of_texts(torch.zeros(len(split_view)), split_view)
    return ()


def _perplexity_of_texts(log_likelihoods: torch.Tensor, split_view: SplitView) -> metrics.MetricResult:
    """Compute the perplexity from the log-likelihood of each text."""
    # The tokenised texts are kept in `records`. The inputs of a split of texts are only their ids in that list.
    records = split_view.whole_split.records
    assert records
    record_ids = split_view.inputs(torch.arange(len(split_view), device=split_view.ids.device))
    n_predicted_tokens = records.lengths(record_ids) - 1  # The first token of a text is not predicted.
    blocks = assign_blocks(split_view)
    return metrics.perplexity(log_likelihoods.cpu().numpy(), blocks.numpy(), tokens=n_predicted_tokens.numpy())
