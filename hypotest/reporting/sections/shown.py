"""The terms that a plan shows without judging them: a figure where they have an axis, and a table."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from hypotest.analysis.results import SeriesResult
from hypotest.plan.catalog import Catalog
from hypotest.plan.numbers import as_number
from hypotest.reporting.blocks import Block, caption, faint, figure, heading, table, together
from hypotest.reporting.context import Context
from hypotest.reporting.figures import charts
from hypotest.reporting.figures.charts import Frame, Line, Point
from hypotest.reporting.figures.forest import Scale
from hypotest.reporting.figures.heads import Tile, head_in, head_map
from hypotest.reporting.grouping import chunks, grouped
from hypotest.reporting.notes import boxes
from hypotest.reporting.numbers import with_interval
from hypotest.reporting.sections.across_models import (
    as_models,
    epoch_figures,
    matrix_figures,
    model_figures,
    scatter_figures,
)
from hypotest.reporting.sections.shares import shares
from hypotest.reporting.sections.shown_terms import Term, terms_of
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import Inline, code, counted, listing, plain
from hypotest.trials.manifest import Manifest

MOST_ROWS = 12
"""A family with more members than this is only drawn. Its numbers are in verdict.json."""
MOST_COLUMNS = 4


def show_section(context: Context) -> Iterator[Block]:
    shows = context.verdicts.show
    if shows:
        yield heading("Shown, not judged")
    for name in shows:
        yield heading(name, 2)
        yield from _entry(name, context)
    results = [result for show in shows.values() for result in show]
    told = (
        ["Marks are means over the seeds. In the tables, dots are seeds."] if any(r.seeds[1:] for r in results) else []
    )
    if any(result.ci_examples for result in results):
        others = any(result.ci and not result.ci_examples for result in results)
        told.append(
            "The 95% intervals of single networks and of heads take in the choice of examples"
            + ("; the others are over the seeds alone." if others else ".")
        )
    elif told:
        told = [
            "Marks are means over the seeds, with 95% intervals over the seeds alone. In the tables, dots are seeds."
        ]
    if told:
        yield caption(" ".join(told))


def _entry(name: str, context: Context) -> Iterator[Block]:
    show, planned = context.verdicts.show[name], context.design.shows[name]
    terms = list(terms_of(show, planned, context.design))
    measured = [term for term in terms if all(result.mean is not None for result in term.results)]
    drawn = [term for term in measured if term.layer_sweeps or term.is_numeric]
    singles = [term for term in measured if term.results[0].member is None]
    yield from (block for term in drawn for block in _head_map(term, context.design.plan.analysis))
    yield from _layer_figures([term for term in drawn if term.layer_sweeps], singles)
    yield from _curves([term for term in drawn if term.is_numeric], singles, context.design.catalog)
    yield from _class_figures(terms, context.measurements.manifest)
    yield from _reliability_diagrams(terms)
    yield from _drift_figures(terms)
    yield from epoch_figures(measured, context.design.plan)
    if (kind := context.design.plan.show[name].figure) not in (None, "stacked"):
        measured = list(map(as_models, measured))
    if kind == "scatter":
        yield from scatter_figures(measured, context.design.plan)
    elif kind == "matrix":
        yield from matrix_figures(measured)
    elif kind:
        yield from model_figures(measured, stacked=kind == "stacked")
    listed = [term for term in terms if len(term.results) <= MOST_ROWS or term not in drawn]
    yield from _tables(listed)
    yield from shares(name, context)
    warnings = [result.problem for result in show if result.problem and result.mean is not None]
    warnings += [text for result in show for text in result.warnings]
    yield from boxes(dict.fromkeys(warnings, ""))


def _line(term: Term, xs: Iterable[float]) -> Line:
    return Line(term.name, [Point(x, r.mean or 0.0, r.interval) for x, r in zip(xs, term.results, strict=True)])


def _frame(terms: Sequence[Term], singles: Sequence[Term] = ()) -> Frame:
    """The entry's single terms, such as a baseline, are drawn across the families of their model."""
    measures = listing(dict.fromkeys(term.measure for term in terms), 3)
    kinds = {(term.scale, term.results[0].model) for term in terms}
    return Frame(
        measures if terms[0].is_level else f"difference in {measures}",
        terms[0].span if len({term.span for term in terms}) == 1 else None,
        [(term.name, term.results[0].mean or 0.0) for term in singles if (term.scale, term.results[0].model) in kinds],
    )


