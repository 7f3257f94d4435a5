"""Present the verdicts in formats other than PDF: a LaTeX table, a Markdown summary, HTML and separate figures."""

import base64
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.plot_data import ExampleDifferenceLookup
from hypotest.analysis.results import Verdicts
from hypotest.reporting.blocks import ReportBlock
from hypotest.reporting.context import ReportContext
from hypotest.reporting.decision_rule import describe_decision_rule, describe_scopes
from hypotest.reporting.figures.comparison import build_comparison_figure
from hypotest.reporting.numbers import get_interval_label
from hypotest.reporting.pages import build_pages
from hypotest.reporting.sections.overview import build_overview_rows
from hypotest.reporting.sections.summary import summarize_outcome

REFUTED_P_NOTE = "For a refuted hypothesis, p is that of its negation."
MAX_FLOATING_TABLE_ROWS = 14
"""A LaTeX table with more rows than this becomes a `longtable`, which can break across pages."""
MAX_NOTEBOOK_FIGURES = 40
MAX_FIGURES_PER_HYPOTHESIS = 12
"""If a hypothesis has more comparisons than this, only the deciding comparison is drawn."""

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\textquotedbl{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "-": "{-}", "'": r"\textquotesingle{}", "−": "$-$", "×": r"$\times$"},
}
_SMALL_TABLE_STYLE = r"\footnotesize\setlength{\tabcolsep}{3pt}"
_SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"


class ExportedFigure(NamedTuple):
    """A figure to export.

    Attributes:
        file: A file name without extension that is valid on every file system and in LaTeX.
        section: The heading under which the figure appears in the report.
        description: The figure's alternative text.
        svg: The figure itself.
    """

    file: str
    section: str
    description: str
    svg: str


def collect_figures(context: ReportContext) -> list[ExportedFigure]:
    """Return a figure for each comparison, followed by the report's other figures in page order."""
    exported: list[ExportedFigure] = []
    for section, block in _figure_blocks(context):
        words = re.findall("[a-z0-9]+", unicodedata.normalize("NFKD", section).lower())
        file = f"{len(exported) + 1:02}-{'-'.join(words)[:40]}".rstrip("-")
        exported.append(ExportedFigure(file, section, block["description"], block["body"]))
    return exported


def _figure_blocks(context: ReportContext) -> Iterator[tuple[str, ReportBlock]]:
    """Yield each figure to export, with the name of its section."""
    example_differences = ExampleDifferenceLookup(context.design, context.measurements)
    for hypothesis, claim in zip(context.verdicts, context.design.hypotheses, strict=True):
        count = len(hypothesis.comparisons)
        indices = range(count) if count <= MAX_FIGURES_PER_HYPOTHESIS else [hypothesis.deciding]
        for index in indices:
            result = hypothesis.comparisons[index]
            if result.ci:
                differences = example_differences.find(result, claim.comparisons[index])
                yield hypothesis.name, build_comparison_figure(result, context.verdicts.analysis, differences)
    section = ""
    for block in _flatten(build_pages(context)):
        if block["kind"] == "heading" and block["level"] == 2:
            section = str(block["body"])
        elif block["kind"] == "figure":
            yield section, block


def _flatten(blocks: Iterable[ReportBlock]) -> Iterator[ReportBlock]:
    """Yield the blocks, replacing each `keep_together` group with its contents."""
    for block in blocks:
        if block["kind"] == "together":
            yield from _flatten(block["body"])
        else:
            yield block


