"""The report's section on each hypothesis: its statement, verdict and evidence.

A sweep is a hypothesis that the plan repeats over several values, as in `name[value]`. Its members share one
subsection, in which one table replaces their separate figures.

An `Effect` is the result of a comparison in the form in which the report states it: an estimate with its bounds.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.effects import Effect
from hypotest.analysis.interpretation import get_deciding_posterior, holds_by_bounds
from hypotest.analysis.plot_data import ExampleDifferenceLookup, compute_paired_effects, is_tested_over_examples
from hypotest.analysis.results import ComparisonResult, HypothesisResult
from hypotest.plan.catalog import Cell
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.plan.names import get_member_label
from hypotest.reporting import claims, notes, sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    bullets,
    caption,
    caveat,
    definition_list,
    faint,
    figure,
    heading,
    keep_together,
    multiline,
    paragraph,
    strong,
    table,
    text_beside_figure,
    verdict_badge,
)
from hypotest.reporting.context import ReportContext
from hypotest.reporting.figures.comparison import build_comparison_figure
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values, get_shared_axis_key
from hypotest.reporting.figures.heatmaps import Tile
from hypotest.reporting.grouping import group_by
from hypotest.reporting.notes import HypothesisNote
from hypotest.reporting.numbers import format_effect, format_probability
from hypotest.reporting.sections.sweep_maps import draw_sweep_map, find_cell_for_heatmap
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number, strip_sweep_label

MAX_REASONS_BESIDE_FIGURE = 4
"""If a verdict has more reasons than this, its text takes the full width and the figure is left out."""
MAX_HYPOTHESES_WITH_FIGURES = 100
"""If more hypotheses than this have subsections of their own, none gets a figure, which would take most of the time."""
MAX_PREDICTIONS_IN_WORDS = 4
"""With more comparisons than this, only their formulas are listed."""


class JudgedHypothesis(NamedTuple):
    """A hypothesis's result, paired with its definition in the design."""

    result: HypothesisResult
    claim: ResolvedHypothesis


def build_hypotheses_section(
    context: ReportContext, note_groups: Sequence[Sequence[HypothesisNote]]
) -> Iterator[ReportBlock]:
    """Yield a subsection for each hypothesis or sweep. `note_groups` are the numbered notes that they refer to."""
    analysis = context.verdicts.analysis
    example_differences = ExampleDifferenceLookup(context.design, context.measurements)
    all_hypotheses = [
        JudgedHypothesis(result, claim)
        for result, claim in zip(context.verdicts, context.design.hypotheses, strict=True)
    ]
    groups = itertools.groupby(all_hypotheses, lambda member: strip_sweep_label(member.result.name))
    subsections = [(name, list(group)) for name, group in groups]
    with_figures = sum(len(members) == 1 for _, members in subsections) <= MAX_HYPOTHESES_WITH_FIGURES
    yield heading("Hypotheses")
    if not with_figures:
        yield caption(
            f"A report of over {MAX_HYPOTHESES_WITH_FIGURES} hypotheses leaves out their figures. To draw them, run ",
            code_span("hypotest export"),
            " on this file.",
        )
    for name, members in subsections:
        statements = _build_statements(
            members, analysis, notes.refer_to_notes({result.name for result, _ in members}, note_groups)
        )
        if len(members) > 1:
            yield from _build_sweep_section(name, members, statements, context)
        else:
            yield from _build_single_section(
                members[0], statements, context, example_differences, with_figure=with_figures
            )