def _head_map(term: Term, analysis: Analysis) -> Iterator[Block]:
    heads = (head_in(label) for label in term.labels if any(sweep.axis == "head" for sweep in term.layer_sweeps))
    tiles = {head: Tile(r.mean or 0.0, bool(r.decided)) for head, r in zip(heads, term.results, strict=False) if head}
    if len(tiles) < len(term.results):
        return
    told = "To have the heads that matter marked, show a difference, such as intact - each."
    if is_difference := term.results[0].decided is not None:
        told = (
            f"Framed: the {sum(tile.is_decided for tile in tiles.values()):,} of {counted(len(tiles), 'head')} whose "
            f"difference from zero meets the plan’s rule at α = {plain(analysis.alpha)}, with Holm’s correction over "
            "this map. They were not predicted, so they are findings to test, and no verdicts."
        )
    chart = head_map(tiles, _frame([term]).measure, around_zero=is_difference)
    yield together(figure(chart, f"{term.name} for each layer and head."), caption(code(term.name), ". ", told))


def _layer_figures(terms: Sequence[Term], singles: Sequence[Term]) -> Iterator[Block]:
    def alone(term: Term) -> bool:
        return all(sweep.apart for sweep in term.layer_sweeps)

    for group in grouped(terms, lambda term: (term.labels, term.scale, alone(term)), charts.MOST_LINES):
        layers, axis = group[0].labels, group[0].layer_sweeps[0].axis
        lines = [_line(term, range(len(layers))) for term in group]
        sweeps = dict.fromkeys(sweep for term in group for sweep in term.layer_sweeps)
        told: list[Inline] = [["Under ", code(sweep.name), f", {sweep.caption}. "] for sweep in sweeps]
        chart = charts.layer_chart(lines, layers, _frame(group, singles), axis, bars=alone(group[0]))
        yield together(figure(chart, f"{listing(t.name for t in group)} at each {axis}."), caption(told))


def _curves(terms: Sequence[Term], singles: Sequence[Term], catalog: Catalog) -> Iterator[Block]:
    for group in grouped(terms, lambda term: (term.labels, term.scale, term.swept), charts.MOST_LINES):
        lines = [_line(term, [float(as_number(label)) for label in term.labels]) for term in group]
        across = listing(group[0].swept, 3)
        chart = charts.curve_chart(lines, catalog.axis_label(across), _frame(group, singles))
        yield figure(chart, f"{listing(term.name for term in group)} over {across}.")


def _singles(terms: Sequence[Term]) -> Iterator[tuple[str, Term, SeriesResult]]:
    """Each series with a name of its own."""
    for term in terms:
        for result in term.results:
            yield term.name.removesuffix(result.term) + result.label, term, result


def _class_figures(terms: Sequence[Term], manifest: Manifest) -> Iterator[Block]:
    def axes(single: tuple[str, Term, SeriesResult]) -> Hashable:
        return single[1].scale, single[2].model, tuple(c.label for c in single[2].classes)

    for group in grouped((single for single in _singles(terms) if single[2].classes), axes, charts.MOST_LINES):
        lines = [Line(name, [Point(x, c.mean, c.ci) for x, c in enumerate(r.classes)]) for name, _, r in group]
        first = group[0][2]
        names = manifest.models[first.model].names if first.model in manifest.models else ()
        classes = [f"{c.label} {names[c.label]}" if names else str(c.label) for c in first.classes]
        chart = charts.class_chart(lines, classes, _frame([term for _, term, _ in group]))
        yield figure(chart, f"{listing(line.name for line in lines)} for each class.")


