"""Render the text of a report block, such as a paragraph, in a markup language such as HTML or LaTeX."""

import re
from collections.abc import Callable, Mapping

from hypotest.spec.formatting import InlineText


def render_plain_text(text: InlineText) -> str:
    """Return the text as one line without any markup, as for the terminal."""
    return render_inline(text, escape=str, styles={})


def render_inline(text: InlineText, escape: Callable[[str], str], styles: Mapping[str, tuple[str, str]]) -> str:
    """Return the text as one line of markup.

    Args:
        text: A string, a styled span such as `{"kind": "code", "body": "a < b"}`, or a sequence of these.
        escape: Escapes the language's special characters. It receives text without line breaks, and without whitespace
            at its ends.
        styles: The markup to put before and after a span, by the span's kind. Other spans are plain text.
    """

    def render(part: InlineText) -> str:
        if isinstance(part, str):
            one_line = re.sub(r"\s+", " ", part)
            stripped = one_line.strip()
            return one_line.replace(stripped, escape(stripped), 1)  # Keep the spaces at the ends.
        if isinstance(part, dict):
            before, after = styles.get(part["kind"], ("", ""))
            body = render(part["body"])
            return f"{before}{body}{after}" if body else ""
        return "".join(map(render, part))

    return render(text).strip()
