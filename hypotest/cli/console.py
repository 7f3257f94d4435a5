"""Create the console through which the command line prints."""

from collections.abc import Iterable

from rich.console import Console


def make_console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup in users' names, and never breaks a path across lines."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_warnings(console: Console, warnings: Iterable[str]) -> None:
    """Print each warning on a line of its own."""
    for warning in warnings:
        console.print(f"Warning: {warning}", style="yellow")
