"""The first page's table for a small study: each claim with its prediction and finding in words, and a plot.

An `Effect` is a comparison in the form that the report prints: its first term minus its second, or its only term if the
other side is a plain number. The module `claims` puts an effect's prediction and finding into words.
"""

from collections.abc import Hashable, Mapping, Sequence

from hypotest.analysis.effects import Effect
from hypotest.analysis.results import HypothesisResult
from hypotest.registration.status import WithdrawnHypothesis
from hypotest.reporting import claims, sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    caveat,
    faint,
    multiline,
    strong,
    text_for_wide_column,
    verdict_badge,
)
from hypotest.reporting.context import ReportContext
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values, get_shared_axis_key
from hypotest.reporting.grouping import group_by
from hypotest.reporting.notes import is_borderline
from hypotest.reporting.numbers import format_equation
from hypotest.reporting.sections.overview import STOPPED_EARLY, describe_legend
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_number

MAX_COMPARISON_ROWS = 3
"""If a hypothesis has more comparisons than this, the first page shows only the deciding one."""
MAX_CLEAN_ACCURACIES = 6
"""With more models than this, the first page gives only the range of their clean accuracies."""
_MAX_AXIS_LABEL_LENGTH = 32


def build_claims_table(context: ReportContext, caveats: Mapping[str, Sequence[str]]) -> list[ReportBlock]:
    """Return the table and its legend. `caveats` holds short qualifications of each hypothesis, by name."""
    verdicts = context.verdicts
    # An effect is measured, and so has an estimate and bounds, unless one of its trials is missing.
    measured = [effect for hypothesis in verdicts for effect in _list_effects(hypothesis) if effect.is_measured]
    # All plots of one measure share their axis, so that the reader can compare them. The axis must
    # include every effect's thresholds, estimate and bounds.
    scales = {
        get_shared_axis_key(group[0]): AxisScale(
            value for effect in group for value in get_required_axis_values(effect)
        )
        for group in group_by(measured, get_shared_axis_key)
    }
    entries = [
        _build_entry(hypothesis, claim.max_seeds, verdicts.analysis, scales, caveats[hypothesis.name])
        for hypothesis, claim in zip(verdicts, context.design.hypotheses, strict=True)
    ]
    entries += [_build_withdrawn_entry(withdrawn, verdicts.analysis) for withdrawn in verdicts.withdrawn]
    table = {"kind": "claims", "headings": ["Claim", "Estimate [bounds]", "Verdict"], "body": entries}
    plot_legend = "A prediction holds if its whole bar lies in the shaded range. " if measured else ""
    return [table, caption(plot_legend, describe_legend(verdicts, has_bold_bounds=True))]


def _list_effects(hypothesis: HypothesisResult) -> list[Effect]:
    """Return the effects that get a row in the table."""
    if len(hypothesis.comparisons) > MAX_COMPARISON_ROWS:
        return [claims.get_deciding_effect(hypothesis)]
    return list(map(Effect, hypothesis.comparisons))


def _build_entry(
    result: HypothesisResult,
    max_seeds: int,
    analysis: AnalysisOptions,
    scales: Mapping[Hashable, AxisScale],
    caveats: Sequence[str],
) -> ReportBlock:
    """Return one hypothesis's entry: its heading ("head"), a row for each comparison, its notes and its verdict."""
    effects = _list_effects(result)
    remarks: list[InlineText] = []
    if len(effects) < len(result.comparisons):
        which_comparison = claims.describe_why_deciding(result)  # Such as "the weakest of 4 comparisons".
        remarks.append(f"This is {which_comparison}, all of which must hold.")
    clean_accuracies = result.clean
    if clean_accuracies:
        remarks.append(f"Clean accuracy: {sentences.format_clean_accuracy(clean_accuracies, MAX_CLEAN_ACCURACIES)}.")
    if stopping_text := sentences.describe_stopping(result, max_seeds):
        remarks.append(stopping_text)
    if result.verdict == "invalid":
        remarks.append(result.reasons[0])
    elif result.reasons and not result.next_look:  # `next_look` is set if the hypothesis awaits more trials.
        remarks.append(" ".join(result.reasons))
    # The status is printed under the verdict, and an early stop among the remarks.
    caveat_text = "; ".join(text for text in caveats if text not in (result.status, STOPPED_EARLY))
    verdict_lines: list[InlineText] = [verdict_badge(result.verdict), faint(result.status)]
    if p_text := sentences.format_corrected_p(result, analysis):
        verdict_lines.append(format_equation("p", p_text))
    if is_borderline(result):
        verdict_lines.append(caveat("borderline"))
    return {
        "head": [strong(result.name), "  ", result.alternative, ["  ", caveat(caveat_text)] if caveat_text else ""],
        "rows": [_build_row(result, effect, analysis, scales) for effect in effects],
        "notes": remarks,
        "verdict": multiline(*verdict_lines),
    }


def _build_row(
    hypothesis: HypothesisResult, effect: Effect, analysis: AnalysisOptions, scales: Mapping[Hashable, AxisScale]
) -> dict[str, InlineText]:
    """Return the row for one comparison: the prediction, the finding, and the estimate with its plot."""
    plot: InlineText = ""
    if effect.is_measured:
        scale = scales[get_shared_axis_key(effect)]
        formula = claims.name_effect(effect)  # Such as "same − wrong".
        is_difference = effect.second is not None
        is_short_difference = is_difference and len(formula) <= _MAX_AXIS_LABEL_LENGTH
        # `is_value_of_measure` is true for a plain value, such as one model's accuracy, as opposed to a difference.
        axis_label = (
            formula
            if is_short_difference
            else claims.label_axis(effect, is_value_of_measure=effect.is_value_of_measure)
        )
        # The strip is a small plot of the estimate and its bounds.
        plot = [scale.build_effect_strip(effect), scale.build_axis(axis_label)]
    # `format_highlighted_effect` prints the estimate and its bounds, with the bound that decides the verdict in bold.
    return {
        "predicted": text_for_wide_column([claims.describe_prediction(effect, analysis), "."]),
        "found": text_for_wide_column([claims.describe_finding_with_sample(effect, analysis), "."]),
        "estimate": claims.format_highlighted_effect(hypothesis, effect) if effect.is_measured else "",
        "plot": plot,
    }


def _build_withdrawn_entry(withdrawn: WithdrawnHypothesis, analysis: AnalysisOptions) -> ReportBlock:
    """Return the entry for a hypothesis that was altered or dropped after results could be seen."""
    margin = f" with margin {format_number(withdrawn.margin)}" if withdrawn.margin else ""
    change = "altered, in the plan or in its inputs," if withdrawn.altered_or_dropped == "altered" else "dropped"
    # The last sentence says that the hypothesis still counts, with p = 1, in the correction for multiple hypotheses.
    explanation = (
        f"{margin} was confirmatory, and was {change} after its results could be seen. "
        f"It {sentences.WITHDRAWAL_EFFECT_PHRASE}."
    )
    remarks = []
    if withdrawn.registered:  # The verdict that it got while it was confirmatory.
        remarks.append(strong(f"{sentences.describe_registered_verdict(withdrawn.registered, analysis).capitalize()}."))
    return {
        "head": [
            strong(sentences.name_withdrawn(withdrawn)),
            "  ",
            code_span("; ".join(withdrawn.predict)),
            explanation,
        ],
        "rows": [],
        "notes": remarks,
        "verdict": multiline(verdict_badge("withdrawn")),
    }
