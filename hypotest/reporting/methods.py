"""The methods as the plan resolved them, with every default written out."""

from collections.abc import Iterator

from hypotest.plan.schema import Analysis
from hypotest.reporting import lab_methods, sentences, table_methods
from hypotest.reporting.blocks import Block, heading, paragraph
from hypotest.reporting.dossier import Dossier
from hypotest.reporting.numbers import plain


def methods_section(dossier: Dossier) -> Iterator[Block]:
    yield heading("Methods")
    if dossier.design.plan.table:
        yield from table_methods.methods(dossier)
    else:
        yield from lab_methods.methods(dossier.design, dossier.measurements.manifest.models)
    yield heading("Analysis", 2)
    yield paragraph(analysis_text(dossier.verdicts.analysis))


def study_line(dossier: Dossier) -> str:
    """Where the trials come from, in one line for the first page."""
    return table_methods.study_line(dossier) if dossier.design.plan.table else lab_methods.study_line(dossier)


def analysis_text(analysis: Analysis) -> str:
    return (
        f"Trials pair by {analysis.unit}. Each prediction reduces to one-sided links, each with a boundary set by the "
        f"margin. A link gets a {sentences.TESTS[analysis.test]} and a posterior probability under the JZS model: "
        f"normal differences, a Cauchy(0, {plain(analysis.prior_scale, 4)}) prior on the standardised distance from "
        "the boundary, and Jeffreys’ prior on the spread, integrated numerically. A prediction has the largest p and "
        "smallest posterior of its links. Its negation has the smallest reversed p times the number of links, and "
        f"that link’s posterior. With {sentences.CORRECTIONS[analysis.correction]}, predictions and negations form a "
        "family each. Invalid hypotheses count as p = 1, and so do confirmatory ones that were later dropped or "
        "altered. Differences that agree to one part in a million of the values compared are equal. The Student-t "
        "and hierarchical models are sampled with PyMC and never decide a verdict."
    )
