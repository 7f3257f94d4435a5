"""The small pieces that messages and the sentences of a report are made of."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

Styled = dict[str, Any]
Inline = str | Styled | Sequence["Inline"]
"""Text, a styled span, or a run of them."""


def code(text: str) -> Styled:
    return {"kind": "code", "body": text}


def plain(value: float, digits: int = 6) -> str:
    """A number with up to `digits` significant digits."""
    return f"{value + 0.0:.{digits}g}".replace("-", "−")


def listing(items: Iterable[object], most: int = 20) -> str:
    """`a, b, c`, cut short after `most` items."""
    names = [str(item) for item in items]
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 seed`, `10 seeds`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def named(noun: str, items: Sequence[object], most: int = 20, plural: str = "") -> str:
    """`seed 3`, `seeds 3, 5`."""
    return f"{noun if len(items) == 1 else plural or noun + 's'} {listing(items, most)}"


def moment(time: str) -> str:
    """`2026-01-31 09:30 UTC` from a time as the lock writes it."""
    return f"{time[:10]} {time[11:16]} UTC"


def function_text(function: str, options: dict[str, object] | None) -> Inline:
    return [code(function), [" with ", code(json.dumps(options, ensure_ascii=False))] if options else ""]


def images_of(split: str) -> str:
    return f"{split} images" if split in ("train", "test") else f"images of the split “{split}”"


def family_of(name: str) -> str:
    """The family of a member; any other name is returned as it is."""
    return (name.partition("[")[0] if name.endswith("]") else "") or name


def speaking_of(noun: str, text: Inline) -> Inline:
    """A sentence about images as one about prompts or examples. Names in quotes or in code stay as they are."""
    if not isinstance(text, str):
        return text if isinstance(text, dict) else [speaking_of(noun, part) for part in text]

    def reworded(match: re.Match[str]) -> str:
        if not match["word"]:
            return match[0]
        article = (match["article"] or "").replace("n ", "n " if noun[0] in "aeiou" else " ")
        return article + (noun.capitalize() if match["word"].istitle() else noun)

    return re.sub(r'"[^"]*"|“[^”]*”|\b(?P<article>[Aa]n )?(?P<word>[Ii]mage)(?=s?\b)', reworded, text)
