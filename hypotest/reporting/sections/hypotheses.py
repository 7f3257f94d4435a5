"""The report's section on each hypothesis: its statement, verdict, evidence and notes.

A sweep is a hypothesis that the plan repeats over several values, as in `name[value]`. Its members share one
subsection, with a table instead of a figure for each.
"""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.interpretation import get_deciding_posterior, holds_by_bounds
from hypotest.analysis.plot_data import ExampleDifferenceLookup, compute_paired_differences, is_tested_over_examples
from hypotest.analysis.results import ComparisonResult, HypothesisResult
from hypotest.plan.design import ResolvedHypothesis
from hypotest.reporting import notes, sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    bullets,
    caption,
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
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values
from hypotest.reporting.figures.heads import HeadIndex, HeadTile, draw_head_heatmap, parse_head
from hypotest.reporting.numbers import (
    format_estimate,
    format_p_value,
    format_probability,
    format_sample_size,
)
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_count, format_list, format_number, strip_sweep_label

MAX_REASONS_BESIDE_FIGURE = 4
"""If a verdict has more reasons than this, its text takes the full width and the figure is left out."""


class JudgedHypothesis(NamedTuple):
    """A hypothesis's result, paired with its definition in the design."""

    result: HypothesisResult
    claim: ResolvedHypothesis


def build_hypotheses_section(context: ReportContext) -> Iterator[ReportBlock]:
    """Yield a subsection for each hypothesis or sweep, followed by its notes."""
    analysis = context.verdicts.analysis
    catalog = context.design.catalog
    example_differences = ExampleDifferenceLookup(context.design, context.measurements)
    all_members = [
        JudgedHypothesis(result, claim)
        for result, claim in zip(context.verdicts, context.design.hypotheses, strict=True)
    ]
    yield heading("Hypotheses")
    for name, group in itertools.groupby(all_members, lambda member: strip_sweep_label(member.result.name)):
        members = list(group)
        is_sweep = len(members) > 1
        if is_sweep:
            yield from _build_sweep_section(name, members, analysis)
        else:
            yield from _build_single_section(members[0], analysis, example_differences)
        # The first page already has the notes on conditions that depend on an example's true label.
        label_notes = {text for member in members for text in catalog.true_label_notes(member.claim.cells)}
        remaining_notes = notes.collect_notes((member.result for member in members), analysis, label_notes)
        yield from notes.build_full_notes(remaining_notes, with_names=is_sweep)


def _build_statements(members: Sequence[JudgedHypothesis]) -> ReportBlock:
    """List the null hypothesis, alternative and prediction. Text that several members share appears once."""

    def merge(texts: Iterable[str], style: Callable[[str], InlineText] = str) -> InlineText:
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
    models = format_list(dict.fromkeys(cell.model for cell in cells))
    measures = format_list(dict.fromkeys(cell.measure for cell in cells))
    margins = format_list(dict.fromkeys(format_number(result.margin) for result in results))
    margin = f", with margin {margins}" if margins != "0" else ""
    prediction = merge(("; ".join(result.predict) for result in results), code_span)
    rows: list[tuple[InlineText, InlineText]] = [
        ("Null", merge(result.null for result in results)),
        ("Alternative", merge(result.alternative for result in results)),
        ("Prediction", [prediction, f"{margin}. Measure: {measures}. Model: {models}."]),
    ]
    # `clean` holds each model's accuracy without attack or corruption.
    clean_accuracies = tuple(dict.fromkeys(accuracy for result in results for accuracy in result.clean))
    if clean_accuracies:
        rows.append(
            (
                "Clean accuracy",
                f"{sentences.format_clean_accuracy(dataclasses.replace(results[0], clean=clean_accuracies))}.",
            )
        )
    return definition_list(rows)


