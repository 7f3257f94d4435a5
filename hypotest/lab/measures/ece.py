"""The expected calibration error (ECE) with equal-width bins, as in Guo et al. (2017).

The ECE is not a mean over examples, so its uncertainty comes from a jackknife over blocks of examples. The bins are
counted separately for each block, so a block can be left out by subtracting its counts from the totals.
"""

import torch

from hypotest.lab.blocks import assign_blocks, jackknife
from hypotest.lab.data.dataset import Dataset, ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure
from hypotest.lab.token_scores import ScoredTokens, get_prompts, get_scored_tokens, score_choices
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.measures.ece import Ece


@get_scored_tokens.register
def _get_scored_choices(measure: Ece, data: Dataset) -> ScoredTokens | None:
    """Request the log-probability of each choice, if the data are multiple-choice prompts for a language model."""
    prompts = get_prompts(data)
    return ScoredTokens(kind="choices") if prompts and prompts.choices else None


@compute_measure.register
def _compute_ece(
    measure: Ece, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    split_view = intervened_model.view(measure.split)
    block_of_example = assign_blocks(split_view)
    is_multiple_choice = get_scored_tokens(measure, intervened_model.data) is not None
    if is_multiple_choice:
        log_probabilities, labels = score_choices(intervened_model, measure.split, on_progress)
        # An example with fewer choices is padded with minus infinity. Make that finite, because
        # `compute_reliability_bins` returns NaN if any output is not finite, as after training has diverged.
        outputs = log_probabilities.clamp(min=torch.finfo(log_probabilities.dtype).min)
    else:
        outputs, labels = intervened_model.outputs(measure.split, on_progress), split_view.labels
    bin_sums_by_block = compute_reliability_bins(outputs, labels, measure.bins, block_of_example)
    bin_sums = bin_sums_by_block.sum(0)
    value = compute_calibration_error(bin_sums)
    leave_one_out = compute_calibration_error(bin_sums - bin_sums_by_block)
    # `jackknife` returns artificial block sums. Analysed like real ones, they give the ECE and its standard error.
    return {
        "value": value,
        "bins": bin_sums,
        "blocks": jackknife(value, lambda block: leave_one_out[block], block_of_example),
    }


def compute_reliability_bins(
    outputs: torch.Tensor, labels: torch.Tensor, num_bins: int, block_of_example: torch.Tensor
) -> torch.Tensor:
    """Return the sums behind a reliability diagram, with shape (blocks, bins, 3).

    Bin b holds the images whose top probability is in (b / num_bins, (b + 1) / num_bins]. The three columns are the
    number of images, the sum of their top probabilities, and the number of correct predictions.
    """
    logits = outputs.cpu().double()
    if not logits.isfinite().all():
        return torch.full((DEFAULT_BLOCK_COUNT, num_bins, 3), torch.nan, dtype=torch.float64)
    confidence = logits.softmax(1).amax(1)
    correct = (logits.argmax(1) == labels.cpu()).double()
    bin_indices = torch.bucketize(confidence, torch.arange(1, num_bins, dtype=torch.float64) / num_bins)
    columns = torch.stack([torch.ones_like(correct), confidence, correct], dim=1)
    sums = columns.new_zeros(DEFAULT_BLOCK_COUNT * num_bins, 3)  # One row for each pair of a block and a bin.
    sums.index_add_(0, block_of_example * num_bins + bin_indices, columns)
    return sums.view(DEFAULT_BLOCK_COUNT, num_bins, 3)


def compute_calibration_error(bin_sums: torch.Tensor) -> torch.Tensor:
    """Return the mean gap between confidence and accuracy over the bins, weighted by their numbers of images."""
    counts, confidence_sums, correct_counts = bin_sums.unbind(-1)
    return (confidence_sums - correct_counts).abs().sum(-1) / counts.sum(-1)
