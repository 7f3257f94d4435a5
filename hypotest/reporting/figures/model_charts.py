"""Charts that compare models: a scatter plot of one term against another, and a heatmap of terms by models."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hypotest.reporting.figures.charts import LINE_STYLES
from hypotest.reporting.figures.style import ACCENT, INK, TEXT_WIDTH, report_style, to_svg
from hypotest.reporting.numbers import format_fixed
from hypotest.spec.formatting import format_number
from hypotest.stats.differences import Interval

_MARKER_FILLS = ("full", "none", "left")
MAX_SCATTER_SERIES = len(_MARKER_FILLS) * len(LINE_STYLES)
MAX_MATRIX_COLUMNS, MAX_MATRIX_ROWS = 12, 24


class ScatterPoint(NamedTuple):
    """One point of a scatter plot, with its confidence intervals and, for a training snapshot, its epoch."""

    x: float
    x_ci: Interval | None
    y: float
    y_ci: Interval | None
    epoch: int | None


class ScatterSeries(NamedTuple):
    """The points of one model, or of the snapshots of one training run, which are joined by a line."""

    name: str
    points: Sequence[ScatterPoint]


def draw_scatter_chart(series_list: Sequence[ScatterSeries], x_label: str, y_label: str) -> str:
    """Draw a scatter plot with error bars, and return it as SVG.

    Markers are filled, then hollow, then half filled, so that the models can also be told apart in greyscale.
    """
    with report_style():
        figure = Figure(figsize=(TEXT_WIDTH, 3.0), layout="constrained")
        axes = figure.add_subplot()
        styles = itertools.product(_MARKER_FILLS, LINE_STYLES)
        for series, (fill, (colour, marker, dashes)) in zip(series_list, styles, strict=False):
            points = sorted(series.points, key=lambda point: point.epoch or 0)
            for point in points:
                axes.hlines(point.y, *(point.x_ci or (point.x, point.x)), color=colour, linewidth=0.5, alpha=0.5)
                axes.vlines(point.x, *(point.y_ci or (point.y, point.y)), color=colour, linewidth=0.5, alpha=0.5)
                if point.epoch is not None:
                    axes.annotate(
                        str(point.epoch), (point.x, point.y), xytext=(3, 3), textcoords="offset points", color=colour
                    )
            xs = [point.x for point in points]
            ys = [point.y for point in points]
            line_style = dashes if len(points) > 1 else "none"
            axes.plot(
                xs, ys, color=colour, marker=marker, fillstyle=fill, linestyle=line_style, linewidth=0.8, markersize=4.5
            )
        axes.legend(
            axes.lines,
            [_abbreviate(series.name) for series in series_list],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        axes.set(xlabel=x_label[:100], ylabel=textwrap.fill(y_label, 40, max_lines=2, placeholder="…"))
        return to_svg(figure)


def draw_matrix_chart(values_by_row: Mapping[str, Mapping[str, float]], columns: Sequence[str], measure: str) -> str:
    """Draw a heatmap in which larger values are darker, and return it as SVG.

    `values_by_row` maps each row's label to its values by column name. A row may lack some columns.
    """
    with report_style():
        names = [_abbreviate(name) for name in columns]
        rotate_labels = (max(map(len, names)) + 1) * len(names) > 75  # The number of characters that fit on a line.
        label_height = 0.055 * max(map(len, names)) if rotate_labels else 0
        height = 0.6 + 0.24 * len(values_by_row) + label_height  # In inches.
        figure = Figure(figsize=(TEXT_WIDTH, height), layout="constrained")
        axes = figure.add_subplot()
        colormap = LinearSegmentedColormap.from_list("", ["#ffffff", ACCENT])  # From white to dark blue.
        values = np.array([value for row in values_by_row.values() for value in row.values()])
        for y, row in enumerate(values_by_row.values()):
            for name, value in row.items():
                x = columns.index(name)
                fraction_of_range = float((value - values.min()) / (np.ptp(values) or 1))
                axes.add_patch(
                    Rectangle(
                        (x - 0.5, y - 0.5), 1, 1, facecolor=colormap(0.04 + 0.5 * fraction_of_range), edgecolor="white"
                    )
                )
                text = format_fixed(value, 3) if 0.01 < abs(values).max() < 10 else format_number(value, 3)
                axes.text(x, y, text, ha="center", va="center", color=INK)  # INK is near-black.
        axes.set(
            xlim=(-0.5, len(columns) - 0.5), ylim=(len(values_by_row) - 0.5, -0.5), xlabel=f"{measure[:80]}, by model"
        )
        axes.set_xticks(range(len(names)), names, rotation=90 if rotate_labels else 0)
        axes.set_yticks(range(len(values_by_row)), map(_abbreviate, values_by_row))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return to_svg(figure)


def _abbreviate(name: str) -> str:
    return name if len(name) <= 32 else f"{name[:15]}…{name[-16:]}"
