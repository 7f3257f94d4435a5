"""The two-panel figure of a comparison: the tested values on the left, and their differences on the right.

The figure is drawn from an `Effect`, which restates the comparison as its `first` term minus its `second`. If a term is
compared with a plain number, `second` is None and that number is the effect's threshold.
"""

import functools
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from hypotest.analysis.effects import Effect
from hypotest.analysis.plot_data import compute_paired_effects
from hypotest.analysis.results import ComparisonResult
from hypotest.reporting import blocks
from hypotest.reporting.claims import label_axis, name_effect, name_terms_briefly
from hypotest.reporting.figures.forest import AxisScale, get_required_axis_values
from hypotest.reporting.figures.style import ACCENT, INK, MUTED, SHADE, configure_y_axis, report_style, to_svg
from hypotest.reporting.numbers import get_interval_label, get_unit
from hypotest.reporting.sentences import get_unit_name
from hypotest.spec.analysis import AnalysisOptions
from hypotest.spec.formatting import format_number
from hypotest.stats.differences import FloatArray

_FIGURE_SIZE = 3.0, 1.5
_PANELS = (0.17, 0.33), (0.73, 0.26)
"""The left edge and the width of each panel, as fractions of the figure's width."""
_BOTTOM, _HEIGHT = 0.22, 0.66
_DIGIT_WIDTH = 0.022
"""The width of one character of a tick label, as a fraction of the figure's width."""
_HISTOGRAM_BINS = 21


def build_comparison_figure(
    comparison: ComparisonResult, analysis: AnalysisOptions, example_differences: FloatArray | None
) -> blocks.ReportBlock:
    """Return the figure of a comparison with its alternative text.

    `example_differences` holds a single network's difference on each example or block, if the test used those.
    """
    benchmark = comparison.benchmark
    is_unpaired = bool(comparison.runs)  # Only unpaired comparisons count the runs of each side.
    # In an unpaired comparison on a benchmark, there are no pairs of runs to draw. The figure then shows the difference
    # on each task instead. `benchmark.tasks` holds these differences, and is empty if a trial is missing.
    if benchmark and benchmark.tasks and is_unpaired:
        description = f"A histogram of the tasks’ differences in {comparison.label}, and the estimate."
        task_differences = np.array([task.estimate for task in benchmark.tasks])
        return blocks.figure(draw_comparison(comparison, "task", task_differences), description)
    if example_differences is None:
        noun = get_unit_name(analysis, comparison)  # What one dot represents, such as "seed".
        description = f"Both sides of {comparison.label} for each {noun}, and their differences."
    else:
        # The differences are those of single examples if there is one for each example, and otherwise those of blocks.
        error_breakdown = comparison.uncertainty  # It is None if sampling examples adds nothing to the standard error.
        has_each_example = not error_breakdown or len(example_differences) == error_breakdown.n_examples
        noun = "example" if has_each_example else "block"
        description = f"A histogram of the {noun}s’ differences in {comparison.label}, and their mean."
    return blocks.figure(draw_comparison(comparison, noun, example_differences), description)


def draw_comparison(comparison: ComparisonResult, unit_name: str, histogram_values: FloatArray | None = None) -> str:
    """Draw a comparison, and return the figure as SVG.

    Args:
        comparison: The comparison's result.
        unit_name: What each value represents, such as "seed".
        histogram_values: A single network's differences per example or block, if the test used those, or the
            differences on fixed tasks. The left panel is then a histogram.
    """
    effect = Effect(comparison)
    with report_style():
        figure = _canvas()
        left_panel, right_panel = figure.axes
        for axes in figure.axes:  # Clear what the previous figure drew on the shared axes.
            for artist in (*axes.lines, *axes.patches):
                artist.remove()
        if histogram_values is None:
            _draw_terms(left_panel, effect, unit_name)
        else:
            _draw_histogram(left_panel, effect, histogram_values, unit_name)
        _draw_effect(right_panel, effect, compute_paired_effects(effect) if histogram_values is None else [])
        for axes, (left, width) in zip(figure.axes, _PANELS, strict=True):
            _make_room_for_tick_labels(axes, left, width)
        return to_svg(figure)


@functools.cache
def _canvas() -> Figure:
    """Return the figure that all comparisons reuse, since creating axes takes longer than drawing on them."""
    figure = Figure(figsize=_FIGURE_SIZE)
    for left, width in _PANELS:
        figure.add_axes((left, _BOTTOM, width, _HEIGHT))
    return figure


def compute_histogram(differences: FloatArray) -> tuple[FloatArray, NDArray[np.intp], float]:
    """Return the centres, counts and width of a histogram's bars. Up to five distinct values get one bar each."""
    values, counts = np.unique(differences.astype(np.float32), return_counts=True)
    if len(values) <= 5:
        return values.astype(float), counts, 0.5 * float(np.diff(values).min() if len(values) > 1 else 1)
    counts, edges = np.histogram(differences, _HISTOGRAM_BINS)
    return (edges[1:] + edges[:-1]) / 2, counts, float(edges[1] - edges[0])


def _draw_histogram(axes: Axes, effect: Effect, differences: FloatArray, unit_name: str) -> None:
    # The differences are values of `left - right`. The histogram shows them as values of the effect.
    centres, counts, width = compute_histogram(np.vectorize(effect.convert_difference)(differences))
    for centre, count in zip(centres, counts, strict=True):
        axes.add_patch(Rectangle((centre - width / 2, 0), width, count, color=ACCENT, linewidth=0))
    scale = AxisScale([centres[0] - width / 2, centres[-1] + width / 2], padding=0.05)
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(scale.low, scale.high)
    axes.set_xticks(ticks, [format_number(tick, 3) for tick in ticks])
    axes.set(xlim=(scale.low, scale.high), xlabel=_label_effect(effect), ylabel="")
    axes.set_title(f"Number of {unit_name}s", y=1)
    configure_y_axis(axes, AxisScale([0, 1.08 * counts.max()], padding=0))


