"""The first page's table for a large study, with one row for each hypothesis."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.reporting import claims, sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    caveat,
    definition_list,
    faint,
    multiline,
    spanning_cell,
    strong,
    table,
    text_for_wide_column,
    verdict_badge,
)
from hypotest.reporting.notes import is_borderline
from hypotest.reporting.numbers import get_interval_label
from hypotest.spec.analysis import VERDICTS, AnalysisOptions
from hypotest.spec.formatting import InlineText, format_list, strip_sweep_label

Detail = Literal["everything", "prediction", "prose", "name"]
"""How much the table says about each hypothesis.

- "name": Only its name.
- "prose": Also its alternative hypothesis, in the author's words. Only the first claim has its prediction too.
- "prediction": Also its prediction.
- "everything": Also the clean accuracies of its models.
"""

MAX_LISTED_NAMES = 60
STOPPED_EARLY = "stopped early"
"""The caveat on a hypothesis that was decided before it had used all of its seeds."""
_VERDICT_ORDER = (*VERDICTS, "withdrawn")
_NAME_COLUMNS = 2
"""The number of columns that identify a hypothesis: one for its claim, and one for its label in a sweep."""
_RESULT_COLUMNS = 4
"""The number of columns between those and the verdict: the means, the estimate, what is needed, and the p-value."""


def describe_legend(verdicts: Verdicts, *, has_bold_bounds: bool = False) -> str:
    """Explain the bounds, the p-values and the refutations in a table of verdicts."""
    comparisons = (comparison for hypothesis in verdicts for comparison in hypothesis.comparisons)
    bounds = "confidence bounds, not a 95% interval: they are corrected as the p-value of each claim is"
    legend = f"Brackets hold {bounds}."
    if get_interval_label(comparisons) != "bounds":
        legend = "Brackets hold the 95% confidence interval."
    if verdicts.analysis.test == "sign":
        legend = f"The estimate is the median. Brackets hold its {bounds}."
    if has_bold_bounds:
        legend += " The bold one decides."
    p_values = Counter(hypothesis.p_value for hypothesis in verdicts if hypothesis.p_value not in (None, 1))
    if verdicts.analysis.correction == "holm" and any(count > 1 for count in p_values.values()):
        legend += " The Holm correction can make p-values equal."
    if refuted := [hypothesis for hypothesis in verdicts if hypothesis.verdict == "refuted"]:
        legend += " A refuted claim has the p-value of its negation."
        # Unless its only threshold is zero, a claim can be refuted by an effect that is real but too small.
        if any(claims.get_deciding_effect(hypothesis).thresholds != [0] for hypothesis in refuted):
            legend += " It misses its threshold, which does not mean that there is no effect."
    return legend


def build_overview_table(verdicts: Verdicts, caveats: Mapping[str, Sequence[str]], detail: Detail) -> list[ReportBlock]:
    """Return the table and its legend. `caveats` holds short qualifications of each hypothesis, by name."""
    analysis = verdicts.analysis
    # Each hypothesis's sample is described by a phrase such as "10 seeds", which is that of its deciding comparison.
    # The legend gives the most common phrase, and the rows give any others.
    sample_phrase_counts = Counter(
        sentences.describe_sample(result.deciding_comparison, analysis) for result in verdicts
    )
    ((usual_sample, _count),) = sample_phrase_counts.most_common(1)
    rows: list[list[InlineText]] = []
    for members, is_continuation in _group_rows(verdicts):
        claim_detail = "prediction" if detail == "prose" and not rows else detail
        claim_text = _describe_claim(members, analysis, claim_detail, is_continuation=is_continuation)
        if (own_samples := sentences.describe_samples(members, analysis)) != [usual_sample]:
            claim_text.append(faint(f" ({' or '.join(own_samples)})"))
        remarks_by_name = {member.name: _format_remarks(member, caveats[member.name], detail) for member in members}
        if all(remarks == remarks_by_name[members[0].name] for remarks in remarks_by_name.values()):
            claim_text.append(remarks_by_name[members[0].name])
            remarks_by_name = {}
        for hypothesis in members:
            remarks = remarks_by_name.get(hypothesis.name, "")
            # For "name[label]" this is "label". It is empty if the hypothesis is not part of a sweep.
            member_label = hypothesis.name.removeprefix(strip_sweep_label(hypothesis.name))[1:-1]
            name_cells: list[InlineText]
            if not member_label:
                name_cells = [spanning_cell(claim_text, columns=_NAME_COLUMNS)]
            elif hypothesis is members[0]:
                name_cells = [spanning_cell(claim_text, rows=len(members)), [member_label, remarks]]
            else:
                name_cells = [[member_label, remarks]]
            rows.append([*name_cells, *_build_result_cells(hypothesis, analysis)])
    for withdrawn in verdicts.withdrawn:
        text: InlineText = [
            strong(sentences.name_withdrawn(withdrawn)),
            f"  {sentences.describe_withdrawal(withdrawn, analysis)}",
        ]
        rows.append(
            [spanning_cell(text, columns=_NAME_COLUMNS + _RESULT_COLUMNS), verdict_badge("withdrawn") | {"small": True}]
        )

    has_sweeps = any(strip_sweep_label(hypothesis.name) != hypothesis.name for hypothesis in verdicts)
    means_or_wins_heading = claims.name_means_or_wins_column(analysis)
    # The column "Needs" says where the bounds must lie for the prediction to hold, such as "> 5".
    # Each column has a heading and a relative width. A width of 0 fits the column to its content.
    columns = [
        ("Claim", 80),
        ("For" if has_sweeps else "", 21),
        *((name, 0) for name in (means_or_wins_heading, "Estimate [bounds]", "Needs", "p-value", "Verdict")),
    ]
    exception = ", unless its row says otherwise" if len(sample_phrase_counts) > 1 else ""
    legend = f"Each result is over {usual_sample}{exception}. "
    if analysis.test != "sign":
        legend += "The estimate is the first mean minus the second. "
    if any(claims.compares_differences(claims.get_deciding_effect(hypothesis)) for hypothesis in verdicts):
        legend += "Δ marks a mean that is itself a difference. "
    legend += describe_legend(verdicts, has_bold_bounds=True)
    if any(len(hypothesis.comparisons) > 1 for hypothesis in verdicts):
        legend += " If a claim has several comparisons, all must hold, and its row shows the least favourable."
    if detail in ("prose", "name"):
        legend += " The next section states every prediction."
    if any(STOPPED_EARLY in hypothesis_caveats for hypothesis_caveats in caveats.values()):
        legend += " If a claim stopped early, at a planned look, its estimate tends to be too large."
    compact_style = {"tight": True, "dense": True}  # Smaller text and less spacing.
    return [table(columns, rows) | compact_style, caption(legend)]


def _group_rows(verdicts: Verdicts) -> Iterator[tuple[list[HypothesisResult], bool]]:
    """Yield each group of adjacent hypotheses whose claim is printed once for all of them.

    The members of a sweep form one group, or several if their deciding comparisons differ. Each group comes with a
    flag that is true if it belongs to the same sweep as the group before it.
    """

    def grouping_key(hypothesis: HypothesisResult) -> object:
        prediction = claims.describe_prediction(claims.get_deciding_effect(hypothesis), verdicts.analysis)
        return prediction, len(hypothesis.comparisons)

    for _, sweep in itertools.groupby(verdicts, lambda result: (strip_sweep_label(result.name), result.alternative)):
        for position, (_, members) in enumerate(itertools.groupby(sweep, grouping_key)):
            yield list(members), position > 0


def _describe_claim(
    members: Sequence[HypothesisResult], analysis: AnalysisOptions, detail: Detail, *, is_continuation: bool
) -> list[InlineText]:
    first = members[0]
    effect = claims.get_deciding_effect(first)
    text: list[InlineText] = [strong(strip_sweep_label(first.name))]
    if detail == "name":
        return text
    if not is_continuation:
        text.append(f"  {first.alternative}")
    if detail == "prose":
        return text
    ending = f" (1 of {len(first.comparisons):,} comparisons)." if len(first.comparisons) > 1 else "."
    # In a wide column, only very long names are broken across lines.
    return [
        *text,
        "  ",
        faint(text_for_wide_column(["Predicted: ", claims.describe_prediction(effect, analysis), ending])),
    ]


def _format_remarks(hypothesis: HypothesisResult, caveats: Sequence[str], detail: Detail) -> InlineText:
    remarks: list[InlineText] = []
    if hypothesis.clean and detail == "everything":  # The accuracies without attack or corruption.
        remarks.append(faint(f"  Clean accuracy: {sentences.format_clean_accuracy(hypothesis.clean, max_listed=3)}."))
    if caveats:
        remarks += ["  ", caveat("; ".join(caveats))]
    return remarks


def _build_result_cells(result: HypothesisResult, analysis: AnalysisOptions) -> list[InlineText]:
    effect = claims.get_deciding_effect(result)
    badge = verdict_badge(result.verdict) | {"small": True}
    return [
        claims.format_means_or_wins(effect),  # The means, or the number of wins under the sign test.
        claims.format_highlighted_effect(result, effect),
        claims.format_requirement(effect),
        sentences.format_corrected_p(result, analysis),
        multiline(badge, caveat("borderline")) if is_borderline(result) else badge,
    ]


def list_reasons(verdicts: Verdicts) -> list[ReportBlock]:
    """List all reasons for each inconclusive verdict, and only the first reason for each invalid one."""
    reasons = {
        result.name: result.reasons[:1] if result.verdict == "invalid" else result.reasons for result in verdicts
    }
    rows = [(strong(format_list(names, max_items=6)), text) for names, text in sentences.group_sentences(reasons)]
    # The "run-in" style puts each label at the start of its line of text, instead of in a column of its own.
    return [definition_list(rows) | {"run-in": True}] if rows else []


def list_names_by_verdict(verdicts: Verdicts) -> ReportBlock:
    """List only the names of the hypotheses, grouped by verdict. This is used if no table fits on one page."""
    outcomes: list[tuple[str, str]] = [(hypothesis.verdict, hypothesis.name) for hypothesis in verdicts]
    outcomes += [("withdrawn", sentences.name_withdrawn(withdrawn)) for withdrawn in verdicts.withdrawn]
    rows = []
    for verdict in _VERDICT_ORDER:
        if names := [name for outcome, name in outcomes if outcome == verdict]:
            rows.append((strong(verdict), format_list(names, MAX_LISTED_NAMES)))
    return definition_list(rows)
