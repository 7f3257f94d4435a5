"""Collect the notes that qualify verdicts, and lay them out without repetition.

Notes with the same code are of the same kind, and share one box in the report.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hypotest.analysis.interpretation import find_posterior_below_threshold
from hypotest.analysis.results import HypothesisResult
from hypotest.plan.comparisons import ResolvedHypothesis
from hypotest.reporting.blocks import ReportBlock, heading, multiline, strong, warning_box
from hypotest.reporting.context import ReportContext
from hypotest.reporting.grouping import group_by
from hypotest.reporting.numbers import format_probability
from hypotest.reporting.sentences import UNIT_PLURALS, get_unit_name
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, format_list, format_noun_list
from hypotest.spec.notes import Note


class HypothesisNote(NamedTuple):
    """A note, and the hypothesis that it applies to."""

    hypothesis: HypothesisResult
    note: Note


def _iter_notes(result: HypothesisResult, claim: ResolvedHypothesis, analysis: AnalysisOptions) -> Iterator[Note]:
    # A comparison is fixed `by_construction` if its trials cancel out, as in `a - a`.
    if fixed_labels := [comparison.label for comparison in result.comparisons if comparison.by_construction]:
        yield Note(
            "by_construction",
            f"Both sides of {format_list(fixed_labels, 6)} are the same computation, so the result is fixed by "
            "construction. It tests nothing about the model.",
        )
    yield from result.warnings  # These are the notes that the analysis made on the scope of the verdict.
    yield from dict.fromkeys(_sensitivity_notes(result, claim, analysis))


def _sensitivity_notes(
    result: HypothesisResult, claim: ResolvedHypothesis, analysis: AnalysisOptions
) -> Iterator[Note]:
    """Yield a note for each sensitivity analysis that disagrees with the verdict.

    The analyses are leave-one-out, varying the prior's width, a Student-t model and a hierarchical model.
    """
    for comparison, planned_comparison in zip(result.comparisons, claim.comparisons, strict=True):
        unit_name = get_unit_name(analysis, comparison)
        # For each seed (or other unit) whose removal changes the verdict, the verdict without it.
        verdict_without = comparison.leave_one_out or {}
        for units in group_by(verdict_without, verdict_without.get):
            # Tasks are stored by their position.
            names = [planned_comparison.tasks[unit] if unit_name == "task" else str(unit) for unit in units]
            omitted = format_noun_list(unit_name, names, 8, plural=UNIT_PLURALS[unit_name])
            if len(units) > 1:
                omitted = f"any one of {omitted}"
            yield Note(
                "leave_one_out_differs",
                f"The verdict is borderline: without {omitted}, it would be {verdict_without[units[0]]}.",
            )
    # This is None unless some width of the prior takes the posterior probability below the plan's threshold.
    lowest_posterior = find_posterior_below_threshold(result, analysis)
    if lowest_posterior is not None:
        yield Note(
            "prior_sensitive",
            "The verdict depends on the prior: with another width, its posterior probability falls as low as "
            f"{format_probability(lowest_posterior, analysis.posterior)}.",
        )
    # `robust` is the fit of an outlier-resistant Student-t model to the same differences, if one was made.
    if disputed_labels := [
        comparison.label for comparison in result.comparisons if comparison.robust and comparison.robust.disagrees
    ]:
        yield Note(
            "robust_model_disagrees",
            f"Outliers may drive {format_list(disputed_labels, 3)}: a Student-t model, which resists them, disagrees.",
        )
    if any(fit.disagrees for fit in result.hierarchical):
        yield Note(
            "hierarchical_model_disagrees",
            "The verdict holds for the listed models, but they are too few or too varied to show that it holds for "
            "others.",
        )


def is_borderline(hypothesis: HypothesisResult) -> bool:
    """Return whether leaving out a single seed, or other unit, would change the verdict."""
    return any(comparison.leave_one_out for comparison in hypothesis.comparisons)


def collect_note_groups(context: ReportContext) -> list[list[HypothesisNote]]:
    """Return the notes on all hypotheses, grouped by their code. The report numbers these groups from 1.

    Notes on conditions that depend on an example's true label are left out, because the report's first page has a
    single note that covers all those conditions.
    """
    design = context.design
    label_notes = {
        note for claim in design.hypotheses for note in context.wording.true_label_notes(context, claim.cells)
    }
    notes = [
        HypothesisNote(hypothesis, note)
        for hypothesis, claim in zip(context.verdicts, design.hypotheses, strict=True)
        for note in _iter_notes(hypothesis, claim, context.verdicts.analysis)
        if note not in label_notes
    ]
    return list(group_by(notes, lambda item: item.note.code))


def refer_to_notes(names: Collection[str], groups: Sequence[Sequence[HypothesisNote]]) -> str:
    """Return a reference such as "notes 1, 3" to the notes on the named hypotheses, or "" if they have none."""
    numbers = [number for number, group in enumerate(groups, 1) if any(item.hypothesis.name in names for item in group)]
    return format_noun_list("note", numbers) if numbers else ""


def build_notes_section(groups: Sequence[Sequence[HypothesisNote]]) -> Iterator[ReportBlock]:
    """Yield the section that has the full text of every note, with the names of the hypotheses that it applies to."""
    if groups:
        yield heading("Notes on the verdicts")
    for number, group in enumerate(groups, 1):
        labels: dict[Note, InlineText] = {}
        for same_text in group_by(group, lambda item: item.note):
            labels[same_text[0].note] = strong(f"Note {number}, {_list_hypotheses(same_text)}: ")
        yield from build_note_boxes(labels)


def build_note_boxes(labels: Mapping[Note, InlineText]) -> Iterator[ReportBlock]:
    """Yield one warning box for each code, which holds all notes with that code.

    If all notes in a box end with the same sentences, those are printed only once, at the bottom. `labels` maps each
    note to the label that is printed before it.
    """
    for notes in group_by(labels, lambda note: note.code):  # A `Note` is a string that also has a code.
        ending = _common_ending(notes) if len(notes) > 1 else ""
        rows: list[InlineText] = [[labels[note], note.removesuffix(ending)] for note in notes]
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


def describe_note_briefly(group: Sequence[HypothesisNote], number: int, analysis: AnalysisOptions) -> InlineText:
    """Quote one note of a group for the first page, preferably one on a supported or refuted hypothesis."""
    quoted = next((item for item in group if item.hypothesis.verdict in ("supported", "refuted")), group[0])
    all_have_same_text = all(item.note == quoted.note for item in group)
    if quoted.note.code == "leave_one_out_differs" and not all_have_same_text:
        # No single note is true of all these verdicts, so a general sentence takes its place.
        units = dict.fromkeys(
            get_unit_name(analysis, comparison)
            for item in group
            for comparison in item.hypothesis.comparisons
            if comparison.leave_one_out
        )
        text = f"The verdict is borderline: leaving out a single {' or '.join(units)} can change it."
        return [strong(f"Note {number}: "), text]
    label = f"Note {number}: " if all_have_same_text else f"Note {number} (example: {quoted.hypothesis.name}): "
    return [strong(label), quoted.note]


def _list_hypotheses(notes: Iterable[HypothesisNote]) -> str:
    return format_list(dict.fromkeys(note.hypothesis.name for note in notes), 40)
