"""Show progress and the estimated remaining time on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.table import Column

from hypotest.cli.console import make_console, print_warnings
from hypotest.spec.progress import Progress, ProgressListener

_LOG_INTERVAL_SECONDS = 10
_MAX_BAR_FRACTION = 0.999
"""The bar is never full, because rich would then treat the work as finished and stop the spinner."""


def format_duration(seconds: float) -> str:
    """Format a duration in seconds, minutes, or hours and minutes, depending on its length."""
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


@contextmanager
def show_progress() -> Iterator[ProgressListener]:
    """Yield a listener that displays progress updates.

    On a terminal it draws a live bar. Otherwise it prints a line whenever a new phase starts, such as the trials or the
    analysis, and at most one line every few seconds within a phase.
    """
    console = make_console(stderr=True)
    display = bars.Progress(
        bars.SpinnerColumn(),
        bars.BarColumn(bar_width=24),
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        refresh_per_second=4,
    )
    bar_id = display.add_task("Starting", total=1)
    logged_phase = ""
    logged_at = -float("inf")

    def listen(update: Progress) -> None:
        nonlocal logged_phase, logged_at
        if update.warning:
            print_warnings(console, [update.warning])
        text = update.task  # A description of the work in progress.
        phase, _, _ = text.partition(":")  # The phase of "Decoding: 2 of 3" is "Decoding".
        if update.fraction is not None:
            qualifier = "up to" if update.may_stop_early else "about"
            time_left = (
                "" if update.seconds_left is None else f", {qualifier} {format_duration(update.seconds_left)} left"
            )
            text = f"Trials {update.fraction:.0%}{time_left}: {update.task}"
            phase = "Trials"
        if console.is_interactive:
            # An update without a fraction leaves the bar where it is.
            fraction = update.fraction or display.tasks[0].completed
            display.update(bar_id, description=text, completed=min(fraction, _MAX_BAR_FRACTION))
        elif phase != logged_phase or time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS:
            console.print(text)
            logged_phase = phase
            logged_at = time.monotonic()

    if not console.is_interactive:
        yield listen
        return
    with display:
        yield listen
