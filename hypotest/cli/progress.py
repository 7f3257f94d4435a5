"""Progress, with the time left, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.table import Column

from hypotest.cli.console import plain_console, warn
from hypotest.spec.progress import Listener, Progress

_LOG_SECONDS = 10


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


@contextmanager
def progress() -> Iterator[Listener]:
    """A live bar on a terminal; in a log, a line for each step and one every few seconds."""
    console = plain_console(stderr=True)
    display = bars.Progress(
        bars.SpinnerColumn(),
        bars.BarColumn(bar_width=24),
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        refresh_per_second=4,
    )
    task = display.add_task("Starting", total=1)
    logged, last = "", -float("inf")

    def listen(update: Progress) -> None:
        nonlocal logged, last
        if update.warning:
            warn(console, [update.warning])
        text, step = update.task, update.task.partition(":")[0]  # a count may follow the colon
        if update.fraction is not None:
            left = "" if update.seconds_left is None else f", about {duration(update.seconds_left)} left"
            text, step = f"Trials {update.fraction:.0%}{left}: {update.task}", "Trials"
        if console.is_interactive:
            display.update(task, description=text, completed=min(update.fraction or display.tasks[0].completed, 0.999))
        elif step != logged or time.monotonic() - last > _LOG_SECONDS:
            console.print(text)
            logged, last = step, time.monotonic()

    if not console.is_interactive:
        yield listen
        return
    with display:
        yield listen
