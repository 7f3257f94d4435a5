"""Take the closing sentences that many descriptions share out of them, so that the report prints each only once."""

from collections.abc import Mapping
from typing import NamedTuple

from hypotest.spec.formatting import InlineText, StyledSpan, strip_sweep_label

MIN_SHARING = 4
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
        if len(names) < MIN_SHARING:
            return remaining, shared[::-1]
        for name in names:
            remaining[name], _ending = _split_last_sentence(remaining[name])
        partly_covered = {strip_sweep_label(name) for name in remaining.keys() - set(names)}
        labels = (name if strip_sweep_label(name) in partly_covered else strip_sweep_label(name) for name in names)
        shared.append(SharedSentence(list(dict.fromkeys(labels)), ending))


def _split_last_sentence(text: InlineText) -> tuple[InlineText, str]:
    """Split off the last sentence if it is plain text that can stand alone, and not the first. Otherwise it is ""."""
    *earlier_parts, last_part = _flatten(text)
    if isinstance(last_part, str):
        opening, separator, ending = last_part.rpartition(". ")
        if separator and ending and not ending.startswith(_WORDS_THAT_REFER_BACK):
            return [*earlier_parts, f"{opening}."], ending
    return text, ""


def _flatten(text: InlineText) -> list[str | StyledSpan]:
    """Return the text as a list of at least one part, in which neighbouring strings are joined."""
    if isinstance(text, str | dict):
        return [text]
    parts: list[str | StyledSpan] = [""]
    for part in (part for item in text for part in _flatten(item)):
        if isinstance(part, str) and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return parts
