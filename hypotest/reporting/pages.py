"""Assemble the sections of a report in order."""

from hypotest.reporting.blocks import Block, heading
from hypotest.reporting.context import Context
from hypotest.reporting.sections.appendix import appendix
from hypotest.reporting.sections.controls import controls_section
from hypotest.reporting.sections.hypotheses import hypotheses_section
from hypotest.reporting.sections.inputs import code_section
from hypotest.reporting.sections.record import history_section, limits_section, provenance_section
from hypotest.reporting.sections.shown import show_section
from hypotest.reporting.sections.summary import summary


def pages(context: Context) -> list[Block]:
    """Build the complete contents of a report.

    Args:
        context: The lock, design, trials and verdicts to report.

    Returns:
        The report blocks in reading order, ready for `render_pdf`.
    """
    return [
        *summary(context),
        *hypotheses_section(context),
        *controls_section(context.verdicts),
        *show_section(context),
        heading("Methods"),
        *context.wording.methods(context),
        *code_section(context),
        *history_section(context.lock, context.version if context.run.kind == "run" else None, context.wording),
        *limits_section(context),
        *provenance_section(context),
        *appendix(context),
    ]
