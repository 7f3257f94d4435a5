"""Describe shares: the terms of a `show` entry as percentages of another term, which `share_of` names."""

from collections.abc import Iterator

from hypotest.analysis.results import SeriesResult
from hypotest.reporting.blocks import ReportBlock, faint, multiline, paragraph, strong
from hypotest.reporting.context import ReportContext
from hypotest.reporting.numbers import format_fixed
from hypotest.spec.formatting import InlineText, code_span, format_number


def describe_shares(name: str, context: ReportContext, max_shares: int | None = None) -> Iterator[ReportBlock]:
    """Yield a paragraph with the shares of the `show` entry `name`, unless it has none or more than `max_shares`.

    A share is withheld if a control failed for one of its models.
    """
    design = context.design
    results = context.verdicts.show[name]
    failed_models = _find_models_with_failed_controls(context)
    has_several_models = len({result.model for result in results}) > 1
    rows: list[InlineText] = []
    for result, series in zip(results, design.shows[name], strict=True):
        if result.share:
            models = {model for cell in series.cells for model in design.catalog.dependency_models(cell)}
            prefix = f"{result.model}: " if has_several_models else ""
            text = "not given, as a control failed." if models & failed_models else _describe_share(result)
            rows.append([prefix, text])
    if not rows or (max_shares and len(rows) > max_shares):
        return
    body = rows[0] if len(rows) == 1 else multiline("", *rows)
    yield paragraph(strong(name), " ", faint("(described, not judged)"), ": ", body)


def _find_models_with_failed_controls(context: ReportContext) -> set[str]:
    models: set[str] = set()
    for result, control in zip(context.verdicts.controls, context.design.controls.values(), strict=True):
        for check, comparison in zip(result.checks, control, strict=True):
            if not check.passed:
                models.update(comparison.checked_models)
    return models


def _describe_share(result: SeriesResult) -> InlineText:
    share = result.share
    assert share
    part: InlineText = code_span(result.label)
    whole: InlineText = [code_span(share.of), f" ({format_number(share.whole, 3)})"]
    if share.share is None:
        return [part, " is no clear share of ", whole, ", which cannot be told from zero."]
    decimals = 1 if share.ci and share.ci[1] - share.ci[0] < 0.04 else 0
    low, high = (format_fixed(100 * end, decimals) for end in share.ci or (0, 0))
    interval = f" (95% CI {low}% to {high}%)" if low != high else ""
    return [part, " is ", strong(f"{format_fixed(100 * share.share, decimals)}%"), interval, " of ", whole, "."]
