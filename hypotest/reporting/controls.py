"""The controls, and the terms that a plan shows without judging them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hypotest.analysis.results import CheckResult, SeriesResult, Verdicts
from hypotest.plan.design import Design
from hypotest.reporting.blocks import Block, Inline, caption, code, faint, heading, paragraph, strong, table, warning
from hypotest.reporting.numbers import plain, with_interval
from hypotest.reporting.strips import Scale
from hypotest.spec.errors import listing


def controls_section(verdicts: Verdicts) -> Iterator[Block]:
    yield heading("Controls")
    if not verdicts.controls:
        yield paragraph("The plan has no controls, so nothing checked that the experiment itself worked.")
        return
    yield checks_table([(control.name, check) for control in verdicts.controls for check in control.checks])
    yield caption(
        "Observed is the measured side against a constant, else left − right. A failure voids that model’s hypotheses."
    )
    yield from (warning(text) for control in verdicts.controls for text in control.warnings)


def checks_table(checks: Sequence[tuple[str, CheckResult]]) -> Block:
    rows: list[list[Inline]] = []
    for name, check in checks:
        notes = [f"margin {plain(check.margin)}"] * bool(check.margin) + ["by construction"] * check.by_construction
        observed = " to ".join(dict.fromkeys(plain(value, 4) for value in check.observed or ())) or str(check.problem)
        seeds = f" (seed {listing(check.failed_seeds, 8)})" if check.failed_seeds else ""
        rows.append(
            [
                name,
                [code(check.label), faint(f"  {', '.join(notes)}")],
                listing(check.models),
                "in every seed" if check.rule == "every seed" else "on the mean",
                observed,
                "passed" if check.passed else [strong("failed"), seeds],
            ]
        )
    return table(
        [("Control", 15), ("Must hold", 31), ("Model", 13), ("Judged", 13), ("Observed", 18), ("Result", 10)], rows
    )


def show_section(verdicts: Verdicts, design: Design) -> Iterator[Block]:
    if verdicts.show:
        yield heading("Shown, not judged")
    for name, show in verdicts.show.items():
        groups = defaultdict(list)  # levels and differences get an axis each, or both would shrink to dots
        for series, planned in zip(show, design.shows[name], strict=True):
            groups[series.measure, abs(sum(planned.value.weights.values()) - 1) < 1e-9].append(series)
        yield heading(name, 2)
        for (measure, _), group in groups.items():
            yield _series_table(group, measure or "Value")
    if verdicts.show:
        yield caption("Dots are seeds; the diamond and bar are their mean and its 95% interval.")


def _series_table(group: Sequence[SeriesResult], measure: str) -> Block:
    scale = Scale(value for series in group for value in (*series.values, *(series.ci or ())))
    several = len({series.model for series in group}) > 1
    rows: list[list[Inline]] = []
    for series in group:
        label = code(f"{series.model}: {series.label}" if several else series.label)
        if series.mean is None:
            rows.append([label, faint(str(series.problem)), "not measured", ""])
        else:
            strip = scale.strip(series.mean, series.ci, series.values)
            rows.append([label, strip, with_interval(series.mean, series.ci), str(len(series.seeds))])
    return table(
        [("Term", 32), (measure, 36), ("Mean [95% CI]", 25), ("Seeds", 7)], [*rows, ["", scale.axis(), "", ""]]
    )
