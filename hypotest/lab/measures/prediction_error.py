"""The squared and the absolute error of a regression, for each example, in the units of the data's targets."""

import torch

from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import (
    MeasureResult,
    build_scorer,
    compute_example_scores,
    compute_measure,
    mask_non_finite,
    validate_measure,
)
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.lab.passes.ablations import Scorer
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count
from hypotest.spec.measures.prediction_error import PredictionError


@compute_measure.register
def _compute_prediction_error(
    measure: PredictionError,
    intervened_model: IntervenedModel,
    user_code: UserCodeLoader,
    on_progress: ProgressCallback,
) -> MeasureResult:
    return {"scores": compute_example_scores(measure, intervened_model, on_progress)}


@build_scorer.register
def _build_error_scorer(
    measure: PredictionError, intervened_model: IntervenedModel, on_progress: ProgressCallback
) -> Scorer:
    split_view = intervened_model.view(measure.split)

    def score(outputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """Return the error of each example in a batch. `index` holds the examples' positions in the split."""
        errors = outputs.cpu().double() - split_view.targets(index).cpu().double()
        # An example may have several targets. `measure.target` is the index of the one to score, or None for all.
        if measure.target is not None:
            errors = errors[:, [measure.target]]
        is_squared_error = measure.measure == "mse"
        losses = errors.square() if is_squared_error else errors.abs()
        return mask_non_finite(losses.mean(1), outputs)  # The score is NaN where an output is not finite.

    return score


@validate_measure.register
def _validate_prediction_error(measure: PredictionError, model_context: ModelContext, name: str) -> CheckFindings:
    num_targets = model_context.data.num_outputs
    if measure.target is not None and measure.target >= num_targets:
        raise InputError(
            f'measure "{name}" scores target {measure.target}, but each example of model "{model_context.model}" has '
            f"only {format_count(num_targets, 'target')}.",
            "Targets are counted from 0.",
            code="unknown_target",
            where=("target",),
        )
    return ()  # There are no notes or flaws to report.
