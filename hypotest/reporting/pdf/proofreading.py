"""Holding the text of a PDF's pages against what they should say."""

import difflib
import itertools
import re
import typing
from collections.abc import Iterator, Sequence

from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.registration.status import Status
from hypotest.reporting.numbers import estimate, p_value
from hypotest.reporting.sentences import tally
from hypotest.spec.analysis import Verdict

_WORDS = {"verdict": Verdict, "status": Status}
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
    """Verdicts and main numbers that the summary or a hypothesis's own section does not print.

    It serves where the pages cannot be set again, so every release must keep printing these in the same way.
    """
    text, hypotheses = _squashed("".join(printed)), verdicts.hypotheses
    badge, status = (f"(?P<{kind}>{'|'.join(typing.get_args(words))})" for kind, words in _WORDS.items())
    headings = list(re.finditer(rf"{status}[✓✗?–]{badge}", text))
    summary = text[: headings[0].start() if headings else None]
    rows = list(re.finditer(rf"[✓✗?–]{badge}{status}", summary))
    if _squashed(tally(verdicts)) not in summary:
        yield f'The first page does not say "{tally(verdicts)}"'
    overview = re.findall(rf"[✓✗?–]{badge}(?!{'|'.join(typing.get_args(Status))})", summary)
    if overview and overview != [h.verdict for h in hypotheses]:
        yield "The first page's overview does not give each hypothesis its verdict."
    if len(headings) != len(hypotheses) or len(rows or overview) != len(hypotheses):
        yield f"The pages do not give each of the {len(hypotheses)} hypotheses one row and one section."
        return
    ends = [*(heading.start() for heading in headings[1:]), len(text)]
    for h, row, heading, end in itertools.zip_longest(hypotheses, rows, headings, ends):
        places = {"The summary": (row, summary), "Its section": (heading, text[heading.end() : end])}
        for place, (match, words) in places.items():
            if match and (match["verdict"], match["status"]) != (h.verdict, h.status):
                yield f'{place} does not say that hypothesis "{h.name}" is {h.status} and {h.verdict}.'
            for number in _main_numbers(h, verdicts, in_full=match is heading):
                if not re.search(rf"(?<!−){re.escape(_squashed(number))}", words):
                    yield f'{place} does not print {number}, which is a result of hypothesis "{h.name}".'


def _main_numbers(h: HypothesisResult, verdicts: Verdicts, *, in_full: bool) -> list[str]:
    if h.verdict == "invalid":
        return []
    if not in_full:
        return [estimate(h.comparisons[h.deciding])]
    return list(dict.fromkeys([*map(estimate, h.comparisons), p_value(h.deciding_p, verdicts.analysis.alpha)]))


def _squashed(text: str) -> str:
    return "".join(text.split())


def _quoted(words: Sequence[str]) -> str:
    return f'"{" ".join(itertools.islice(words, 20))}{" ..." if words[20:] else ""}"' if words else "nothing"
