"""The report's section on the controls and on each hypothesis's `given`."""

from collections.abc import Iterator, Sequence

from hypotest.analysis.results import CheckResult, Verdicts
from hypotest.plan.design import Design
from hypotest.reporting.blocks import ReportBlock, caption, faint, heading, paragraph, strong, table, warning_box
from hypotest.spec.formatting import InlineText, code_span, format_list, format_noun_list, format_number


def build_controls_section(verdicts: Verdicts, design: Design) -> Iterator[ReportBlock]:
    """Yield a table with the outcome of every control and given, followed by the controls' warnings."""
    yield heading("Controls")
    checks = [(control.name, check) for control in verdicts.controls for check in control.checks]
    checks += [(f"given, for {hypothesis.name}", check) for hypothesis in verdicts for check in hypothesis.given]
    if not checks:
        yield paragraph("The plan has no controls, so nothing checked that the experiment itself worked.")
        return
    yield _build_table(checks)
    yield caption(
        "“Observed” is the measured value if the check compares it with a number, and otherwise the left side minus "
        "the right. If a control fails, every hypothesis on its model is invalid. If a “given” fails, only its own "
        "hypothesis is. The numbers are in the plan’s own units, so nothing here is converted to percent."
    )
    measures = dict.fromkeys(cell.measure for cell in design.cells)
    if log_scale_measures := [measure for measure in measures if design.catalog.task_scale(measure) == "log"]:
        yield caption(
            f"The thresholds and the observed values of {format_list(log_scale_measures)} are natural logarithms."
        )
    yield from (warning_box(text) for control in verdicts.controls for text in control.warnings)


def _build_table(checks: Sequence[tuple[str, CheckResult]]) -> ReportBlock:
    rows: list[list[InlineText]] = []
    for name, check in checks:
        # If the lowest and the highest value print alike, one is enough.
        extremes = dict.fromkeys(format_number(value, 4) for value in check.observed or ())
        why_not_checked = str(check.problem)  # A check that could not be made has this reason instead of values.
        observed = " to ".join(extremes) if extremes else why_not_checked
        failed_seeds = f" ({format_noun_list('seed', check.failed_seeds, 8)})" if check.failed_seeds else ""
        qualifiers = [f"margin {format_number(check.margin)}"] if check.margin else []
        if check.by_construction:  # The trials cancel out, as in `a - a`, so no measurement could change the outcome.
            qualifiers.append("fixed by construction")
        how_checked: InlineText
        if check.n_examples:
            how_checked = f"on {check.n_examples:,} examples"
        else:
            # The count is None unless the plan has interim analyses (looks) after several numbers of seeds.
            n_seeds_checked = check.seeds
            how_checked = [
                "in every seed" if check.rule == "every seed" else "on the mean",
                f" of {n_seeds_checked}" if n_seeds_checked else "",
            ]
        rows.append(
            [
                name,
                [code_span(check.label), faint(f"  {', '.join(qualifiers)}")],
                format_list(check.models),
                how_checked,
                observed,
                "passed" if check.passed else [strong("failed"), failed_seeds],
            ]
        )
    # Each column has a heading and a relative width.
    columns = [("Control", 22), ("Must hold", 28), ("Model", 14), ("Checked", 16), ("Observed", 16), ("Result", 8)]
    return table(columns, rows) | {"tight": True}  # A tight table has a more compact layout.