def _build_single_section(
    member: JudgedHypothesis, analysis: AnalysisOptions, example_differences: ExampleDifferenceLookup
) -> Iterator[ReportBlock]:
    """Yield the subsection of a hypothesis that is not part of a sweep."""
    result, claim = member
    deciding = result.comparisons[result.deciding]
    comparison = claim.comparisons[result.deciding]
    text = [paragraph(sentences.describe_verdict(result, comparison, analysis))]
    if result.verdict == "invalid":
        text.append(bullets(result.reasons))
        if deciding.ci:
            text.append(caption("The figure supports no claim."))
    else:
        statements = (
            sentences.describe_test_results(result, analysis),
            sentences.describe_stopping(result, claim.max_seeds),
        )
        text.append(paragraph(" ".join(filter(None, statements))))
        uncertainty_text = f" {sentences.describe_uncertainty(deciding)}" if deciding.uncertainty else ""
        text.append(
            caption(
                f"Left − right is {format_estimate(deciding)}, "
                f"from {sentences.format_side_means(deciding)}.{uncertainty_text}"
            )
        )
    title = heading(result.name, 2, aside=[faint(f"{result.status}  "), verdict_badge(result.verdict)])
    if deciding.estimate is None or len(result.reasons) > MAX_REASONS_BESIDE_FIGURE:
        yield from (title, _build_statements([member]), *text)
    else:
        picture = build_comparison_figure(deciding, analysis, example_differences.find(deciding, comparison))
        yield keep_together(title, _build_statements([member]), text_beside_figure(text, picture))
    if result.verdict != "invalid" and len(result.comparisons) > 1:
        yield from _build_head_heatmaps(result, claim)
        yield _build_comparisons_table(member, analysis)


def _build_sweep_section(
    name: str, members: Sequence[JudgedHypothesis], analysis: AnalysisOptions
) -> Iterator[ReportBlock]:
    """Yield the shared subsection of a sweep's members."""
    title = heading(name, 2, aside=faint(f"a sweep, with {format_count(len(members), 'verdict')}"))
    yield keep_together(title, _build_statements(members)) | {"sticky": True}  # No page break before the table.
    yield _build_sweep_table(members, analysis)

    legend = ""
    if any(member.result.verdict == "refuted" for member in members):
        legend += "For a refuted member, p and posterior are its negation’s. "
    remarks = dict.fromkeys(remark for member in members for remark in sentences.list_p_value_remarks(member.result))
    if remarks:
        legend += f"On p: {'; '.join(remarks)}."
    if legend:
        yield caption(legend)

    names_by_reason: dict[str, list[str]] = defaultdict(list)
    for result, claim in members:
        reason = " ".join(filter(None, (*result.reasons, sentences.describe_stopping(result, claim.max_seeds))))
        if reason:
            names_by_reason[reason].append(result.name)
    for reason, names in names_by_reason.items():
        yield caption(strong(f"{format_list(names)}: "), reason)

    for result, claim in members:
        if result.verdict != "invalid":
            yield from _build_head_heatmaps(result, claim)


def _build_sweep_table(members: Sequence[JudgedHypothesis], analysis: AnalysisOptions) -> ReportBlock:
    """Return a forest plot as a table, with a row for each comparison of each member."""
    strips, axis = _build_strips(members, analysis)
    predictions = {member.result.predict for member in members}
    needs_labels = len(predictions) != 1 or any(len(member.result.comparisons) > 1 for member in members)
    rows: list[list[InlineText]] = []
    for result, _ in members:
        posterior = get_deciding_posterior(result)
        verdict: InlineText = multiline(faint(result.status), verdict_badge(result.verdict) | {"small": True})
        statistics = [
            format_p_value(result.deciding_p, analysis.alpha),
            "none" if posterior is None else format_probability(posterior, analysis.posterior),
        ]
        for index, comparison in enumerate(result.comparisons):
            is_first = index == 0
            is_deciding = index == result.deciding and result.verdict != "invalid"
            label: list[InlineText] = [result.name] if is_first else []
            if needs_labels:
                label.append(code_span(comparison.label))
            numbers = multiline(
                sentences.format_highlighted_estimate(result, comparison),
                faint(sentences.format_side_means(comparison)),
            )
            row: list[InlineText] = [
                multiline(*label),
                verdict if is_first else "",
                next(strips),
                numbers,
                format_sample_size(comparison),
            ]
            row += statistics if is_deciding else ["", ""]
            rows.append(row)
    if axis:
        rows.append(["", "", axis, "", "", "", ""])
    columns = [("Member", 21), ("Verdict", 13), ("Difference", 19), ("Mean [bounds]", 22), ("n", 5)]
    return table([*columns, ("Corrected p", 10), ("Posterior", 8)], rows) | {"tight": True}


