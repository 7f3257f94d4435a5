"""Collect what the formats other than PDF contain: a summary of the report, and its figures.

The summary is made of the same kinds of blocks as the PDF. The `markup` package renders it as LaTeX, Markdown or HTML.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hypotest.analysis.plot_data import ExampleDifferenceLookup
from hypotest.analysis.results import HypothesisResult, Verdicts
from hypotest.reporting import claims, sentences
from hypotest.reporting.blocks import (
    ReportBlock,
    caption,
    faint,
    figure,
    flatten_groups,
    heading,
    paragraph,
    strong,
    table,
    title,
    verdict_badge,
    warning_box,
)
from hypotest.reporting.context import ReportContext
from hypotest.reporting.decision_rule import describe_decision_rule, describe_error_rate, describe_generalization
from hypotest.reporting.figures.comparison import build_comparison_figure
from hypotest.reporting.markup.html import render_html
from hypotest.reporting.numbers import format_effect, get_interval_label
from hypotest.reporting.pages import build_pages
from hypotest.reporting.sections.overview import describe_legend
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import InlineText, code_span

MAX_NOTEBOOK_FIGURES = 40
MAX_FIGURES_PER_HYPOTHESIS = 12
"""If a hypothesis has more comparisons than this, only the deciding comparison is drawn."""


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
        file_stem = f"{len(exported) + 1:02}-{'-'.join(words)[:40]}".rstrip("-")
        exported.append(ExportedFigure(file_stem, section, block["description"], block["body"]))
    return exported


def _figure_blocks(context: ReportContext) -> Iterator[tuple[str, ReportBlock]]:
    """Yield each figure to export, with the name of its section."""
    example_differences = ExampleDifferenceLookup(context.design, context.measurements)
    for hypothesis, claim in zip(context.verdicts, context.design.hypotheses, strict=True):
        count = len(hypothesis.comparisons)
        deciding_index = hypothesis.deciding
        indices = range(count) if count <= MAX_FIGURES_PER_HYPOTHESIS else [deciding_index]
        for index in indices:
            result = hypothesis.comparisons[index]
            if result.ci:  # A comparison without an interval has nothing to draw.
                differences = example_differences.find(hypothesis, claim, index)
                yield hypothesis.name, build_comparison_figure(result, context.verdicts.analysis, differences)
    section = ""
    for block in flatten_groups(build_pages(context)):
        if block["kind"] == "heading" and block["level"] == 2:  # A subsection, such as a `show` entry.
            section = str(block["body"])
        elif block["kind"] == "figure":
            yield section, block


def build_summary(context: ReportContext, figures: Sequence[ExportedFigure]) -> list[ReportBlock]:
    """Return the table of verdicts, the decision rule, and a section on each hypothesis and on the other figures.

    Each figure's block also has the key "file", with the name under which the figure is exported.
    """
    verdicts = context.verdicts
    # `scope_of_seeds` is a phrase such as "new seeds, but on this test set only".
    what_verdicts_generalize_to = describe_generalization(verdicts, context.wording.scope_of_seeds)
    blocks = [
        *title(verdicts.title, authors=()),
        paragraph(f"{sentences.summarize_verdicts(verdicts)} {sentences.summarize_controls(verdicts)}"),
        *map(warning_box, verdicts.warnings),
        _build_verdict_table(verdicts),
        caption(describe_legend(verdicts)),
        paragraph(
            f"{describe_decision_rule(verdicts.analysis)} {describe_error_rate(verdicts)} {what_verdicts_generalize_to}"
        ),
        paragraph(f"The plan’s hash is {context.version.hash}."),
    ]

    sections: dict[str, list[ReportBlock]] = {}
    for hypothesis in verdicts:
        sections[hypothesis.name] = [
            paragraph(strong("Null:"), " ", hypothesis.null),
            paragraph(strong("Alternative:"), " ", hypothesis.alternative),
            *map(warning_box, (*hypothesis.reasons, *hypothesis.warnings)),
        ]
    for exported in figures:
        block = figure(exported.svg, exported.description) | {"file": exported.file}
        sections.setdefault(exported.section, []).append(block)
    for name, section in sections.items():
        blocks += [heading(name, 2), *section]
    return blocks


def _build_verdict_table(verdicts: Verdicts) -> ReportBlock:
    interval = get_interval_label(comparison for hypothesis in verdicts for comparison in hypothesis.comparisons)
    columns = [  # Each column's heading, and its width in percent.
        ("Hypothesis", 14),
        ("Predicted", 23),
        ("Found", 24),
        (f"Estimate [{interval}]", 15),
        ("p-value", 10),
        ("Verdict", 14),
    ]
    rows = [_build_verdict_row(hypothesis, verdicts.analysis) for hypothesis in verdicts]
    for withdrawn in verdicts.withdrawn:
        prediction = code_span("; ".join(withdrawn.predict))
        explanation = sentences.describe_withdrawal(withdrawn, verdicts.analysis)
        rows.append([sentences.name_withdrawn(withdrawn), prediction, explanation, "", "", verdict_badge("withdrawn")])
    return table(columns, rows)


def _build_verdict_row(hypothesis: HypothesisResult, analysis: AnalysisOptions) -> list[InlineText]:
    # The row shows only the deciding comparison.
    effect = claims.get_deciding_effect(hypothesis)
    clean_accuracies = hypothesis.clean
    remarks = [
        claims.describe_why_deciding(hypothesis),  # For example, "the weakest of 4 comparisons".
        # The prediction's terms cancel out, as in `a - a`, so no measurement can change the result.
        "fixed by construction" if hypothesis.by_construction else "",
        f"clean accuracy {sentences.format_clean_accuracy(clean_accuracies, max_listed=3)}" if clean_accuracies else "",
        # If a sign test decided the verdict, this reads "about most seeds, not their mean".
        sentences.describe_majority_caveat(hypothesis),
        "see its notes" if hypothesis.warnings else "",
        *(f"accepts {flaw_name}" for flaw_name in hypothesis.accepted),
    ]
    remark = "; ".join(filter(None, remarks))
    return [
        hypothesis.name,
        [claims.describe_prediction(effect, analysis), f" ({remark})" if remark else ""],
        claims.describe_finding_with_sample(effect, analysis),
        format_effect(effect),
        sentences.format_corrected_p(hypothesis, analysis),
        [verdict_badge(hypothesis.verdict), " ", faint(hypothesis.status)],
    ]


def render_notebook_html(context: ReportContext) -> str:
    """Return the summary as self-contained HTML, with at most `MAX_NOTEBOOK_FIGURES` figures."""
    figures = collect_figures(context)
    blocks = build_summary(context, figures[:MAX_NOTEBOOK_FIGURES])
    if len(figures) > MAX_NOTEBOOK_FIGURES:
        blocks.append(paragraph("The report has the other figures."))
    return render_html(blocks)
