"""The methods as the plan resolved them, with every default written out."""

from collections.abc import Iterator

from hypotest.reporting.blocks import Block, heading, paragraph
from hypotest.reporting.context import Context
from hypotest.reporting.rule import analysis_text


def methods_section(context: Context) -> Iterator[Block]:
    yield heading("Methods")
    yield from context.wording.methods(context)
    yield heading("Analysis", 2)
    yield paragraph(analysis_text(context.verdicts.analysis))
