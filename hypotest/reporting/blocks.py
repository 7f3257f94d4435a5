"""The pieces that pages are made of. They reach verdict.typ as JSON, so no user's text is ever read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from hypotest.spec.wording import Inline

Block = dict[str, Any]


def strong(body: Inline) -> Block:
    return {"kind": "strong", "body": body}


def faint(body: Inline) -> Block:
    return {"kind": "faint", "body": body}


def mark(body: Inline) -> Block:
    """A few words that limit a verdict, in the colour of warnings."""
    return {"kind": "mark", "body": body}


def symbol(letter: str, subscript: str) -> Block:
    return {"kind": "symbol", "body": letter, "subscript": subscript}


def lines(*rows: Inline) -> Block:
    return {"kind": "lines", "body": rows}


def badge(verdict: str) -> Block:
    return {"kind": "badge", "body": verdict}


def title(text: str, authors: Sequence[str]) -> list[Block]:
    return [{"kind": "title", "body": text, "authors": "; ".join(authors)}]


def heading(text: Inline, level: int = 1, aside: Inline = "") -> Block:
    return {"kind": "heading", "body": text, "level": level, "aside": aside}


def paragraph(*body: Inline) -> Block:
    return {"kind": "paragraph", "body": body}


def caption(*body: Inline) -> Block:
    return {"kind": "caption", "body": body}


def warning(*body: Inline) -> Block:
    return {"kind": "warning", "body": body}


def bullets(items: Iterable[Inline]) -> Block:
    return {"kind": "bullets", "body": list(items)}


def facts(rows: Iterable[tuple[Inline, Inline]]) -> Block:
    """Labels on the left, their text on the right."""
    return {"kind": "facts", "body": list(rows)}


def table(columns: Sequence[tuple[Inline, float]], rows: Iterable[Sequence[Inline]]) -> Block:
    """`columns` are each a heading and a share of the width."""
    headings, widths = zip(*columns, strict=True)
    return {"kind": "table", "headings": headings, "widths": widths, "body": list(rows)}


def figure(svg: str, description: str) -> Block:
    return {"kind": "figure", "body": svg, "description": description}


def together(*blocks: Block) -> Block:
    """Blocks that no page break may part."""
    return {"kind": "together", "body": blocks}


def beside(blocks: Sequence[Block], picture: Block) -> Block:
    """Text on the left, and a narrow figure on the right."""
    return {"kind": "beside", "body": blocks, "figure": picture}


def spanning(body: Inline, *, columns: int = 1, rows: int = 1) -> Block:
    """A cell of a table that takes the place of those to its right, or of those below it."""
    return {"kind": "spanning", "body": body, "columns": columns, "rows": rows}
