"""The generic functions that each kind of measure implements, and helpers that several measures share.

The functions dispatch on the type of the measure's options with `functools.singledispatch`. Every kind must register
with `compute_measure`. The other functions have defaults or apply only to some kinds.
"""

import functools

import numpy as np
import torch

from hypotest.lab.blocks import sum_by_block
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.passes.ablations import Scorer
from hypotest.metrics import MetricResult
from hypotest.spec.blocks import DEFAULT_BLOCK_COUNT
from hypotest.spec.measures.base import Measure

MeasureResult = dict[str, torch.Tensor]
"""The results of one trial, by name. At least one of "value" and "scores" is present.

- "scores": One score for each example.
- "value": The trial's value. If it is absent, the value is the mean of the scores.
- "blocks": If the value is not a mean of scores, block sums of shape (blocks, 2) from which the analysis gets its
  jackknife standard error. See `hypotest.lab.blocks.jackknife`.
- The fields of `hypotest.metrics.SampleLimits`: Numbers that the analysis needs besides the block sums, such as the
  size of the rarest class, which sets the allowance for rare examples.
- "pixel_counts": For `iou`, the counts of each image, from which `compute_block_sums` can form any blocks.
- "bins": For the calibration error, the totals of each confidence bin.
- "layers": For the measure `drift`, which is how far BatchNorm statistics have moved, the value for each layer.
- The names in `hypotest.spec.trial_diagnostics`: Counts that reveal problems, such as that of vanished gradients.
"""


@functools.singledispatch
def compute_measure(
    measure: Measure, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    """Compute the results of one trial. Every kind of measure registers an implementation."""
    raise NotImplementedError(f"{type(measure).__name__} has no implementation of compute_measure.")


@functools.singledispatch
def build_scorer(measure: Measure, intervened_model: IntervenedModel, on_progress: ProgressCallback) -> Scorer:
    """Return a function that turns a batch of outputs into one score for each example.

    A kind registers an implementation if each score depends only on that example's outputs. The runner can then score
    batches as they are computed, without keeping the outputs.
    """
    raise NotImplementedError(f"{type(measure).__name__} has no implementation of build_scorer.")


def compute_example_scores(
    measure: Measure, intervened_model: IntervenedModel, on_progress: ProgressCallback
) -> torch.Tensor:
    """Return each example's score from the measure's scorer, reusing scores that have already been computed."""
    return intervened_model.scores(
        measure.split, measure, lambda: build_scorer(measure, intervened_model, on_progress), on_progress
    )


@functools.singledispatch
def compute_block_sums(measure: Measure, result: MeasureResult, blocks: torch.Tensor) -> torch.Tensor | None:
    """Return the number of examples and the sum of their scores in each block, or None if `result` cannot give them.

    `blocks` holds the block number of each example.

    The default implementation sums the per-example scores. A measure without such scores, such as `iou`, needs its own
    implementation if it declares that its examples can be grouped into arbitrary blocks (`Measure.allows_any_blocks`).
    """
    return sum_by_block(result["scores"], blocks) if "scores" in result else None


def mask_non_finite(scores: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """Set the score to NaN wherever an example's outputs are not finite.

    Without this, a diverged network would look like a network that performs at chance.
    """
    is_finite = outputs.isfinite().flatten(1).all(dim=1).to(scores.device)
    return scores.masked_fill(~is_finite.view(-1, *[1] * (scores.dim() - 1)), torch.nan)


def to_measure_result(result: MetricResult) -> MeasureResult:
    """Convert the result of a function of `hypotest.metrics` to a trial's value, block sums and sample limits."""
    block_sums = np.zeros((DEFAULT_BLOCK_COUNT, 2))
    block_sums[result.blocks] = np.stack([result.sizes, result.sums], axis=1)
    values_by_name = {"value": result.value, "blocks": block_sums, **result.limits._asdict()}
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in values_by_name.items()}


def log_odds(logits: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """Return log(p / (1 - p)) of one class for each row. `classes` has the shape (rows, 1)."""
    return logits.gather(1, classes)[:, 0] - logits.scatter(1, classes, -torch.inf).logsumexp(1)


@functools.singledispatch
def get_output_splits(measure: Measure, user_code: UserCodeLoader) -> tuple[str, ...]:
    """Return the splits on which the measure needs the network's outputs.

    The runner computes those outputs in advance, for many conditions at once.
    """
    return measure.splits if measure.reads_outputs else ()


@functools.singledispatch
def validate_measure(measure: Measure, model_context: ModelContext, name: str) -> CheckFindings:
    """Validate the measure called `name` against the model's data, and return notes and flaws.

    A kind registers an implementation if some data is unsuitable for it. That implementation raises `InputError` if the
    measure cannot be computed.
    """
    return ()
