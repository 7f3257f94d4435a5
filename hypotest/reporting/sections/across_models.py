"""Figures that compare the models of a `show` entry: dot plots, stacked bars, curves, scatter plots and heatmaps.

A term of the entry is either a value of its measure, such as the accuracy under one condition, or a difference between
such values. The two never share a chart. A `SeriesResult` is the result of one term for one model or, if the term
covers a sweep, the result of one member of that sweep.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hypotest.analysis.plot_data import sum_parts_by_model
from hypotest.analysis.results import SeriesResult
from hypotest.plan.schema import Plan
from hypotest.reporting.blocks import ReportBlock, caption, figure, keep_together
from hypotest.reporting.figures import charts, model_charts
from hypotest.reporting.figures.charts import ChartLine, ChartPoint, YAxisSettings
from hypotest.reporting.figures.model_charts import ScatterPoint, ScatterSeries
from hypotest.reporting.grouping import group_by, split_into_chunks
from hypotest.reporting.sections.show_terms import TermDisplay
from hypotest.spec.formatting import format_list


class _Snapshot(NamedTuple):
    """The result for a snapshot that was taken at `epoch` during the training of `trained_model`."""

    term: TermDisplay
    result: SeriesResult
    trained_model: str
    epoch: int


def relabel_terms_as_models(term: TermDisplay) -> TermDisplay:
    """Relabel the results of a term that names models, so that they can be plotted by model.

    If the trials come from a table without conditions, a term such as `ours` names a model and not a condition. That
    name is moved to each result's `model`, and the result is labelled with the measure instead. Other terms are
    returned unchanged.
    """
    if not term.model_of_each_result:  # The term does not name models.
        return term
    results = [
        replace(result, model=model, label=term.measure, term=term.measure, member=None)
        for result, model in zip(term.results, term.model_of_each_result, strict=True)
    ]
    return replace(term, results=results)


def build_model_figures(terms: Sequence[TermDisplay], *, stacked: bool) -> Iterator[ReportBlock]:
    """Yield a chart of the terms by model for each measure, as dots or as `stacked` bars."""
    for group in group_by(terms, lambda term: (term.measure, term.is_value_of_measure)):
        results = [result for term in group for result in term.results]
        # A part is one term, or one member of a term's sweep, and holds its result for each model. It is drawn as one
        # line of dots, or as one layer of the stacked bars.
        parts = list(group_by(results, lambda result: (result.term, result.member)))
        models = list(dict.fromkeys((result.model or "") for result in results))
        y_axis = _build_y_axis(group[0])
        # The parts may be split over several charts. Each y axis covers all intervals, so that the charts match.
        interval_ends = [end for result in results for end in result.ci or (result.mean or 0.0,)]
        if stacked and len(parts) <= charts.MAX_LINES:
            yield from _build_stacked_figure(parts, y_axis._replace(value_range=None))
            continue
        if stacked:
            yield caption(
                f"There are more than {charts.MAX_LINES} parts, so they are drawn side by side instead of stacked."
            )
        for chunk in split_into_chunks(parts, charts.MAX_LINES):
            models_in_chunk = {result.model or "" for part in chunk for result in part}
            chart_models = [model for model in models if model in models_in_chunk]
            lines = [_build_line(part, chart_models) for part in chunk]
            yield figure(
                charts.draw_model_chart(lines, chart_models, y_axis._replace(values_to_cover=interval_ends)),
                f"{format_list(line.name for line in lines)} by model.",
            )


def build_epoch_figures(terms: Sequence[TermDisplay], plan: Plan) -> Iterator[ReportBlock]:
    """Yield a chart over the epochs for each measure, with a curve for each term and trained model.

    Nothing is drawn unless the entry's models include at least two snapshots from the training of one model.
    """
    snapshots = []
    for term in terms:
        for result in term.results:
            model_and_epoch = _get_trained_model_and_epoch(result, plan)
            if model_and_epoch:
                snapshots.append(_Snapshot(term, result, *model_and_epoch))
    for group in group_by(snapshots, lambda snapshot: (snapshot.term.measure, snapshot.term.is_value_of_measure)):
        lines = []
        for curve in group_by(group, lambda snapshot: (snapshot.trained_model, snapshot.result.label)):
            if len(curve) > 1:
                points = [
                    ChartPoint(snapshot.epoch, snapshot.result.mean or 0.0, snapshot.result.ci) for snapshot in curve
                ]
                lines.append(ChartLine(f"{curve[0].trained_model}: {curve[0].result.label}", points))
        interval_ends = [end for line in lines for point in line.points for end in point.ci or (point.mean,)]
        y_axis = _build_y_axis(group[0].term)._replace(values_to_cover=interval_ends)
        for chunk in split_into_chunks(lines, charts.MAX_LINES):
            chart = charts.draw_curve_chart(chunk, "epoch", y_axis)
            yield figure(chart, f"{format_list(line.name for line in chunk)} over the epochs.")


def build_scatter_figures(terms: Sequence[TermDisplay], plan: Plan) -> Iterator[ReportBlock]:
    """Yield scatter plots with a point for each model. The first term is on the x axis, and each other gets a plot."""
    results_by_label: dict[str, list[SeriesResult]] = {}
    for term in terms:
        for result in term.results:
            # A label such as `ece(intact)` names its measure.
            names_measure = "(" in result.label or result.label == term.measure
            label = result.label if names_measure else f"{term.measure} under {result.label}"
            results_by_label.setdefault(label, []).append(result)
    if not results_by_label:
        return
    x_label, *y_labels = results_by_label
    if not y_labels:
        yield caption("A scatter plot needs two terms or measures, so none is drawn.")
    for y_label in y_labels:
        all_series = _build_scatter_series(results_by_label[x_label], results_by_label[y_label], plan)
        for chunk in split_into_chunks(all_series, model_charts.MAX_SCATTER_SERIES):
            chart = figure(model_charts.draw_scatter_chart(chunk, x_label, y_label), f"{y_label} against {x_label}.")
            if any(point.epoch is not None for series in chunk for point in series.points):
                yield keep_together(chart, caption("Lines join the snapshots of one run; numbers are epochs."))
            else:
                yield chart


def _build_scatter_series(
    x_results: Sequence[SeriesResult], y_results: Sequence[SeriesResult], plan: Plan
) -> list[ScatterSeries]:
    """Pair up the x and y results by model. The snapshots of one training run form one series."""
    x_by_model = {result.model: result for result in x_results}
    points_by_series: dict[tuple[str, bool], list[ScatterPoint]] = {}
    for y in y_results:
        if y.model not in x_by_model:
            continue
        x = x_by_model[y.model]
        name, epoch = _get_trained_model_and_epoch(y, plan) or (y.model or "", None)
        point = ScatterPoint(x.mean or 0.0, x.ci, y.mean or 0.0, y.ci, epoch)
        # The fully trained model has the same `name` as its snapshots, but forms a series of its own.
        is_finished_model = epoch is None
        points_by_series.setdefault((name, is_finished_model), []).append(point)
    return [ScatterSeries(name, points) for (name, _), points in points_by_series.items()]


def build_matrix_figures(terms: Sequence[TermDisplay]) -> Iterator[ReportBlock]:
    """Yield a heatmap for each measure, with a row for each term or sweep member and a column for each model."""
    for group in group_by(terms, lambda term: (term.measure, term.is_value_of_measure)):
        results = [result for term in group for result in term.results]
        for column_models in split_into_chunks(
            dict.fromkeys(result.model or "" for result in results), model_charts.MAX_MATRIX_COLUMNS
        ):
            rows = group_by(
                (result for result in results if (result.model or "") in column_models), lambda result: result.label
            )
            for chunk in split_into_chunks(rows, model_charts.MAX_MATRIX_ROWS):
                means_by_row_and_model = {
                    row[0].label: {(result.model or ""): result.mean or 0.0 for result in row} for row in chunk
                }
                value_label = _build_y_axis(group[0]).label
                chart = model_charts.draw_matrix_chart(means_by_row_and_model, column_models, value_label)
                yield figure(chart, f"{value_label} of each model under {format_list(means_by_row_and_model)}.")


def _get_trained_model_and_epoch(result: SeriesResult, plan: Plan) -> tuple[str, int] | None:
    """Return the trained model's name and the epoch if the result is for a training snapshot, and else None."""
    model = plan.models.get(result.model or "")
    # A snapshot names its base model (`from`) and an epoch, and applies no unlearning method or function to it.
    if model and model.from_ and model.epoch is not None and not model.derivation:
        return model.from_, model.epoch
    return None


