"""Draw performance profiles, which show for each method the share of its runs that score above any threshold."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from hypotest.analysis.shown.task_scores import PerformanceProfiles
from hypotest.reporting.figures.charts import LINE_STYLES
from hypotest.reporting.figures.forest import AxisScale
from hypotest.reporting.figures.style import TEXT_WIDTH, configure_y_axis, report_style, to_svg
from hypotest.spec.formatting import format_number

_DASHES = ("-", "--", "-.", ":")
_MAX_LEGEND_LABEL_LENGTH = 26
_MAX_AXIS_LABEL_LENGTH = 90


def draw_profiles(profiles: PerformanceProfiles, score_label: str) -> str:
    """Draw one curve for each method, and return the figure as SVG. `score_label` labels the horizontal axis."""
    with report_style():
        figure = Figure(figsize=(TEXT_WIDTH, 2.0))
        axes = figure.add_axes((0.08, 0.19, 0.64, 0.78))
        lines = []
        for index, shares in enumerate(profiles.shares.values()):
            colour, *_ = LINE_STYLES[index % len(LINE_STYLES)]
            dashes = _DASHES[index % len(_DASHES)]  # So that methods that share a colour still differ.
            lines += axes.plot(profiles.thresholds, shares, color=colour, linestyle=dashes, linewidth=1)
        axes.set(xlim=(profiles.thresholds[0], profiles.thresholds[-1]), xlabel=score_label[:_MAX_AXIS_LABEL_LENGTH])
        axes.set_ylabel("share of runs that score higher")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
        configure_y_axis(axes, AxisScale([0, 1], padding=0.03))
        labels = [
            name if len(name) <= _MAX_LEGEND_LABEL_LENGTH else f"{name[: _MAX_LEGEND_LABEL_LENGTH - 1]}…"
            for name in profiles.shares
        ]
        axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False)
        return to_svg(figure)
