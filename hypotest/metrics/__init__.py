"""Compute a metric, such as F1 or BLEU, from the predictions of one run, together with its uncertainty.

Each metric is a function of arrays with one entry for each example. The array `blocks` gives each example's block
number. A block is a set of examples that is left out together when the uncertainty is estimated. Every function returns
a `MetricResult`, and raises `InputError` if the sample is too small for a reliable verdict. If a numeric input is not
finite, as after a diverged training, the value is NaN.

Start with `result.py`. The metrics are in `classification`, `ranking`, `means`, `segmentation` and `text`. Importing
this package needs only NumPy, because `hypotest.lab` uses it and must work where little else is installed.
"""

from hypotest.metrics.classification import accuracy, f1, macro_f1
from hypotest.metrics.means import pass_all_k, pass_at_k, perplexity, rmse, weighted_mean
from hypotest.metrics.ranking import auroc, macro_auroc, spearman
from hypotest.metrics.result import MetricResult, SampleLimits
from hypotest.metrics.segmentation import mean_iou
from hypotest.metrics.text import bleu, chrf, wer

__all__ = [
    "METRIC_RANGES",
    "MetricResult",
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

METRIC_RANGES = {
    "accuracy": (0.0, 1.0),
    "f1": (0.0, 1.0),
    "macro_f1": (0.0, 1.0),
    "auroc": (0.0, 1.0),
    "spearman": (-1.0, 1.0),
    "bleu": (0.0, 100.0),
    "chrf": (0.0, 100.0),
    "pass_at_k": (0.0, 1.0),
    "pass_all_k": (0.0, 1.0),
}
"""The smallest and the largest value of each bounded metric, by the name of its function.

It covers the metrics that a plan can compute from a table of results.

A weighted mean is not listed, because it has the range of its scores. `macro_auroc` and `mean_iou` are not listed,
because only the measures of networks use them.
"""
