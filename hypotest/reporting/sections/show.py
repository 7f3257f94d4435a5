"""The report's section on `show` entries, which are descriptive results that decide no verdict.

Each entry gets a figure for every axis that its terms can be plotted along (such as layers, a numeric sweep, classes or
models), and a table of values. A term has one result, or one for each member of its sweep. Such a result is called
a series, because it holds a value for each seed. Terms with the same `scale_key` can share an axis.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hypotest.analysis.interpretation import depends_on_failed_control
from hypotest.analysis.results import SeriesResult
from hypotest.plan.catalog import LayerSweep
from hypotest.plan.numbers import parse_number_or_keep_text
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    faint,
    figure,
    heading,
    keep_together,
    multiline,
    paragraph,
    strong,
    table,
)
from hypotest.reporting.context import ReportContext, SourceWording
from hypotest.reporting.figures import charts
from hypotest.reporting.figures.charts import ChartLine, ChartPoint, YAxisSettings
from hypotest.reporting.figures.forest import AxisScale
from hypotest.reporting.figures.heatmaps import Tile
from hypotest.reporting.grouping import group_by, split_into_chunks
from hypotest.reporting.notes import build_note_boxes
from hypotest.reporting.numbers import format_fixed, format_with_interval
from hypotest.reporting.sections.across_models import (
    build_epoch_figures,
    build_matrix_figures,
    build_model_figures,
    build_scatter_figures,
    relabel_terms_as_models,
)
from hypotest.reporting.sections.show_terms import TermDisplay, group_into_terms
from hypotest.reporting.sections.sweep_maps import draw_sweep_map
from hypotest.reporting.sentences import describe_scored_examples
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number
from hypotest.spec.notes import Note
from hypotest.trials.manifest import Manifest

MAX_TABLE_ROWS = 12
"""A plotted sweep with more members than this gets no table. Its numbers are still in `verdict.json`."""
MAX_GRID_COLUMNS = 4


class _NamedSeries(NamedTuple):
    """One result of a term, with a name that distinguishes it from the entry's other results."""

    name: str
    term: TermDisplay
    result: SeriesResult


