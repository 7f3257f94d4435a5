"""A comparison's figure: the values that were tested, and their mean difference against the margin."""

import functools
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from hypotest.analysis.results import ComparisonResult
from hypotest.reporting.figures.drawing import ACCENT, INK, MUTED, SHADE, drawing, number_axis, svg_of
from hypotest.reporting.figures.forest import Scale, landmarks, point_differences, predicted
from hypotest.reporting.numbers import interval_name, settled
from hypotest.spec.wording import plain
from hypotest.stats.differences import Floats

_SIZE = 3.0, 1.5
_PANELS = (0.15, 0.38), (0.71, 0.28)
"""The left edge and the width of each, as shares of the figure's."""
_BOTTOM, _HEIGHT = 0.22, 0.66
_DIGIT = 0.022
_MOST_BARS = 21


def comparison_figure(comparison: ComparisonResult, point: str, singles: Floats | None = None) -> str:
    """The figure as SVG. `point` is what each value stands for, such as "seed".

    `singles` are one network's differences on its examples or blocks, where those were tested.
    """
    with drawing():
        figure = _canvas()
        first, second = figure.axes
        for artist in (artist for axes in figure.axes for artist in (*axes.lines, *axes.patches)):
            artist.remove()
        if singles is None:
            _levels(first, comparison, point)
        else:
            _histogram(first, singles, point)
        _differences(second, comparison, point_differences(comparison) if singles is None else [])
        for axes, (left, width) in zip(figure.axes, _PANELS, strict=True):
            _make_room_for_numbers(axes, left, width)
        return svg_of(figure)


@functools.cache
def _canvas() -> Figure:
    """Making axes and their ticks takes longer than drawing on them, so all figures are drawn on the same ones."""
    figure = Figure(figsize=_SIZE)
    for left, width in _PANELS:
        figure.add_axes((left, _BOTTOM, width, _HEIGHT))
    return figure


def bars_of(singles: Floats) -> tuple[Floats, NDArray[np.intp], float]:
    """The centres, counts and width of a histogram. Few distinct values get a bar each."""
    values, counts = np.unique(singles.astype(np.float32), return_counts=True)
    if len(values) <= 5:
        return values.astype(float), counts, 0.5 * float(np.diff(values).min() if values[1:].size else 1)
    counts, edges = np.histogram(singles, _MOST_BARS)
    return (edges[1:] + edges[:-1]) / 2, counts, float(edges[1] - edges[0])


def _histogram(axes: Axes, singles: Floats, point: str) -> None:
    centres, counts, width = bars_of(singles)
    for centre, count in zip(centres, counts, strict=True):
        axes.add_patch(Rectangle((centre - width / 2, 0), width, count, color=ACCENT, linewidth=0))
    scale = Scale([centres[0] - width / 2, centres[-1] + width / 2], room=0.05)
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(scale.low, scale.high)
    axes.set_xticks(ticks, [plain(tick, 3) for tick in ticks])
    axes.set(xlim=(scale.low, scale.high), xlabel="left minus right")
    axes.set_title(f"Number of {point}s", y=1)
    number_axis(axes, Scale([0, 1.08 * counts.max()], room=0))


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
    width = 11 if sides[1:] else 20
    wrapped = [textwrap.wrap(side.label, width, break_long_words=False) for side in sides]
    names = ["\n".join(rows) for rows in wrapped]
    if any(len(rows) > 2 or max(map(len, rows)) > width for rows in wrapped):  # the text has them in full
        names = ["left" if side is comparison.left else "right" for side in sides]
    axes.set_xticks(range(len(sides)), names)
    axes.set_xlabel("")
    axes.set_title(f"Each {point}", y=1)
    number_axis(
        axes, Scale([*comparison.left.values, *comparison.right.values, *(side.mean or 0 for side in sides)], room=0.08)
    )


def _differences(axes: Axes, comparison: ComparisonResult, values: list[float]) -> None:
    assert comparison.ci and comparison.estimate is not None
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


def _spread_out(count: int) -> list[float]:
    """Positions side by side in the order of the seeds, so that equal values do not hide each other."""
    return [0.4 * (index + 0.5) / count - 0.2 for index in range(count)]


def _opacity(count: int) -> float:
    return max(0.15, min(0.75, 3 / count**0.5))
