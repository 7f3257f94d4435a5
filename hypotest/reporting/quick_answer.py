"""Write the answer of `hypotest compare`, as text for a terminal and as HTML for a notebook."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from hypotest.analysis.effects import Effect, compute_support_requirement
from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.analysis.results_table import ResultsTable
from hypotest.reporting import claims, sentences
from hypotest.reporting.blocks import ReportBlock, heading, paragraph, warning_box
from hypotest.reporting.markup.html import render_html
from hypotest.reporting.markup.inline import render_plain_text
from hypotest.reporting.numbers import (
    choose_effect_decimals,
    format_effect,
    format_equation,
    format_fixed,
    get_unit,
)
from hypotest.reporting.results_table import build_results_blocks, render_results_as_text
from hypotest.spec.analysis import AnalysisOptions

_RETROSPECTIVE = "This is retrospective: the results existed before the prediction."
_MAX_FIGURES = 6
_OMITTED_NOTE_CODES = ("members_from_table", "not_refutable")
"""The codes of the notes that would follow nearly every answer, and that say nothing about these particular results.

The first says that the plan does not list the tasks or sweep members, so they were taken from the table. The second
says that a "!=" prediction without a margin can never be refuted.
"""


def render_answer_as_text(verdicts: Verdicts, notes: Sequence[str]) -> str:
    """Return each verdict in a sentence, followed by its numbers and its reasons."""
    lines = []
    for hypothesis in verdicts:
        lines.append(_state_verdict(hypothesis, verdicts.analysis))
        lines += [textwrap.indent(detail, "  ") for detail in _list_details(hypothesis, verdicts.analysis)]
    return "\n".join([*lines, *(f"Note: {note}" for note in notes), _RETROSPECTIVE])


def render_all_pairs_as_text(verdicts: Verdicts, results: ResultsTable, notes: Sequence[str]) -> str:
    """Return the table of results, followed by a line on each pair of methods."""
    pairs = [_describe_pair(hypothesis, verdicts.analysis) for hypothesis in verdicts]
    return "\n".join([render_results_as_text(results), "", *pairs, *(f"Note: {note}" for note in notes)])


def render_answer_as_html(
    verdicts: Verdicts, results: ResultsTable, notes: Sequence[str], *, is_all_pairs: bool
) -> str:
    """Return the verdicts, the table of results, and a figure for each of the first few hypotheses."""
    from hypotest.reporting.figures.comparison import build_comparison_figure

    analysis = verdicts.analysis
    blocks: list[ReportBlock] = []
    if is_all_pairs:
        blocks += build_results_blocks(results)
        blocks += [paragraph(_describe_pair(hypothesis, analysis)) for hypothesis in verdicts]
    else:
        for hypothesis in verdicts:
            blocks.append(heading(_state_verdict(hypothesis, analysis)))
            blocks += map(paragraph, _list_details(hypothesis, analysis))
        blocks += [paragraph(_RETROSPECTIVE), *build_results_blocks(results)]
    blocks += map(warning_box, notes)
    for hypothesis in verdicts.hypotheses[:_MAX_FIGURES]:
        deciding = hypothesis.deciding_comparison
        if deciding.ci:  # A comparison without an interval has nothing to draw.
            blocks.append(build_comparison_figure(deciding, analysis, example_differences=None))
    return render_html(blocks)


def collect_notes(verdicts: Verdicts, warnings: Sequence[str]) -> list[str]:
    """Return the notes on the study and on its hypotheses, and any further `warnings`, each once."""
    notes = [*verdicts.warnings, *(note for hypothesis in verdicts for note in hypothesis.warnings)]
    # The warnings repeat some notes, with the name of a hypothesis in front.
    further_warnings = [warning for warning in warnings if not any(note in warning for note in notes)]
    relevant_notes = [note for note in notes if note.code not in _OMITTED_NOTE_CODES]
    return list(dict.fromkeys([*relevant_notes, *further_warnings]))


def _state_verdict(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Return a sentence such as "Supported: the data show that accuracy of ours is higher than that of base."."""
    claim = hypothesis.alternative.removesuffix(".")  # The alternative hypothesis, in words.
    if len(hypothesis.comparisons) == 1:
        claim = render_plain_text(claims.describe_prediction(claims.get_deciding_effect(hypothesis), analysis))
    opening = {
        "supported": "Supported: the data show that",
        "refuted": "Refuted: the data contradict the claim that",
        "inconclusive": "Inconclusive: the data do not show whether",
        "invalid": "Invalid: these data cannot test whether",
    }
    return f"{opening[hypothesis.verdict]} {claim}."


def _list_details(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> Iterator[str]:
    """Yield the numbers of the comparison that decides the hypothesis, and the reasons for an undecided verdict."""
    effect = claims.get_deciding_effect(hypothesis)
    if why_deciding := claims.describe_why_deciding(hypothesis):  # Such as "the weakest of 4 comparisons".
        yield f"These numbers are for {effect.result.label}, {why_deciding}."
    if effect.is_measured and hypothesis.verdict != "invalid":
        yield f"Found: {render_plain_text(claims.describe_finding_with_sample(effect, analysis))}."
        yield f"Estimate: {_describe_estimate(hypothesis, analysis)}."
        yield f"Smallest effect: {_describe_what_support_takes(effect)}."
    yield from hypothesis.reasons


def _describe_estimate(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Return the estimate with its bounds and its p-value, as in "ours − base = +0.90 [0.41, 1.39], p = 0.012"."""
    effect = claims.get_deciding_effect(hypothesis)
    n_hypotheses_corrected_together = hypothesis.family_size
    is_corrected = n_hypotheses_corrected_together > 1 and analysis.correction != "none"
    p = format_equation("corrected p" if is_corrected else "p", sentences.format_corrected_p(hypothesis, analysis))
    negation = " for the negation" if hypothesis.verdict == "refuted" else ""
    return f"{claims.name_estimate(effect)} = {format_effect(effect)}, {p}{negation}"


def _describe_pair(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Say whether two methods were shown to differ."""
    if hypothesis.verdict == "invalid":
        return f"{hypothesis.name} is invalid. {' '.join(hypothesis.reasons)}"
    outcome = "different" if hypothesis.verdict == "supported" else "not shown to differ"
    if hypothesis.margin:
        outcome += f" by more than {hypothesis.margin:g}"
    return f"{_describe_estimate(hypothesis, analysis)}: {outcome}."


def _describe_what_support_takes(effect: Effect) -> str:
    """Say which estimates would have been supported, with the same sample size and the same noise."""
    requirement = compute_support_requirement(effect)
    if not math.isfinite(requirement.value):
        return "this sample is too small to support the prediction, however large the effect is"
    # For a proportion, the unit is "%" after a value of the measure, and " points" after a difference of two values.
    unit = get_unit(effect, is_value_of_measure=effect.is_value_of_measure)
    value = format_fixed(requirement.value, choose_effect_decimals(effect)) + unit
    phrases = {
        "min_estimate": f"an estimate above {value}",
        "max_estimate": f"an estimate below {value}",
        "min_margin": f"a margin above {value}, even if the sides are equal",
    }
    return f"with this sample size and noise, support takes {phrases[requirement.kind]}"
