"""The figures of `show` entries: terms over layers, numbers or classes, and reliability diagrams."""

import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hypotest.analysis.results import BinResult, Interval
from hypotest.reporting.drawing import ACCENT, INK, MUTED, SHADE, WIDTH, drawing, number_axis, svg_of
from hypotest.reporting.numbers import plain
from hypotest.reporting.strips import Scale

# Each line has a marker and dashes of its own, so that they also differ in greyscale.
_LOOKS = (
    (ACCENT, "o", "-"),
    ("#c2571a", "s", "--"),
    ("#2e7d4f", "^", "-."),
    ("#7b4fa3", "D", ":"),
    (INK, "v", "-"),
    (MUTED, "P", "--"),
)
MOST_LINES = len(_LOOKS)
MOST_TICKS = 56
PANELS = 3


class Point(NamedTuple):
    x: float
    mean: float
    ci: Interval | None


class Line(NamedTuple):
    name: str
    points: Sequence[Point]


def curve_chart(lines: Sequence[Line], across: str, measure: str) -> str:
    """Terms over the numbers that a family sweeps. A sweep that grows by factors gets a logarithmic axis."""
    with drawing():
        axes = _axes(2.3)
        xs = sorted({point.x for line in lines for point in line.points})
        if xs[0] > 0 and xs[-1] / xs[0] > 20 and xs[len(xs) // 2] < xs[-1] / 4:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        _draw(axes, lines, joined=True)
        ticks = xs[:: math.ceil(len(xs) / 12)]
        axes.set_xticks(ticks, [plain(x, 4) for x in ticks])
        return _finished(axes, lines, across, measure)


def layer_chart(lines: Sequence[Line], layers: Sequence[str], measure: str, *, bars: bool) -> str:
    """Terms over the norm layers. A point's `x` is its layer's position."""
    with drawing():
        names = [name if len(name) <= 28 else f"…{name[-27:]}" for name in layers]
        axes = _axes(2.1 + 0.05 * max(map(len, names)))
        _draw(axes, lines, joined=not bars, bars=bars)
        _name_ticks(axes, names, MOST_TICKS, 90)
        return _finished(axes, lines, "norm layer, in the order of the calls", measure)


def class_chart(lines: Sequence[Line], classes: Sequence[int], measure: str) -> str:
    """Terms class by class. A point's `x` is its class's position."""
    with drawing():
        axes = _axes(2.3)
        _draw(axes, lines, joined=False)
        _name_ticks(axes, [str(label) for label in classes], 25, 0)
        return _finished(axes, lines, "class", measure)


def reliability_chart(panels: Sequence[tuple[str, Sequence[BinResult]]]) -> str:
    """Up to `PANELS` diagrams side by side, each with its title."""
    with drawing():
        figure = Figure(figsize=(WIDTH, 2.45))
        for position, (title, bins) in enumerate(panels):
            axes = figure.add_axes((0.075 + position * 0.32, 0.16, 0.26, 0.71))
            total, width = sum(b.images for b in bins), bins[0].high - bins[0].low
            shares = [b.images / total for b in bins]
            axes.bar([b.low for b in bins], shares, width, align="edge", color=SHADE, edgecolor=MUTED, linewidth=0.3)
            axes.plot([0, 1], [0, 1], color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
            xs, ys = [b.confidence for b in bins], [b.accuracy for b in bins]
            axes.scatter(
                xs, ys, [3 + 40 * share**0.5 for share in shares], ACCENT, linewidths=0, clip_on=False, zorder=3
            )
            axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="top probability", ylabel="" if position else "accuracy")
            axes.set_title(textwrap.fill(title, 30, max_lines=2, placeholder="…"), y=1)
        return svg_of(figure)


def _axes(height: float) -> Axes:
    return Figure(figsize=(WIDTH, height), layout="constrained").add_subplot()


def _draw(axes: Axes, lines: Sequence[Line], *, joined: bool, bars: bool = False) -> None:
    room = 0.75 / len(lines)
    for position, (line, (colour, marker, dashes)) in enumerate(zip(lines, _LOOKS, strict=False)):
        points = sorted(line.points)
        xs = np.array([point.x for point in points]) + (0 if joined else (position - (len(lines) - 1) / 2) * room)
        means = [point.mean for point in points]
        low, high = np.array([point.ci or (point.mean, point.mean) for point in points]).T
        crowded = len(points) * len(lines) > 120
        if joined:
            axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        elif bars:
            axes.bar(xs, means, room, color=colour, alpha=0.3, linewidth=0)
        if not joined:
            axes.vlines(xs, low, high, color=colour, linewidth=0.3 if crowded else 0.8)
        style = dashes if joined else "none"
        axes.plot(
            xs, means, color=colour, marker=marker, linestyle=style, linewidth=0.9, markersize=1.5 if crowded else 3
        )


def _name_ticks(axes: Axes, names: Sequence[str], most: int, rotation: int) -> None:
    step = math.ceil(len(names) / most)
    axes.set_xticks(range(0, len(names), step), names[::step], rotation=rotation)
    axes.set_xlim(-0.6, len(names) - 0.4)


def _finished(axes: Axes, lines: Sequence[Line], across: str, measure: str) -> str:
    ends = itertools.chain.from_iterable(point.ci or (point.mean,) for line in lines for point in line.points)
    scale = Scale([*ends, *[0] * bool(axes.patches)], room=0.06)
    names = [textwrap.shorten(line.name, 60, placeholder="…") if " " in line.name else line.name[:60] for line in lines]
    columns = max(1, 100 // (max(map(len, names)) + 8))
    axes.legend(list(axes.lines), names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    if scale.low < 0 < scale.high:
        axes.axhline(0, color=MUTED, linewidth=0.5, zorder=0)
    number_axis(axes, scale)
    axes.set(xlabel=across[:80], ylabel=textwrap.fill(measure, 26, max_lines=2, placeholder="…"))
    figure = axes.get_figure(root=True)
    assert figure
    return svg_of(figure)
