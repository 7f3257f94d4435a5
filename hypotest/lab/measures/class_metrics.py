"""Macro-F1 and the area under the ROC curve (AUROC) of a network, computed by `hypotest.metrics`.

Both are averaged over the classes that occur in the scored split. Neither is a mean over examples, so the result holds
its own block sums. It also holds the other numbers on which the uncertainty depends, such as the size of the rarest
class (see `hypotest.metrics.SampleLimits`).
"""

import torch

import hypotest.metrics as metrics
from hypotest.lab.blocks import assign_blocks
from hypotest.lab.data.dataset import ProgressCallback
from hypotest.lab.data.splits import SplitView
from hypotest.lab.functions import UserCodeLoader
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.lab.measures.base import MeasureResult, compute_measure, log_odds, to_measure_result, validate_measure
from hypotest.lab.model_context import CheckFindings, ModelContext
from hypotest.spec.measures.class_metrics import ClassMetric


@compute_measure.register
def _compute_class_metric(
    measure: ClassMetric, intervened_model: IntervenedModel, user_code: UserCodeLoader, on_progress: ProgressCallback
) -> MeasureResult:
    logits = intervened_model.outputs(measure.split, on_progress).cpu().double()
    if not logits.isfinite().all():
        return {"value": torch.tensor(torch.nan, dtype=torch.float64)}
    scores = _log_odds_of_all_classes(logits) if measure.measure == "auroc" else logits
    split_view = intervened_model.view(measure.split)
    return to_measure_result(_compute_metric(measure, scores, split_view))


@validate_measure.register
def _validate_class_metric(measure: ClassMetric, model_context: ModelContext, name: str) -> CheckFindings:
    """Score constant outputs, so that a split with too few examples of a class is refused before the lock."""
    split_view = model_context.view(measure.split)
    _compute_metric(
        measure,
        torch.zeros(1, dtype=torch.float64).expand(len(split_view), int(split_view.labels.max()) + 1),
        split_view,
    )
    return ()  # There are no notes or flaws to report.


def _compute_metric(measure: ClassMetric, scores: torch.Tensor, split_view: SplitView) -> metrics.MetricResult:
    """Compute the metric from each example's score for each class."""
    labels, blocks = split_view.labels.cpu().numpy(), assign_blocks(split_view).numpy()
    if measure.measure == "auroc":
        return metrics.macro_auroc(scores.numpy(), labels, blocks)
    # A class that is predicted but is absent from the labels is left out of the average.
    return metrics.macro_f1(scores.argmax(1).numpy(), labels, blocks, only_true_classes=True)


def _log_odds_of_all_classes(logits: torch.Tensor) -> torch.Tensor:
    """Return log(p / (1 - p)) of every class. It ranks examples as p does, but has no ties where p rounds to 1."""
    log_p = logits.log_softmax(1)
    top_class = logits.argmax(1, keepdim=True)
    log_one_minus_p = (-log_p.exp()).log1p()
    # Only the top class can have a p that rounds to 1, so its log-odds are computed directly from the logits.
    top_class_log_odds = log_odds(logits, top_class)[:, None]
    return (log_p - log_one_minus_p).scatter(1, top_class, top_class_log_odds)
