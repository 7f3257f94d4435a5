"""The default figure of the first page: a dot plot of the values that the report's main hypothesis compares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hypotest.reporting.figures.charts import LINE_STYLES
from hypotest.reporting.figures.forest import AxisScale
from hypotest.reporting.figures.style import INK, report_style, to_svg
from hypotest.spec.formatting import format_number

# Sizes are in inches.
_ROW_HEIGHT, _AXIS_HEIGHT, _LEGEND_HEIGHT, _CHARACTER_WIDTH = 0.15, 0.33, 0.15, 0.062
_MAX_PLOT_HEIGHT = 1.05
_WIDTH = 7.1
"""The width of the first page's text. Its margins are narrower than those of the other pages."""
_MAX_LABEL_LENGTH = 36
MAX_DOTS = 100
"""A mark with more values than this is drawn without dots."""


class HeadlineMark(NamedTuple):
    """A mean, which is drawn as a large marker, and the values that it averages, which are drawn as small dots.

    Attributes:
        row: The label on the vertical axis. Marks with the same label are drawn at the same height.
        series: The label in the legend, or "" for none. Marks with the same label have the same colour.
        mean: The mean.
        values: The individual values, such as one for each seed.
    """

    row: str
    series: str
    mean: float
    values: Sequence[float]


def draw_headline(marks: Sequence[HeadlineMark], axis_label: str, thresholds: Sequence[float], *, is_tall: bool) -> str:
    """Draw the marks along one horizontal axis, with a dashed line at each threshold, and return the figure as SVG.

    `is_tall` doubles the height of the rows, up to a limit on the height of the plot.
    """
    rows = list(dict.fromkeys(mark.row for mark in marks))
    series_names = list(dict.fromkeys(mark.series for mark in marks))
    labels = [_shorten(row) for row in rows]
    has_legend = any(series_names)
    plot_height = min(_MAX_PLOT_HEIGHT, _ROW_HEIGHT * (len(rows) + 0.4) * (2 if is_tall else 1))
    height = _AXIS_HEIGHT + plot_height + (_LEGEND_HEIGHT if has_legend else 0)
    left = (0.15 + _CHARACTER_WIDTH * max(map(len, labels))) / _WIDTH
    with report_style():
        figure = Figure(figsize=(_WIDTH, height))
        axes = figure.add_axes((left, _AXIS_HEIGHT / height, 0.97 - left, plot_height / height))
        mean_markers = {}
        for mark in marks:
            colour, marker, _dashes = LINE_STYLES[series_names.index(mark.series)]
            y = rows.index(mark.row)
            if 1 < len(mark.values) <= MAX_DOTS:
                heights = y + np.linspace(-0.25, 0.25, len(mark.values))  # So that equal values do not hide each other.
                axes.plot(mark.values, heights, "o", color=colour, alpha=0.45, markersize=2.5, markeredgewidth=0)
            # `INK` is the report's near-black colour.
            (mean_markers[mark.series],) = axes.plot(
                mark.mean, y, marker, color=colour, markersize=5, markeredgecolor=INK, markeredgewidth=0.6
            )
        for threshold in thresholds:
            axes.axvline(threshold, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
        # Without dots, nothing shows how much the means vary, and an axis without zero would exaggerate their gap.
        zero_if_no_dots = [] if any(len(mark.values) > 1 for mark in marks) else [0.0]
        scale = AxisScale(
            [*zero_if_no_dots, *thresholds, *(x for mark in marks for x in (mark.mean, *mark.values))], padding=0.05
        )
        axes.set(xlim=(scale.low, scale.high), ylim=(len(rows) - 0.3, -0.7))
        axes.set_xlabel(axis_label[:90], labelpad=2)
        axes.set_yticks(range(len(rows)), labels)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
        axes.grid(axis="y", color="#e6e8eb", linewidth=0.5)
        if has_legend:
            axes.legend(
                list(mean_markers.values()),
                list(map(_shorten, mean_markers)),
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=len(mean_markers),
                frameon=False,
                borderaxespad=0,
                handletextpad=0,
            )
        return to_svg(figure)


def _shorten(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"
