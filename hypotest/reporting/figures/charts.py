"""Charts for the descriptive results under `show`. Each public function returns its chart as SVG text."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from hypotest.analysis.results import BinResult
from hypotest.reporting.figures.forest import AxisScale
from hypotest.reporting.figures.style import (
    ACCENT,
    INK,
    MUTED,
    SHADE,
    TEXT_WIDTH,
    configure_y_axis,
    report_style,
    to_svg,
)
from hypotest.spec.formatting import format_number
from hypotest.stats.differences import Interval

# The colour, marker and dash pattern of each line. All three differ, so that lines can be told apart in greyscale.
# The report's colours are ACCENT (dark blue), INK (near-black), MUTED (grey) and SHADE (pale blue).
LINE_STYLES = (
    (ACCENT, "o", "-"),
    ("#c2571a", "s", "--"),
    ("#2e7d4f", "^", "-."),
    ("#7b4fa3", "D", ":"),
    (INK, "v", "-"),
    (MUTED, "P", "--"),
)
_REFERENCE_DASHES = ((6, 3), (1, 2), (6, 2, 1, 2), (2, 5), (12, 3), (6, 2, 1, 2, 1, 2))
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "++")
MAX_LINES = len(LINE_STYLES)
MAX_TICKS = 56
PANELS_PER_ROW = 3
_MAX_UNCROWDED_POINTS = 120
"""A chart with more points than this gets smaller markers and thinner error bars."""
_CHARACTERS_ACROSS_X_AXIS = 95
"""About how many characters of unrotated tick labels fit side by side."""


class ChartPoint(NamedTuple):
    """A mean and its confidence interval at one x position."""

    x: float
    mean: float
    ci: Interval | None


class ChartLine(NamedTuple):
    """A named series of points."""

    name: str
    points: Sequence[ChartPoint]


class YAxisSettings(NamedTuple):
    """The settings of a chart's y axis.

    Attributes:
        label: The axis label.
        value_range: The range of values that the measure can take. Intervals are cut off at its ends.
        references: The name and value of each horizontal reference line.
        values_to_cover: The values of the charts that this one is compared with. The axis covers them too.
    """

    label: str
    value_range: tuple[float, float] | None = None
    references: Sequence[tuple[str, float]] = ()
    values_to_cover: Sequence[float] = ()


def draw_curve_chart(lines: Sequence[ChartLine], x_label: str, y_axis: YAxisSettings) -> str:
    """Plot terms against the numeric values of a sweep. Roughly geometric values get a logarithmic axis."""
    with report_style():
        axes = _create_axes(height=2.3)
        xs = sorted({point.x for line in lines for point in line.points})
        smallest, median, largest = xs[0], xs[len(xs) // 2], xs[-1]
        is_roughly_geometric = smallest > 0 and largest / smallest > 20 and median < largest / 4
        if is_roughly_geometric:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
            x_label += ", on a logarithmic axis"
        _draw_lines(axes, lines, connect_points=True)
        ticks = xs[:: math.ceil(len(xs) / 12)]
        axes.set_xticks(ticks, [format_number(x, 4) for x in ticks])
        return _finish_chart(axes, lines, x_label, y_axis)


def draw_layer_chart(
    lines: Sequence[ChartLine], layers: Sequence[str], y_axis: YAxisSettings, part_noun: str, *, bars: bool
) -> str:
    """Plot terms by layer, head or channel.

    `layers` holds the names of these parts of the network, and `part_noun` says what they are, such as "head". Each
    point's `x` is an index into `layers`.
    """
    with report_style():
        axes = _create_categorical_axes(layers)
        _draw_lines(axes, lines, connect_points=not bars, bars=bars)
        x_label = f"{part_noun}, from input to output" if part_noun == "norm layer" else part_noun
        return _finish_chart(axes, lines, x_label, y_axis)


def draw_class_chart(lines: Sequence[ChartLine], classes: Sequence[str], y_axis: YAxisSettings) -> str:
    """Plot terms by class. Each point's `x` is an index into `classes`."""
    with report_style():
        axes = _create_categorical_axes(classes)
        _draw_lines(axes, lines, connect_points=False)
        return _finish_chart(axes, lines, "class", y_axis)


