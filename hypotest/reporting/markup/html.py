"""Render report blocks as HTML, for display in a notebook."""

import base64
import html
from collections.abc import Iterable

from hypotest.reporting.blocks import ReportBlock
from hypotest.reporting.markup.inline import render_inline
from hypotest.spec.formatting import InlineText

# The markup that goes before and after each style of inline text. "faint" is secondary text, which is grey in the PDF.
_STYLES = {"strong": ("<b>", "</b>"), "faint": ("(", ")")}
_TAGS = {"title": "h3", "heading": "h4", "paragraph": "p", "warning": "blockquote"}


def render_html(blocks: Iterable[ReportBlock]) -> str:
    """Return a fragment of HTML in which the figures are embedded."""
    # These CSS classes stop MathJax from treating dollar signs in names as the start of a formula.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(map(_render_block, blocks)) + "</div>"


def _render_block(block: ReportBlock) -> str:
    if block["kind"] == "table":
        rows = [_render_row("th", block["headings"]), *(_render_row("td", row) for row in block["body"])]
        return "\n".join(["<table>", *rows, "</table>"])
    if block["kind"] == "figure":
        data_url = f"data:image/svg+xml;base64,{base64.b64encode(block['body'].encode()).decode()}"
        description = _render_text(block["description"])
        return (
            f'<p>{description}</p>\n<img src="{data_url}" alt="{description}" style="background:white;max-width:100%">'
        )
    text = _render_text(block["body"])
    if block["kind"] == "caption":
        return f"<p><small>{text}</small></p>"
    tag = _TAGS[block["kind"]]
    return f"<{tag}>{text}</{tag}>"


def _render_row(tag: str, entries: Iterable[InlineText]) -> str:
    return (
        "<tr>" + "".join(f'<{tag} style="text-align:left">{_render_text(entry)}</{tag}>' for entry in entries) + "</tr>"
    )


def _render_text(text: InlineText) -> str:
    return render_inline(text, html.escape, _STYLES)