def build_show_section(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield a subsection for each `show` entry, and a closing caption that explains the marks and intervals."""
    shows = context.verdicts.show
    if shows:
        yield heading("Descriptive results, not tested")
        comparisons = (comparison for hypothesis in context.verdicts for comparison in hypothesis.comparisons)
        if any(comparison.subject and comparison.subject.is_proportion for comparison in comparisons):
            # The sections on the hypotheses print accuracies in percent, whereas this section prints fractions.
            note = caption("Unlike in the claims, accuracies are fractions here: 0.05 is 5%, or 5 points.")
            yield keep_together(note) | {"sticky": True}  # No page break before the first entry.
    for name in shows:
        yield heading(name, 2)
        yield from build_show_entry(name, context)
    results = [result for show in shows.values() for result in show]
    has_several_seeds = any(len(result.seeds) > 1 for result in results)
    includes_example_uncertainty = any(result.ci_examples for result in results)
    if includes_example_uncertainty:
        caption_text = ["Marks are means over the seeds. In the tables, dots are seeds."] if has_several_seeds else []
        has_seed_intervals = any(result.ci and not result.ci_examples for result in results)
        sweeps = filter(None, map(context.design.catalog.layer_sweep, context.design.cells))
        # The caption says "maps" for the heatmaps of sweeps over token positions.
        swept_parts = "maps" if any(sweep.axis == "position" for sweep in sweeps) else "attention heads"
        caption_text.append(
            f"The 95% intervals of single networks and of {swept_parts} include the choice of examples"
            + ("; the others reflect only the seeds." if has_seed_intervals else ".")
        )
        yield caption(" ".join(caption_text))
    elif has_several_seeds:
        yield caption(
            "Marks are means over the seeds, with 95% intervals over the seeds alone. In the tables, dots are seeds."
        )


def build_show_entry(name: str, context: ReportContext) -> Iterator[ReportBlock]:
    """Yield the figures, tables and warnings of one `show` entry."""
    show = context.verdicts.show[name]
    planned = context.design.shows[name]
    terms = list(group_into_terms(show, planned, context.design))
    measured = [term for term in terms if all(result.mean is not None for result in term.results)]
    # A sweep can be drawn as a curve if it has at least three members, and their labels are all numbers.
    plotted_sweeps = [term for term in measured if term.layer_sweeps or term.is_drawable_as_curve]
    unswept_terms = [term for term in measured if term.results[0].member is None]
    for term in plotted_sweeps:
        yield from _build_heatmap(term, context)
    # Sweeps over layers or heads also get a chart with intervals. A sweep over token positions gets only its heatmap.
    charted_sweeps = [
        term
        for term in plotted_sweeps
        if term.layer_sweeps and not (term.heatmap_cells and term.layer_sweeps[0].axis == "position")
    ]
    yield from _build_layer_figures(charted_sweeps, unswept_terms)
    yield from _build_curve_figures(
        [term for term in plotted_sweeps if term.is_drawable_as_curve], unswept_terms, context.wording
    )
    yield from _build_class_figures(terms, context.measurements.manifest)
    yield from _build_reliability_diagrams(terms)
    yield from _build_drift_figures(terms)
    yield from build_epoch_figures(measured, context.design.plan)
    figure_type = context.design.plan.show[name].figure
    if figure_type not in (None, "stacked"):
        # These figures plot by model, and in a table without conditions the terms themselves name the models.
        measured = list(map(relabel_terms_as_models, measured))
    if figure_type == "scatter":
        yield from build_scatter_figures(measured, context.design.plan)
    elif figure_type == "matrix":
        yield from build_matrix_figures(measured)
    elif figure_type:
        yield from build_model_figures(measured, stacked=figure_type == "stacked")
    tabulated = [term for term in terms if len(term.results) <= MAX_TABLE_ROWS or term not in plotted_sweeps]
    yield from _build_tables(tabulated)
    if scored_examples := describe_scored_examples(show):
        yield caption(scored_examples)
    yield from describe_shares(name, context)
    warnings = [
        Note("series_not_drawn", result.problem) for result in show if result.problem and result.mean is not None
    ]
    warnings += [note for result in show for note in result.warnings]
    yield from build_note_boxes(dict.fromkeys(warnings, ""))  # Each warning has an empty label.


def _build_line(term: TermDisplay, xs: Iterable[float]) -> ChartLine:
    return ChartLine(
        term.name,
        [ChartPoint(x, result.mean or 0.0, result.interval) for x, result in zip(xs, term.results, strict=True)],
    )


def _build_y_axis(
    terms: Sequence[TermDisplay], unswept_terms: Sequence[TermDisplay] = (), *, all_terms: Sequence[TermDisplay] = ()
) -> YAxisSettings:
    """Return the y axis for `terms`.

    Each of `unswept_terms`, such as a baseline, becomes a reference line if it has the same model and scale as one of
    `terms`. The axis also covers those of `all_terms` that have the same scale, so that their charts can be compared.
    """
    measures = format_list(dict.fromkeys(term.measure for term in terms), 3)
    scales_and_models = {(term.scale_key, term.results[0].model) for term in terms}
    is_difference = not terms[0].is_value_of_measure
    label = f"difference in {measures}" if is_difference else measures
    possible_range = terms[0].value_range if len({term.value_range for term in terms}) == 1 else None
    references = [
        (term.name, term.results[0].mean or 0.0)
        for term in unswept_terms
        if (term.scale_key, term.results[0].model) in scales_and_models
    ]
    comparable = [result for term in all_terms if term.scale_key == terms[0].scale_key for result in term.results]
    shared_values = [end for result in comparable for end in result.interval or (result.mean or 0.0,)]
    return YAxisSettings(label, possible_range, references, shared_values)


def _build_heatmap(term: TermDisplay, context: ReportContext) -> Iterator[ReportBlock]:
    """Yield a heatmap of the term if its members are attention heads or token positions."""
    if not term.heatmap_cells:
        return
    # `decided` is the sign of a significant difference, 0 for any other difference, and None for a plain value.
    tiles = {
        cell: Tile(result.mean or 0.0, bool(result.decided))
        for cell, result in zip(term.heatmap_cells, term.results, strict=True)
    }
    is_difference = term.results[0].decided is not None
    value_label = _build_y_axis([term]).label
    svg, tile_noun, explanation = draw_sweep_map(tiles, value_label, context, around_zero=is_difference)
    caption_text = f"These are values, not differences, so no {tile_noun} is marked as significant."
    if is_difference:
        caption_text = (
            f"A frame marks the {sum(tile.is_significant for tile in tiles.values()):,} of "
            f"{format_count(len(tiles), tile_noun)} whose difference is significant "
            f"at α = {format_number(context.design.plan.analysis.alpha)}, "
            f"with Holm’s correction over all {tile_noun}s. "
            "They were not predicted, so they still need a test of their own."
        )
    yield keep_together(
        figure(svg, f"{term.name} for each {tile_noun}."),
        caption(code_span(term.name), ".", explanation, " ", caption_text),
    )


def _build_layer_figures(terms: Sequence[TermDisplay], unswept_terms: Sequence[TermDisplay]) -> Iterator[ReportBlock]:
    """Yield charts of the terms that sweep over layers, heads or channels."""

    def uses_bars(term: TermDisplay) -> bool:
        # Bars suit a sweep whose members each act on a single layer. A cumulative sweep is drawn as a line.
        return all(sweep.is_one_at_a_time for sweep in term.layer_sweeps)

    explained_sweeps: set[LayerSweep] = set()
    for group in group_by(terms, lambda term: (term.labels, term.scale_key, uses_bars(term)), charts.MAX_LINES):
        layers = group[0].labels  # The sweep's members are labelled with the names of the layers, heads or channels.
        axis = group[0].layer_sweeps[0].axis
        lines = [_build_line(term, range(len(layers))) for term in group]
        sweeps = dict.fromkeys(sweep for term in group for sweep in term.layer_sweeps if sweep not in explained_sweeps)
        explained_sweeps.update(sweeps)
        caption_text: list[InlineText] = [["Under ", code_span(sweep.name), f", {sweep.caption}. "] for sweep in sweeps]
        chart = charts.draw_layer_chart(
            lines, layers, _build_y_axis(group, unswept_terms, all_terms=terms), axis, bars=uses_bars(group[0])
        )
        yield keep_together(
            figure(chart, f"{format_list(term.name for term in group)} at each {axis}."), caption(caption_text)
        )


def _build_curve_figures(
    terms: Sequence[TermDisplay], unswept_terms: Sequence[TermDisplay], wording: SourceWording
) -> Iterator[ReportBlock]:
    """Yield charts of the terms that sweep over a numeric option."""
    for group in group_by(terms, lambda term: (term.labels, term.scale_key, term.swept_options), charts.MAX_LINES):
        lines = [
            _build_line(term, [float(parse_number_or_keep_text(label)) for label in term.labels]) for term in group
        ]
        swept_options = format_list(group[0].swept_options, 3)
        y_axis = _build_y_axis(group, unswept_terms, all_terms=terms)
        x_label = wording.axis_label(swept_options)  # The option's name, to which the source may add an explanation.
        chart = charts.draw_curve_chart(lines, x_label, y_axis)
        yield figure(chart, f"{format_list(term.name for term in group)} over {swept_options}.")


def _iter_named_series(terms: Sequence[TermDisplay]) -> Iterator[_NamedSeries]:
    """Yield every result of every term, with a name for a chart's legend."""
    for term in terms:
        for result in term.results:
            # The term's name ends with its expression, such as `blend`. Replace that by the result's own label, such as
            # `blend[0.5]`.
            yield _NamedSeries(term.name.removesuffix(result.term) + result.label, term, result)


def _build_class_figures(terms: Sequence[TermDisplay], manifest: Manifest) -> Iterator[ReportBlock]:
    """Yield charts of the results that are broken down by class."""

    def axes_key(series: _NamedSeries) -> Hashable:
        return series.term.scale_key, series.result.model, tuple(item.label for item in series.result.classes)

    by_class = [series for series in _iter_named_series(terms) if series.result.classes]
    for group in group_by(by_class, axes_key, charts.MAX_LINES):
        lines = []
        for series in group:
            points = [ChartPoint(x, item.mean, item.ci) for x, item in enumerate(series.result.classes)]
            lines.append(ChartLine(series.name, points))
        first = group[0].result
        class_names = manifest.models[first.model].class_names if first.model in manifest.models else ()
        classes = [
            f"{item.label} {class_names[item.label]}" if class_names else str(item.label) for item in first.classes
        ]
        comparable = [series.result for series in by_class if series.term.scale_key == group[0].term.scale_key]
        shared_values = [end for result in comparable for item in result.classes for end in item.ci or (item.mean,)]
        y_axis = _build_y_axis([series.term for series in group])._replace(values_to_cover=shared_values)
        chart = charts.draw_class_chart(lines, classes, y_axis)
        yield figure(chart, f"{format_list(line.name for line in lines)} for each class.")


def _build_drift_figures(terms: Sequence[TermDisplay]) -> Iterator[ReportBlock]:
    """Yield charts of the measure `drift` at each norm layer.

    The drift is the distance between a network's own running statistics and those that a condition puts in their place.
    """

    def layer_names(series: _NamedSeries) -> tuple[str, ...]:
        return tuple(layer.name for layer in series.result.layers)

    drifts = [series for series in _iter_named_series(terms) if series.result.layers]
    shared_values = [end for series in drifts for layer in series.result.layers for end in layer.ci or (layer.mean,)]
    for group in group_by(drifts, layer_names, charts.MAX_LINES):
        lines = [
            ChartLine(name, [ChartPoint(x, layer.mean, layer.ci) for x, layer in enumerate(result.layers)])
            for name, _, result in group
        ]
        y_axis = YAxisSettings("drift, in standard deviations", (0, math.inf), values_to_cover=shared_values)
        chart = charts.draw_layer_chart(lines, layer_names(group[0]), y_axis, "norm layer", bars=False)
        yield figure(chart, f"The drift of {format_list(line.name for line in lines)} at each norm layer.")


def _build_reliability_diagrams(terms: Sequence[TermDisplay]) -> Iterator[ReportBlock]:
    """Yield a reliability diagram for each result that is an expected calibration error (ECE)."""
    panels = [
        (f"{name}: ECE {format_number(result.mean or 0.0, 2)}", result.bins)
        for name, _, result in _iter_named_series(terms)
        if result.bins
    ]
    for row in split_into_chunks(panels, charts.PANELS_PER_ROW):
        yield figure(
            charts.draw_reliability_chart(row), f"Reliability diagrams of {format_list(name for name, _ in row)}."
        )
    if panels:
        yield caption(
            "Dots are the accuracy in each bin of confidence, over all seeds; a calibrated network lies on the dashed "
            "line. Bars are each bin’s share of the examples."
        )


def _build_tables(terms: Sequence[TermDisplay]) -> Iterator[ReportBlock]:
    """Yield a table for each measure, or compact grids if there are many values from several models."""
    measures = dict.fromkeys(term.measure for term in terms)
    # A label such as `ece(intact)` already names its measure.
    results = [
        replace(result, label=f"{term.measure}: {result.label}")
        if len(measures) > 1 and "(" not in result.label
        else result
        for term in terms
        for result in term.results
    ]
    is_grid = len(results) > MAX_TABLE_ROWS and len({result.model for result in results}) > 1
    if is_grid and len({(result.model, result.label) for result in results}) == len(results):
        yield from _build_grids(results, "" if len(measures) > 1 else next(iter(measures)))
        return
    for group in group_by(terms, lambda term: (term.measure, term.scale_key)):
        yield _build_table([result for term in group for result in term.results], group[0].measure)


def _build_grids(results: Sequence[SeriesResult], measure: str) -> Iterator[ReportBlock]:
    """Yield tables of models by terms, without interval plots. Whichever are more numerous become the rows."""
    models = list(dict.fromkeys(result.model or "" for result in results))
    labels = list(dict.fromkeys(result.label for result in results))
    models_are_rows = len(labels) <= len(models)
    rows, columns = (models, labels) if models_are_rows else (labels, models)
    values = {}
    for result in results:
        model = result.model or ""
        position = (model, result.label) if models_are_rows else (result.label, model)
        values[position] = "not measured" if result.mean is None else format_with_interval(result.mean, result.interval)
    counts = format_list(dict.fromkeys(len(result.seeds) for result in results))
    has_intervals = any(result.interval for result in results)
    corner_heading = f"{measure or 'Value'}: mean [95% CI]; seeds: {counts}" if has_intervals else measure
    table_count = math.ceil(len(columns) / MAX_GRID_COLUMNS)
    for chunk in split_into_chunks(columns, math.ceil(len(columns) / table_count)):
        body: list[list[InlineText]] = [
            [code_span(row), *(values.get((row, column), "") for column in chunk)] for row in rows
        ]
        # The numbers are relative column widths. A "tight" table has smaller type and spacing.
        yield table([(corner_heading, 1.3), *((code_span(column), 1) for column in chunk)], body) | {"tight": True}


def _build_table(group: Sequence[SeriesResult], measure: str) -> ReportBlock:
    """Return a table with an interval plot, the mean and the number of seeds for each series."""
    scale = AxisScale(value for series in group for value in (*series.values, *(series.interval or ())))
    has_several_models = len({series.model for series in group}) > 1
    rows: list[list[InlineText]] = []
    for series in group:
        label = code_span(f"{series.model}: {series.label}" if has_several_models else series.label)
        if series.mean is None:
            rows.append([label, faint(str(series.problem)), "not measured", ""])
        else:
            interval_plot = scale.build_interval_strip(series.mean, series.interval, series.values)
            rows.append(
                [label, interval_plot, format_with_interval(series.mean, series.interval), str(len(series.seeds))]
            )
    return table(
        [
            ("Term", 32),
            (measure, 36),
            ("Mean [95% CI]" if any(series.interval for series in group) else "Value", 25),
            ("Seeds", 7),
        ],
        [*rows, ["", scale.build_axis(), "", ""]],
    )


def describe_shares(name: str, context: ReportContext, max_shares: int | None = None) -> Iterator[ReportBlock]:
    """Yield a paragraph with the shares of the `show` entry `name`, unless it has none or more than `max_shares`.

    A share is a term as a percentage of the term that `share_of` names. It is withheld if a control failed for one of
    its models.
    """
    design = context.design
    results = context.verdicts.show[name]
    has_several_models = len({result.model for result in results}) > 1
    rows: list[InlineText] = []
    for result, planned_series in zip(results, design.shows[name], strict=True):
        if result.share:
            is_withheld = depends_on_failed_control(planned_series, context.verdicts, design)
            prefix = f"{result.model}: " if has_several_models else ""
            text = "not given, as a control failed." if is_withheld else _describe_share(result)
            rows.append([prefix, text, f" {describe_scored_examples([result])}" if result.n_examples else ""])
    if not rows or (max_shares and len(rows) > max_shares):
        return
    body = rows[0] if len(rows) == 1 else multiline("", *rows)
    yield paragraph(strong(name), " ", faint("(descriptive, not tested)"), ": ", body)


def _describe_share(result: SeriesResult) -> InlineText:
    """Return a sentence such as "`a` is 40% (95% CI 31% to 49%) of `b` (0.25)"."""
    share = result.share
    assert share
    ratio, denominator_label, denominator_mean = share.share, share.of, share.whole
    part: InlineText = code_span(result.label)
    whole: InlineText = [code_span(denominator_label), f" ({format_number(denominator_mean, 3)})"]
    if ratio is None:
        return [part, " has no meaningful share of ", whole, ", which cannot be told from zero."]
    is_precise = share.ci is not None and share.ci[1] - share.ci[0] < 0.04
    decimals = 1 if is_precise else 0
    low, high = (format_fixed(100 * end, decimals) for end in share.ci or (0, 0))
    interval = f" (95% CI {low}% to {high}%)" if low != high else ""
    return [part, " is ", strong(f"{format_fixed(100 * ratio, decimals)}%"), interval, " of ", whole, "."]