def draw_model_chart(lines: Sequence[ChartLine], models: Sequence[str], y_axis: YAxisSettings) -> str:
    """Plot terms by model, shading the range of each model's means. Each point's `x` is an index into `models`."""
    with report_style():
        axes = _create_categorical_axes(models)
        for x in range(len(models)):
            means = [point.mean for line in lines for point in line.points if point.x == x]
            axes.fill_between([x - 0.42, x + 0.42], min(means), max(means), color=SHADE, linewidth=0)
        _draw_lines(axes, lines, connect_points=False)
        return _finish_chart(axes, lines, "model", y_axis)


def draw_stacked_chart(
    lines: Sequence[ChartLine], total: ChartLine, models: Sequence[str], y_axis: YAxisSettings
) -> str:
    """Plot the parts of a sum as stacked bars by model, with negative parts below zero and a marker for `total`."""
    with report_style():
        axes = _create_categorical_axes(models)
        bar_legend_entries = []
        above, below = np.zeros(len(models)), np.zeros(len(models))
        for line, (colour, _, _), hatch in zip(lines, LINE_STYLES, _HATCHES, strict=False):
            means = np.array([point.mean for point in line.points])
            start = np.where(means < 0, below, above)
            bar_style = {"facecolor": (colour, 0.35), "edgecolor": colour, "hatch": hatch, "linewidth": 0.4}
            container = axes.bar(range(len(models)), means, width=0.6, bottom=start, **bar_style)  # type: ignore[arg-type]
            bar_legend_entries.append((container, line.name))
            above, below = above + means.clip(min=0), below + means.clip(max=0)
        xs, means = np.array([(point.x, point.mean) for point in total.points]).T
        low, high = np.array([point.ci or (point.mean, point.mean) for point in total.points]).T
        axes.vlines(xs, low, high, color=INK, linewidth=0.8)
        axes.plot(xs, means, color=INK, marker="D", linestyle="none", markersize=3)
        return _finish_chart(
            axes, [total], "model", y_axis, bar_legend_entries=bar_legend_entries, extra_values=[*above, *below]
        )


def draw_reliability_chart(panels: Sequence[tuple[str, Sequence[BinResult]]]) -> str:
    """Draw up to `PANELS_PER_ROW` reliability diagrams side by side, each from a title and its confidence bins."""
    with report_style():
        figure = Figure(figsize=(TEXT_WIDTH, 2.45))
        for position, (title, bins) in enumerate(panels):
            axes = figure.add_axes((0.075 + position * 0.32, 0.16, 0.26, 0.71))
            example_counts = [bin_result.images for bin_result in bins]
            width = bins[0].high - bins[0].low
            shares = [count / sum(example_counts) for count in example_counts]
            axes.bar(
                [bin_result.low for bin_result in bins],
                shares,
                width,
                align="edge",
                color=SHADE,
                edgecolor=MUTED,
                linewidth=0.3,
            )
            axes.plot([0, 1], [0, 1], color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
            xs = [bin_result.confidence for bin_result in bins]
            ys = [bin_result.accuracy for bin_result in bins]
            axes.scatter(
                xs, ys, s=[3 + 40 * share**0.5 for share in shares], c=ACCENT, linewidths=0, clip_on=False, zorder=3
            )
            axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="top probability", ylabel="" if position else "accuracy")
            axes.set_title(textwrap.fill(title, 30, max_lines=2, placeholder="…"), y=1)
        return to_svg(figure)


def _create_axes(height: float) -> Axes:
    return Figure(figsize=(TEXT_WIDTH, height), layout="constrained").add_subplot()


