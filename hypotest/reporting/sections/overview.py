"""Compact tables with one row per hypothesis, for exports and for a first page that is too small for the full table."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.registration.status import Withdrawn
from hypotest.reporting import sentences
from hypotest.reporting.blocks import Block, badge, facts, faint, mark, spanning, strong, table
from hypotest.reporting.grouping import grouped
from hypotest.reporting.numbers import estimate, p_value, size
from hypotest.spec.analysis import VERDICTS, Analysis
from hypotest.spec.wording import Inline, code, family_of, listing, plain

MOST_NAMES = 60
_RESULT_COLUMNS = ("Left − right [bounds]", 23.5), ("Needs", 8.5), ("n", 4.5), ("Corrected p", 11.5), ("Verdict", 15)
_VERDICT_ORDER = (*VERDICTS, "altered", "dropped")


class Row(NamedTuple):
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
    tested: str
    remark: str
    estimate: str
    n: str
    p: str

    verdict: str
    status: str


def rows_of(verdicts: Verdicts) -> Iterator[Row]:
    """Yield a row for each hypothesis, followed by a row for each withdrawn hypothesis."""
    for hypothesis in verdicts.hypotheses:
        deciding = hypothesis.comparisons[hypothesis.deciding]
        remarks = [
            f"margin {plain(hypothesis.margin)}" if hypothesis.margin else "",
            f"decides among {len(hypothesis.comparisons)}" if len(hypothesis.comparisons) > 1 else "",
            "by construction" if hypothesis.by_construction else "",
            _describe_clean_accuracy(hypothesis),
            "has notes" if hypothesis.warnings else "",
            *(f"accepts {name}" for name in hypothesis.accepted),
        ]
        numbers = estimate(deciding), size(deciding), corrected_p(hypothesis, verdicts.analysis)
        yield Row(
            hypothesis.name,
            deciding.label,
            "; ".join(filter(None, remarks)),
            *numbers,
            hypothesis.verdict,
            hypothesis.status,
        )
    for claim in verdicts.withdrawn:
        yield Row(
            claim.name, "; ".join(claim.predict), withdrawn_remark(claim, verdicts.analysis), "", "", "", claim.fate, ""
        )


def withdrawn_remark(claim: Withdrawn, analysis: Analysis) -> str:
    """Say that a withdrawn hypothesis counts as p = 1 in the correction, and give its original verdict if any."""
    if claim.registered:
        return f"{sentences.registered(claim.registered, analysis)}; now counts as p = 1"
    return "counts as p = 1"


def corrected_p(result: HypothesisResult, analysis: Analysis) -> str:
    """Format the corrected p-value that decided the verdict. An invalid verdict gets an empty string."""
    return "" if result.verdict == "invalid" else p_value(result.deciding_p, analysis.alpha)


def _describe_clean_accuracy(result: HypothesisResult) -> str:
    return f"clean accuracy {sentences.clean(result, 3)}" if result.clean else ""


def overviews(verdicts: Verdicts, caveats: Mapping[str, Sequence[str]]) -> Iterator[Block]:
    """Yield alternative overview tables, from the most detailed to the most compact.

    `caveats` maps each hypothesis's name to short qualifications that every table must include.
    """
    yield _build_table(verdicts, caveats, with_alternative=True, with_comparison=True, with_clean_accuracy=True)
    if any(hypothesis.clean for hypothesis in verdicts):
        yield _build_table(verdicts, caveats, with_alternative=True, with_clean_accuracy=True)
    yield _build_table(verdicts, caveats, with_alternative=True)
    if any(family_of(hypothesis.name) != hypothesis.name for hypothesis in verdicts):
        yield _build_side_by_side_table(verdicts, caveats)
    yield _build_table(verdicts, caveats, with_comparison=True)
    yield _build_table(verdicts, caveats)


def by_verdict(verdicts: Verdicts) -> Block:
    """List only the names of the hypotheses, grouped by verdict, for a study whose tables all exceed one page."""
    rows = sorted(rows_of(verdicts), key=lambda row: _VERDICT_ORDER.index(row.verdict))
    groups = grouped(rows, lambda row: row.verdict)
    return facts((strong(group[0].verdict), listing((row.name for row in group), MOST_NAMES)) for group in groups)


def _build_table(
    verdicts: Verdicts,
    caveats: Mapping[str, Sequence[str]],
    *,
    with_alternative: bool = False,
    with_comparison: bool = False,
    with_clean_accuracy: bool = False,
) -> Block:
    """Return an overview table. The members of a sweep share one heading row with their alternative hypothesis."""
    rows: list[list[Inline]] = []
    for sweep_name, alternative, members in _group_sweeps(verdicts):
        has_heading_row = with_alternative and len(members) > 1
        if has_heading_row:
            rows.append([spanning([strong(sweep_name), "  ", alternative], columns=6)])
        for hypothesis in members:
            claim: Inline = [
                f"\u2003{hypothesis.name}" if has_heading_row else strong(hypothesis.name),
                f"  {alternative}" if with_alternative and not has_heading_row else "",
                ["  ", code(hypothesis.comparisons[hypothesis.deciding].label)] if with_comparison else "",
                faint(f"  {_describe_clean_accuracy(hypothesis)}") if with_clean_accuracy and hypothesis.clean else "",
                _format_caveats(caveats[hypothesis.name]),
            ]
            rows.append([claim, *_build_result_cells(hypothesis, verdicts.analysis)])
    return table([("Claim", 50), *_RESULT_COLUMNS], [*rows, *_build_withdrawn_rows(verdicts, 1)]) | {"tight": True}


def _build_side_by_side_table(verdicts: Verdicts, caveats: Mapping[str, Sequence[str]]) -> Block:
    """Return an overview table that puts a sweep's alternative hypothesis beside its members, which saves a row."""
    rows: list[list[Inline]] = []
    for sweep_name, alternative, members in _group_sweeps(verdicts):
        for hypothesis in members:
            if len(members) > 1:
                shared = (
                    [spanning([strong(sweep_name), "  ", alternative], rows=len(members))]
                    if hypothesis is members[0]
                    else []
                )
                member_label = hypothesis.name.removeprefix(sweep_name)[1:-1]  # The "value" in "name[value]".
                claim: list[Inline] = [*shared, [member_label, _format_caveats(caveats[hypothesis.name])]]
            else:
                claim = [
                    spanning(
                        [strong(hypothesis.name), "  ", alternative, _format_caveats(caveats[hypothesis.name])],
                        columns=2,
                    )
                ]
            rows.append([*claim, *_build_result_cells(hypothesis, verdicts.analysis)])
    return table([("Claim", 33), ("For", 17), *_RESULT_COLUMNS], [*rows, *_build_withdrawn_rows(verdicts, 2)]) | {
        "tight": True
    }


