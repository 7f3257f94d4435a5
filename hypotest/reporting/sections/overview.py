"""Compact tables with one row per hypothesis, for exports and for a first page that is too small for the full table."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.registration.status import WithdrawnHypothesis
from hypotest.reporting import sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    caveat,
    definition_list,
    faint,
    spanning_cell,
    strong,
    table,
    verdict_badge,
)
from hypotest.reporting.grouping import group_by
from hypotest.reporting.numbers import format_estimate, format_p_value, format_sample_size
from hypotest.spec.analysis import VERDICTS, AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span, format_list, format_number, strip_sweep_label

MAX_LISTED_NAMES = 60
_RESULT_COLUMNS = ("Left − right [bounds]", 23.5), ("Needs", 8.5), ("n", 4.5), ("Corrected p", 11.5), ("Verdict", 15)
_VERDICT_ORDER = (*VERDICTS, "altered", "dropped")


class OverviewRow(NamedTuple):
    """The plain-text cells that summarize one hypothesis.

    Attributes:
        name: The name of the hypothesis.
        comparison: The label of the deciding comparison.
        remark: Qualifications, such as the margin or accepted flaws.
        estimate: The mean difference and its bounds.
        n: The sample size.
        p: The corrected p-value. For a refuted hypothesis, this is the p-value of its negation.
        verdict: The verdict, or "altered" or "dropped" for a withdrawn hypothesis.
        status: The status.
    """

    name: str
    comparison: str
    remark: str
    estimate: str
    n: str
    p: str
    verdict: str
    status: str


def build_overview_rows(verdicts: Verdicts) -> Iterator[OverviewRow]:
    """Yield a row for each hypothesis, followed by a row for each withdrawn hypothesis."""
    for hypothesis in verdicts.hypotheses:
        deciding = hypothesis.comparisons[hypothesis.deciding]
        remarks = [
            f"margin {format_number(hypothesis.margin)}" if hypothesis.margin else "",
            f"decides among {len(hypothesis.comparisons)}" if len(hypothesis.comparisons) > 1 else "",
            "by construction" if hypothesis.by_construction else "",
            _describe_clean_accuracy(hypothesis),
            "has notes" if hypothesis.warnings else "",
            *(f"accepts {name}" for name in hypothesis.accepted),
        ]
        numbers = (
            format_estimate(deciding),
            format_sample_size(deciding),
            format_corrected_p(hypothesis, verdicts.analysis),
        )
        yield OverviewRow(
            hypothesis.name,
            deciding.label,
            "; ".join(filter(None, remarks)),
            *numbers,
            hypothesis.verdict,
            hypothesis.status,
        )
    for withdrawn in verdicts.withdrawn:
        yield OverviewRow(
            name=withdrawn.name,
            comparison="; ".join(withdrawn.predict),
            remark=describe_withdrawal(withdrawn, verdicts.analysis),
            estimate="",
            n="",
            p="",
            verdict=withdrawn.fate,
            status="",
        )


def describe_withdrawal(withdrawn: WithdrawnHypothesis, analysis: AnalysisOptions) -> str:
    """Say that a withdrawn hypothesis counts as p = 1 in the correction, and give its original verdict if any."""
    if withdrawn.registered:  # The verdict that it got while it was confirmatory.
        return f"{sentences.describe_registered_verdict(withdrawn.registered, analysis)}; now counts as p = 1"
    return "counts as p = 1"


def format_corrected_p(result: HypothesisResult, analysis: AnalysisOptions) -> str:
    """Format the corrected p-value that decided the verdict. An invalid verdict gets an empty string."""
    return "" if result.verdict == "invalid" else format_p_value(result.deciding_p, analysis.alpha)


def _describe_clean_accuracy(result: HypothesisResult) -> str:
    """Describe the models' accuracy without attack or corruption (`clean`), if the hypothesis is about robustness."""
    return f"clean accuracy {sentences.format_clean_accuracy(result, max_listed=3)}" if result.clean else ""


def build_overview_tables(verdicts: Verdicts, caveats: Mapping[str, Sequence[str]]) -> Iterator[ReportBlock]:
    """Yield alternative overview tables, from the most detailed to the most compact.

    `caveats` maps each hypothesis's name to short qualifications that every table must include.
    """
    yield _build_table(verdicts, caveats, with_alternative=True, with_comparison=True, with_clean_accuracy=True)
    if any(hypothesis.clean for hypothesis in verdicts):
        yield _build_table(verdicts, caveats, with_alternative=True, with_clean_accuracy=True)
    yield _build_table(verdicts, caveats, with_alternative=True)
    if any(strip_sweep_label(hypothesis.name) != hypothesis.name for hypothesis in verdicts):
        yield _build_side_by_side_table(verdicts, caveats)
    yield _build_table(verdicts, caveats, with_comparison=True)
    yield _build_table(verdicts, caveats)


