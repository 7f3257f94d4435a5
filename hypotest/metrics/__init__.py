"""Compute a metric, such as F1 or BLEU, from the predictions of one run, together with its uncertainty.

Each metric is a function of arrays with one entry for each example. The array `blocks` gives each example's block
number. A block is a set of examples that is left out together when the uncertainty is estimated. Every function returns
a `MetricResult`, and raises `InputError` if the sample is too small for a reliable verdict. If a numeric input is not
finite, as after a diverged training, the value is NaN.

Start with `result.py`. The metrics are in `classification`, `ranking`, `means`, `segmentation` and `text`. Importing
this package needs only NumPy, because `hypotest.lab` uses it and must work where little else is installed.
"""

from typing import NamedTuple

from hypotest.metrics.classification import accuracy, f1, macro_f1
from hypotest.metrics.means import pass_all_k, pass_at_k, perplexity, rmse, weighted_mean
from hypotest.metrics.ranking import auroc, macro_auroc, spearman
from hypotest.metrics.result import MetricResult, SampleLimits
from hypotest.metrics.segmentation import mean_iou
from hypotest.metrics.text import bleu, chrf, wer

__all__ = [
    "METRIC_SCALES",
    "MetricResult",
    "MetricScale",
    "SampleLimits",
    "accuracy",
    "auroc",
    "bleu",
    "chrf",
    "f1",
    "macro_auroc",
    "macro_f1",
    "mean_iou",
    "pass_all_k",
    "pass_at_k",
    "perplexity",
    "rmse",
    "spearman",
    "weighted_mean",
    "wer",
]


class MetricScale(NamedTuple):
    """How to read the values of a metric.

    Attributes:
        value_range: The smallest and the largest possible value, or None unless both exist.
        better_direction: 1 if higher values are better, and -1 if lower values are.
    """

    value_range: tuple[float, float] | None
    better_direction: int


METRIC_SCALES = {
    "accuracy": MetricScale((0.0, 1.0), 1),
    "f1": MetricScale((0.0, 1.0), 1),
    "macro_f1": MetricScale((0.0, 1.0), 1),
    "auroc": MetricScale((0.0, 1.0), 1),
    "spearman": MetricScale((-1.0, 1.0), 1),
    "rmse": MetricScale(None, -1),
    "bleu": MetricScale((0.0, 100.0), 1),
    "chrf": MetricScale((0.0, 100.0), 1),
    "wer": MetricScale(None, -1),
    "perplexity": MetricScale(None, -1),
    "pass_at_k": MetricScale((0.0, 1.0), 1),
    "pass_all_k": MetricScale((0.0, 1.0), 1),
}
"""The scale of each metric that can be computed from a table, by the name of its function.

A weighted mean is not listed, because it has the scale of its scores. `macro_auroc` and `mean_iou` are not listed,
because only the measures of networks use them.
"""
