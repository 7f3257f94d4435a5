"""Compare the text of a PDF's pages with the text that they should have."""

import difflib
import itertools
import re
import typing
from collections.abc import Iterator, Sequence

from hypotest.analysis.effects import Effect
from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.registration.status import Status
from hypotest.reporting.claims import format_requirement, get_deciding_effect, list_means_or_wins
from hypotest.reporting.numbers import format_effect
from hypotest.reporting.pdf.earlier_numbers import format_left_minus_right
from hypotest.reporting.sections.trust import TRUST_HEADING
from hypotest.reporting.sentences import format_corrected_p, summarize_first_claim, summarize_verdicts
from hypotest.spec.analysis import AnalysisOptions, Verdict
from hypotest.spec.notes import Note

_CONTEXT_WORDS = 5
"""The number of words that are quoted before a difference, so that the reader can find it on the page."""


def find_text_differences(actual_pages: Sequence[str], expected_pages: Sequence[str]) -> Iterator[Note]:
    """Yield a message for each difference between the actual and the expected text of the pages.

    Whitespace is ignored, because it depends on the program that extracts the text.
    """
    if len(actual_pages) != len(expected_pages):
        yield Note(
            "page_count_differs", f"The file has {len(actual_pages)} pages, but should have {len(expected_pages)}."
        )
    for number, (actual_page, expected_page) in enumerate(zip(actual_pages, expected_pages, strict=False), 1):
        if _remove_whitespace(actual_page) == _remove_whitespace(expected_page):
            continue
        words, expected_words = actual_page.split(), expected_page.split()
        matcher = difflib.SequenceMatcher(None, words, expected_words, autojunk=False)
        for change, start, end, expected_start, expected_end in matcher.get_opcodes():
            actual = words[start:end]
            expected = expected_words[expected_start:expected_end]
            if change != "equal" and "".join(actual) != "".join(expected):
                preceding_words_clause = (
                    f", after {_quote(words[max(0, start - _CONTEXT_WORDS) : start])}," if start else ""
                )
                yield Note(
                    "page_text_differs",
                    f"Page {number}{preceding_words_clause} prints {_quote(actual)} instead of {_quote(expected)}.",
                )


