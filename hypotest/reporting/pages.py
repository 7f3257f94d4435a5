"""The sections of a report, in their order."""

from hypotest.reporting.blocks import Block, heading, page_break
from hypotest.reporting.context import Context
from hypotest.reporting.sections.controls import controls_section
from hypotest.reporting.sections.hypotheses import hypothesis_section
from hypotest.reporting.sections.methods import methods_section
from hypotest.reporting.sections.record import history_section, limits_section, provenance_section
from hypotest.reporting.sections.shown import show_section
from hypotest.reporting.sections.summary import summary


def pages(context: Context) -> list[Block]:
    verdicts = context.verdicts
    sections = (
        hypothesis_section(result, claim, verdicts.analysis, context.design.catalog.label_notes(claim.cells))
        for result, claim in zip(verdicts.hypotheses, context.design.claims, strict=True)
    )
    return [
        *summary(context),
        page_break(),
        heading("Hypotheses"),
        *(block for section in sections for block in section),
        *controls_section(verdicts),
        *show_section(context),
        *methods_section(context),
        *history_section(context.lock, context.version if context.run.kind == "run" else None, context.wording),
        *limits_section(context),
        *provenance_section(context),
    ]
