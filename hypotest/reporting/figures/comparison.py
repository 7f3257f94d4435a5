"""A comparison's figure: both sides seed by seed, their differences against the margin, and the prior's say."""

import functools
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from hypotest.analysis.results import ComparisonResult, PriorCurve
from hypotest.reporting.figures.drawing import ACCENT, INK, MUTED, SHADE, WIDTH, drawing, number_axis, svg_of
from hypotest.reporting.figures.forest import Scale, landmarks, point_differences, predicted
from hypotest.reporting.numbers import interval_name, power_of_ten, settled
from hypotest.spec.wording import plain

_PANELS = (0.075, 0.3), (0.48, 0.19), (0.8, 0.19)
"""The left edge and the width of each, as shares of the figure's."""
_BOTTOM, _HEIGHT = 0.2, 0.68
_DIGIT = 0.0095


def comparison_figure(comparison: ComparisonResult, point: str, prior_scale: float | None) -> str:
    """The figure as SVG. `point` is what each line stands for: such as "seed". Without a prior, no third panel."""
    with drawing():
        figure = _canvas()
        levels, differences, prior = figure.axes
        for artist in (artist for axes in figure.axes for artist in (*axes.lines, *axes.patches)):
            artist.remove()
        _levels(levels, comparison, point)
        _differences(differences, comparison)
        for axes, (left, width) in zip((levels, differences), _PANELS, strict=False):
            _make_room_for_numbers(axes, left, width)
        prior.set_visible(bool(comparison.prior_curve and prior_scale))
        if comparison.prior_curve and prior_scale:
            is_partial = bool(comparison.uncertainty and comparison.uncertainty.seeds is not None)
            _prior(
                prior, comparison.prior_curve, prior_scale, "BF₁₀, seeds alone" if is_partial else "BF₁₀ against zero"
            )
        return svg_of(figure)


@functools.cache
def _canvas() -> Figure:
    """Making axes and their ticks takes longer than drawing on them, so all figures are drawn on the same ones."""
    figure = Figure(figsize=(WIDTH, 1.95))
    for left, width in _PANELS:
        figure.add_axes((left, _BOTTOM, width, _HEIGHT))
    figure.axes[-1].set_xscale("log")
    return figure


def _make_room_for_numbers(axes: Axes, left: float, width: float) -> None:
    """Narrow a panel whose tick labels have more than the six characters that fit beside it."""
    more = _DIGIT * max(0, max(len(plain(tick)) for tick in axes.yaxis.get_majorticklocs()) - 6)
    axes.set_position((left + more, _BOTTOM, width - more, _HEIGHT))


def _levels(axes: Axes, comparison: ComparisonResult, point: str) -> None:
    sides = [side for side in (comparison.left, comparison.right) if not side.constant]
    values = [side.values for side in sides]
    opacity = _opacity(max(1, *map(len, values)))
    if len(sides) == 2 and comparison.runs:
        for x, own in enumerate(values):
            places = np.add(x, _spread_out(len(own)))
            axes.plot(places, own, "o", color=ACCENT, alpha=opacity, markersize=3, markeredgewidth=0)
        axes.plot([-0.3, 1.3], np.array([side.mean for side in sides]), "D", color=INK, markersize=3.5)
        axes.set_xlim(-0.45, 1.45)
    elif len(sides) == 2:
        axes.plot([0, 1], values, "o-", color=ACCENT, alpha=opacity, linewidth=0.6, markersize=2.5, markeredgewidth=0)
        axes.plot([-0.1, 1.1], np.array([side.mean for side in sides]), "D", color=INK, markersize=3.5)
        axes.set_xlim(-0.45, 1.45)
    else:
        constant = comparison.left if comparison.left.constant else comparison.right
        axes.plot(
            _spread_out(len(values[0])), values[0], "o", color=ACCENT, alpha=opacity, markersize=3, markeredgewidth=0
        )
        axes.plot([0.35], np.array([sides[0].mean]), "D", color=INK, markersize=3.5)
        axes.axhline(constant.values[0], color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
        axes.set_xlim(-0.7, 0.7)
    width = 17 if sides[1:] else 34
    wrapped = [textwrap.wrap(side.label, width, break_long_words=False) for side in sides]
    names = ["\n".join(rows) for rows in wrapped]
    if any(len(rows) > 2 or max(map(len, rows)) > width for rows in wrapped):  # the heading above has them in full
        names = ["left" if side is comparison.left else "right" for side in sides]
    axes.set_xticks(range(len(sides)), names)
    axes.set_title(f"Each {point}, and the mean", y=1)
    number_axis(
        axes, Scale([*comparison.left.values, *comparison.right.values, *(side.mean or 0 for side in sides)], room=0.08)
    )


def _differences(axes: Axes, comparison: ComparisonResult) -> None:
    assert comparison.ci and comparison.estimate is not None
    values = point_differences(comparison)
    scale = Scale([*values, *landmarks(comparison)])
    for low, high in predicted(comparison, scale.low, scale.high):
        axes.axhspan(low, high, color=SHADE, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.5)
    for link in comparison.links:
        axes.axhline(link.boundary, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
    opacity, bounds = (
        _opacity(max(1, len(values))),
        np.clip(settled(comparison)[1], 2 * scale.low - scale.high, 2 * scale.high - scale.low),
    )
    axes.plot(_spread_out(len(values)), values, "o", color=ACCENT, alpha=opacity, markersize=3, markeredgewidth=0)
    axes.plot([0.6, 0.6], bounds, "_-", color=INK, linewidth=1.1, markersize=7)
    axes.plot([0.6], [comparison.estimate], "D", color=INK, markersize=3)
    axes.set_xlim(-0.4, 0.95)
    axes.set_xticks([0, 0.6], ["each" if values else "", f"mean,\n{interval_name([comparison])}"])
    axes.set_title("Left minus right", y=1)
    number_axis(axes, scale)


def _prior(axes: Axes, curve: PriorCurve, prior_scale: float, title: str) -> None:
    axes.plot(curve.scales, curve.log10_bf10, color=ACCENT, linewidth=1)
    axes.plot([prior_scale], [curve.log10_bf10[curve.scales.index(prior_scale)]], "D", color=INK, markersize=3.5)
    axes.axhline(0, color=MUTED, linewidth=0.5)
    scale = Scale([-1, 1, *curve.log10_bf10])
    axes.set_xlim(min(curve.scales) / 1.18, max(curve.scales) * 1.18)
    axes.set(ylim=(scale.low, scale.high), xlabel="width of the prior")
    axes.set_title(title, y=1)  # with a height given, matplotlib need not measure the axes for it
    axes.set_xticks([0.1, 0.3, 1, 2.8], ["0.1", "0.3", "1", "2.8"])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda log10, _: power_of_ten(log10).removeprefix("1.0 × ")))


def _spread_out(count: int) -> list[float]:
    """Positions side by side in the order of the seeds, so that equal values do not hide each other."""
    return [0.4 * (index + 0.5) / count - 0.2 for index in range(count)]


def _opacity(count: int) -> float:
    return max(0.15, min(0.75, 3 / count**0.5))
