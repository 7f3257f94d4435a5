"""A hypothesis's path over its looks: its estimate against the margin, and its p against the stopping boundaries."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hypotest.analysis.results import HypothesisResult
from hypotest.reporting.figures.charts import LOOKS
from hypotest.reporting.figures.drawing import INK, MUTED, SHADE, WIDTH, drawing, number_axis, svg_of
from hypotest.reporting.figures.forest import Scale, landmarks, predicted
from hypotest.reporting.numbers import power_of_ten
from hypotest.stats.sequential import Spending

_MOST_TICKS = 10


def looks_figure(result: HypothesisResult, spending: Spending) -> str:
    with drawing():
        figure = Figure(figsize=(WIDTH, 1.55))
        estimates, evidence = (figure.add_axes((left, 0.23, 0.33, 0.64)) for left in (0.085, 0.5))
        _estimates(estimates, result)
        _evidence(evidence, result, spending)
        room = 0.08 * (spending.looks[-1] - spending.looks[0])
        for axes in figure.axes:
            axes.set(xlim=(spending.looks[0] - room, spending.looks[-1] + room), xlabel="seeds")
            axes.set_xticks(spending.looks[:: 1 + len(spending.looks) // _MOST_TICKS])
        return svg_of(figure)


def _estimates(axes: Axes, result: HypothesisResult) -> None:
    comparison, index = result.comparisons[result.deciding], result.deciding
    path = [
        (look.n, mean, bounds)
        for look in result.looks
        if (bounds := look.bounds[index]) and (mean := look.estimates[index]) is not None
    ]
    values = (value for _, mean, bounds in path for value in (mean, *bounds) if value is not None)
    scale = Scale([*landmarks(comparison), *values])
    for low, high in predicted(comparison, scale.low, scale.high):
        axes.axhspan(low, high, color=SHADE, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.5)
    for link in comparison.links:
        axes.axhline(link.boundary, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
    for n, _, (lower, upper) in path:
        axes.vlines(
            n, scale.low if lower is None else lower, scale.high if upper is None else upper, INK, linewidth=1.1
        )
    axes.plot([n for n, *_ in path], [mean for _, mean, _ in path], "D-", color=INK, linewidth=0.5, markersize=3)
    axes.set_title("Left minus right, and its bounds", y=1)
    number_axis(axes, scale)


def _evidence(axes: Axes, result: HypothesisResult, spending: Spending) -> None:
    """Looks that were not taken have the boundary that the last one's correction would give them."""
    last, taken = result.looks[-1], [look.n for look in result.looks]
    sides = {
        "prediction": [(look.p_skew, look.level) for look in result.looks],
        "negation": [(look.p_negation_skew, look.level_negation) for look in result.looks],
    }
    drawn = [0.0]
    for (name, pairs), (colour, marker, _), dashes in zip(sides.items(), LOOKS, ("--", ":"), strict=False):
        alpha = float(spending.sequential_p(last.n, np.array(pairs[-1][1])))
        later = [spending.level(seeds, alpha) for seeds in spending.looks if seeds > last.n]
        path, levels = _logs([p for p, _ in pairs]), _logs([*(level for _, level in pairs), *later])
        axes.plot(taken, path, marker=marker, color=colour, linewidth=1, markersize=3.5, label=name)
        axes.plot(spending.looks, levels, dashes, color=colour, linewidth=0.8, label="its boundary")
        drawn += [*path, *levels]
    scale = Scale(drawn)
    axes.set_ylim(scale.low, scale.high)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda log10, _: power_of_ten(log10).removeprefix("1.0 × ")))
    axes.set_title("Each look’s p, and what it must fall below", y=1)
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)


def _logs(values: Sequence[float]) -> list[float]:
    return [float(np.log10(max(value, 1e-300))) for value in values]
