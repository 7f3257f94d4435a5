"""The figures that set a `show` entry's models side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hypotest.analysis.results import SeriesResult
from hypotest.analysis.shown.series import mean_and_interval
from hypotest.plan.schema import Plan
from hypotest.reporting.blocks import Block, caption, figure, together
from hypotest.reporting.figures import charts, model_charts
from hypotest.reporting.figures.charts import Frame, Line, Point
from hypotest.reporting.figures.model_charts import Spot, Trail
from hypotest.reporting.grouping import chunks, grouped
from hypotest.reporting.sections.shown_terms import Term
from hypotest.spec.wording import listing


def as_models(term: Term) -> Term:
    """In a table without conditions the terms are the models, and each has one value of a measure."""
    if not term.models:
        return term
    pairs = zip(term.results, term.models, strict=True)
    results = [replace(r, model=model, label=term.measure, term=term.measure, member=None) for r, model in pairs]
    return replace(term, results=results)


def model_figures(terms: Sequence[Term], *, stacked: bool) -> Iterator[Block]:
    """One figure for each measure."""
    for group in grouped(terms, lambda term: (term.measure, term.is_level)):
        results = [result for term in group for result in term.results]
        parts = list(grouped(results, lambda result: (result.term, result.member)))
        models = list(dict.fromkeys((result.model or "") for result in results))
        frame = _frame(group[0])
        if stacked and len(parts) <= charts.MOST_LINES:
            yield from _stacked(parts, frame._replace(span=None))
            continue
        if stacked:
            yield caption(f"More than {charts.MOST_LINES} parts are drawn side by side, and not stacked.")
        for some in chunks(parts, charts.MOST_LINES):
            shown = [model for model in models if any((r.model or "") == model for part in some for r in part)]
            lines = [_line(part, shown) for part in some]
            yield figure(charts.model_chart(lines, shown, frame), f"{listing(line.name for line in lines)} by model.")


def epoch_figures(terms: Sequence[Term], plan: Plan) -> Iterator[Block]:
    """Where the entry's models are snapshots: for each measure, a curve of each term over each training run."""
    snapshots = [(term, r, place) for term in terms for r in term.results if (place := _place_in_run(r, plan))]
    for group in grouped(snapshots, lambda found: (found[0].measure, found[0].is_level)):
        curves = list(grouped(group, lambda found: (found[2][0], found[1].label)))
        lines = [
            Line(f"{curve[0][2][0]}: {curve[0][1].label}", [Point(at[1], r.mean or 0.0, r.ci) for _, r, at in curve])
            for curve in curves
            if len(curve) > 1
        ]
        for some in chunks(lines, charts.MOST_LINES):
            chart = charts.curve_chart(some, "epoch", _frame(group[0][0]))
            yield figure(chart, f"{listing(line.name for line in some)} over the epochs.")


def scatter_figures(terms: Sequence[Term], plan: Plan) -> Iterator[Block]:
    """Each further series against the first, with a point for each model. A run's snapshots are joined."""
    named = [
        (f"{term.measure} under {r.label}" if "(" not in r.label and r.label != term.measure else r.label, r)
        for term in terms
        for r in term.results
    ]
    across, *others = list(grouped(named, lambda found: found[0])) or [[]]
    if across and not others:
        yield caption("A scatter needs two terms or measures, so none is drawn.")
    xs = {result.model: result for _, result in across}
    for upwards in others:
        spots = [
            (_place_in_run(r, plan) or ((r.model or ""), None), xs[r.model], r) for _, r in upwards if r.model in xs
        ]
        trails = [
            Trail(own[0][0][0], [Spot(x.mean or 0.0, x.ci, y.mean or 0.0, y.ci, at[1]) for at, x, y in own])
            for own in grouped(spots, lambda spot: (spot[0][0], spot[0][1] is None))
        ]
        for some in chunks(trails, model_charts.MOST_TRAILS):
            chart = figure(
                model_charts.scatter_chart(some, across[0][0], upwards[0][0]),
                f"{upwards[0][0]} against {across[0][0]}.",
            )
            joined = any(spot.epoch is not None for trail in some for spot in trail.spots)
            yield (
                together(chart, caption("Lines join the snapshots of one run; numbers are epochs."))
                if joined
                else chart
            )


def matrix_figures(terms: Sequence[Term]) -> Iterator[Block]:
    """For each measure a grid: a row for each term or member, and a column for each model."""
    for group in grouped(terms, lambda term: (term.measure, term.is_level)):
        results = [result for term in group for result in term.results]
        for columns in chunks(dict.fromkeys(r.model or "" for r in results), model_charts.MOST_COLUMNS):
            rows = grouped((r for r in results if (r.model or "") in columns), lambda result: result.label)
            for some in chunks(rows, model_charts.MOST_ROWS):
                cells = {row[0].label: {(r.model or ""): r.mean or 0.0 for r in row} for row in some}
                what = _frame(group[0]).measure
                chart = model_charts.matrix_chart(cells, columns, what)
                yield figure(chart, f"{what} of each model under {listing(cells)}.")


def _place_in_run(result: SeriesResult, plan: Plan) -> tuple[str, int] | None:
    """The model whose training a snapshot is from, and its epoch."""
    model = plan.models.get(result.model or "")
    return (
        (model.from_, model.epoch)
        if model and model.from_ and model.epoch is not None and not model.derivation
        else None
    )


def _frame(term: Term) -> Frame:
    return Frame(term.measure if term.is_level else f"difference in {term.measure}", term.span)


def _line(part: Sequence[SeriesResult], models: list[str]) -> Line:
    points = [Point(models.index(r.model or ""), r.mean or 0.0, r.ci) for r in part if (r.model or "") in models]
    return Line(part[0].label, points)


def _stacked(parts: Sequence[Sequence[SeriesResult]], frame: Frame) -> Iterator[Block]:
    """A model that lacks a part is left out, since the rest would pass for its sum."""
    by_model = grouped((result for part in parts for result in part), lambda result: result.model)
    whole = [own for own in by_model if len(own) == len(parts) and len({result.seeds for result in own}) == 1]
    models, points = [(own[0].model or "") for own in whole], []
    for x, own in enumerate(whole):
        points.append(Point(x, *mean_and_interval(np.sum([result.values for result in own], axis=0))))
    if whole:
        lines = [_line(part, models) for part in parts]
        chart = charts.stacked_chart(lines, Line("their sum", points), models, frame)
        told = "Positive parts are stacked above zero and negative ones below. They add up to the diamond in each seed."
        yield together(figure(chart, f"{listing(line.name for line in lines)} and their sum."), caption(told))
