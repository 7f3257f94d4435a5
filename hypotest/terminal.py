"""What the command line prints: progress on standard error, results on standard output."""

import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.table import Column
from rich.text import Text

from hypotest.reporting.numbers import estimate, p_value, plain, stated
from hypotest.reporting.sentences import tally
from hypotest.spec.progress import Listener, Progress
from hypotest.study import Registration, Result

_COLOURS = {"supported": "bold green", "refuted": "bold red", "inconclusive": "bold yellow", "invalid": "bold magenta"}
_LOG_SECONDS = 10
_MOST_COMPARISONS = 4


def _console(*, stderr: bool = False) -> Console:
    """Users' names stay text, and a path stays on one line."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


@contextmanager
def progress() -> Iterator[Listener]:
    """A live bar on a terminal; in a log, a line for each step and one every few seconds."""
    console = _console(stderr=True)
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
            console.print(f"Warning: {update.warning}", style="yellow")
        text = update.task
        if update.fraction is not None:
            left = "" if update.seconds_left is None else f", about {duration(update.seconds_left)} left"
            text = f"Trials {update.fraction:.0%}{left}: {update.task}"
        if console.is_interactive:
            display.update(task, description=text, completed=min(update.fraction or display.tasks[0].completed, 0.999))
        elif text != logged and (update.fraction is None or time.monotonic() - last > _LOG_SECONDS):
            console.print(text)
            logged = text
            last = last if update.fraction is None else time.monotonic()

    if not console.is_interactive:
        yield listen
        return
    with display:
        yield listen


def show_new(path: Path) -> None:
    _console().print(f"Wrote {path}. Edit it, then lock and run it:\n  hypotest run {shlex.quote(path.as_posix())}")


def show_registration(registration: Registration) -> None:
    console = _console()
    state = "Locked" if registration.is_new else "Already locked"
    console.print(f"{state} as version {registration.version} in {registration.lock} (hash {registration.hash[:16]}).")
    for change in registration.changes:
        console.print(f"  {change}")
    for name, status in registration.standing.status.items():
        console.print(f"{status:<14}{name}")
    for claim in registration.standing.withdrawn:
        console.print(f"{claim.fate:<14}{claim.name} (as first locked, it stays listed and counts as p = 1)")
    for warning in registration.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    if registration.is_new and "confirmatory" in registration.standing.status.values():
        console.print("Commit and publish the lock before you run: that is the evidence of its date.")


def show_result(result: Result) -> None:
    console, verdicts = _console(), result.verdicts
    console.print(f"\n{verdicts.title}\n", style="bold")
    for h in verdicts.hypotheses:
        p = h.p_negation_adjusted if h.verdict == "refuted" else h.p_adjusted
        notes: list[str] = [h.status, *["by construction"] * h.by_construction]
        if h.verdict != "invalid":
            whose = "corrected p of the negation" if h.verdict == "refuted" else "corrected p"
            notes.append(stated(whose, p_value(p, verdicts.analysis.alpha)))
        console.print(
            Text.assemble((f"{h.verdict:<14}", _COLOURS[h.verdict]), (h.name, "bold"), f" ({', '.join(notes)})")
        )
        shown = h.comparisons if len(h.comparisons) <= _MOST_COMPARISONS else [h.comparisons[h.deciding]]
        for c in shown:
            margin = f", margin {plain(c.margin)}" if c.margin else ""
            console.print(f"{'':14}{c.label}{margin}: {estimate(c)}, n = {c.n:,}")
        for reason in h.reasons[:_MOST_COMPARISONS]:
            console.print(f"{'':14}{reason}")
    for claim in verdicts.withdrawn:
        console.print(f"{claim.fate:<14}{claim.name} (counts as p = 1)")
    for warning in verdicts.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    console.print(f"\n{tally(verdicts)}\nReport: {result.pdf}")
