"""Small helpers that format numbers, lists and names for error messages and reports."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

StyledSpan = dict[str, Any]
InlineText = str | StyledSpan | Sequence["InlineText"]
"""Inline text for the report: a string, a styled span, or a sequence of these."""


def code_span(text: str) -> StyledSpan:
    """Return `text` as a span that the report sets in a monospaced font."""
    return {"kind": "code", "body": text}


def format_number(value: float, digits: int = 6) -> str:
    """Format a number with up to `digits` significant digits and a typographic minus sign."""
    # Adding 0.0 turns -0.0 into 0.0.
    return f"{value + 0.0:.{digits}g}".replace("-", "−")


def format_list(items: Iterable[object], max_items: int = 20) -> str:
    """Join items with commas. After `max_items` items, the rest are summarised as "and N more"."""
    names = [str(item) for item in items]
    rest = len(names) - max_items
    return ", ".join(names[:max_items]) + (f" and {rest} more" if rest > 0 else "")


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as "1 seed" or "10 seeds"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_noun_list(noun: str, items: Sequence[object], max_items: int = 20, plural: str = "") -> str:
    """Return a noun followed by a list of items, such as "seed 3" or "seeds 3, 5"."""
    return f"{noun if len(items) == 1 else plural or noun + 's'} {format_list(items, max_items)}"


def format_timestamp(time: str) -> str:
    """Format an ISO time from the lock as "2026-01-31 09:30 UTC"."""
    date, hours_and_minutes = time[:10], time[11:16]
    return f"{date} {hours_and_minutes} UTC"


def describe_function(function: str, options: dict[str, object] | None) -> InlineText:
    """Return the name of a user-defined function, followed by its arguments if it has any."""
    return [code_span(function), [" with ", code_span(json.dumps(options, ensure_ascii=False))] if options else ""]


def describe_split_images(split: str) -> str:
    """Return a phrase for the images of a split, such as "test images"."""
    return f"{split} images" if split in ("train", "test") else f"images of the split “{split}”"


def strip_sweep_label(name: str) -> str:
    """Return the name of the sweep that a member belongs to: `blend` for `blend[0.5]`. Other names are unchanged."""
    if name.endswith("]"):
        return name.partition("[")[0] or name
    return name


def replace_image_noun(noun: str, text: InlineText) -> InlineText:
    """Replace the word "image" in `text` with `noun`, such as "prompt", and adjust "a" or "an" to match.

    Report texts speak of images, and this adapts them to other data.
    Text in quotation marks and styled spans are left unchanged.
    """
    if not isinstance(text, str):
        return text if isinstance(text, dict) else [replace_image_noun(noun, part) for part in text]

    def substitute(match: re.Match[str]) -> str:
        if not match["word"]:  # The match is text in quotation marks.
            return match[0]
        # The article, if there is one, is "an " or "An ". It loses its "n" if the new noun starts with a consonant.
        article = (match["article"] or "").replace("n ", "n " if noun[0] in "aeiou" else " ")
        return article + (noun.capitalize() if match["word"].istitle() else noun)

    return re.sub(r'"[^"]*"|“[^”]*”|\b(?P<article>[Aa]n )?(?P<word>[Ii]mage)(?=s?\b)', substitute, text)
