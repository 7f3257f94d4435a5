"""Collect the notes that qualify verdicts, and lay them out without repetition.

Notes with the same code are of the same kind, and share one box in the report.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hypotest.analysis.interpretation import find_failing_prior_posterior
from hypotest.analysis.results import HypothesisResult
from hypotest.reporting.blocks import ReportBlock, multiline, strong, warning_box
from hypotest.reporting.grouping import group_by
from hypotest.reporting.numbers import format_probability
from hypotest.reporting.sentences import UNIT_PLURALS, get_unit_name
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, format_list, format_noun_list, format_number
from hypotest.spec.notes import Note


class HypothesisNote(NamedTuple):
    """A note, and the hypothesis that it applies to."""

    hypothesis: HypothesisResult
    text: Note


def collect_notes(
    hypotheses: Iterable[HypothesisResult], analysis: AnalysisOptions, already_shown: Collection[str]
) -> list[HypothesisNote]:
    """Return the notes on the given hypotheses, except for texts in `already_shown`."""
    return [
        HypothesisNote(hypothesis, text)
        for hypothesis in hypotheses
        for text in _iter_notes(hypothesis, analysis)
        if text not in already_shown
    ]


def _iter_notes(result: HypothesisResult, analysis: AnalysisOptions) -> Iterator[Note]:
    if predetermined := [comparison.label for comparison in result.comparisons if comparison.by_construction]:
        yield Note(
            "by_construction",
            f"By construction, {format_list(predetermined, 6)} cannot come out otherwise, "
            "as both sides are the same computation. It tests nothing about the network.",
        )
    yield from result.warnings
    yield from dict.fromkeys(_sensitivity_notes(result, analysis))


def _sensitivity_notes(result: HypothesisResult, analysis: AnalysisOptions) -> Iterator[Note]:
    """Yield a note for each sensitivity analysis that disagrees with the verdict.

    The analyses are leave-one-out, varying the prior's width, a Student-t model and a hierarchical model.
    """
    noun = get_unit_name(analysis)
    for comparison in result.comparisons:
        # For each seed (or other unit) whose removal changes the verdict, the verdict without it.
        verdict_without = comparison.leave_one_out or {}
        for units in group_by(verdict_without, verdict_without.get):
            omitted = (
                f"{'any one of ' if len(units) > 1 else ''}{format_noun_list(noun, units, plural=UNIT_PLURALS[noun])}"
            )
            yield Note(
                "leave_one_out_differs",
                f"Without {omitted}, it would be {verdict_without[units[0]]}. The verdict hangs on a single {noun}.",
            )
    curve = result.comparisons[result.deciding].prior_curve
    lowest_posterior = find_failing_prior_posterior(result, analysis)
    if curve and lowest_posterior is not None:
        yield Note(
            "prior_sensitive",
            f"For prior widths from {format_number(curve.scales[0], 3)} to {format_number(curve.scales[-1], 3)}, "
            f"its posterior probability falls to {format_probability(lowest_posterior, analysis.posterior)}. "
            "The verdict depends on the prior.",
        )
    if labels := [
        comparison.label for comparison in result.comparisons if comparison.robust and comparison.robust.disagrees
    ]:
        yield Note(
            "robust_model_disagrees",
            f"On {format_list(labels, 3)}, a Student-t model disagrees with the normal one. Look for outliers.",
        )
    if any(fit.disagrees for fit in result.hierarchical):
        yield Note(
            "hierarchical_model_disagrees",
            "By a hierarchical model, the verdict holds for the listed models, but does not carry over to others.",
        )


def group_by_code(notes: Iterable[HypothesisNote]) -> list[list[HypothesisNote]]:
    """Group notes by their code."""
    return list(group_by(notes, lambda note: note.text.code))


def build_full_notes(notes: Iterable[HypothesisNote], *, with_names: bool) -> Iterator[ReportBlock]:
    """Return warning boxes with the full text of every note.

    If `with_names` is True, each text is preceded by the names of the hypotheses that it applies to.
    """
    labels: dict[Note, InlineText] = {}
    for same_text in group_by(notes, lambda note: note.text):
        labels[same_text[0].text] = strong(f"{_list_hypotheses(same_text)}: ") if with_names else ""
    return build_note_boxes(labels)


def build_note_boxes(labels: Mapping[Note, InlineText]) -> Iterator[ReportBlock]:
    """Yield a warning box for each kind of note, in which closing sentences that all its texts share appear once.

    `labels` maps each note to the label that is printed before it.
    """
    for texts in group_by(labels, lambda note: note.code):
        ending = _common_ending(texts) if len(texts) > 1 else ""
        rows: list[InlineText] = [[labels[text], text.removesuffix(ending)] for text in texts]
        if ending:
            rows.append(ending)
        yield warning_box(multiline(*rows))


def _common_ending(texts: Sequence[str]) -> str:
    """Return the longest run of closing sentences that all texts share. It never includes a first sentence."""
    sentences = texts[0].split(". ")
    for start in range(1, len(sentences)):
        ending = ". ".join(sentences[start:])
        if all(text.endswith(f". {ending}") for text in texts):
            return ending
    return ""


def build_brief_note(group: list[HypothesisNote], number: int) -> ReportBlock:
    """Summarize notes of one kind in a numbered box for the first page.

    One note is quoted in full, preferably from a supported or refuted hypothesis. The other hypotheses are only named.
    """
    quoted = next((note for note in group if note.hypothesis.verdict in ("supported", "refuted")), group[0])
    same_text = [note for note in group if note.text == quoted.text]
    others = [note for note in group if all(note.hypothesis is not same.hypothesis for same in same_text)]
    also_on = f" A note of this kind is also on {_list_hypotheses(others)}." if others else ""
    return warning_box(strong(f"Note {number}, {_list_hypotheses(same_text)}: "), quoted.text, also_on)


def _list_hypotheses(notes: Iterable[HypothesisNote]) -> str:
    return format_list(dict.fromkeys(note.hypothesis.name for note in notes), 8)
