"""The report's section on the controls and on each hypothesis's `given`."""

from collections.abc import Iterator, Sequence

from hypotest.analysis.results import CheckResult, Verdicts
from hypotest.reporting.blocks import Block, caption, faint, heading, paragraph, strong, table, warning
from hypotest.reporting.sentences import qualifiers
from hypotest.spec.wording import Inline, code, listing, named, plain


def controls_section(verdicts: Verdicts) -> Iterator[Block]:
    """Yield a table with the outcome of every control and given, followed by the controls' warnings."""
    yield heading("Controls")
    checks = [(control.name, check) for control in verdicts.controls for check in control.checks]
    checks += [(f"given, for {hypothesis.name}", check) for hypothesis in verdicts for check in hypothesis.given]
    if not checks:
        yield paragraph("The plan has no controls, so nothing checked that the experiment itself worked.")
        return
    yield _build_table(checks)
    yield caption(
        "Observed is the measured side against a constant, else left − right. A failed control voids its model’s "
        "hypotheses, and a failed given its own."
    )
    yield from (warning(text) for control in verdicts.controls for text in control.warnings)


def _build_table(checks: Sequence[tuple[str, CheckResult]]) -> Block:
    rows: list[list[Inline]] = []
    for name, check in checks:
        observed = " to ".join(dict.fromkeys(plain(value, 4) for value in check.observed or ())) or str(check.problem)
        seeds = f" ({named('seed', check.failed_seeds, 8)})" if check.failed_seeds else ""
        rows.append(
            [
                name,
                [code(check.label), faint(f"  {', '.join(qualifiers(check))}")],
                listing(check.models),
                [
                    "in every seed" if check.rule == "every seed" else "on the mean",
                    f" of {check.seeds}" if check.seeds else "",
                ],
                observed,
                "passed" if check.passed else [strong("failed"), seeds],
            ]
        )
    columns = [("Control", 22), ("Must hold", 28), ("Model", 14), ("Judged", 16), ("Observed", 16), ("Result", 8)]
    return table(columns, rows) | {"tight": True}