def _draw_lines(axes: Axes, lines: Sequence[ChartLine], *, connect_points: bool, bars: bool = False) -> None:
    """Draw each series as a line with a confidence band if `connect_points`, or else as markers side by side.

    If `bars` is true, each marker also gets a bar.
    """
    slot_width = 0.75 / len(lines)
    for position, (line, (colour, marker, dashes)) in enumerate(zip(lines, LINE_STYLES, strict=False)):
        points = sorted(line.points)
        offset = 0 if connect_points else (position - (len(lines) - 1) / 2) * slot_width
        xs = np.array([point.x for point in points]) + offset
        means = [point.mean for point in points]
        low, high = np.array([point.ci or (point.mean, point.mean) for point in points]).T
        crowded = len(points) * len(lines) > _MAX_UNCROWDED_POINTS
        if connect_points:
            axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        elif bars:
            axes.bar(xs, means, slot_width, color=colour, alpha=0.3, linewidth=0)
        if not connect_points:
            axes.vlines(xs, low, high, color=colour, linewidth=0.3 if crowded else 0.8)
        style = dashes if connect_points else "none"
        axes.plot(
            xs, means, color=colour, marker=marker, linestyle=style, linewidth=0.9, markersize=1.5 if crowded else 3
        )


def _create_categorical_axes(names: Sequence[str]) -> Axes:
    """Create axes with one name at each integer x. The names are rotated if they do not fit side by side."""
    step = math.ceil(len(names) / MAX_TICKS)
    labels = [name if len(name) <= 28 else f"…{name[-27:]}" for name in names[::step]]
    longest = max(map(len, labels))
    rotate_labels = (longest + 1) * len(labels) > _CHARACTERS_ACROSS_X_AXIS
    axes = _create_axes(2.2 + 0.05 * longest if rotate_labels else 2.2)
    axes.set_xticks(range(0, len(names), step), labels, rotation=90 if rotate_labels else 0)
    axes.set_xlim(-0.6, len(names) - 0.4)
    return axes


def _finish_chart(
    axes: Axes,
    lines: Sequence[ChartLine],
    x_label: str,
    y_axis: YAxisSettings,
    bar_legend_entries: Sequence[tuple[Any, str]] = (),
    extra_values: Sequence[float] = (),
) -> str:
    """Add the reference lines, legend, y axis and labels, and return the chart as SVG.

    `bar_legend_entries` holds a matplotlib handle and a name for each series of bars. `extra_values` holds further
    values that the y axis must cover.
    """
    low, high = y_axis.value_range or (-math.inf, math.inf)
    own_values = [end for line in lines for point in line.points for end in point.ci or (point.mean,)]
    clipped_values = [min(high, max(low, value)) for value in (*own_values, *y_axis.values_to_cover)]
    if axes.patches:  # A bar chart's axis must include zero.
        clipped_values.append(0)
    scale = AxisScale([*clipped_values, *extra_values, *(y for _, y in y_axis.references)], padding=0.06)
    for (_, y), dashes in zip(y_axis.references, _REFERENCE_DASHES, strict=False):
        axes.axhline(y, color=INK, linewidth=0.6, linestyle=(0, dashes), zorder=1)
    # Only as many reference lines were drawn as there are dash patterns. The others are left out of the legend.
    full_names = [*(line.name for line in lines), *(name for name, _ in y_axis.references)][: len(axes.lines)]
    handles = [*(bar for bar, _ in bar_legend_entries), *axes.lines]
    full_names = [*(name for _, name in bar_legend_entries), *full_names]
    names = [name if len(name) <= 60 else f"{name[:59]}…" for name in full_names]
    # About 100 characters fit across the legend, and each entry's symbol and spacing take about 8.
    columns = max(1, 100 // (max(map(len, names)) + 8))
    axes.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, frameon=False)
    if scale.low < 0 < scale.high:
        axes.axhline(0, color=MUTED, linewidth=0.5, zorder=0)
    configure_y_axis(axes, scale, max_intervals=7)
    axes.set(xlabel=x_label[:100], ylabel=textwrap.fill(y_axis.label, 26, max_lines=2, placeholder="…"))
    figure = axes.get_figure(root=True)
    assert figure
    return to_svg(figure)
