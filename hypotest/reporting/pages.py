"""Assemble the sections of a report in order."""

from hypotest.reporting.blocks import ReportBlock, heading
from hypotest.reporting.context import ReportContext
from hypotest.reporting.notes import build_notes_section, collect_note_groups
from hypotest.reporting.sections.appendix import build_appendix
from hypotest.reporting.sections.benchmarks import build_benchmarks_section
from hypotest.reporting.sections.controls import build_controls_section
from hypotest.reporting.sections.history import build_history_section, build_limits_section, build_provenance_section
from hypotest.reporting.sections.hypotheses import build_hypotheses_section
from hypotest.reporting.sections.inputs import build_code_section
from hypotest.reporting.sections.show import build_show_section
from hypotest.reporting.sections.summary import build_first_page


def build_pages(context: ReportContext) -> list[ReportBlock]:
    """Build the complete contents of a report.

    Args:
        context: The lock, design, trials and verdicts to report.

    Returns:
        The report blocks in reading order, ready for `render_pdf`.
    """
    is_pilot = context.run.kind == "pilot"
    locked_version = None if is_pilot else context.version  # A pilot's plan is a draft, not a locked version.
    note_groups = collect_note_groups(context)
    # `context.wording` supplies the text that depends on whether the trials come from networks, commands or a table.
    return [
        build_first_page(context, note_groups),
        *build_hypotheses_section(context, note_groups),
        *build_notes_section(note_groups),
        *build_benchmarks_section(context),
        *build_controls_section(context.verdicts, context.design),
        *build_show_section(context),
        heading("Methods"),
        *context.wording.build_methods(context),
        *build_code_section(context),
        *build_history_section(context.lock, locked_version, context.wording),
        *build_limits_section(context),
        *build_provenance_section(context),
        *build_appendix(context),
    ]
