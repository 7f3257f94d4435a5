"""The verdicts in one row each: for a first page that the whole table would overflow, and for exports."""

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
_NUMBERED = ("Left − right [bounds]", 23.5), ("Needs", 8.5), ("n", 4.5), ("Corrected p", 11.5), ("Verdict", 15)
_ORDER = (*VERDICTS, "altered", "dropped")


class Row(NamedTuple):
    """A hypothesis with its deciding comparison. All is plain text."""

    name: str
    tested: str
    remark: str
    estimate: str
    n: str
    p: str
    """The corrected p; for a refuted hypothesis, that of its negation."""
    verdict: str
    status: str


def rows_of(verdicts: Verdicts) -> Iterator[Row]:
    for h in verdicts.hypotheses:
        deciding = h.comparisons[h.deciding]
        remarks = [
            f"margin {plain(h.margin)}" if h.margin else "",
            f"decides among {len(h.comparisons)}" if h.comparisons[1:] else "",
            "by construction" if h.by_construction else "",
            _clean(h),
            "has notes" if h.warnings else "",
            *(f"accepts {name}" for name in h.accepted),
        ]
        numbers = estimate(deciding), size(deciding), corrected_p(h, verdicts.analysis)
        yield Row(h.name, deciding.label, "; ".join(filter(None, remarks)), *numbers, h.verdict, h.status)
    for claim in verdicts.withdrawn:
        yield Row(
            claim.name, "; ".join(claim.predict), withdrawn_remark(claim, verdicts.analysis), "", "", "", claim.fate, ""
        )


def withdrawn_remark(claim: Withdrawn, analysis: Analysis) -> str:
    return (
        f"{sentences.registered(claim.registered, analysis)}; now counts as p = 1"
        if claim.registered
        else "counts as p = 1"
    )


def corrected_p(result: HypothesisResult, analysis: Analysis) -> str:
    return "" if result.verdict == "invalid" else p_value(result.deciding_p, analysis.alpha)


def _clean(result: HypothesisResult) -> str:
    return f"clean accuracy {sentences.clean(result, 3)}" if result.clean else ""


def overviews(verdicts: Verdicts, marks: Mapping[str, Sequence[str]]) -> Iterator[Block]:
    """Ever shorter tables. `marks` has, for each hypothesis, the few words that no table may leave out."""
    yield _table(verdicts, marks, words=True, tested=True, clean=True)
    if any(h.clean for h in verdicts):
        yield _table(verdicts, marks, words=True, clean=True)
    yield _table(verdicts, marks, words=True)
    if any(family_of(h.name) != h.name for h in verdicts):
        yield _side_by_side(verdicts, marks)
    yield _table(verdicts, marks, tested=True)
    yield _table(verdicts, marks)


def by_verdict(verdicts: Verdicts) -> Block:
    """The names alone, for a study that no table of one page can hold."""
    rows = sorted(rows_of(verdicts), key=lambda row: _ORDER.index(row.verdict))
    groups = grouped(rows, lambda row: row.verdict)
    return facts((strong(own[0].verdict), listing((row.name for row in own), MOST_NAMES)) for own in groups)


def _table(
    verdicts: Verdicts,
    marks: Mapping[str, Sequence[str]],
    *,
    words: bool = False,
    tested: bool = False,
    clean: bool = False,
) -> Block:
    """The members of a sweep have their shared words once, above them."""
    rows: list[list[Inline]] = []
    for family, alternative, own in _families(verdicts):
        is_headed = words and len(own) > 1
        rows += [[spanning([strong(family), "  ", alternative], columns=6)]] if is_headed else []
        for h in own:
            claim: Inline = [
                f"\u2003{h.name}" if is_headed else strong(h.name),
                f"  {alternative}" if words and not is_headed else "",
                ["  ", code(h.comparisons[h.deciding].label)] if tested else "",
                faint(f"  {_clean(h)}") if clean and h.clean else "",
                _marked(marks[h.name]),
            ]
            rows.append([claim, *_numbers(h, verdicts.analysis)])
    return table([("Claim", 50), *_NUMBERED], [*rows, *_withdrawn(verdicts, 1)]) | {"tight": True}


def _side_by_side(verdicts: Verdicts, marks: Mapping[str, Sequence[str]]) -> Block:
    """A sweep's words stand beside its members, where they mostly take no line of their own."""
    rows: list[list[Inline]] = []
    for family, alternative, own in _families(verdicts):
        for h in own:
            if own[1:]:
                shared = [spanning([strong(family), "  ", alternative], rows=len(own))] if h is own[0] else []
                claim: list[Inline] = [*shared, [h.name.removeprefix(family)[1:-1], _marked(marks[h.name])]]
            else:
                claim = [spanning([strong(h.name), "  ", alternative, _marked(marks[h.name])], columns=2)]
            rows.append([*claim, *_numbers(h, verdicts.analysis)])
    return table([("Claim", 33), ("For", 17), *_NUMBERED], [*rows, *_withdrawn(verdicts, 2)]) | {"tight": True}


def _families(verdicts: Verdicts) -> Iterator[tuple[str, str, list[HypothesisResult]]]:
    for (family, alternative), members in itertools.groupby(verdicts, lambda h: (family_of(h.name), h.alternative)):
        yield family, alternative, list(members)


def _marked(marks: Sequence[str]) -> Inline:
    return ["  ", mark("; ".join(marks))] if marks else ""


def _numbers(result: HypothesisResult, analysis: Analysis) -> list[Inline]:
    deciding = result.comparisons[result.deciding]
    numbers = sentences.marked_estimate(result, deciding), sentences.needed(deciding), size(deciding)
    return [*numbers, corrected_p(result, analysis), badge(result.verdict) | {"small": True}]


def _withdrawn(verdicts: Verdicts, columns: int) -> Iterator[list[Inline]]:
    for gone in verdicts.withdrawn:
        claim = spanning([strong(gone.name), f"  {withdrawn_remark(gone, verdicts.analysis)}"], columns=columns)
        yield [claim, "", "", "", "", badge(gone.fate) | {"small": True}]
