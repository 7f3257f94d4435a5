"""Draw how a hypothesis's estimate and p-values developed over its looks (interim analyses).

The stopping boundaries are the significance levels that the p-values must fall below at each look.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hypotest.analysis.effects import Effect
from hypotest.analysis.plot_data import StoppingBoundaries
from hypotest.analysis.results import HypothesisResult
from hypotest.reporting.claims import label_axis
from hypotest.reporting.figures.charts import LINE_STYLES
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values
from hypotest.reporting.figures.style import INK, MUTED, SHADE, TEXT_WIDTH, configure_y_axis, report_style, to_svg
from hypotest.reporting.numbers import format_from_log10
from hypotest.reporting.sentences import get_look_unit

_MAX_TICKS = 10
_MAX_EXAMPLE_COUNT_TICKS = 6  # Labels such as "10,000" are wider than numbers of seeds, so fewer fit.
_MAX_TITLE_CHARACTERS = 44


def draw_looks(result: HypothesisResult, boundaries: StoppingBoundaries) -> str:
    """Return an SVG figure with the estimate at each look on the left, and the p-values on the right."""
    with report_style():
        figure = Figure(figsize=(TEXT_WIDTH, 1.55))
        estimate_axes, p_value_axes = (figure.add_axes((left, 0.23, 0.33, 0.64)) for left in (0.085, 0.5))
        _draw_estimates(estimate_axes, result)
        _draw_p_values(p_value_axes, result, boundaries)
        first, last = boundaries.sizes[0], boundaries.sizes[-1]
        looks_count_examples = bool(result.example_looks)
        for axes in figure.axes:
            if looks_count_examples:  # The numbers of examples usually grow geometrically, so use a log scale.
                ticks = boundaries.sizes[:: 1 + len(boundaries.sizes) // _MAX_EXAMPLE_COUNT_TICKS]
                axes.set(xscale="log", xlim=(first / 1.3, last * 1.3))
                axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
                axes.set_xticks([], minor=True)
            else:
                padding = 0.08 * (last - first)
                axes.set_xlim(first - padding, last + padding)
                axes.set_xticks(boundaries.sizes[:: 1 + len(boundaries.sizes) // _MAX_TICKS])
            axes.set_xlabel(get_look_unit(result))
        return to_svg(figure)


def _draw_estimates(axes: Axes, result: HypothesisResult) -> None:
    """Draw the deciding comparison's mean and bounds at each look, against its margin."""
    # The effect converts a difference `left - right` to the sign and units in which the report states it.
    effect = Effect(result.deciding_comparison)
    comparison_index = result.deciding
    sizes, means, intervals = [], [], []
    for look in result.looks:
        look_bounds = look.bounds[comparison_index]
        look_mean = look.estimates[comparison_index]
        if look_bounds and look_mean is not None:
            low, high = look_bounds
            sizes.append(look.n)  # Its number of seeds, examples or clusters.
            means.append(effect.convert_difference(look_mean))
            intervals.append(
                effect.convert_interval((-np.inf if low is None else low, np.inf if high is None else high))
            )
    finite_ends = [end for interval in intervals for end in interval if np.isfinite(end)]
    # The axis covers every look, as well as the effect's thresholds, its final estimate and, for a difference, zero.
    scale = AxisScale([*get_required_axis_values(effect), *means, *finite_ends])
    # Shade the predicted values in pale blue, and draw zero in grey and everything else in near-black.
    for start, stop in effect.get_predicted_ranges(scale.low, scale.high):
        axes.axhspan(start, stop, color=SHADE, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.5)
    for threshold in effect.thresholds:
        axes.axhline(threshold, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
    for size, (lower, upper) in zip(sizes, intervals, strict=True):
        axes.vlines(size, max(scale.low, lower), min(scale.high, upper), INK, linewidth=1.1)
    axes.plot(sizes, means, "D-", color=INK, linewidth=0.5, markersize=3)
    # The title says whether the axis shows values of the measure or differences between them.
    axes.set_title(
        f"The {label_axis(effect, is_value_of_measure=effect.is_value_of_measure)}"[:_MAX_TITLE_CHARACTERS], y=1
    )
    configure_y_axis(axes, scale)


def _draw_p_values(axes: Axes, result: HypothesisResult, boundaries: StoppingBoundaries) -> None:
    """Draw the p-values of the prediction and its negation, and their stopping boundaries, on a log scale."""
    sizes = [look.n for look in result.looks]
    # `p_skew` and `p_negation_skew` are the p-values with the skew allowance, on which the verdict rests.
    curves = [
        ("prediction", _log10([look.p_skew for look in result.looks]), _log10(boundaries.prediction)),
        ("negation", _log10([look.p_negation_skew for look in result.looks]), _log10(boundaries.negation)),
    ]
    plotted_values = [0.0]
    for (name, log10_p_values, log10_levels), (colour, marker, _), dashes in zip(
        curves, LINE_STYLES, ("--", ":"), strict=False
    ):
        axes.plot(sizes, log10_p_values, marker=marker, color=colour, linewidth=1, markersize=3.5, label=name)
        axes.plot(boundaries.sizes, log10_levels, dashes, color=colour, linewidth=0.8, label="its boundary")
        plotted_values += [*log10_p_values, *log10_levels]
    scale = AxisScale(plotted_values)
    axes.set_ylim(scale.low, scale.high)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda log10, _: format_from_log10(log10).removeprefix("1.0 × ")))
    axes.set_title("Each p-value, and what it must fall below", y=1)
    axes.legend(loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)


def _log10(values: Sequence[float]) -> list[float]:
    return [float(np.log10(max(value, 1e-300))) for value in values]
