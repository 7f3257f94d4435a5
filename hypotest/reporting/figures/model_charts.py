"""The figures that place models in a plane: one term against another, and a grid of terms by models."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hypotest.reporting.figures.charts import LOOKS
from hypotest.reporting.figures.drawing import ACCENT, INK, WIDTH, drawing, svg_of
from hypotest.reporting.numbers import fixed
from hypotest.spec.wording import plain
from hypotest.stats.differences import Interval

MOST_TRAILS = 3 * len(LOOKS)
MOST_COLUMNS, MOST_ROWS = 12, 24


class Spot(NamedTuple):
    x: float
    x_ci: Interval | None
    y: float
    y_ci: Interval | None
    epoch: int | None


class Trail(NamedTuple):
    """One model, or the snapshots of one run."""

    name: str
    spots: Sequence[Spot]


def scatter_chart(trails: Sequence[Trail], across: str, upwards: str) -> str:
    """Markers are full, then hollow, then half full, so that each model has its own in greyscale too."""
    with drawing():
        figure = Figure(figsize=(WIDTH, 3.0), layout="constrained")
        axes = figure.add_subplot()
        looks = itertools.product(("full", "none", "left"), LOOKS)
        for trail, (fill, (colour, marker, dashes)) in zip(trails, looks, strict=False):
            spots = sorted(trail.spots, key=lambda spot: spot.epoch or 0)
            for spot in spots:
                axes.hlines(spot.y, *(spot.x_ci or (spot.x,) * 2), color=colour, linewidth=0.5, alpha=0.5)
                axes.vlines(spot.x, *(spot.y_ci or (spot.y,) * 2), color=colour, linewidth=0.5, alpha=0.5)
                if spot.epoch is not None:
                    axes.annotate(str(spot.epoch), (spot.x, spot.y), (3, 3), textcoords="offset points", color=colour)
            xs, ys, style = [spot.x for spot in spots], [spot.y for spot in spots], dashes if spots[1:] else "none"
            axes.plot(
                xs, ys, color=colour, marker=marker, fillstyle=fill, linestyle=style, linewidth=0.8, markersize=4.5
            )
        axes.legend(
            axes.lines, [_short(trail.name) for trail in trails], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        axes.set(xlabel=across[:100], ylabel=textwrap.fill(upwards, 40, max_lines=2, placeholder="…"))
        return svg_of(figure)


def matrix_chart(cells: Mapping[str, Mapping[str, float]], columns: Sequence[str], measure: str) -> str:
    """`cells` hold, for each row, its value for each column that has one. Darker is greater."""
    with drawing():
        names = [_short(name) for name in columns]
        upright = (max(map(len, names)) + 1) * len(names) > 75
        height = 0.6 + 0.24 * len(cells) + (0.055 * max(map(len, names)) if upright else 0)
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        axes, shade = figure.add_subplot(), LinearSegmentedColormap.from_list("", ["#ffffff", ACCENT])
        values = np.array([value for row in cells.values() for value in row.values()])
        for y, row in enumerate(cells.values()):
            for name, value in row.items():
                x, level = columns.index(name), float((value - values.min()) / (np.ptp(values) or 1))
                axes.add_patch(
                    Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=shade(0.04 + 0.5 * level), edgecolor="white")
                )
                text = fixed(value, 3) if 0.01 < abs(values).max() < 10 else plain(value, 3)
                axes.text(x, y, text, ha="center", va="center", color=INK)
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(cells) - 0.5, -0.5), xlabel=f"{measure[:80]}, by model")
        axes.set_xticks(range(len(names)), names, rotation=90 if upright else 0)
        axes.set_yticks(range(len(cells)), map(_short, cells))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return svg_of(figure)


def _short(name: str) -> str:
    return name if len(name) <= 32 else f"{name[:15]}…{name[-16:]}"
