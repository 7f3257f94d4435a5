"""The verdicts in one row each: for a first page that the whole table would overflow, and for exports."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.results import Verdicts
from hypotest.reporting import sentences
from hypotest.reporting.blocks import Block, badge, facts, faint, lines, strong, table
from hypotest.reporting.grouping import grouped
from hypotest.reporting.numbers import estimate, p_value, size
from hypotest.spec.analysis import VERDICTS
from hypotest.spec.wording import Inline, code, listing, plain

MOST_NAMES = 60
_ORDER = (*VERDICTS, "altered", "dropped")


class Row(NamedTuple):
    """A hypothesis with its deciding comparison. All is plain text."""

    name: str
    alternative: str
    tested: str
    remark: str
    estimate: str
    n: str
    p: str
    """The corrected p; for a refuted hypothesis, that of its negation."""
    verdict: str
    status: str
    has_caveat: bool = False
    """Whether it has a note, or holds by construction."""
    clean: str = ""
    """The part of the remark that gives the models' clean accuracy."""


def rows_of(verdicts: Verdicts, told: Collection[str] = ()) -> Iterator[Row]:
    """`told` are warnings that the reader sees anyway."""
    for h in verdicts.hypotheses:
        deciding, is_warned = h.comparisons[h.deciding], any(warning not in told for warning in h.warnings)
        clean = f"clean accuracy {sentences.clean(h, 3)}" if h.clean else ""
        remarks = [
            f"margin {plain(h.margin)}" if h.margin else "",
            f"decides among {len(h.comparisons)}" if h.comparisons[1:] else "",
            "by construction" if h.by_construction else "",
            clean,
            "has notes" if is_warned else "",
            *(f"accepts {name}" for name in h.accepted),
        ]
        p = "" if h.verdict == "invalid" else p_value(h.deciding_p, verdicts.analysis.alpha)
        caveat = h.by_construction or is_warned or bool(h.accepted)
        numbers = estimate(deciding), size(deciding), p
        words = h.name, h.alternative, deciding.label, "; ".join(filter(None, remarks))
        yield Row(*words, *numbers, h.verdict, h.status, caveat, clean)
    for claim in verdicts.withdrawn:
        yield Row(claim.name, "", "; ".join(claim.predict), "counts as p = 1", "", "", "", claim.fate, "")


def _marked(row: Row) -> str:
    return f"{row.name}†" if row.has_caveat else row.name


def overviews(rows: Sequence[Row]) -> Iterator[Block]:
    """Ever shorter tables: with words and comparisons, with either, with the numbers alone, and by verdict."""
    mixed = len({row.status for row in rows} - {""}) > 1

    def name(row: Row) -> Inline:
        return [
            strong(_marked(row)),
            faint(f" ({row.status})") if mixed and row.status not in ("confirmatory", "") else "",
        ]

    def worded(row: Row) -> list[Inline]:
        return [lines([name(row), "  ", row.alternative], [code(row.tested), faint(f"  {row.remark}")])]

    def listed(columns: list[tuple[Inline, float]], claim: Callable[[Row], list[Inline]], small: bool) -> Block:
        body = (
            [faint(str(number)), *claim(row), row.estimate, row.n, badge(row.verdict) | {"small": small}]
            for number, row in enumerate(rows, 1)
        )
        numbers = ("Left − right [bounds]", 24), ("n", 5), ("Verdict", 15.5 if small else 17)
        return table([("", 3.5), *columns, *numbers], body) | {"tight": True}

    yield listed([("Claim, and its deciding comparison", 55)], worded, False)
    if any(row.clean for row in rows):
        yield listed([("Claim", 62)], lambda row: [[name(row), "  ", row.alternative, faint(f"  {row.clean}")]], True)
    yield listed([("Claim", 62)], lambda row: [[name(row), "  ", row.alternative]], True)
    yield listed([("Claim", 26), ("Deciding comparison", 34)], lambda row: [name(row), code(row.tested)], True)
    yield listed([("Claim", 60)], lambda row: [name(row)], True)
    groups = grouped(sorted(rows, key=lambda row: _ORDER.index(row.verdict)), lambda row: row.verdict)
    yield facts((strong(own[0].verdict), listing(map(_marked, own), MOST_NAMES)) for own in groups)