def _build_statements(
    members: Sequence[JudgedHypothesis], analysis: AnalysisOptions, note_reference: str
) -> ReportBlock:
    """List the null hypothesis, alternative and prediction. Text that several members share appears once."""

    def list_distinct_texts(texts: Iterable[str], style: Callable[[str], InlineText] = str) -> InlineText:
        """Return each distinct text, labelled with the names of its members unless all members share it."""
        names_by_text: dict[str, list[str]] = defaultdict(list)
        for member, text in zip(members, texts, strict=True):
            names_by_text[text].append(member.result.name)
        merged_rows: list[InlineText] = []
        for text, names in names_by_text.items():
            label = faint(f"{format_list(names, 6)}: ") if len(names_by_text) > 1 else ""
            merged_rows.append([label, style(text)])
        return multiline(*merged_rows)

    results = [member.result for member in members]
    cells = [cell for member in members for cell in member.claim.cells]
    # On a benchmark, a model is called `name[task]` on each task. It is listed once, without the task.
    task_by_cell = {
        cell: task
        for member in members
        for comparison in member.claim.comparisons
        for cell, task in comparison.task_by_cell.items()
    }
    models = format_list(
        dict.fromkeys(
            cell.model.replace(f"[{task_by_cell[cell]}]", "") if cell in task_by_cell else cell.model for cell in cells
        )
    )
    measures = format_list(dict.fromkeys(cell.measure for cell in cells))
    margins = format_list(dict.fromkeys(format_number(result.margin) for result in results))
    all_margins_are_zero = margins == "0"
    margin_phrase = "" if all_margins_are_zero else f", with margin {margins}"
    prediction = list_distinct_texts(("; ".join(result.predict) for result in results), code_span)
    rows: list[tuple[InlineText, InlineText]] = [
        ("Null", list_distinct_texts(result.null for result in results)),
        ("Alternative", list_distinct_texts(result.alternative for result in results)),
        ("Prediction", [prediction, f"{margin_phrase}. Measure: {measures}. Model: {models}."]),
    ]
    predictions = [
        claims.describe_prediction(Effect(comparison), analysis)
        for result in results
        for comparison in result.comparisons
    ]
    distinct_predictions = [duplicates[0] for duplicates in group_by(predictions, repr)]
    if len(distinct_predictions) <= MAX_PREDICTIONS_IN_WORDS:
        rows.append(("In words", multiline(*([prediction, "."] for prediction in distinct_predictions))))
    # For a hypothesis about robustness, `clean` holds the models' accuracies without attack or corruption.
    clean_accuracies = tuple(dict.fromkeys(accuracy for result in results for accuracy in result.clean))
    if clean_accuracies:
        rows.append(("Clean accuracy", f"{sentences.format_clean_accuracy(clean_accuracies)}."))
    if note_reference:  # `caveat` sets its text in the colour of warnings.
        rows.append(("Caution", caveat(f"See {note_reference} under “Notes on the verdicts”.")))
    return definition_list(rows)


def _build_single_section(
    member: JudgedHypothesis,
    statements: ReportBlock,
    context: ReportContext,
    example_differences: ExampleDifferenceLookup,
    *,
    with_figure: bool,
) -> Iterator[ReportBlock]:
    """Yield the subsection of a hypothesis that is not part of a sweep."""
    analysis = context.verdicts.analysis
    result, claim = member
    deciding = result.deciding_comparison
    if result.verdict == "invalid":
        text = [paragraph(strong("Invalid. "), "The experiment does not allow a verdict, for or against.")]
        text.append(bullets(result.reasons))
        if with_figure and deciding.ci:  # There is a confidence interval, so the comparison was measured.
            text.append(caption("The figure shows what was measured, but is no evidence for any claim."))
    else:
        text = _describe_outcome(member, analysis)
    title = heading(result.name, 2, aside=[faint(f"{result.status}  "), verdict_badge(result.verdict)])
    if not with_figure or deciding.estimate is None or len(result.reasons) > MAX_REASONS_BESIDE_FIGURE:
        yield from (title, statements, *text)
    else:
        differences = example_differences.find(result, claim, result.deciding)
        picture = build_comparison_figure(deciding, analysis, differences)
        yield keep_together(title, statements, text_beside_figure(text, picture))
    if result.verdict != "invalid" and len(result.comparisons) > 1:
        yield from _build_heatmaps(result, claim, context)
        yield _build_comparisons_table(member, analysis)


