"""Terms as shares of another, in sentences."""

from collections.abc import Iterator

from hypotest.analysis.results import SeriesResult
from hypotest.reporting.blocks import Block, faint, lines, paragraph, strong
from hypotest.reporting.context import Context
from hypotest.reporting.numbers import fixed
from hypotest.spec.wording import Inline, code, plain


def shares(name: str, context: Context, most: int | None = None) -> Iterator[Block]:
    """Nothing if the entry has no shares, or more than `most`. None is given where a control on its models failed."""
    show, design = context.verdicts.show[name], context.design
    failed = {
        model
        for result, control in zip(context.verdicts.controls, design.controls.values(), strict=True)
        for check, comparison in zip(result.checks, control, strict=True)
        for model in comparison.about
        if not check.passed
    }
    several, told = len({result.model for result in show}) > 1, []
    for result, series in zip(show, design.shows[name], strict=True):
        if result.share:
            used = {model for cell in series.cells for model in design.catalog.behind(cell)}
            told.append(
                [
                    f"{result.model}: " if several else "",
                    "not given, as a control failed." if used & failed else _sentence(result),
                ]
            )
    if told and len(told) <= (most or len(told)):
        body: Inline = told[0] if len(told) == 1 else lines("", *told)
        yield paragraph(strong(name), " ", faint("(described, not judged)"), ": ", body)


def _sentence(result: SeriesResult) -> Inline:
    found = result.share
    assert found
    part: Inline = code(result.label)
    whole: Inline = [code(found.of), f" ({plain(found.whole, 3)})"]
    if found.share is None:
        return [part, " is no clear share of ", whole, ", which cannot be told from zero."]
    decimals = int(found.ci[1] - found.ci[0] < 0.04) if found.ci else 0
    low, high = (fixed(100 * end, decimals) for end in found.ci or (0, 0))
    interval = f" (95% CI {low}% to {high}%)" if low != high else ""
    return [part, " is ", strong(f"{fixed(100 * found.share, decimals)}%"), interval, " of ", whole, "."]
