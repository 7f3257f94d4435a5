"""The Kullback-Leibler divergence KL(reference || model) for each example.

The reference is the same network under another condition. The divergence is computed from log-probabilities in float64
and clamped at zero, because rounding matters when the two distributions are nearly equal.
"""

import torch
from torch.nn import functional

from hypotest.lab.data.dataset import Tick
from hypotest.lab.functions import Code
from hypotest.lab.measures.kind import Outcome, measured, row_scores, scorer, unless_broken
from hypotest.lab.passes.ablated import Scorer
from hypotest.lab.subjects import Subject
from hypotest.spec.measures.divergence import Divergence


@measured.register
def _compute_divergence(measure: Divergence, intervened_model: Subject, code: Code, on_progress: Tick) -> Outcome:
    return {"scores": row_scores(measure, intervened_model, on_progress)}


@scorer.register
def _build_divergence_scorer(measure: Divergence, intervened_model: Subject, on_progress: Tick) -> Scorer:
    assert intervened_model.beside or not measure.referred, (
        "only a subject that has been under no condition knows no other"
    )
    reference_model = intervened_model.beside(measure.referred) if intervened_model.beside else intervened_model
    reference_outputs = reference_model.outputs(measure.split, on_progress)

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        log_probs = outputs.cpu().double().log_softmax(1)
        reference_log_probs = reference_outputs[index].cpu().double().log_softmax(1)
        divergences = (
            functional.kl_div(log_probs, reference_log_probs, reduction="none", log_target=True).sum(1).clamp(min=0)
        )
        return unless_broken(unless_broken(divergences, log_probs), reference_log_probs)

    return score