def _describe_outcome(member: JudgedHypothesis, analysis: AnalysisOptions) -> list[ReportBlock]:
    """Return the paragraphs on a valid hypothesis: the main finding, the test, and any reasons for the verdict."""
    result, claim = member
    effect = claims.get_deciding_effect(result)
    which_comparison = claims.describe_why_deciding(result)  # Such as "the weakest of 4 comparisons".
    # If all paired differences are equal, a sign test decides the verdict. The caveat is then "about most seeds, not
    # their mean", and otherwise it is empty.
    majority_caveat = sentences.describe_majority_caveat(result)
    finding = paragraph(
        strong(result.verdict.capitalize() + (f", as a claim {majority_caveat}: " if majority_caveat else ": ")),
        f"in {which_comparison}, " if which_comparison else "",
        claims.describe_finding_with_sample(effect, analysis),
        ".",
    )
    details = [sentences.describe_test_results(result, analysis), sentences.describe_stopping(result, claim.max_seeds)]
    if not result.next_look:  # No further look is planned, so the verdict is final.
        details += result.reasons
    estimate = caption(
        "The median of " if effect.result.uses_sign_test else "",
        code_span(claims.name_effect(effect)),
        f" is {format_effect(effect)}. {sentences.describe_uncertainty(effect.result)}",
    )
    return [finding, paragraph(" ".join(filter(None, details))), estimate]


def _build_sweep_section(
    name: str, members: Sequence[JudgedHypothesis], statements: ReportBlock, context: ReportContext
) -> Iterator[ReportBlock]:
    """Yield the shared subsection of a sweep's members."""
    analysis = context.verdicts.analysis
    title = heading(name, 2, aside=faint(f"a sweep, with {format_count(len(members), 'verdict')}"))
    yield keep_together(title, statements) | {"sticky": True}  # No page break before the table.
    yield _build_sweep_table(members, analysis)

    remarks = dict.fromkeys(remark for member in members for remark in sentences.list_p_value_remarks(member.result))
    if remarks:
        yield caption(f"The p-values are {'; '.join(remarks)}.")

    reasons = {
        result.name: [*result.reasons, sentences.describe_stopping(result, claim.max_seeds)]
        for result, claim in members
    }
    for names, text in sentences.group_sentences(reasons):
        yield caption(strong(f"{format_list(names)}: "), text)

    for result, claim in members:
        if result.verdict != "invalid":
            yield from _build_heatmaps(result, claim, context)


def _build_sweep_table(members: Sequence[JudgedHypothesis], analysis: AnalysisOptions) -> ReportBlock:
    """Return a forest plot as a table, with a row for each comparison of each member."""
    plots, axis = _build_interval_plots(members, analysis)
    predictions = {member.result.predict for member in members}
    needs_labels = len(predictions) != 1 or any(len(member.result.comparisons) > 1 for member in members)
    rows: list[list[InlineText]] = []
    for result, _ in members:
        verdict: InlineText = multiline(faint(result.status), verdict_badge(result.verdict) | {"small": True})
        statistics: list[InlineText] = [
            [
                sentences.format_corrected_p(result, analysis),
                faint(" (negation)") if result.verdict == "refuted" else "",
            ],
            _format_posterior(get_deciding_posterior(result), analysis),
        ]
        for index, comparison in enumerate(result.comparisons):
            is_first = index == 0
            is_deciding = index == result.deciding and result.verdict != "invalid"
            label: list[InlineText] = [result.name] if is_first else []
            if needs_labels:
                label.append(code_span(comparison.label))
            effect = Effect(comparison)
            row: list[InlineText] = [
                multiline(*label),
                verdict if is_first else "",
                next(plots),
                multiline(claims.format_highlighted_effect(result, effect), faint(claims.format_means_or_wins(effect))),
                faint(sentences.describe_sample(comparison, analysis)),
            ]
            row += statistics if is_deciding else ["", ""]
            rows.append(row)
    if axis:
        rows.append(["", "", axis, "", "", "", ""])
    # Each column has a heading and a relative width.
    estimate_heading = f"Estimate [bounds], {claims.name_means_or_wins_column(analysis).lower()}"
    columns = [("Member", 18), ("Verdict", 13), ("", 17), (estimate_heading, 25), ("Sample", 13)]
    return table([*columns, ("p-value", 9), ("Posterior", 8)], rows) | {"tight": True}  # Smaller type and spacing.


def _format_posterior(posterior: float | None, analysis: AnalysisOptions) -> str:
    return "none" if posterior is None else format_probability(posterior, threshold=analysis.posterior)


