"""Holding the text of a PDF's pages against what they should say."""

import difflib
import itertools
import re
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font

from hypotest.analysis.results import Verdict, Verdicts
from hypotest.reporting.numbers import estimate, p_value

_CONTEXT = 5
"""Words quoted before a difference, so that it can be found on the page."""


def misprints(printed: Sequence[str], expected: Sequence[str]) -> Iterator[str]:
    """Each place where the pages differ in anything but spacing, which depends on the program that reads them."""
    if len(printed) != len(expected):
        yield f"The file has {len(printed)} pages, but should have {len(expected)}."
    for number, (page, proof) in enumerate(zip(printed, expected, strict=False), 1):
        if _squashed(page) == _squashed(proof):
            continue
        words, right = page.split(), proof.split()
        for change, start, end, *others in difflib.SequenceMatcher(None, words, right, autojunk=False).get_opcodes():
            says, should = words[start:end], right[slice(*others)]
            if change != "equal" and "".join(says) != "".join(should):
                after = f", after {_quoted(words[max(0, start - _CONTEXT) : start])}," if start else ""
                yield f"Page {number}{after} prints {_quoted(says)} in the place of {_quoted(should)}."


def missing_findings(printed: Sequence[str], verdicts: Verdicts) -> Iterator[str]:
    """Verdicts and main numbers that the pages do not print. It serves where the pages cannot be set again.

    So every release must keep printing these in the same way.
    """
    text = _squashed("".join(printed))
    badges = "|".join(typing.get_args(Verdict))
    for h in verdicts.hypotheses:
        name = "".join(re.escape(c) if c.isascii() else ".?" for c in _squashed(h.name))  # a font may have been lacking
        if h.verdict not in re.findall(rf"{name}{h.status}.?({badges})", text):
            yield f'No page says that hypothesis "{h.name}" is {h.status} and {h.verdict}.'
        if h.verdict == "invalid":
            continue
        p = h.p_negation_adjusted if h.verdict == "refuted" else h.p_adjusted
        for number in dict.fromkeys([*map(estimate, h.comparisons), p_value(p, verdicts.analysis.alpha)]):
            if _squashed(number) not in text:
                yield f'No page prints {number}, which is a result of hypothesis "{h.name}".'


def needs_system_fonts(text: str) -> bool:
    """Whether the text has characters that no font of this package draws, so that pages vary with the machine."""
    drawn = FT2Font(str(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf")).get_charmap()
    return any(ord(character) not in drawn for character in set(_squashed(text)))


def _squashed(text: str) -> str:
    return "".join(text.split())


def _quoted(words: Sequence[str]) -> str:
    return f'"{" ".join(itertools.islice(words, 20))}{" ..." * (len(words) > 20)}"' if words else "nothing"
