"""The figures that set a `show` entry's models side by side."""

from collections.abc import Iterator, Sequence

import numpy as np

from hypotest.analysis.results import SeriesResult
from hypotest.analysis.shown import mean_and_interval
from hypotest.reporting import charts
from hypotest.reporting.blocks import Block, caption, figure, together
from hypotest.reporting.charts import Frame, Line, Point
from hypotest.reporting.shown_terms import Term, grouped
from hypotest.spec.errors import listing


def model_figures(terms: Sequence[Term], *, stacked: bool) -> Iterator[Block]:
    """One figure for each measure."""
    for group in grouped(terms, lambda term: (term.measure, term.is_level)):
        results = [result for term in group for result in term.results]
        parts = list(grouped(results, lambda result: (result.term, result.member)))
        models = list(dict.fromkeys(str(result.model) for result in results))
        first = group[0]
        frame = Frame(first.measure if first.is_level else f"difference in {first.measure}", first.span)
        if stacked and len(parts) <= charts.MOST_LINES:
            yield from _stacked(parts, frame._replace(span=None))
            continue
        for some in grouped(parts, lambda _: None, charts.MOST_LINES):
            shown = [model for model in models if any(str(r.model) == model for part in some for r in part)]
            lines = [_line(part, shown) for part in some]
            yield figure(charts.model_chart(lines, shown, frame), f"{listing(line.name for line in lines)} by model.")


def _line(part: Sequence[SeriesResult], models: list[str]) -> Line:
    points = [Point(models.index(str(r.model)), r.mean or 0.0, r.ci) for r in part if str(r.model) in models]
    return Line(part[0].label, points)


def _stacked(parts: Sequence[Sequence[SeriesResult]], frame: Frame) -> Iterator[Block]:
    """A model that lacks a part is left out, since the rest would pass for its sum."""
    by_model = grouped((result for part in parts for result in part), lambda result: result.model)
    whole = [own for own in by_model if len(own) == len(parts) and len({result.seeds for result in own}) == 1]
    models, points = [str(own[0].model) for own in whole], []
    for x, own in enumerate(whole):
        points.append(Point(x, *mean_and_interval(np.sum([result.values for result in own], axis=0))))
    if whole:
        lines = [_line(part, models) for part in parts]
        chart = charts.stacked_chart(lines, Line("their sum", points), models, frame)
        told = "Positive parts are stacked above zero and negative ones below. They add up to the diamond in each seed."
        yield together(figure(chart, f"{listing(line.name for line in lines)} and their sum."), caption(told))