def _build_interval_plots(
    members: Sequence[JudgedHypothesis], analysis: AnalysisOptions
) -> tuple[Iterator[InlineText], ReportBlock | None]:
    """Return an interval plot for each comparison, and their shared axis.

    If the comparisons use different measures, each plot has its measure's axis under it, and the shared axis is None.
    """

    def get_dots(effect: Effect) -> list[float]:
        """Return the effect in each seed or class, to be drawn as dots. Examples would be too many to draw."""
        return [] if is_tested_over_examples(effect.result, analysis) else compute_paired_effects(effect)

    effects = [Effect(comparison) for member in members for comparison in member.result.comparisons]
    scales, axes = {}, {}
    for group in group_by((effect for effect in effects if effect.is_measured), get_shared_axis_key):
        key = get_shared_axis_key(group[0])
        scales[key] = AxisScale(x for effect in group for x in (*get_required_axis_values(effect), *get_dots(effect)))
        # The axis shows either values of the measure or differences between them.
        axes[key] = scales[key].build_axis(
            claims.label_axis(group[0], is_value_of_measure=group[0].is_value_of_measure)
        )
    shared_axis = next(iter(axes.values())) if len(axes) == 1 else None
    plots: list[InlineText] = []
    for effect in effects:
        if effect.is_measured:
            key = get_shared_axis_key(effect)
            plot = scales[key].build_effect_strip(effect, get_dots(effect))
            plots.append(plot if shared_axis else multiline(plot, axes[key]))
        else:
            plots.append("")
    return iter(plots), shared_axis


def _build_comparisons_table(member: JudgedHypothesis, analysis: AnalysisOptions) -> ReportBlock:
    """Return a table with all comparisons of one hypothesis, so that the reader can see which of them failed."""
    plots, axis = _build_interval_plots([member], analysis)
    rows: list[list[InlineText]] = []
    for comparison, plot in zip(member.result.comparisons, plots, strict=True):
        effect = Effect(comparison)
        estimate = claims.format_highlighted_effect(member.result, effect)
        means = claims.format_means_or_wins(effect)
        rows.append([code_span(comparison.label), means, plot, estimate, _judge_by_bounds(comparison)])
    if axis:
        rows.append(["", "", axis, "", ""])
    columns = [
        ("Comparison", 30),
        (claims.name_means_or_wins_column(analysis), 17),
        ("", 20),
        ("Estimate [bounds]", 25),
        ("Outcome", 8),
    ]
    return table(columns, rows) | {"tight": True}


def _judge_by_bounds(result: ComparisonResult) -> InlineText:
    holds = holds_by_bounds(result)
    if holds is None:
        return strong("unclear")
    return "holds" if holds else strong("fails")


def _build_heatmaps(
    result: HypothesisResult, claim: ResolvedHypothesis, context: ReportContext
) -> Iterator[ReportBlock]:
    """Yield a heatmap for each group of more than three comparisons that differ only in the head or token position."""
    tiles_by_key: dict[tuple[str, str], dict[Cell, Tile]] = defaultdict(dict)
    for comparison_result, comparison in zip(result.comparisons, claim.comparisons, strict=True):
        # This is the cell whose head or token position gives the comparison its place in a heatmap, if it has one.
        cell = find_cell_for_heatmap(comparison.cells, context.design.catalog)
        if cell and comparison_result.estimate is not None:
            label_without_member = comparison_result.label.replace(f"[{get_member_label(cell.condition)}]", "")
            effect = Effect(comparison_result)
            key = label_without_member, claims.label_axis(effect, is_value_of_measure=effect.is_value_of_measure)
            clearly_holds_or_fails = holds_by_bounds(comparison_result) is not None
            tiles_by_key[key][cell] = Tile(effect.estimate, is_significant=clearly_holds_or_fails)
    for (label, axis_label), tiles in tiles_by_key.items():
        if len(tiles) <= 3:
            continue
        # `tile_noun` is what a tile stands for, such as "head". `around_zero` centres the colour scale on zero.
        svg, tile_noun, explanation = draw_sweep_map(tiles, axis_label, context, around_zero=True)
        legend = (
            f", estimated for each {tile_noun}.{explanation} A frame marks a comparison that clearly holds or fails."
        )
        yield keep_together(figure(svg, f"{label} for each {tile_noun}."), caption(code_span(label), legend))