def _drift_figures(terms: Sequence[Term]) -> Iterator[Block]:
    drifts = [(name, result.layers) for name, _, result in _singles(terms) if result.layers]
    for group in grouped(drifts, lambda drift: tuple(layer.name for layer in drift[1]), charts.MOST_LINES):
        lines = [Line(name, [Point(x, own.mean, own.ci) for x, own in enumerate(layers)]) for name, layers in group]
        frame = Frame("drift, in standard deviations", (0, math.inf))
        chart = charts.layer_chart(lines, [layer.name for layer in group[0][1]], frame, "norm layer", bars=False)
        yield figure(chart, f"The drift of {listing(line.name for line in lines)} at each norm layer.")


def _reliability_diagrams(terms: Sequence[Term]) -> Iterator[Block]:
    panels = [(f"{name}: ECE {plain(r.mean or 0.0, 2)}", r.bins) for name, _, r in _singles(terms) if r.bins]
    for row in chunks(panels, charts.PANELS):
        yield figure(charts.reliability_chart(row), f"Reliability diagrams of {listing(name for name, _ in row)}.")
    if panels:
        yield caption(
            "Dots are the accuracy in each bin of confidence, over all seeds; a calibrated network lies on the dashed "
            "line. Bars are each bin’s share of the examples."
        )


def _tables(terms: Sequence[Term]) -> Iterator[Block]:
    """A table for each measure; or a grid, where there are many values of several models."""
    measures = dict.fromkeys(term.measure for term in terms)
    values = [
        replace(result, label=f"{term.measure}: {result.label}")
        if len(measures) > 1 and "(" not in result.label
        else result
        for term in terms
        for result in term.results
    ]
    is_grid = len(values) > MOST_ROWS and len({result.model for result in values}) > 1
    if is_grid and len({(result.model, result.label) for result in values}) == len(values):
        yield from _grids(values, "" if len(measures) > 1 else next(iter(measures)))
        return
    for group in grouped(terms, lambda term: (term.measure, term.scale)):
        yield _table([result for term in group for result in term.results], group[0].measure)


def _grids(group: Sequence[SeriesResult], measure: str) -> Iterator[Block]:
    """Many models' values, without a strip for each. The terms are the columns, unless the models are fewer."""
    models, labels = (
        list(dict.fromkeys(names)) for names in zip(*((s.model or "", s.label) for s in group), strict=True)
    )
    values = {
        pair: "not measured" if s.mean is None else with_interval(s.mean, s.interval)
        for s in group
        for pair in [(s.model or "", s.label) if len(labels) <= len(models) else (s.label, s.model or "")]
    }
    rows, across = (models, labels) if len(labels) <= len(models) else (labels, models)
    counts = listing(dict.fromkeys(len(s.seeds) for s in group))
    corner = f"{measure or 'Value'}: mean [95% CI], n = {counts}" if any(s.interval for s in group) else measure
    for some in chunks(across, math.ceil(len(across) / math.ceil(len(across) / MOST_COLUMNS))):
        body: list[list[Inline]] = [[code(row), *(values.get((row, own), "") for own in some)] for row in rows]
        yield table([(corner, 1.3), *((code(column), 1) for column in some)], body) | {"tight": True}


def _table(group: Sequence[SeriesResult], measure: str) -> Block:
    scale = Scale(value for series in group for value in (*series.values, *(series.interval or ())))
    several = len({series.model for series in group}) > 1
    rows: list[list[Inline]] = []
    for series in group:
        label = code(f"{series.model}: {series.label}" if several else series.label)
        if series.mean is None:
            rows.append([label, faint(str(series.problem)), "not measured", ""])
        else:
            strip = scale.strip(series.mean, series.interval, series.values)
            rows.append([label, strip, with_interval(series.mean, series.interval), str(len(series.seeds))])
    return table(
        [
            ("Term", 32),
            (measure, 36),
            ("Mean [95% CI]" if any(s.interval for s in group) else "Value", 25),
            ("Seeds", 7),
        ],
        [*rows, ["", scale.axis(), "", ""]],
    )
