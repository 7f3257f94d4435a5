"""The options `--json` and `--require`, with which a script or a CI job acts on the verdicts."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from hypotest.spec.errors import RunError, TrialsOnly

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.study import Result

NOT_SUPPORTED_STATUS = 3


class Requirement(StrEnum):
    """The verdict that `--require` can ask for."""

    SUPPORTED = "supported"


JsonOption = Annotated[bool, typer.Option("--json", help="Print verdict.json, and nothing else, to standard output.")]
RequireOption = Annotated[
    Requirement | None,
    typer.Option(
        metavar="supported",
        help="Exit with status 3 unless every hypothesis is supported. One that was changed or removed after its "
        "results were seen must also have been supported as it was registered.",
    ),
]


def print_result(result: "Result", *, as_json: bool) -> None:
    """Print the result of `run` or `report`, for a person or for a program."""
    from hypotest.cli.results import show_result

    if as_json:
        print_json(result.verdicts, result.warnings)
    else:
        show_result(result)


def print_json(verdicts: "Verdicts", warnings: tuple[str, ...]) -> None:
    """Print the verdicts to standard output, in UTF-8 whatever the locale is, and the warnings to standard error."""
    typer.echo(verdicts.to_json().encode(), nl=False)
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)


def enforce_requirement(requirement: Requirement | None, verdicts: "Verdicts") -> None:
    """Exit with status 3 and say why, if the verdicts are required to be supported but are not."""
    from hypotest.analysis.gate import find_gate_failures

    if requirement and (failures := find_gate_failures(verdicts)):
        typer.echo("\n  ".join(["--require supported is not met:", *failures]), err=True)
        raise typer.Exit(NOT_SUPPORTED_STATUS)


@contextmanager
def fail_without_verdicts(are_verdicts_needed: bool) -> Iterator[None]:
    """Turn `TrialsOnly` into an error if the caller needs verdicts.

    `TrialsOnly` means that the trials were stored, but that this machine lacks the libraries to judge them. It normally
    gives exit status 0, which a CI job would take to mean that every hypothesis is supported.
    """
    try:
        yield
    except TrialsOnly as stop:
        if are_verdicts_needed:
            raise RunError(str(stop), code=stop.code) from None
        raise
