"""Find sentences that are repeated in the report's descriptions of a plan's entries, so that it prints each only once.

For example, the descriptions of ten models may all end in "The batch size is at most 256." That sentence is then
removed from them, and printed once with the models' names.
"""

from collections.abc import Mapping
from typing import NamedTuple

from hypotest.spec.formatting import InlineText, StyledSpan, strip_sweep_label

MIN_DESCRIPTIONS_SHARING_SENTENCE = 4
"""A sentence stays in place unless at least this many descriptions end in it."""
_WORDS_THAT_REFER_BACK = ("That ", "This ", "These ", "It ", "Its ", "They ", "Then ", "Only ")


class SharedSentence(NamedTuple):
    """A sentence, and the entries of the plan that it applies to. A sweep's name stands for all of its members."""

    names: list[str]
    sentence: str


def extract_shared_sentences(
    descriptions: Mapping[str, InlineText],
) -> tuple[dict[str, InlineText], list[SharedSentence]]:
    """Return the descriptions without their shared closing sentences, and those sentences in reading order.

    `descriptions` maps the name of each of a plan's entries to its description.
    """
    remaining = dict(descriptions)
    shared: list[SharedSentence] = []
    while True:
        names_by_ending: dict[str, list[str]] = {}
        for name, text in remaining.items():
            _opening, ending = _split_last_sentence(text)
            if ending:
                names_by_ending.setdefault(ending, []).append(name)
        ending, names = max(names_by_ending.items(), key=lambda item: len(item[1]), default=("", []))
        if len(names) < MIN_DESCRIPTIONS_SHARING_SENTENCE:
            return remaining, shared[::-1]
        for name in names:
            remaining[name], _ending = _split_last_sentence(remaining[name])
        # List a sweep by its name if all of its members share the sentence, and otherwise list those members that do.
        sweeps_with_exceptions = {strip_sweep_label(name) for name in remaining.keys() - set(names)}
        labels = (
            name if strip_sweep_label(name) in sweeps_with_exceptions else strip_sweep_label(name) for name in names
        )
        shared.append(SharedSentence(list(dict.fromkeys(labels)), ending))


def _split_last_sentence(text: InlineText) -> tuple[InlineText, str]:
    """Return the text without its last sentence, and that sentence.

    The whole text is returned with an empty string if the last sentence cannot be moved: if it is the only sentence,
    contains styled text, or refers back to an earlier sentence.
    """
    *earlier_parts, last_part = _flatten(text)
    if isinstance(last_part, str):
        opening, separator, ending = last_part.rpartition(". ")
        if separator and ending and not ending.startswith(_WORDS_THAT_REFER_BACK):
            return [*earlier_parts, f"{opening}."], ending
    return text, ""


def _flatten(text: InlineText) -> list[str | StyledSpan]:
    """Return the text as a list of at least one part, in which neighbouring strings are joined."""
    if isinstance(text, str | dict):  # A `StyledSpan` is a dict.
        return [text]
    parts: list[str | StyledSpan] = [""]
    for part in (part for item in text for part in _flatten(item)):
        if isinstance(part, str) and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return parts