def find_missing_results(actual_pages: Sequence[str], verdicts: Verdicts) -> Iterator[Note]:
    """Yield a message for each verdict or main number that the summary or a hypothesis's section does not print.

    This is the fallback when the pages cannot be reproduced exactly, as for a report from another release. A
    release that prints these items in a new form must therefore keep searching for the earlier forms too.
    """
    text = _remove_whitespace("".join(actual_pages))
    hypotheses = verdicts.hypotheses
    any_verdict, any_status = "|".join(typing.get_args(Verdict)), "|".join(typing.get_args(Status))
    badge = f"[✓✗?–](?P<verdict>{any_verdict})"  # A badge is a symbol followed by the verdict.
    status = f"(?P<status>{any_status})"
    # A report starts with a summary, and then has a section for each hypothesis. A section's heading prints the status
    # before the badge. The summary has either rows that print the status after the badge or, in a large study, a
    # compact overview that prints the badge alone.
    headings = list(re.finditer(rf"{status}{badge}", text))
    summary = text[: headings[0].start() if headings else None]
    summary_rows = list(re.finditer(rf"{badge}{status}", summary))
    if _remove_whitespace(summarize_verdicts(verdicts)) not in summary:
        yield Note("verdict_count_not_printed", f'The first page does not say "{summarize_verdicts(verdicts)}"')
    overview_verdicts = re.findall(rf"{badge}(?!{any_status})", summary)
    if overview_verdicts and overview_verdicts != [hypothesis.verdict for hypothesis in hypotheses]:
        yield Note("overview_verdicts_differ", "The first page's overview does not give each hypothesis its verdict.")
    if len(headings) != len(hypotheses) or len(summary_rows or overview_verdicts) != len(hypotheses):
        yield Note(
            "hypothesis_count_differs",
            f"The pages do not give each of the {len(hypotheses)} hypotheses one row and one section.",
        )
        return
    # Earlier releases used a layout that formats the numbers differently. Only the current one has the section
    # "How far to trust this".
    has_current_layout = _remove_whitespace(TRUST_HEADING) in summary
    list_numbers = _list_numbers if has_current_layout else _list_earlier_numbers
    if has_current_layout:
        # This sentence gives the verdict on the plan's first hypothesis. It is empty if the count of verdicts tells it.
        first_claim_sentence = summarize_first_claim(verdicts)
        if _remove_whitespace(first_claim_sentence) not in summary:
            yield Note("verdict_count_not_printed", f'The first page does not say "{first_claim_sentence}"')
    section_ends = [*(heading.start() for heading in headings[1:]), len(text)]
    for hypothesis, row, heading, section_end in itertools.zip_longest(
        hypotheses, summary_rows, headings, section_ends
    ):
        # For each place that must state the result: the match of its status and badge, and its text.
        places = {"The summary": (row, summary), "Its section": (heading, text[heading.end() : section_end])}
        for place, (match, place_text) in places.items():
            if match and (match["verdict"], match["status"]) != (hypothesis.verdict, hypothesis.status):
                yield Note(
                    "verdict_not_printed",
                    f'{place} does not say that hypothesis "{hypothesis.name}" is {hypothesis.status} and '
                    f"{hypothesis.verdict}.",
                )
            if hypothesis.verdict == "invalid":
                continue
            is_own_section = match is heading
            is_compact_overview = match is None  # Such a summary has no row for the hypothesis.
            numbers = list_numbers(hypothesis, verdicts.analysis, in_section=is_own_section)
            if has_current_layout and is_compact_overview:  # It prints the threshold after the estimate.
                effect = get_deciding_effect(hypothesis)
                p = format_corrected_p(hypothesis, verdicts.analysis)
                numbers.append(f"{format_effect(effect)} {format_requirement(effect)} {p}")
            for number in dict.fromkeys(numbers):
                # A match must not follow a minus sign, so that "−0.5" does not pass for "0.5".
                if not re.search(rf"(?<!−){re.escape(_remove_whitespace(number))}", place_text):
                    yield Note(
                        "result_not_printed",
                        f'{place} does not print {number}, which is a result of hypothesis "{hypothesis.name}".',
                    )


def _list_numbers(hypothesis: HypothesisResult, analysis: AnalysisOptions, *, in_section: bool) -> list[str]:
    """Return the formatted numbers that a valid hypothesis must have in its own section, or else in the summary."""
    p = format_corrected_p(hypothesis, analysis)
    # An `Effect` presents a comparison's result in the form in which the report states it.
    if in_section:
        return [*(format_effect(Effect(comparison)) for comparison in hypothesis.comparisons), p]
    effect = Effect(hypothesis.deciding_comparison)
    # Beside the effect, the summary prints both terms' means, and their ratio if the effect has one. Under the sign
    # test, it prints how often one side won in place of the means.
    return [format_effect(effect), p, *list_means_or_wins(effect)]


def _list_earlier_numbers(hypothesis: HypothesisResult, analysis: AnalysisOptions, *, in_section: bool) -> list[str]:
    """Return the same as `_list_numbers`, for a report in the earlier layout."""
    if in_section:
        return [*map(format_left_minus_right, hypothesis.comparisons), format_corrected_p(hypothesis, analysis)]
    return [format_left_minus_right(hypothesis.deciding_comparison)]


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())


def _quote(words: Sequence[str]) -> str:
    """Quote the first 20 words for a message."""
    if not words:
        return "nothing"
    ellipsis = " ..." if len(words) > 20 else ""
    return f'"{" ".join(words[:20])}{ellipsis}"'