def _make_room_for_tick_labels(axes: Axes, left: float, width: float) -> None:
    """Narrow a panel if its tick labels are longer than the four characters that fit beside it."""
    extra_width = _DIGIT_WIDTH * max(0, max(len(format_number(tick)) for tick in axes.yaxis.get_majorticklocs()) - 4)
    axes.set_position((left + extra_width, _BOTTOM, max(0.05, width - extra_width), _HEIGHT))


def _label_effect(effect: Effect) -> str:
    """Return a label for the effect's axis that is short enough for a small panel."""
    if not effect.second:
        return _label_terms(effect)
    unit_suffix = get_unit(effect, is_value_of_measure=False)  # It is " points" for a proportion, and otherwise empty.
    is_in_percentage_points = bool(unit_suffix)
    return "difference (points)" if is_in_percentage_points else "difference"


def _label_terms(effect: Effect) -> str:
    """Return a label for the axis of the terms' values that is short enough for a small panel."""
    # This is true if the first term is a value of the measure, such as an accuracy, and false if it is a difference.
    is_value_of_measure = effect.first.subject.is_value_of_measure
    label = label_axis(effect, is_value_of_measure=is_value_of_measure).removeprefix("difference in ")
    if effect.is_probability_of_improvement:
        label = label.removesuffix(" of improvement")
    return label if len(label) <= 22 else f"…{label[-21:]}"


def _draw_terms(axes: Axes, effect: Effect, unit_name: str) -> None:
    """Draw the values and the mean of each term. Paired values are joined, and a threshold is a dashed line."""
    values = [term.values for term in effect.terms]
    means = [term.mean or 0.0 for term in effect.terms]
    opacity = _opacity(max(1, *map(len, values)))
    is_unpaired = bool(effect.result.runs)  # Only unpaired comparisons count the runs of each side.
    if effect.second and not is_unpaired:
        axes.plot([0, 1], values, "o-", color=ACCENT, alpha=opacity, linewidth=0.6, markersize=2.5, markeredgewidth=0)
    else:
        for x, term_values in enumerate(values):
            positions = np.add(x, _jitter(len(term_values)))
            axes.plot(positions, term_values, "o", color=ACCENT, alpha=opacity, markersize=3, markeredgewidth=0)
    thresholds = [] if effect.second else effect.thresholds
    for threshold in thresholds:
        axes.axhline(threshold, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
    axes.plot([-0.3, 1.3] if effect.second else [0.35], means, "D", color=INK, markersize=3.5)
    axes.set_xlim((-0.45, 1.45) if effect.second else (-0.7, 0.7))

    width = 10 if effect.second else 20
    wrapped = [textwrap.wrap(name, width, break_long_words=False) for name in name_terms_briefly(effect)]
    names = ["\n".join(rows) for rows in wrapped]
    if any(len(rows) > 2 or max(map(len, rows)) > width for rows in wrapped):  # The names do not fit.
        # The report's text beside the figure gives them in full.
        names = ["first\nterm", "second\nterm"] if effect.second else [""]
    axes.set_xticks(range(len(names)), names)
    axes.set(xlabel="", ylabel=_label_terms(effect))
    axes.set_title(f"Each {unit_name}", y=1)
    all_values = [value for term_values in values for value in term_values]
    configure_y_axis(axes, AxisScale([*all_values, *means, *thresholds], padding=0.08))


def _draw_effect(axes: Axes, effect: Effect, values: list[float]) -> None:
    """Draw the effect's individual values, estimate and bounds over the shaded range where the prediction holds."""
    # Besides the values, the axis has to include the effect's thresholds, estimate and bounds.
    scale = AxisScale([*values, *get_required_axis_values(effect)])
    for low, high in effect.get_predicted_ranges(scale.low, scale.high):
        axes.axhspan(low, high, color=SHADE, linewidth=0)
    axes.axhline(0, color=MUTED, linewidth=0.5)
    for threshold in effect.thresholds:
        axes.axhline(threshold, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
    opacity = _opacity(max(1, len(values)))
    # An infinite bound is drawn as a line that runs off the panel.
    bounds = np.clip(effect.bounds, 2 * scale.low - scale.high, 2 * scale.high - scale.low)
    axes.plot(_jitter(len(values)), values, "o", color=ACCENT, alpha=opacity, markersize=3, markeredgewidth=0)
    axes.plot([0.6, 0.6], bounds, "_-", color=INK, linewidth=1.1, markersize=7)
    axes.plot([0.6], [effect.estimate], "D", color=INK, markersize=3)
    axes.set(xlim=(-0.4, 0.95), ylabel=_label_effect(effect))
    estimate_name = "median" if effect.result.uses_sign_test else "mean"
    if effect.result.benchmark and "iqm" in effect.result.benchmark.statistics:  # The interquartile mean.
        estimate_name = "estimate"
    axes.set_xticks([0, 0.6], ["each" if values else "", f"{estimate_name},\n{get_interval_label([effect.result])}"])
    title = estimate_name.capitalize()
    if effect.second:
        # The formula is a text such as "new − old".
        formula = name_effect(effect, briefly=True)
        title = formula if len(formula) <= 16 else "First − second"
    axes.set_title(title, y=1, loc="right")
    configure_y_axis(axes, scale)


def _jitter(count: int) -> list[float]:
    """Return evenly spaced x offsets in seed order, so that equal values do not hide each other."""
    return [0.4 * (index + 0.5) / count - 0.2 for index in range(count)]


def _opacity(count: int) -> float:
    return max(0.15, min(0.75, 3 / count**0.5))
