"""Render a report's table of verdicts as LaTeX, to be included in a paper."""

import re
from collections.abc import Iterable, Sequence

from hypotest.reporting.blocks import ReportBlock
from hypotest.reporting.markup.inline import render_inline
from hypotest.spec.formatting import InlineText

MAX_FLOATING_TABLE_ROWS = 14
"""A table with more rows than this becomes a `longtable`, which can break across pages."""

# The markup that goes before and after each style of inline text. A "badge" is a verdict, such as "supported".
_STYLES = {"code": (r"\texttt{", "}"), "badge": (r"\textbf{", "}"), "strong": (r"\textbf{", "}")}
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\textquotedbl{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "-": "{-}", "'": r"\textquotesingle{}", "−": "$-$", "×": r"$\times$"},
}
_SMALL_TABLE_STYLE = r"\footnotesize\setlength{\tabcolsep}{3pt}"
_SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"


def render_latex(blocks: Sequence[ReportBlock]) -> str:
    """Return the first table of the blocks, preceded by a comment that lists the packages it needs.

    The title, the first paragraph and the first caption together become the table's caption. Other blocks are left out.
    """
    table = _find_first(blocks, "table")
    is_long = len(table["body"]) > MAX_FLOATING_TABLE_ROWS
    column_specification = "".join(
        rf">{{\raggedright\arraybackslash}}p{{\dimexpr{width / sum(table['widths'])}\linewidth-2\tabcolsep}}"
        for width in table["widths"]
    )
    caption = _render_caption(blocks)
    header_lines = [r"\toprule", _render_row(table["headings"]), r"\midrule"]
    rows = [*map(_render_row, table["body"]), r"\bottomrule"]
    if is_long:
        opening_lines = ["{" + _SMALL_TABLE_STYLE, rf"\begin{{longtable}}{{{column_specification}}}", caption + r" \\"]
        lines = [
            *opening_lines,
            *header_lines,
            r"\endfirsthead",
            *header_lines,
            r"\endhead",
            *rows,
            r"\end{longtable}}",
        ]
    else:
        opening_lines = [
            r"\begin{table*}",
            caption,
            r"\centering" + _SMALL_TABLE_STYLE,
            rf"\begin{{tabular}}{{{column_specification}}}",
        ]
        lines = [*opening_lines, *header_lines, *rows, r"\end{tabular}", r"\end{table*}"]
    body = "\n".join(lines)
    return f"{_describe_requirements(body, is_long=is_long)}\n{body}\n"


def render_latex_results(table: ReportBlock, caption: ReportBlock) -> str:
    """Return a table of results and its caption as LaTeX, with columns that are as wide as their contents."""
    column_specification = "l" + "c" * (len(table["headings"]) - 1)
    opening_lines = [r"\begin{table*}", rf"\caption{{{_render_text(caption['body'])}}}\label{{tab:results}}"]
    opening_lines += [r"\centering" + _SMALL_TABLE_STYLE, rf"\begin{{tabular}}{{{column_specification}}}"]
    rows = [r"\toprule", _render_row(table["headings"]), r"\midrule", *map(_render_row, table["body"]), r"\bottomrule"]
    body = "\n".join([*opening_lines, *rows, r"\end{tabular}", r"\end{table*}"])
    return f"{_describe_requirements(body, is_long=False)}\n{body}\n"


def _find_first(blocks: Sequence[ReportBlock], kind: str) -> ReportBlock:
    return next(block for block in blocks if block["kind"] == kind)


def _render_caption(blocks: Sequence[ReportBlock]) -> str:
    title, paragraph, caption = (_find_first(blocks, kind)["body"] for kind in ("title", "paragraph", "caption"))
    if title[-1] not in ".?!":
        title += "."
    return rf"\caption{{{_render_text([title, ' ', paragraph, ' ', caption])}}}\label{{tab:verdicts}}"


def _describe_requirements(body: str, *, is_long: bool) -> str:
    """Return a LaTeX comment that says which packages and which engine the table needs."""
    packages = "array,booktabs,longtable" if is_long else "array,booktabs"
    # pdfLaTeX covers Latin scripts (up to U+017F) and common punctuation. Anything else needs a Unicode engine.
    if any(ord(character) > 0x17F and character not in "–—‘’“”…" for character in body):
        comment = rf"% Needs \usepackage{{{packages}}}, and XeLaTeX or LuaLaTeX with a font for the scripts below."
    else:
        comment = rf"% Needs \usepackage{{{packages}}} and \usepackage[T1]{{fontenc}}."
    if is_long:
        comment += "\n" + r"% In a paper of two columns, put it after \onecolumn."
    return comment


def _render_row(cells: Iterable[InlineText]) -> str:
    return " & ".join(map(_render_text, cells)) + r" \\"


def _render_text(text: InlineText) -> str:
    return render_inline(text, _escape, _STYLES)


def _escape(text: str) -> str:
    """Escape text for LaTeX, adding break points so that long names can wrap."""

    def replace(match: re.Match[str]) -> str:
        if match["superscripts"]:
            return "$^{" + match[0].translate(str.maketrans(_SUPERSCRIPTS, "-0123456789")) + "}$"
        if match["long_word"]:
            # Break after each separator, and after at most 12 other characters.
            pieces = re.findall(r"[^_./\[,-]{1,12}[_./,-]?|.", match[0])
            return r"\allowbreak{}".join("".join(_LATEX_ESCAPES.get(c, c) for c in piece) for piece in pieces)
        return _LATEX_ESCAPES.get(match[0], match[0])

    # Match a run of superscripts, a word of 14 or more ASCII characters, or any single character.
    return re.sub(rf"(?P<superscripts>[{_SUPERSCRIPTS}]+)|(?P<long_word>[!-~]{{14,}})|.", replace, text)
