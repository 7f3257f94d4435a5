"""The console that everything is printed to."""

from collections.abc import Iterable

from rich.console import Console


def plain_console(*, stderr: bool = False) -> Console:
    """Users' names stay text, and a path stays on one line."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def warn(console: Console, warnings: Iterable[str]) -> None:
    for warning in warnings:
        console.print(f"Warning: {warning}", style="yellow")
