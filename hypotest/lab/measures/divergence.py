"""The Kullback-Leibler divergence KL(reference || model) for each example.

The reference is the same network under another condition. The divergence is computed from log-probabilities in float64
and clamped at zero, because rounding matters when the two distributions are nearly equal.
"""

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import ProgressCallback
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
from hypotest.spec.measures.divergence import Divergence


@compute_measure.register
def _compute_divergence(
    measure: Divergence, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    return {"scores": compute_example_scores(measure, intervened_model, on_progress)}


@build_scorer.register
def _build_divergence_scorer(
    measure: Divergence, intervened_model: IntervenedModel, on_progress: ProgressCallback
) -> Scorer:
    # `reference_steps` are the steps of the reference condition. `apply_other_condition` applies them to the original
    # network, in place of this model's own steps. It is None only on a model to which no condition has been applied.
    assert intervened_model.apply_other_condition or not measure.reference_steps, (
        "A reference condition can only be applied to a model that came from apply_condition or run_conditions."
    )
    reference_model = (
        intervened_model.apply_other_condition(measure.reference_steps)
        if intervened_model.apply_other_condition
        else intervened_model
    )
    reference_outputs = reference_model.outputs(measure.split, on_progress)

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        log_probs = outputs.cpu().double().log_softmax(1)
        reference_log_probs = reference_outputs[index].cpu().double().log_softmax(1)
        divergences = (
            functional.kl_div(log_probs, reference_log_probs, reduction="none", log_target=True).sum(1).clamp(min=0)
        )
        # An example scores NaN if its log-probabilities are not finite under either condition.
        divergences = mask_non_finite(divergences, outputs=log_probs)
        return mask_non_finite(divergences, outputs=reference_log_probs)

    return score
