"""A sweep of attention heads as a map of layers by heads."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from hypotest.reporting.figures.charts import LOOKS
from hypotest.reporting.figures.drawing import ACCENT, INK, WIDTH, drawing, svg_of
from hypotest.reporting.numbers import fixed
from hypotest.spec.wording import plain

MOST_NUMBERED = 16
"""A map with more heads a layer than this has no room for the numbers."""

Head = tuple[int, int]
"""An attention layer's number, and the head's."""


class Tile(NamedTuple):
    value: float
    is_decided: bool


def head_in(name: str) -> Head | None:
    """The head that a sweep's member, or its label, is named for."""
    match = re.search(r"\bL(\d+)H(\d+)\]?$", name)
    return (int(match[1]), int(match[2])) if match else None


def head_map(tiles: Mapping[Head, Tile], measure: str, *, around_zero: bool) -> str:
    """Decided tiles have a frame. Differences get one colour for each sign."""
    layers, heads = (sorted(set(numbers)) for numbers in zip(*tiles, strict=True))
    values = np.array([tile.value for tile in tiles.values()])
    largest = float(np.abs(values).max()) or 1.0
    scale = Normalize(-largest, largest) if around_zero else Normalize(values.min(), values.max())
    colours = [LOOKS[1][0], "#ffffff", ACCENT] if around_zero else ["#ffffff", ACCENT]
    shade = LinearSegmentedColormap.from_list("", colours, N=41)
    with drawing():
        figure = Figure(figsize=(WIDTH, min(7.5, max(1.5, 0.6 + 0.22 * len(layers)))), layout="constrained")
        axes = figure.add_subplot()
        decimals = int(np.clip(2 - np.floor(np.log10(largest)), 0, 4))
        for (layer, head), (value, is_decided) in tiles.items():
            x, y, colour = heads.index(head), layers.index(layer), shade(scale(value))
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="#e6e8eb", linewidth=0.4))
            if is_decided:
                axes.add_patch(Rectangle((x - 0.46, y - 0.42), 0.92, 0.84, fill=False, edgecolor=INK, linewidth=1))
            if len(heads) <= MOST_NUMBERED and len(layers) <= 2 * MOST_NUMBERED and largest < 1e5:
                ink = "white" if sum(colour[:3]) < 1.6 else INK
                axes.text(x, y, fixed(value, decimals), ha="center", va="center", color=ink, fontsize=6)
        axes.set(xlim=(-0.5, len(heads) - 0.5), ylim=(len(layers) - 0.5, -0.5), xlabel="head", ylabel="attention layer")
        for set_ticks, numbers in ((axes.set_xticks, heads), (axes.set_yticks, layers)):
            step = 1 + len(numbers) // 41
            set_ticks(range(0, len(numbers), step), map(str, numbers[::step]))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        ticks = FuncFormatter(lambda value, _: plain(value, 3))
        figure.colorbar(ScalarMappable(scale, shade), ax=axes, format=ticks, fraction=0.03, pad=0.02)
        axes.set_title(measure[:80], loc="left")
        return svg_of(figure)
