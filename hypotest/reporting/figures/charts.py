"""The figures of `show` entries: terms over layers, numbers or classes, and reliability diagrams."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hypotest.analysis.results import BinResult
from hypotest.reporting.figures.drawing import ACCENT, INK, MUTED, SHADE, WIDTH, drawing, number_axis, svg_of
from hypotest.reporting.figures.forest import Scale
from hypotest.spec.wording import plain
from hypotest.stats.differences import Interval

# Each line has a marker and dashes of its own, so that they also differ in greyscale.
LOOKS = (
    (ACCENT, "o", "-"),
    ("#c2571a", "s", "--"),
    ("#2e7d4f", "^", "-."),
    ("#7b4fa3", "D", ":"),
    (INK, "v", "-"),
    (MUTED, "P", "--"),
)
_REFERENCES = ((6, 3), (1, 2), (6, 2, 1, 2), (2, 5), (12, 3), (6, 2, 1, 2, 1, 2))
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "++")
MOST_LINES = len(LOOKS)
MOST_TICKS = 56
PANELS = 3


class Point(NamedTuple):
    x: float
    mean: float
    ci: Interval | None


class Line(NamedTuple):
    name: str
    points: Sequence[Point]


class Frame(NamedTuple):
    """What stands around the lines."""

    measure: str
    span: tuple[float, float] | None = None
    """Intervals are cut off where the measure ends."""
    references: Sequence[tuple[str, float]] = ()
    """Levels to draw across, each with its name."""


def curve_chart(lines: Sequence[Line], across: str, frame: Frame) -> str:
    """Terms over the numbers that a family sweeps. A sweep that grows by factors gets a logarithmic axis."""
    with drawing():
        axes = _axes(2.3)
        xs = sorted({point.x for line in lines for point in line.points})
        if xs[0] > 0 and xs[-1] / xs[0] > 20 and xs[len(xs) // 2] < xs[-1] / 4:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
            across += ", on a logarithmic axis"
        _draw(axes, lines, joined=True)
        ticks = xs[:: math.ceil(len(xs) / 12)]
        axes.set_xticks(ticks, [plain(x, 4) for x in ticks])
        return _finished(axes, lines, across, frame)


def layer_chart(lines: Sequence[Line], layers: Sequence[str], frame: Frame, part: str, *, bars: bool) -> str:
    """Terms over the layers, heads or channels, as `part` says. A point's `x` is the position of its own."""
    with drawing():
        axes = _named_axes(layers)
        _draw(axes, lines, joined=not bars, bars=bars)
        return _finished(axes, lines, f"{part}, in the order of the calls" if part == "norm layer" else part, frame)


def class_chart(lines: Sequence[Line], classes: Sequence[str], frame: Frame) -> str:
    """Terms class by class. A point's `x` is its class's position."""
    with drawing():
        axes = _named_axes(classes)
        _draw(axes, lines, joined=False)
        return _finished(axes, lines, "class", frame)


def model_chart(lines: Sequence[Line], models: Sequence[str], frame: Frame) -> str:
    """Terms model by model, over a band from the least to the greatest. A point's `x` is its model's position."""
    with drawing():
        axes = _named_axes(models)
        for x in range(len(models)):
            means = [point.mean for line in lines for point in line.points if point.x == x]
            axes.fill_between([x - 0.42, x + 0.42], min(means), max(means), color=SHADE, linewidth=0)
        _draw(axes, lines, joined=False)
        return _finished(axes, lines, "model", frame)


def stacked_chart(lines: Sequence[Line], total: Line, models: Sequence[str], frame: Frame) -> str:
    """The parts of a sum, model by model: positive ones stacked above zero, negative ones below, and the sum."""
    with drawing():
        axes, bars = _named_axes(models), []
        above, below = np.zeros(len(models)), np.zeros(len(models))
        for line, (colour, _, _), hatch in zip(lines, LOOKS, _HATCHES, strict=False):
            means = np.array([point.mean for point in line.points])
            start = np.where(means < 0, below, above)
            looks = {"facecolor": (colour, 0.35), "edgecolor": colour, "hatch": hatch, "linewidth": 0.4}
            bars.append((axes.bar(range(len(models)), means, 0.6, start, **looks), line.name))  # type: ignore[arg-type]
            above, below = above + means.clip(0, None), below + means.clip(None, 0)
        xs, means = np.array([(point.x, point.mean) for point in total.points]).T
        axes.vlines(
            xs, *np.array([point.ci or (point.mean,) * 2 for point in total.points]).T, color=INK, linewidth=0.8
        )
        axes.plot(xs, means, color=INK, marker="D", linestyle="none", markersize=3)
        return _finished(axes, [total], "model", frame, bars, [*above, *below])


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
    for position, (line, (colour, marker, dashes)) in enumerate(zip(lines, LOOKS, strict=False)):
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


def _named_axes(names: Sequence[str]) -> Axes:
    """Axes with a name at each whole number. The names stand upright if they do not fit side by side."""
    step = math.ceil(len(names) / MOST_TICKS)
    shown = [name if len(name) <= 28 else f"…{name[-27:]}" for name in names[::step]]
    longest = max(map(len, shown))
    upright = (longest + 1) * len(shown) > 95
    axes = _axes(2.2 + 0.05 * longest if upright else 2.2)
    axes.set_xticks(range(0, len(names), step), shown, rotation=90 if upright else 0)
    axes.set_xlim(-0.6, len(names) - 0.4)
    return axes


def _finished(
    axes: Axes,
    lines: Sequence[Line],
    across: str,
    frame: Frame,
    bars: Sequence[tuple[Any, str]] = (),
    reach: Sequence[float] = (),
) -> str:
    """`bars` are further entries of the legend, and `reach` further values that the axis must hold."""
    low, high = frame.span or (-math.inf, math.inf)
    ends = [min(high, max(low, end)) for line in lines for point in line.points for end in point.ci or (point.mean,)]
    if axes.patches:  # bars start at zero
        ends.append(0)
    scale = Scale([*ends, *reach, *(level for _, level in frame.references)], room=0.06)
    for (_, level), dashes in zip(frame.references, _REFERENCES, strict=False):
        axes.axhline(level, color=INK, linewidth=0.6, linestyle=(0, dashes), zorder=1)
    named = [*(line.name for line in lines), *(name for name, _ in frame.references)][: len(axes.lines)]
    handles, named = [*(bar for bar, _ in bars), *axes.lines], [*(name for _, name in bars), *named]
    names = [name if len(name) <= 60 else f"{name[:59]}…" for name in named]
    columns = max(1, 100 // (max(map(len, names)) + 8))
    axes.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    if scale.low < 0 < scale.high:
        axes.axhline(0, color=MUTED, linewidth=0.5, zorder=0)
    number_axis(axes, scale, 7)
    axes.set(xlabel=across[:100], ylabel=textwrap.fill(frame.measure, 26, max_lines=2, placeholder="…"))
    figure = axes.get_figure(root=True)
    assert figure
    return svg_of(figure)
