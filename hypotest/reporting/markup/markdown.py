"""Render report blocks as Markdown."""

import re
from collections.abc import Iterable

from hypotest.reporting.blocks import ReportBlock
from hypotest.reporting.markup.inline import render_inline
from hypotest.spec.formatting import InlineText

# The markup that goes before and after each style of inline text. "faint" is secondary text, which is grey in the PDF.
_STYLES = {"strong": ("**", "**"), "faint": ("(", ")")}
_LINE_PREFIXES = {"title": "# ", "heading": "## ", "paragraph": "", "caption": "", "warning": "> "}


def render_markdown(blocks: Iterable[ReportBlock]) -> str:
    """Return a Markdown document, which links to each figure as an SVG file in `figures/`."""
    return "\n\n".join(map(_render_block, blocks)) + "\n"


def _render_block(block: ReportBlock) -> str:
    if block["kind"] == "table":
        header, *rows = (f"| {' | '.join(map(_render_text, cells))} |" for cells in (block["headings"], *block["body"]))
        return "\n".join([header, "|---" * len(block["headings"]) + "|", *rows])
    if block["kind"] == "figure":
        return f"![{_render_text(block['description'])}](figures/{block['file']}.svg)"
    return _LINE_PREFIXES[block["kind"]] + _render_text(block["body"])


def _render_text(text: InlineText) -> str:
    return render_inline(text, _escape, _STYLES)


def _escape(text: str) -> str:
    """Escape text for Markdown, including GitHub's and Jupyter's tables, formulas, emoji, mentions and links."""
    # Match a markup character, a colon before text (emoji, URL), a leading list marker, or the dot after www.
    return re.sub(r"[\\`*_\[\]<>#|$~&@{}^]|:(?=\S)|^[-+]|(?<=www)\.", r"\\\g<0>", text)
