"""Constructors for report blocks, the layout elements that pages are made of.

A report block is a dictionary whose "kind" selects a function in the Typst template `verdict.typ`. It has nothing to do
with the blocks of examples that the statistics resample. Report blocks reach the template as JSON data, so a user's
text is never interpreted as markup. The `markup` package renders some kinds of blocks in other formats.

`InlineText` is running text: a string, a styled span such as code, or a sequence of these.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hypotest.spec.formatting import InlineText

ReportBlock = dict[str, Any]


def strong(body: InlineText) -> ReportBlock:
    """Return bold text."""
    return {"kind": "strong", "body": body}


def faint(body: InlineText) -> ReportBlock:
    """Return grey text, for secondary information."""
    return {"kind": "faint", "body": body}


def caveat(body: InlineText) -> ReportBlock:
    """Return a few words that qualify a verdict, in the colour of warnings."""
    return {"kind": "mark", "body": body}


def text_for_wide_column(body: InlineText) -> ReportBlock:
    """Return text for a wide column of a table.

    The template normally allows a line break inside any name of 13 or more characters, so that it fits a narrow cell.
    In this text, only names of 30 or more characters may be broken.
    """
    return {"kind": "wide", "body": body}


def math_symbol(letter: str, subscript: str) -> ReportBlock:
    """Return a mathematical symbol with a subscript."""
    return {"kind": "symbol", "body": letter, "subscript": subscript}


def multiline(*rows: InlineText) -> ReportBlock:
    """Return the given pieces of text, each on its own line."""
    return {"kind": "lines", "body": rows}


def verdict_badge(verdict: str) -> ReportBlock:
    """Return a coloured label for a verdict."""
    return {"kind": "badge", "body": verdict}


def title(text: str, authors: Sequence[str]) -> list[ReportBlock]:
    """Return the blocks for a document's title and authors."""
    return [{"kind": "title", "body": text, "authors": "; ".join(authors)}]


def heading(text: InlineText, level: int = 1, aside: InlineText = "") -> ReportBlock:
    """Return a section heading, with an optional remark (`aside`) at its right."""
    return {"kind": "heading", "body": text, "level": level, "aside": aside}


def paragraph(*body: InlineText) -> ReportBlock:
    """Return a paragraph of body text."""
    return {"kind": "paragraph", "body": body}


def small_paragraph(*body: InlineText) -> ReportBlock:
    """Return a paragraph in a smaller size than the body text."""
    return {"kind": "small", "body": body}


def caption(*body: InlineText) -> ReportBlock:
    """Return a paragraph of small text, as used under a table or figure."""
    return {"kind": "caption", "body": body}


def warning_box(*body: InlineText) -> ReportBlock:
    """Return a highlighted box with a warning."""
    return {"kind": "warning", "body": body}


def bullets(items: Iterable[InlineText]) -> ReportBlock:
    """Return a bulleted list."""
    return {"kind": "bullets", "body": list(items)}


def definition_list(rows: Iterable[tuple[InlineText, InlineText]]) -> ReportBlock:
    """Return a two-column list, with labels on the left and their text on the right."""
    return {"kind": "facts", "body": list(rows)}


def table(columns: Sequence[tuple[InlineText, float]], rows: Iterable[Sequence[InlineText]]) -> ReportBlock:
    """Return a table. Each item of `columns` is a heading and a relative width. A width of 0 fits the content."""
    headings, widths = zip(*columns, strict=True)
    return {"kind": "table", "headings": headings, "widths": widths, "body": list(rows)}


def figure(svg: str, description: str) -> ReportBlock:
    """Return an SVG figure, with `description` as its alternative text."""
    return {"kind": "figure", "body": svg, "description": description}


def keep_together(*blocks: ReportBlock) -> ReportBlock:
    """Return a group of blocks that is never split by a page break."""
    return {"kind": "together", "body": blocks}


def flatten_groups(blocks: Iterable[ReportBlock]) -> Iterator[ReportBlock]:
    """Yield the blocks, replacing each `keep_together` group with its contents."""
    for block in blocks:
        if block["kind"] == "together":
            yield from flatten_groups(block["body"])
        else:
            yield block


def text_beside_figure(blocks: Sequence[ReportBlock], picture: ReportBlock) -> ReportBlock:
    """Return a layout with text on the left and a narrow figure on the right."""
    return {"kind": "beside", "body": blocks, "figure": picture}


def spanning_cell(body: InlineText, *, columns: int = 1, rows: int = 1) -> ReportBlock:
    """Return a table cell that spans several columns or rows."""
    return {"kind": "spanning", "body": body, "columns": columns, "rows": rows}
