"""Constructors for report blocks, the layout elements that pages are made of.

A report block is a dictionary whose "kind" selects a function in the Typst template `verdict.typ`. It has nothing to do
with the blocks of examples that the statistics resample. Report blocks reach the template as JSON data, so a user's
text is never interpreted as markup.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from hypotest.spec.wording import Inline

Block = dict[str, Any]


def strong(body: Inline) -> Block:
    """Return bold text."""
    return {"kind": "strong", "body": body}


def faint(body: Inline) -> Block:
    """Return grey text, for secondary information."""
    return {"kind": "faint", "body": body}


def mark(body: Inline) -> Block:
    """Return a few words that qualify a verdict, in the colour of warnings."""
    return {"kind": "mark", "body": body}


def symbol(letter: str, subscript: str) -> Block:
    """Return a mathematical symbol with a subscript."""
    return {"kind": "symbol", "body": letter, "subscript": subscript}


def lines(*rows: Inline) -> Block:
    """Return the given pieces of text, each on its own line."""
    return {"kind": "lines", "body": rows}


def badge(verdict: str) -> Block:
    """Return a coloured label for a verdict."""
    return {"kind": "badge", "body": verdict}


def title(text: str, authors: Sequence[str]) -> list[Block]:
    """Return the blocks for a document's title and authors."""
    return [{"kind": "title", "body": text, "authors": "; ".join(authors)}]


def heading(text: Inline, level: int = 1, aside: Inline = "") -> Block:
    """Return a section heading, with an optional remark (`aside`) at its right."""
    return {"kind": "heading", "body": text, "level": level, "aside": aside}


def paragraph(*body: Inline) -> Block:
    """Return a paragraph of body text."""
    return {"kind": "paragraph", "body": body}


def caption(*body: Inline) -> Block:
    """Return a paragraph of small text, as used under a table or figure."""
    return {"kind": "caption", "body": body}


def warning(*body: Inline) -> Block:
    """Return a highlighted box with a warning."""
    return {"kind": "warning", "body": body}


def bullets(items: Iterable[Inline]) -> Block:
    """Return a bulleted list."""
    return {"kind": "bullets", "body": list(items)}


def facts(rows: Iterable[tuple[Inline, Inline]]) -> Block:
    """Return a two-column list, with labels on the left and their text on the right."""
    return {"kind": "facts", "body": list(rows)}


def table(columns: Sequence[tuple[Inline, float]], rows: Iterable[Sequence[Inline]]) -> Block:
    """Return a table. Each item of `columns` is a heading and a relative width."""
    headings, widths = zip(*columns, strict=True)
    return {"kind": "table", "headings": headings, "widths": widths, "body": list(rows)}


def figure(svg: str, description: str) -> Block:
    """Return an SVG figure, with `description` as its alternative text."""
    return {"kind": "figure", "body": svg, "description": description}


def together(*blocks: Block) -> Block:
    """Return a group of blocks that is never split by a page break."""
    return {"kind": "together", "body": blocks}


def beside(blocks: Sequence[Block], picture: Block) -> Block:
    """Return a layout with text on the left and a narrow figure on the right."""
    return {"kind": "beside", "body": blocks, "figure": picture}


def spanning(body: Inline, *, columns: int = 1, rows: int = 1) -> Block:
    """Return a table cell that spans several columns or rows."""
    return {"kind": "spanning", "body": body, "columns": columns, "rows": rows}
