"""The colours, fonts and helpers that all matplotlib figures share."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hypotest.reporting.figures.forest import AxisScale
from hypotest.spec.formatting import format_number

TEXT_WIDTH = 6.7
"""The width of the page's text area, in inches."""
INK, ACCENT, MUTED, SHADE = "#1b1f24", "#1f5c99", "#8a929c", "#dcebf7"
"""The colours: near-black, dark blue, grey and pale blue."""
_DRAWING_LOCK = threading.Lock()
_STYLE = {
    "font.family": "DejaVu Sans",
    "font.size": 7.0,
    "text.parse_math": False,  # Dollar signs in a user's names must not start a formula.
    "svg.fonttype": "none",  # Leave text as text, so that Typst can draw it with any installed font.
    "svg.hashsalt": "hypotest",  # A fixed salt makes the IDs in the SVG the same in every run.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.5,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
}


@contextmanager
def report_style() -> Iterator[None]:
    """Apply the report's matplotlib style within the context, overriding the caller's settings.

    Matplotlib's settings are global, so only one thread can be inside this context at a time.
    """
    with _DRAWING_LOCK, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def to_svg(figure: Figure) -> str:
    """Return the figure as SVG text, without metadata that would differ between runs."""
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None}, transparent=True)
    return svg.getvalue()


def configure_y_axis(axes: Axes, scale: AxisScale, max_intervals: int = 5) -> None:
    """Set the limits of the y axis from `scale`, and give it round, plainly formatted ticks."""
    axes.set_ylim(scale.low, scale.high)
    axes.yaxis.set_major_locator(MaxNLocator(max_intervals, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
