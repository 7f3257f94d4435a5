"""Draw a sweep over attention heads as a heatmap of layers by heads."""

import re
from collections.abc import Mapping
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

MAX_LABELLED_HEADS = 16
"""With more heads per layer than this, the tiles are too small to print their values."""

HeadIndex = tuple[int, int]
"""The index of an attention layer, and the index of a head in that layer."""


class HeadTile(NamedTuple):
    """One head's value, and whether that value is statistically significant under the plan's decision rule."""

    value: float
    is_significant: bool


def parse_head(name: str) -> HeadIndex | None:
    """Parse the head from the end of a name, such as `ablate[L3H7]` for layer 3, head 7. Return None if it has none."""
    match = re.search(r"\bL(\d+)H(\d+)\]?$", name)
    return (int(match[1]), int(match[2])) if match else None


def draw_head_heatmap(tiles: Mapping[HeadIndex, HeadTile], measure: str, *, around_zero: bool) -> str:
    """Draw the heatmap, with a frame around each significant tile, and return it as SVG.

    `measure` is the title. With `around_zero`, which is meant for differences, the colour scale is centred on zero, so
    that positive and negative values get different colours.
    """
    layers, heads = (sorted(set(numbers)) for numbers in zip(*tiles, strict=True))
    values = np.array([tile.value for tile in tiles.values()])
    largest = float(np.abs(values).max()) or 1.0
    scale = Normalize(-largest, largest) if around_zero else Normalize(values.min(), values.max())
    orange, _marker, _dashes = LINE_STYLES[1]
    colours = [orange, "#ffffff", ACCENT] if around_zero else ["#ffffff", ACCENT]
    colormap = LinearSegmentedColormap.from_list("", colours, N=41)
    with report_style():
        figure = Figure(figsize=(TEXT_WIDTH, min(7.5, max(1.5, 0.6 + 0.22 * len(layers)))), layout="constrained")
        axes = figure.add_subplot()
        decimals = int(np.clip(2 - np.floor(np.log10(largest)), 0, 4))  # About three significant digits.
        for (layer, head), (value, is_significant) in tiles.items():
            x, y = heads.index(head), layers.index(layer)
            colour = colormap(scale(value))
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="#e6e8eb", linewidth=0.4))
            if is_significant:
                axes.add_patch(Rectangle((x - 0.46, y - 0.42), 0.92, 0.84, fill=False, edgecolor=INK, linewidth=1))
            if len(heads) <= MAX_LABELLED_HEADS and len(layers) <= 2 * MAX_LABELLED_HEADS and largest < 1e5:
                red, green, blue, _ = colour
                is_dark = red + green + blue < 1.6
                text_colour = "white" if is_dark else INK
                axes.text(x, y, format_fixed(value, decimals), ha="center", va="center", color=text_colour, fontsize=6)
        axes.set(xlim=(-0.5, len(heads) - 0.5), ylim=(len(layers) - 0.5, -0.5), xlabel="head", ylabel="attention layer")
        for set_ticks, numbers in ((axes.set_xticks, heads), (axes.set_yticks, layers)):
            step = 1 + len(numbers) // 41  # At most about 40 ticks.
            set_ticks(range(0, len(numbers), step), map(str, numbers[::step]))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        ticks = FuncFormatter(lambda value, _: format_number(value, 3))
        figure.colorbar(ScalarMappable(scale, colormap), ax=axes, format=ticks, fraction=0.03, pad=0.02)
        axes.set_title(measure[:80], loc="left")
        return to_svg(figure)