def _group_sweeps(verdicts: Verdicts) -> Iterator[tuple[str, str, list[HypothesisResult]]]:
    """Yield the name, alternative hypothesis and members of each sweep. A lone hypothesis is a sweep of one."""
    for (sweep_name, alternative), members in itertools.groupby(
        verdicts, lambda hypothesis: (family_of(hypothesis.name), hypothesis.alternative)
    ):
        yield sweep_name, alternative, list(members)


def _format_caveats(caveats: Sequence[str]) -> Inline:
    return ["  ", mark("; ".join(caveats))] if caveats else ""


def _build_result_cells(result: HypothesisResult, analysis: Analysis) -> list[Inline]:
    deciding = result.comparisons[result.deciding]
    numbers = sentences.marked_estimate(result, deciding), sentences.needed(deciding), size(deciding)
    return [*numbers, corrected_p(result, analysis), badge(result.verdict) | {"small": True}]


def _build_withdrawn_rows(verdicts: Verdicts, columns: int) -> Iterator[list[Inline]]:
    for withdrawn in verdicts.withdrawn:
        claim = spanning(
            [strong(withdrawn.name), f"  {withdrawn_remark(withdrawn, verdicts.analysis)}"], columns=columns
        )
        yield [claim, "", "", "", "", badge(withdrawn.fate) | {"small": True}]
