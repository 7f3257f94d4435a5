"""Compute the metric of one trial, such as its F1 score, from the rows of its examples.

This module connects a table's rows to the functions in `hypotest.metrics`. Each row holds one example. Depending on
the metric, it has a numeric "value" or a textual "prediction", the true "label" or "numeric_label", a "weight", and a
number of "attempts". The column "positive" repeats the label of the positive class in every row.
"""

import polars as pl
from numpy.typing import ArrayLike

from hypotest import metrics
from hypotest.metrics import MetricResult
from hypotest.sources.tables.formats.sheets import LINE_COLUMN, Sheet
from hypotest.spec.errors import InputError
from hypotest.spec.flaws import Flaw
from hypotest.spec.formatting import format_count, strip_sweep_label
from hypotest.spec.tables import TableMeasure
from hypotest.trials.measurements import format_trial_name, unique_cells


def compute_metric(sheet: Sheet, options: TableMeasure, rows: pl.DataFrame, blocks: ArrayLike) -> MetricResult | Flaw:
    """Return the metric of one trial, or a flaw if its examples cannot give a reliable value.

    Args:
        sheet: The table as text, by which a flaw names a line.
        options: The measure's options.
        rows: The trial's examples. If the measure's `task_scale` normalises it, the columns "low" and "high" hold the
            task's two reference scores, which are mapped to 0 and 1.
        blocks: The block number of each example.

    Raises:
        InputError: If the metric needs a library that is not installed.
    """
    try:
        result = _call_metric(options, rows, blocks)
    except InputError as error:
        if error.code == "missing_library":
            raise error.at("measures", strip_sweep_label(rows["measure"][0]), "measure") from None
        return _to_flaw(sheet, options, rows, error)
    if "low" not in rows.columns or rows["low"][0] is None:
        return result
    low, reference_span = rows["low"][0], rows["high"][0] - rows["low"][0]
    # `sums` and `sizes` are the sum of the scores and the number of examples in each block. `limits` describes further
    # sources of uncertainty. Its `rare_change` is how far examples that are too rare to occur in the test set could
    # move the value. That is a difference of values, so it is scaled but not shifted.
    return result._replace(
        value=(result.value - low) / reference_span,
        sums=(result.sums - low * result.sizes) / reference_span,
        limits=result.limits._replace(rare_change=result.limits.rare_change / reference_span),
        scores=None if result.scores is None else (result.scores - low) / reference_span,
    )


def encode_inputs(options: TableMeasure, rows: pl.DataFrame) -> bytes:
    """Return everything that the metric of a trial is computed from, for the hash by which changes are detected."""
    assert options.metric
    columns = ["value" if options.metric.predictions == "number" else "prediction"]
    columns += [name for name in ("label", "numeric_label", "weight") if name in rows and rows[name][0] is not None]
    return b"".join(
        rows.select(name).write_csv().encode()
        if rows.schema[name] == pl.String
        else (rows[name].to_numpy() + 0.0).astype("<f4").tobytes()  # Adding 0.0 turns -0.0 into 0.0.
        for name in columns
    )


def _call_metric(options: TableMeasure, rows: pl.DataFrame, blocks: ArrayLike) -> MetricResult:
    values = rows["value"].to_numpy()
    match options.metric_name:
        case "f1":
            is_predicted_positive = (rows["prediction"] == rows["positive"]).to_numpy()
            return metrics.f1(
                is_predicted_positive, (rows["label"] == rows["positive"]).to_numpy(), blocks, positive=True
            )
        case "macro_f1":
            # Numbering the classes is much faster than letting NumPy sort their names.
            names = pl.concat([rows["prediction"], rows["label"]])
            classes = names.cast(pl.Enum(names.unique().sort())).to_physical().to_numpy()
            return metrics.macro_f1(classes[: len(rows)], classes[len(rows) :], blocks)
        case "auroc":
            return metrics.auroc(values, (rows["label"] == rows["positive"]).to_numpy(), blocks, positive=True)
        case "spearman" | "rmse":
            number_metric = metrics.spearman if options.metric_name == "spearman" else metrics.rmse
            return number_metric(values, rows["numeric_label"].to_numpy(), blocks)
        case "bleu" | "chrf" | "wer":
            text_metric = {"bleu": metrics.bleu, "chrf": metrics.chrf}.get(str(options.metric_name), metrics.wer)
            return text_metric(rows["prediction"].to_list(), rows["label"].to_list(), blocks)
        case "perplexity":
            return metrics.perplexity(values, blocks, tokens=rows["weight"].to_numpy() if options.weight else None)
        case "weighted_mean":
            value_range = (options.range[0], options.range[1]) if options.range else None
            return metrics.weighted_mean(values, rows["weight"].to_numpy(), blocks, value_range=value_range)
    # The attempts at each example have been averaged, so the value is the share that succeeded.
    attempts = rows["attempts"].to_numpy()
    # The option `pass_at: k` asks that at least one of k attempts succeeds, and `pass_all: k` that all of them do.
    pass_metric = metrics.pass_at_k if options.pass_at else metrics.pass_all_k
    return pass_metric((values * attempts).round(), attempts, blocks, k=options.pass_at or options.pass_all or 1)


def _to_flaw(sheet: Sheet, options: TableMeasure, rows: pl.DataFrame, error: InputError) -> Flaw:
    """Turn the error that a metric raised about a trial's examples into a flaw.

    A report must not quote the table's labels, so the flaw refers to a class by the line of its first example.
    """
    problem, remedy = error.problem, error.remedy
    if error.code == "positive_label_absent":
        problem, remedy = "no example has the positive label.", "Score examples of that class too."
    elif error.code == "too_few_in_class":
        is_positive = pl.col("label") == pl.col("positive")
        # Find the size and the first line of the smallest class that matters. For F1, only the positive class does.
        relevant_rows = rows.filter(is_positive) if options.metric_name == "f1" else rows
        classes = relevant_rows.group_by(is_positive if options.metric_name == "auroc" else "label")
        size, line = min(classes.agg(pl.len(), pl.col(LINE_COLUMN).min()).select("len", LINE_COLUMN).rows())
        minimum = (
            metrics.ranking.MIN_AUROC_CLASS_SIZE
            if options.metric_name == "auroc"
            else metrics.classification.MIN_F1_CLASS_SIZE
        )
        problem = (
            f"{options.metric_name} needs at least {minimum} examples of each class that it scores, but the class of "
            f"{sheet.describe_line(line)} has only {format_count(size, 'example')}."
            if size < len(rows) or size < minimum
            else "all examples have the same label."
        )
    elif error.code == "positive_log_likelihood":
        remedy = 'If the column holds losses, give the measure "scale: -1". Each must be a text\'s total, in nats.'
    trial = rows.row(0, named=True)
    return Flaw(
        f"For {format_trial_name(trial)}, {problem}",
        remedy,
        code=error.code,
        cells=unique_cells(rows),
        where=("measures", strip_sweep_label(trial["measure"])),
    )
