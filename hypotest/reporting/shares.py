"""Terms as shares of another, in sentences."""

from collections.abc import Iterator, Sequence

from hypotest.analysis.results import SeriesResult
from hypotest.reporting.blocks import Block, Inline, code, faint, lines, paragraph, strong
from hypotest.reporting.numbers import fixed, plain


def shares(name: str, show: Sequence[SeriesResult], most: int | None = None) -> Iterator[Block]:
    """Nothing if the entry has no shares, or more than `most`."""
    several = len({result.model for result in show}) > 1
    told = [_sentence(result, several) for result in show if result.share]
    if told and len(told) <= (most or len(told)):
        yield paragraph(
            strong(name), " ", faint("(described, not judged)"), ": ", *told if len(told) == 1 else [lines("", *told)]
        )


def _sentence(result: SeriesResult, with_model: bool) -> Inline:
    found = result.share
    assert found
    part: Inline = [f"{result.model}: " * with_model, code(result.label)]
    whole: Inline = [code(found.of), f" ({plain(found.whole, 3)})"]
    if found.share is None:
        return [part, " is no clear share of ", whole, ", which cannot be told from zero."]
    decimals = int(found.ci[1] - found.ci[0] < 0.04) if found.ci else 0
    low, high = (fixed(100 * end, decimals) for end in found.ci or (0, 0))
    interval = f" (95% CI {low}% to {high}%)" * (low != high)
    return [part, " is ", strong(f"{fixed(100 * found.share, decimals)}%"), interval, " of ", whole, "."]
