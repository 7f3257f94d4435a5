"""The methods as the plan resolved them, with every default written out."""

from collections.abc import Iterator

from hypotest.reporting import sentences
from hypotest.reporting.blocks import Block, heading, paragraph
from hypotest.reporting.context import Context
from hypotest.spec.analysis import Analysis
from hypotest.spec.wording import plain
from hypotest.stats.paired_tests import TESTS


def methods_section(context: Context) -> Iterator[Block]:
    yield heading("Methods")
    yield from context.wording.methods(context)
    yield heading("Analysis", 2)
    yield paragraph(analysis_text(context.verdicts.analysis))


def analysis_text(analysis: Analysis) -> str:
    return (
        f"Trials pair by {analysis.unit}. Each prediction reduces to one-sided links, each with a boundary set by the "
        f"margin. A link gets a {TESTS[analysis.test].title} and a posterior probability under the JZS model: "
        f"normal differences, a Cauchy(0, {plain(analysis.prior_scale, 4)}) prior on the standardised distance from "
        "the boundary, and Jeffreys’ prior on the spread, integrated numerically. A prediction has the largest p and "
        "smallest posterior of its links. Its negation has the smallest reversed p times the number of links, and "
        f"that link’s posterior. With {sentences.CORRECTIONS[analysis.correction]}, predictions and negations form a "
        "family each. Invalid hypotheses count as p = 1, and so do confirmatory ones that were later dropped or "
        "altered. Differences that agree to one part in a million of the values compared are equal. The Student-t "
        "and hierarchical models are sampled with PyMC and never decide a verdict."
    )
