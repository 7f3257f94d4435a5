"""The metrics that a measure can compute from a table's rows, and which of the measure's options each one takes.

An ordinary measure is the mean of a column of scores. A metric is anything else: it is computed from predictions and
labels, or from scores together with weights or repeated attempts. `hypotest.metrics` has the formulas.
"""

from typing import Literal, NamedTuple

MetricName = Literal["accuracy", "f1", "macro_f1", "auroc", "spearman", "rmse", "bleu", "chrf", "wer", "perplexity"]
"""The metrics that a plan names under the key `measure`."""
EntryType = Literal["class", "text", "number"]
"""What a column holds: the names of classes, free text, or numbers."""


class TableMetric(NamedTuple):
    """How one metric reads a table.

    Attributes:
        title: What the report calls the metric.
        options: The options that the measure may have, apart from `task_scale` and the option that selects the metric
            (`measure`, `pass_at`, `pass_all` or, for a weighted mean, `weight`).
        predictions: What the measure's main column holds.
        labels: What its column of labels holds, or None if it has none.
        is_mean_of_examples: Whether the value is the unweighted mean of one score for each example.
    """

    title: str
    options: tuple[str, ...]
    predictions: EntryType = "number"
    labels: EntryType | None = None
    is_mean_of_examples: bool = False


# The tuples below list names of options. "values" gives the number that each word in a column stands for, as in
# {correct: 1, wrong: 0}. "positive" names the positive class, and "missing" is the score of an empty entry. "weight"
# names the column of each example's weight, and "scale" is a factor by which every value is multiplied. "range"
# gives the smallest and the largest possible value.
_PREDICTION_AND_LABEL = ("prediction", "label")
_PASS_AT_K_OPTIONS = ("column", "values", "missing")

TABLE_METRICS = {
    "accuracy": TableMetric(
        "accuracy", (*_PREDICTION_AND_LABEL, "values"), predictions="class", labels="class", is_mean_of_examples=True
    ),
    "f1": TableMetric("F1 score", (*_PREDICTION_AND_LABEL, "values", "positive"), predictions="class", labels="class"),
    "macro_f1": TableMetric(
        "macro-averaged F1 score", (*_PREDICTION_AND_LABEL, "values"), predictions="class", labels="class"
    ),
    "auroc": TableMetric(
        "area under the ROC curve", (*_PREDICTION_AND_LABEL, "values", "positive"), predictions="number", labels="class"
    ),
    "spearman": TableMetric("Spearman correlation", _PREDICTION_AND_LABEL, predictions="number", labels="number"),
    "rmse": TableMetric("root mean squared error", _PREDICTION_AND_LABEL, predictions="number", labels="number"),
    "bleu": TableMetric("corpus BLEU score", _PREDICTION_AND_LABEL, predictions="text", labels="text"),
    "chrf": TableMetric("corpus chrF score", _PREDICTION_AND_LABEL, predictions="text", labels="text"),
    "wer": TableMetric("corpus word error rate", _PREDICTION_AND_LABEL, predictions="text", labels="text"),
    "perplexity": TableMetric("perplexity", ("log_likelihood", "weight", "scale")),
    "weighted_mean": TableMetric("weighted mean", ("column", "values", "scale", "range", "missing")),
    "pass_at_k": TableMetric("chance that any attempt succeeds", _PASS_AT_K_OPTIONS, is_mean_of_examples=True),
    "pass_all_k": TableMetric("chance that every attempt succeeds", _PASS_AT_K_OPTIONS, is_mean_of_examples=True),
}
"""Every metric, by the name of its function in `hypotest.metrics`."""