def _build_y_axis(term: TermDisplay) -> YAxisSettings:
    return YAxisSettings(
        term.measure if term.is_value_of_measure else f"difference in {term.measure}", term.value_range
    )


def _build_line(results: Sequence[SeriesResult], models: list[str]) -> ChartLine:
    points = [
        ChartPoint(models.index(result.model or ""), result.mean or 0.0, result.ci)
        for result in results
        if (result.model or "") in models
    ]
    return ChartLine(results[0].label, points)


def _build_stacked_figure(parts: Sequence[Sequence[SeriesResult]], y_axis: YAxisSettings) -> Iterator[ReportBlock]:
    """Yield a stacked bar for each model whose results can be added up. Each of `parts` is one layer of the bars."""
    sums = sum_parts_by_model(parts)
    if sums:
        models = list(sums)
        points = [ChartPoint(x, mean, ci) for x, (mean, ci) in enumerate(sums.values())]
        lines = [_build_line(part, models) for part in parts]
        chart = charts.draw_stacked_chart(lines, ChartLine("their sum", points), models, y_axis)
        caption_text = "Positive parts are stacked above zero and negative ones below. The diamond is their sum."
        yield keep_together(
            figure(chart, f"{format_list(line.name for line in lines)} and their sum."), caption(caption_text)
        )
