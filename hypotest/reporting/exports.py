"""The verdicts for other documents: a LaTeX table, a Markdown summary, HTML for notebooks, and the figures alone."""

import base64
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.results import Verdicts
from hypotest.reporting.blocks import Block
from hypotest.reporting.context import Context
from hypotest.reporting.numbers import interval_name
from hypotest.reporting.pages import pages
from hypotest.reporting.rule import decision_rule, scopes
from hypotest.reporting.sections.overview import rows_of
from hypotest.reporting.sections.summary import outcome
from hypotest.reporting.tested import Tested

NOTE = "For a refuted hypothesis, p is that of its negation."
MOST_FLOATING = 14
"""A table with more rows is a longtable, which can break across pages."""
MOST_IN_NOTEBOOK = 40
MOST_FIGURES = 12
"""Of a hypothesis with more comparisons, only the deciding one is drawn."""

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", '"': r"\textquotedbl{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "-": "{-}", "'": r"\textquotesingle{}", "−": "$-$", "×": r"$\times$"},
}
_SMALL = r"\footnotesize\setlength{\tabcolsep}{3pt}"
_RAISED = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"


class Picture(NamedTuple):
    file: str
    """A name without an ending, which every file system and LaTeX take."""
    section: str
    description: str
    svg: str


def pictures(context: Context) -> list[Picture]:
    """A figure of each comparison, then the report's others in its order."""

    def flat(blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            yield from flat(block["body"]) if block["kind"] == "together" else [block]

    def figures() -> Iterator[tuple[str, Block]]:
        tested, section = Tested(context), ""
        for h, claim in zip(context.verdicts, context.design.claims, strict=True):
            drawn = range(len(h.comparisons)) if len(h.comparisons) <= MOST_FIGURES else [h.deciding]
            yield from (
                (h.name, tested.figure(h.comparisons[i], claim.comparisons[i])) for i in drawn if h.comparisons[i].ci
            )
        for block in flat(pages(context)):
            if block["kind"] == "heading" and block["level"] == 2:
                section = str(block["body"])
            elif block["kind"] == "figure":
                yield section, block

    found: list[Picture] = []
    for section, block in figures():
        words = re.findall("[a-z0-9]+", unicodedata.normalize("NFKD", section).lower())
        file = f"{len(found) + 1:02}-{'-'.join(words)[:40]}".rstrip("-")
        found.append(Picture(file, section, block["description"], block["body"]))
    return found


def latex_table(context: Context) -> str:
    verdicts = context.verdicts
    rows = [
        " & ".join(
            [
                _latex(row.name),
                rf"\texttt{{{_latex(row.tested)}}}" + _aside(_latex(row.remark)),
                *map(_latex, (row.estimate, row.n, row.p)),
                rf"\textbf{{{row.verdict}}} {row.status}",
            ]
        )
        + r" \\"
        for row in rows_of(verdicts)
    ]
    columns = "".join(
        rf">{{\raggedright\arraybackslash}}p{{\dimexpr{share}\linewidth-2\tabcolsep}}"
        for share in (0.17, 0.26, 0.21, 0.06, 0.13, 0.17)
    )
    told = f"{verdicts.title}{'' if verdicts.title[-1] in '.?!' else '.'} {outcome(context)} {NOTE}"
    caption, head = (
        rf"\caption{{{_latex(told)}}}\label{{tab:verdicts}}",
        [r"\toprule", " & ".join(map(_latex, _headings(verdicts))) + r" \\", r"\midrule"],
    )
    if len(rows) > MOST_FLOATING:
        start = [rf"\begin{{longtable}}{{{columns}}}", caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        body = ["{" + _SMALL, *start, *rows, r"\bottomrule", r"\end{longtable}}"]
    else:
        start = [r"\begin{table*}", caption, r"\centering" + _SMALL, rf"\begin{{tabular}}{{{columns}}}", *head]
        body = [*start, *rows, r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    packages = "array,booktabs,longtable" if len(rows) > MOST_FLOATING else "array,booktabs"
    needs = [rf"% Needs \usepackage{{{packages}}} and \usepackage[T1]{{fontenc}}."]
    if any(ord(character) > 0x17F and character not in "–—‘’“”…" for character in "".join(body)):
        needs = [rf"% Needs \usepackage{{{packages}}}, and XeLaTeX or LuaLaTeX with a font for the scripts below."]
    if len(rows) > MOST_FLOATING:
        needs.append(r"% In a paper of two columns, put it after \onecolumn.")
    return "\n".join([*needs, *body, ""])


def markdown_summary(context: Context, figures: Sequence[Picture]) -> str:
    """It expects the figures as SVG files in `figures/` beside it."""
    verdicts = context.verdicts
    table = [map(_markdown, cells) for cells in (_headings(verdicts), *_cells(verdicts))]
    lines = [f"| {' | '.join(cells)} |" for cells in table]
    parts = [f"# {_markdown(verdicts.title)}", _markdown(outcome(context))]
    parts += [f"> {_markdown(warning)}" for warning in verdicts.warnings]
    parts += ["\n".join([lines[0], "|---" * len(_headings(verdicts)) + "|", *lines[1:]])]
    parts += [_markdown(f"About: {about}")] if (about := scopes(verdicts)) else []
    parts += [_markdown(f"{decision_rule(verdicts.analysis)} {NOTE} The plan’s hash is {context.version.hash}.")]
    sections = {
        h.name: [f"**Null:** {_markdown(h.null)}", f"**Alternative:** {_markdown(h.alternative)}"]
        + [f"> {_markdown(text)}" for text in (*h.reasons, *h.warnings)]
        for h in verdicts.hypotheses
    }
    for picture in figures:
        image = f"![{_markdown(picture.description)}](figures/{picture.file}.svg)"
        sections.setdefault(picture.section, []).append(image)
    parts += [part for name, own in sections.items() for part in (f"## {_markdown(name)}", *own)]
    return "\n\n".join(parts) + "\n"


def notebook_html(context: Context) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"
        )

    verdicts, figures = context.verdicts, pictures(context)
    parts = [f"<h3>{html.escape(verdicts.title)}</h3>"]
    parts += [f"<p>{html.escape(text)}</p>" for text in (outcome(context), *verdicts.warnings)]
    parts += ["<table>", row("th", _headings(verdicts)), *(row("td", cells) for cells in _cells(verdicts)), "</table>"]
    parts += [f"<p><small>{NOTE}</small></p>"]
    for picture in figures[:MOST_IN_NOTEBOOK]:
        source, told = base64.b64encode(picture.svg.encode()).decode(), html.escape(picture.description)
        parts += [f"<p><b>{html.escape(picture.section)}</b>: {told}</p>"]
        parts += [
            f'<img src="data:image/svg+xml;base64,{source}" alt="{told}" style="background:white;max-width:100%">'
        ]
    if len(figures) > MOST_IN_NOTEBOOK:
        parts.append("<p>The report has the other figures.</p>")
    # These classes keep MathJax from reading dollar signs in names.
    return '<div class="tex2jax_ignore mathjax_ignore">' + "\n".join(parts) + "</div>"


def _headings(verdicts: Verdicts) -> tuple[str, ...]:
    interval = interval_name(comparison for hypothesis in verdicts for comparison in hypothesis.comparisons)
    return "Hypothesis", "Deciding comparison", f"Left − right [{interval}]", "n", "Corrected p", "Verdict"


def _cells(verdicts: Verdicts) -> Iterator[tuple[str, ...]]:
    for row in rows_of(verdicts):
        yield row.name, row.tested + _aside(row.remark), row.estimate, row.n, row.p, row.verdict + _aside(row.status)


def _aside(text: str) -> str:
    return f" ({text})" if text else ""


def _latex(text: str) -> str:
    """A long name may break after its punctuation, and failing that anywhere."""

    def escaped(match: re.Match[str]) -> str:
        if match["raised"]:
            return "$^{" + match[0].translate(str.maketrans(_RAISED, "-0123456789")) + "}$"
        if match["long"]:
            pieces = re.findall(r"[^_./\[,-]{1,12}[_./,-]?|.", match[0])
            return r"\allowbreak{}".join("".join(_LATEX.get(c, c) for c in piece) for piece in pieces)
        return _LATEX.get(match[0], match[0])

    return re.sub(rf"(?P<raised>[{_RAISED}]+)|(?P<long>[!-~]{{14,}})|.", escaped, " ".join(text.split()))


def _markdown(text: str) -> str:
    """The text, escaped also against GitHub's and notebooks' tables, formulas, emoji, mentions and bare links."""
    one_line = " ".join(text.split())
    return re.sub(r"[\\`*_\[\]<>#|$~&@{}^]|:(?=\S)|^[-+]|(?<=www)\.", r"\\\g<0>", one_line)
