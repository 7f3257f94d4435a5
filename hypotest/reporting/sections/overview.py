"""The verdicts in one row each: for a first page that the whole table would overflow, and for exports."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.reporting import sentences
from hypotest.reporting.blocks import Block, across, badge, facts, faint, mark, strong, table
from hypotest.reporting.grouping import grouped
from hypotest.reporting.numbers import estimate, p_value, size
from hypotest.spec.analysis import VERDICTS, Analysis
from hypotest.spec.wording import Inline, code, family_of, listing, plain

MOST_NAMES = 60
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
        yield Row(claim.name, "; ".join(claim.predict), "counts as p = 1", "", "", "", claim.fate, "")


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
    for (family, alternative), members in itertools.groupby(verdicts, lambda h: (family_of(h.name), h.alternative)):
        own = list(members)
        is_headed = words and len(own) > 1
        rows += [across([strong(family), "  ", alternative])] if is_headed else []
        for h in own:
            deciding = h.comparisons[h.deciding]
            claim: Inline = [
                f"\u2003{h.name}" if is_headed else strong(h.name),
                f"  {alternative}" if words and not is_headed else "",
                ["  ", code(deciding.label)] if tested else "",
                faint(f"  {_clean(h)}") if clean and h.clean else "",
                ["  ", mark("; ".join(marks[h.name]))] if marks[h.name] else "",
            ]
            numbers = sentences.marked_estimate(h, deciding), sentences.needed(deciding), size(deciding)
            rows.append([claim, *numbers, corrected_p(h, verdicts.analysis), badge(h.verdict) | {"small": True}])
    for gone in verdicts.withdrawn:
        rows.append([[strong(gone.name), "  counts as p = 1"], "", "", "", "", badge(gone.fate) | {"small": True}])
    numbered = ("Left − right [bounds]", 23.5), ("Needs", 8.5), ("n", 4.5), ("Corrected p", 11.5), ("Verdict", 15)
    return table([("Claim", 50), *numbered], rows) | {"tight": True}