def render_latex_table(context: ReportContext) -> str:
    """Return a LaTeX table with one row per hypothesis, preceded by a comment that lists the packages it needs."""
    verdicts = context.verdicts
    rows = [
        " & ".join(
            [
                _escape_latex(row.name),
                rf"\texttt{{{_escape_latex(row.comparison)}}}" + _parenthesize(_escape_latex(row.remark)),
                *map(_escape_latex, (row.estimate, row.n, row.p)),
                rf"\textbf{{{row.verdict}}} {row.status}",
            ]
        )
        + r" \\"
        for row in build_overview_rows(verdicts)
    ]
    columns = "".join(
        rf">{{\raggedright\arraybackslash}}p{{\dimexpr{share}\linewidth-2\tabcolsep}}"
        for share in (0.17, 0.26, 0.21, 0.06, 0.13, 0.17)
    )
    caption_text = (
        f"{verdicts.title}{'' if verdicts.title[-1] in '.?!' else '.'} {summarize_outcome(context)} {REFUTED_P_NOTE}"
    )
    caption = rf"\caption{{{_escape_latex(caption_text)}}}\label{{tab:verdicts}}"
    head = [r"\toprule", " & ".join(map(_escape_latex, _table_headings(verdicts))) + r" \\", r"\midrule"]
    if len(rows) > MAX_FLOATING_TABLE_ROWS:
        start = [rf"\begin{{longtable}}{{{columns}}}", caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        body = ["{" + _SMALL_TABLE_STYLE, *start, *rows, r"\bottomrule", r"\end{longtable}}"]
    else:
        start = [
            r"\begin{table*}",
            caption,
            r"\centering" + _SMALL_TABLE_STYLE,
            rf"\begin{{tabular}}{{{columns}}}",
            *head,
        ]
        body = [*start, *rows, r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    packages = "array,booktabs,longtable" if len(rows) > MAX_FLOATING_TABLE_ROWS else "array,booktabs"
    comments = [rf"% Needs \usepackage{{{packages}}} and \usepackage[T1]{{fontenc}}."]
    # pdfLaTeX covers Latin scripts (up to U+017F) and common punctuation. Anything else needs a Unicode engine.
    if any(ord(character) > 0x17F and character not in "–—‘’“”…" for character in "".join(body)):
        comments = [rf"% Needs \usepackage{{{packages}}}, and XeLaTeX or LuaLaTeX with a font for the scripts below."]
    if len(rows) > MAX_FLOATING_TABLE_ROWS:
        comments.append(r"% In a paper of two columns, put it after \onecolumn.")
    return "\n".join([*comments, *body, ""])


def render_markdown_summary(context: ReportContext, figures: Sequence[ExportedFigure]) -> str:
    """Return a Markdown summary of the report, which links to the figures as SVG files in `figures/`."""
    verdicts = context.verdicts
    table = [map(_escape_markdown, cells) for cells in (_table_headings(verdicts), *_table_rows(verdicts))]
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    parts = [f"# {_escape_markdown(verdicts.title)}", _escape_markdown(summarize_outcome(context))]
    parts += [f"> {_escape_markdown(warning)}" for warning in verdicts.warnings]
    parts += ["\n".join([lines[0], "|---" * len(_table_headings(verdicts)) + "|", *lines[1:]])]
    about = describe_scopes(verdicts)
    if about:
        parts.append(_escape_markdown(f"About: {about}"))
    parts += [
        _escape_markdown(
            f"{describe_decision_rule(verdicts.analysis)} {REFUTED_P_NOTE} The plan’s hash is {context.version.hash}."
        )
    ]
    sections = {
        hypothesis.name: [
            f"**Null:** {_escape_markdown(hypothesis.null)}",
            f"**Alternative:** {_escape_markdown(hypothesis.alternative)}",
        ]
        + [f"> {_escape_markdown(text)}" for text in (*hypothesis.reasons, *hypothesis.warnings)]
        for hypothesis in verdicts.hypotheses
    }
    for picture in figures:
        image = f"![{_escape_markdown(picture.description)}](figures/{picture.file}.svg)"
        sections.setdefault(picture.section, []).append(image)
    for name, paragraphs in sections.items():
        parts += [f"## {_escape_markdown(name)}", *paragraphs]
    return "\n\n".join(parts) + "\n"


def render_notebook_html(context: ReportContext) -> str:
    """Return the table of verdicts and the figures as self-contained HTML, for display in a notebook."""

    def row(tag: str, cells: Iterable[str]) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"
        )

    verdicts = context.verdicts
    figures = collect_figures(context)
    parts = [f"<h3>{html.escape(verdicts.title)}</h3>"]
    parts += [f"<p>{html.escape(text)}</p>" for text in (summarize_outcome(context), *verdicts.warnings)]
    parts += [
        "<table>",
        row("th", _table_headings(verdicts)),
        *(row("td", cells) for cells in _table_rows(verdicts)),
        "</table>",
    ]
    parts += [f"<p><small>{REFUTED_P_NOTE}</small></p>"]
    for picture in figures[:MAX_NOTEBOOK_FIGURES]:
        encoded = base64.b64encode(picture.svg.encode()).decode()
        alt = html.escape(picture.description)
        parts += [f"<p><b>{html.escape(picture.section)}</b>: {alt}</p>"]
        parts += [
            f'<img src="data:image/svg+xml;base64,{encoded}" alt="{alt}" style="background:white;max-width:100%">'
        ]
    if len(figures) > MAX_NOTEBOOK_FIGURES:
        parts.append("<p>The report has the other figures.</p>")
    # These classes keep MathJax from reading dollar signs in names.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _table_headings(verdicts: Verdicts) -> tuple[str, ...]:
    interval = get_interval_label(comparison for hypothesis in verdicts for comparison in hypothesis.comparisons)
    return "Hypothesis", "Deciding comparison", f"Left − right [{interval}]", "n", "Corrected p", "Verdict"


def _table_rows(verdicts: Verdicts) -> Iterator[tuple[str, ...]]:
    for row in build_overview_rows(verdicts):
        yield (
            row.name,
            row.comparison + _parenthesize(row.remark),
            row.estimate,
            row.n,
            row.p,
            row.verdict + _parenthesize(row.status),
        )


def _parenthesize(text: str) -> str:
    return f" ({text})" if text else ""


def _escape_latex(text: str) -> str:
    """Escape text for LaTeX, adding break points so that long names can wrap."""

    def escape(match: re.Match[str]) -> str:
        if match["raised"]:
            return "$^{" + match[0].translate(str.maketrans(_SUPERSCRIPTS, "-0123456789")) + "}$"
        if match["long"]:
            pieces = re.findall(r"[^_./\[,-]{1,12}[_./,-]?|.", match[0])
            return r"\allowbreak{}".join("".join(_LATEX_ESCAPES.get(c, c) for c in piece) for piece in pieces)
        return _LATEX_ESCAPES.get(match[0], match[0])

    return re.sub(rf"(?P<raised>[{_SUPERSCRIPTS}]+)|(?P<long>[!-~]{{14,}})|.", escape, " ".join(text.split()))


def _escape_markdown(text: str) -> str:
    """Escape text for Markdown, including GitHub's and Jupyter's tables, formulas, emoji, mentions and links."""
    one_line = " ".join(text.split())
    return re.sub(r"[\\`*_\[\]<>#|$~&@{}^]|:(?=\S)|^[-+]|(?<=www)\.", r"\\\g<0>", one_line)
