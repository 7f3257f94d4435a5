"""What all figures share: their colours and type, and the way from matplotlib to SVG."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from hypotest.reporting.figures.forest import Scale
from hypotest.spec.wording import plain

WIDTH = 6.7
"""The width of the page's text, in inches."""
INK, ACCENT, MUTED, SHADE = "#1b1f24", "#1f5c99", "#8a929c", "#dcebf7"
_DRAWING = threading.Lock()
_STYLE = {
    "font.family": "DejaVu Sans",
    "font.size": 7.0,
    "text.parse_math": False,  # a name with dollar signs stays text
    "svg.fonttype": "none",  # typst sets the text, with every font that it can find
    "svg.hashsalt": "hypotest",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.5,
    "axes.titlesize": 7.5,
    "axes.titlelocation": "left",
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
}


@contextmanager
def drawing() -> Iterator[None]:
    """Our style alone, whatever the caller has set. It is global to matplotlib, so one thread draws at a time."""
    with _DRAWING, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def svg_of(figure: Figure) -> str:
    figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None}, transparent=True)
    return svg.getvalue()


def number_axis(axes: Axes, scale: Scale, most_steps: int = 5) -> None:
    axes.set_ylim(scale.low, scale.high)
    axes.yaxis.set_major_locator(MaxNLocator(most_steps, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: plain(value)))