def list_names_by_verdict(verdicts: Verdicts) -> ReportBlock:
    """List only the names of the hypotheses, grouped by verdict, for a study whose tables all exceed one page."""
    rows = sorted(build_overview_rows(verdicts), key=lambda row: _VERDICT_ORDER.index(row.verdict))
    groups = group_by(rows, lambda row: row.verdict)
    return definition_list(
        (strong(group[0].verdict), format_list((row.name for row in group), MAX_LISTED_NAMES)) for group in groups
    )


def _build_table(
    verdicts: Verdicts,
    caveats: Mapping[str, Sequence[str]],
    *,
    with_alternative: bool = False,
    with_comparison: bool = False,
    with_clean_accuracy: bool = False,
) -> ReportBlock:
    """Return an overview table. The members of a sweep share one heading row with their alternative hypothesis."""
    rows: list[list[InlineText]] = []
    for sweep_name, alternative, members in _group_sweeps(verdicts):
        has_heading_row = with_alternative and len(members) > 1
        if has_heading_row:
            rows.append([spanning_cell([strong(sweep_name), "  ", alternative], columns=6)])
        for hypothesis in members:
            name_cell: InlineText = [
                f"\u2003{hypothesis.name}" if has_heading_row else strong(hypothesis.name),
                f"  {alternative}" if with_alternative and not has_heading_row else "",
                ["  ", code_span(hypothesis.comparisons[hypothesis.deciding].label)] if with_comparison else "",
                faint(f"  {_describe_clean_accuracy(hypothesis)}") if with_clean_accuracy and hypothesis.clean else "",
                _format_caveats(caveats[hypothesis.name]),
            ]
            rows.append([name_cell, *_build_result_cells(hypothesis, verdicts.analysis)])
    rows += _build_withdrawn_rows(verdicts, name_columns=1)
    return table([("Claim", 50), *_RESULT_COLUMNS], rows) | {"tight": True}


def _build_side_by_side_table(verdicts: Verdicts, caveats: Mapping[str, Sequence[str]]) -> ReportBlock:
    """Return an overview table that puts a sweep's alternative hypothesis beside its members, which saves a row."""
    rows: list[list[InlineText]] = []
    for sweep_name, alternative, members in _group_sweeps(verdicts):
        for hypothesis in members:
            if len(members) > 1:
                shared = (
                    [spanning_cell([strong(sweep_name), "  ", alternative], rows=len(members))]
                    if hypothesis is members[0]
                    else []
                )
                member_label = hypothesis.name.removeprefix(sweep_name)[1:-1]  # The "value" in "name[value]".
                name_cells: list[InlineText] = [*shared, [member_label, _format_caveats(caveats[hypothesis.name])]]
            else:
                name_cells = [
                    spanning_cell(
                        [strong(hypothesis.name), "  ", alternative, _format_caveats(caveats[hypothesis.name])],
                        columns=2,
                    )
                ]
            rows.append([*name_cells, *_build_result_cells(hypothesis, verdicts.analysis)])
    rows += _build_withdrawn_rows(verdicts, name_columns=2)
    return table([("Claim", 33), ("For", 17), *_RESULT_COLUMNS], rows) | {"tight": True}


def _group_sweeps(verdicts: Verdicts) -> Iterator[tuple[str, str, list[HypothesisResult]]]:
    """Yield the name, alternative hypothesis and members of each sweep. A lone hypothesis is a sweep of one."""
    for (sweep_name, alternative), members in itertools.groupby(
        verdicts, lambda hypothesis: (strip_sweep_label(hypothesis.name), hypothesis.alternative)
    ):
        yield sweep_name, alternative, list(members)


def _format_caveats(caveats: Sequence[str]) -> InlineText:
    return ["  ", caveat("; ".join(caveats))] if caveats else ""


def _build_result_cells(result: HypothesisResult, analysis: AnalysisOptions) -> list[InlineText]:
    deciding = result.comparisons[result.deciding]
    numbers = (
        sentences.format_highlighted_estimate(result, deciding),
        sentences.describe_required_range(deciding),
        format_sample_size(deciding),
    )
    return [*numbers, format_corrected_p(result, analysis), verdict_badge(result.verdict) | {"small": True}]


def _build_withdrawn_rows(verdicts: Verdicts, name_columns: int) -> Iterator[list[InlineText]]:
    for withdrawn in verdicts.withdrawn:
        name_cell = spanning_cell(
            [strong(withdrawn.name), f"  {describe_withdrawal(withdrawn, verdicts.analysis)}"], columns=name_columns
        )
        yield [name_cell, "", "", "", "", verdict_badge(withdrawn.fate) | {"small": True}]
