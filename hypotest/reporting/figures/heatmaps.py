"""Draw a sweep over attention heads or token positions as a heatmap."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from hypotest.reporting.figures.charts import LINE_STYLES
from hypotest.reporting.figures.style import ACCENT, INK, TEXT_WIDTH, report_style, to_svg
from hypotest.reporting.numbers import format_fixed
from hypotest.spec.formatting import format_number

MAX_COLUMNS_WITH_VALUES = 16
"""With more columns than this, or more than twice as many rows, the tiles are too small to print their values."""
_MAX_TICKS_PER_AXIS = 64
_CHARACTERS_ACROSS = 90
"""About how many characters of tick labels fit side by side under the map."""


class Tile(NamedTuple):
    """One member's value, and whether that value is statistically significant under the plan's decision rule."""

    value: float
    is_significant: bool


class MapAxis(NamedTuple):
    """The rows or the columns of a heatmap.

    Attributes:
        title: What the rows or columns stand for.
        labels: The label of each, in order.
        highlighted: The indices of the labels that are set in blue italics.
    """

    title: str
    labels: Sequence[str]
    highlighted: Container[int] = ()


def draw_heatmap(
    tiles: Mapping[tuple[int, int], Tile], rows: MapAxis, columns: MapAxis, title: str, *, around_zero: bool
) -> str:
    """Draw the tiles by their row and column, with a frame around each significant one, and return the SVG.

    With `around_zero`, which is meant for differences, the colour scale is centred on zero, so that positive and
    negative values get different colours.
    """
    n_rows, n_columns = len(rows.labels), len(columns.labels)
    longest_label = max(len(line) for label in columns.labels for line in label.split("\n"))
    is_crowded = longest_label * n_columns > _CHARACTERS_ACROSS
    if is_crowded:
        # The labels will be rotated by 90 degrees, which leaves room for only one line. So a label's second line is
        # appended to its first, in parentheses.
        columns = columns._replace(labels=[re.sub(r"\n(.*)", r" (\1)", label) for label in columns.labels])
    # The labels need extra height: 0.05 inches for each character if rotated, or else 0.1 for each further line.
    label_inches = 0.05 * max(map(len, columns.labels)) if is_crowded else 0.1 * columns.labels[0].count("\n")
    values = np.array([tile.value for tile in tiles.values()])
    largest = float(np.abs(values).max()) or 1.0
    colour_scale = Normalize(-largest, largest) if around_zero else Normalize(values.min(), values.max())
    # `ACCENT` is the report's dark blue, and `INK` is its near-black.
    orange, _marker, _dashes = LINE_STYLES[1]
    colours = [orange, "#ffffff", ACCENT] if around_zero else ["#ffffff", ACCENT]
    colormap = LinearSegmentedColormap.from_list("", colours, N=41)
    with report_style():
        map_inches = min(7.5, max(1.5, 0.6 + 0.22 * n_rows))
        figure = Figure(figsize=(TEXT_WIDTH, label_inches + map_inches), layout="constrained")
        axes = figure.add_subplot()
        decimals = int(np.clip(2 - np.floor(np.log10(largest)), 0, 4))  # About three significant digits.
        for (y, x), (value, is_significant) in tiles.items():
            colour = colormap(colour_scale(value))
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="#e6e8eb", linewidth=0.4))
            if is_significant:
                axes.add_patch(Rectangle((x - 0.46, y - 0.42), 0.92, 0.84, fill=False, edgecolor=INK, linewidth=1))
            if n_columns <= MAX_COLUMNS_WITH_VALUES and n_rows <= 2 * MAX_COLUMNS_WITH_VALUES and largest < 1e5:
                red, green, blue, _ = colour
                is_dark = red + green + blue < 1.6
                text_colour = "white" if is_dark else INK
                axes.text(x, y, format_fixed(value, decimals), ha="center", va="center", color=text_colour, fontsize=6)
        axes.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows - 0.5, -0.5), xlabel=columns.title, ylabel=rows.title)
        for axis, (_, labels, highlighted) in ((axes.xaxis, columns), (axes.yaxis, rows)):
            indices = range(0, len(labels), 1 + len(labels) // (_MAX_TICKS_PER_AXIS + 1))
            axis.set_ticks(indices, [labels[index] for index in indices])
            for index, text in zip(indices, axis.get_ticklabels(), strict=True):
                if index in highlighted:
                    text.set(color=ACCENT, style="italic")
        if is_crowded:
            axes.tick_params(axis="x", labelrotation=90)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        tick_formatter = FuncFormatter(lambda value, _: format_number(value, 3))
        figure.colorbar(ScalarMappable(colour_scale, colormap), ax=axes, format=tick_formatter, fraction=0.03, pad=0.02)
        axes.set_title(title[:80], loc="left")
        return to_svg(figure)
