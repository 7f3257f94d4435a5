"""What limits a verdict, with the notes of one kind told together. Those end in the same sentence."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from hypotest.analysis.results import HypothesisResult
from hypotest.reporting.blocks import Block, lines, strong, warning
from hypotest.reporting.grouping import grouped, last_sentence
from hypotest.reporting.numbers import probability
from hypotest.reporting.sentences import PLURALS, point
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import Inline, listing, named, plain


class Note(NamedTuple):
    hypothesis: HypothesisResult
    text: str

    @property
    def ending(self) -> str:
        return last_sentence(self.text)


def notes_on(hypotheses: Iterable[HypothesisResult], analysis: Analysis, told: Collection[str]) -> list[Note]:
    """`told` are the notes that the reader has seen already."""
    return [Note(h, text) for h in hypotheses for text in _texts(h, analysis) if text not in told]


def _texts(result: HypothesisResult, analysis: Analysis) -> Iterator[str]:
    if fixed := [c.label for c in result.comparisons if c.by_construction]:
        yield (
            f"By construction, {listing(fixed, 6)} cannot come out otherwise, as both sides are the same computation. "
            "It tests nothing about the network."
        )
    yield from result.warnings
    yield from dict.fromkeys(_dissent(result, analysis))


def _dissent(result: HypothesisResult, analysis: Analysis) -> Iterator[str]:
    """Where one of the appendix's analyses disagrees with the verdict."""
    noun = point(analysis)
    for left_out in (comparison.leave_one_out or {} for comparison in result.comparisons):
        for points in grouped(left_out, left_out.get):
            which = f"{'any one of ' if points[1:] else ''}{named(noun, points, plural=PLURALS[noun])}"
            yield f"Without {which}, it would be {left_out[points[0]]}. The verdict hangs on a single {noun}."
    if curve := result.comparisons[result.deciding].prior_curve:
        least = {"supported": min(curve.posterior_probability), "refuted": 1 - max(curve.posterior_probability)}
        if least.get(result.verdict, 1) < analysis.posterior:
            yield (
                f"For prior widths from {plain(curve.scales[0], 3)} to {plain(curve.scales[-1], 3)}, its posterior "
                f"probability falls to {probability(least[result.verdict], analysis.posterior)}. The verdict depends "
                "on the prior."
            )
    if labels := [c.label for c in result.comparisons if c.robust and c.robust.disagrees]:
        yield f"On {listing(labels, 3)}, a Student-t model disagrees with the normal one. Look for outliers."
    if any(fit.disagrees for fit in result.hierarchical):
        yield "By a hierarchical model, the verdict holds for the listed models, but does not carry over to others."


def kinds(notes: Iterable[Note]) -> list[list[Note]]:
    return list(grouped(notes, lambda note: note.ending))


def in_full(notes: Iterable[Note], *, named: bool) -> Iterator[Block]:
    """Without `named`, the notes are all about one hypothesis."""
    alike = grouped(notes, lambda note: note.text)
    return boxes({own[0].text: strong(f"{_names(own)}: ") if named else "" for own in alike})


def boxes(labels: Mapping[str, Inline]) -> Iterator[Block]:
    """One box for each kind of text, in which the sentences that all end with stand once. Each text has a label."""
    for texts in grouped(labels, last_sentence):
        parts = texts[0].split(". ")
        endings = (". ".join(parts[start:]) for start in range(1, len(parts)) if texts[1:])
        ending = next((own for own in endings if all(text.endswith(f". {own}") for text in texts)), "")
        yield warning(lines(*([labels[text], text.removesuffix(ending)] for text in texts), *filter(None, [ending])))


def in_brief(kind: list[Note], number: int) -> Block:
    """One note in full, on a decided hypothesis if there is one, and the names of the others."""
    first = min(kind, key=lambda note: note.hypothesis.verdict not in ("supported", "refuted"))
    same, others = ([note for note in kind if (note.text == first.text) == is_same] for is_same in (True, False))
    others = [note for note in others if all(note.hypothesis is not own.hypothesis for own in same)]
    likewise = f" A note of this kind is also on {_names(others)}." if others else ""
    return warning(strong(f"Note {number}, {_names(same)}: "), first.text, likewise)


def _names(notes: Iterable[Note]) -> str:
    return listing(dict.fromkeys(note.hypothesis.name for note in notes), 8)