def _build_strips(
    members: Sequence[JudgedHypothesis], analysis: AnalysisOptions
) -> tuple[Iterator[InlineText], ReportBlock | None]:
    """Return an interval plot for each comparison, and their shared axis.

    If the comparisons use different measures, each plot has its own scale and the axis is None.
    """

    def get_dots(result: ComparisonResult) -> list[float]:
        # Examples are too many to draw in a row.
        return [] if is_tested_over_examples(result, analysis) else compute_paired_differences(result)

    def fit_scale(results: Iterable[ComparisonResult]) -> AxisScale:
        values: list[float] = []
        for result in results:
            if result.estimate is not None:
                values += [*get_required_axis_values(result), *get_dots(result)]
        return AxisScale(values)

    results = [result for member in members for result in member.result.comparisons]
    comparisons = [comparison for member in members for comparison in member.claim.comparisons]
    measures = {frozenset(cell.measure for cell in comparison.cells) for comparison in comparisons}
    shared_scale = fit_scale(results) if len(measures) == 1 else None
    strips: list[InlineText] = []
    for result in results:
        if result.estimate is None:
            strips.append("")
        else:
            scale = shared_scale or fit_scale([result])
            strips.append(scale.build_comparison_strip(result, get_dots(result)))
    return iter(strips), shared_scale.build_axis() if shared_scale else None


def _build_comparisons_table(member: JudgedHypothesis, analysis: AnalysisOptions) -> ReportBlock:
    """Return a table with all comparisons of one hypothesis, so that the reader can see which of them failed."""
    strips, axis = _build_strips([member], analysis)
    rows: list[list[InlineText]] = []
    for comparison, strip in zip(member.result.comparisons, strips, strict=True):
        posterior = comparison.posterior_probability
        rows.append(
            [
                code_span(comparison.label),
                strip,
                sentences.format_highlighted_estimate(member.result, comparison),
                format_p_value(comparison.p_skew or comparison.p or 0, analysis.alpha),
                "none" if posterior is None else format_probability(posterior, analysis.posterior),
                _describe_outcome(comparison),
            ]
        )
    columns = [
        ("Comparison", 31),
        ("Difference", 19),
        ("Mean [bounds]", 23),
        ("p with skew" if analysis.skew else "Raw p", 11),
        ("Posterior", 8),
        ("Outcome", 8),
    ]
    if axis:
        rows.append(["", axis, "", "", "", ""])
    return table(columns, rows) | {"tight": True}


def _describe_outcome(result: ComparisonResult) -> InlineText:
    holds = holds_by_bounds(result)
    if holds is None:
        return strong("unclear")
    return "holds" if holds else strong("fails")


def _build_head_heatmaps(result: HypothesisResult, claim: ResolvedHypothesis) -> Iterator[ReportBlock]:
    """Yield a heatmap for each group of more than three comparisons that differ only in the attention head."""
    tiles_by_key: dict[tuple[str, str], dict[HeadIndex, HeadTile]] = defaultdict(dict)
    for comparison_result, comparison in zip(result.comparisons, claim.comparisons, strict=True):
        heads = set(filter(None, (parse_head(cell.condition) for cell in comparison.cells)))
        if len(heads) == 1 and comparison_result.estimate is not None:
            label_without_head = re.sub(r"\[L\d+H\d+\]", "", comparison_result.label)
            key = label_without_head, comparison.cells[0].measure
            is_decided = holds_by_bounds(comparison_result) is not None
            tiles_by_key[key][heads.pop()] = HeadTile(comparison_result.estimate, is_significant=is_decided)
    for (label, measure), tiles in tiles_by_key.items():
        if len(tiles) <= 3:
            continue
        yield keep_together(
            figure(
                draw_head_heatmap(tiles, f"difference in {measure}", around_zero=True),
                f"{label} for each layer and head.",
            ),
            caption(code_span(label), ": left − right. Framed: the comparisons that hold or fail by their bounds."),
        )
