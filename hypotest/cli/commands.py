"""Define the commands of the command line, and turn errors into messages and exit statuses.

The docstrings of the commands are their `--help` text. Each command imports what it needs when it runs, so that
`--help` is quick.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from hypotest.spec.errors import InputError, RunError, TrialsOnly
from hypotest.spec.execution import Slurm
from hypotest.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 when the work is done, whatever the verdicts; 1 when it or a run failed; 2 for bad input.",
)

PlanArgument = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan's YAML file.", show_default=False)]
OutOption = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds trials/ and analysis/.")]
AnonymousOption = Annotated[
    bool, typer.Option("--anonymous", help="Withhold authors, paths and links from the PDF, for double-blind review.")
]
TimestampOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Send the hash, and nothing else, to this RFC 3161 authority to sign.")
]
DeviceOption = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Where networks and commands run.")]
WorkersOption = Annotated[
    int | None, typer.Option(metavar="N", help="Networks or commands at a time, spread over the GPUs or the cores.")
]
ThreadsOption = Annotated[int | None, typer.Option(metavar="N", help="CPU threads for each of them.")]
ExecutorOption = Annotated[str, typer.Option(metavar="local|slurm", help="This machine, or a job array.")]
PartitionOption = Annotated[str | None, typer.Option(metavar="NAME", help="Slurm: the partition.")]
GpusOption = Annotated[int | None, typer.Option(metavar="N", help="Slurm: GPUs for each task; by default none.")]
TimeOption = Annotated[
    str | None, typer.Option(metavar="T", help="Slurm: minutes or H:M:S until a task is requeued; by default 60.")
]
MemoryOption = Annotated[str | None, typer.Option(metavar="SIZE", help="Slurm: memory for each task, such as 16G.")]
SbatchOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Slurm: another option of sbatch; may be repeated.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"hypotest {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Preregistered hypothesis tests for neural networks: from a YAML plan to a verdict PDF."""


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Written to preregistrations/NAME.yaml; or a path.")],
    template: Annotated[
        str,
        typer.Option(
            metavar="T",
            help="command (your script), table (results), evals (scores of items), ablation, circuit (attention "
            "heads), swaps, unlearning, robustness or audit (two checkpoints).",
        ),
    ] = "swaps",
    results: Annotated[
        Path | None,
        typer.Option("--from", metavar="PATH", help="Draft a plan for this file, folder or pattern of results."),
    ] = None,
) -> None:
    """Write a commented plan that runs."""
    from hypotest import study
    from hypotest.cli.results import show_new_plan

    with _handle_errors():
        show_new_plan(study.new(name, template, results=results), is_drafted=results is not None)


@app.command()
def check(
    plan: PlanArgument,
    out: OutOption = Path(),
    effect: Annotated[
        float | None, typer.Option(metavar="X", help="The expected mean difference, in the predicted direction.")
    ] = None,
    spread: Annotated[
        float | None, typer.Option(metavar="X", help="The expected standard deviation of the differences.")
    ] = None,
) -> None:
    """Validate a plan; show the work ahead and its power."""
    from hypotest import study
    from hypotest.cli.checks import show_check

    with _handle_errors():
        show_check(study.check(plan, out, effect=effect, spread=spread))


@app.command()
def register(
    plan: PlanArgument,
    pdf: Annotated[bool, typer.Option("--pdf", help="Also write NAME.pdf, with the hash, for a registry.")] = False,
    anonymous: AnonymousOption = False,
    timestamp: TimestampOption = None,
) -> None:
    """Lock a plan, before any trial runs."""
    from hypotest import study
    from hypotest.cli.results import show_registration

    with _handle_errors():
        show_registration(study.register(plan, pdf=pdf, anonymous=anonymous, timestamp=timestamp))


@app.command()
def amend(
    plan: PlanArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it changed; printed in the report.")],
    timestamp: TimestampOption = None,
    keep_runs: Annotated[
        bool, typer.Option("--keep-runs", help="Keep runs whose inputs changed, if a replay gives equal values.")
    ] = False,
    no_replay: Annotated[
        bool, typer.Option("--no-replay", help="Keep them without a replay; the report's first page says so.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder that holds trials/; by default the last run's.")
    ] = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
    threads: ThreadsOption = None,
    executor: ExecutorOption = "local",
    partition: PartitionOption = None,
    gpus: GpusOption = None,
    time: TimeOption = None,
    memory: MemoryOption = None,
    sbatch: SbatchOption = None,
) -> None:
    """Lock a changed plan or changed inputs, and record why.

    The options from --device on say how a replay runs, as they do for "hypotest run".
    """
    from hypotest import study
    from hypotest.cli.progress import show_progress
    from hypotest.cli.results import show_registration

    with _handle_errors():
        slurm = _parse_slurm_options(
            executor, partition=partition, gpus=gpus, time=time, memory=memory, sbatch=sbatch or None
        )
        with show_progress() as listener:
            registration = study.amend(
                plan,
                reason,
                timestamp=timestamp,
                keep_runs=keep_runs,
                replay=not no_replay,
                out=out,
                device=device,
                workers=workers,
                threads=threads,
                executor=slurm,
                progress=listener,
            )
        show_registration(registration)


@app.command()
def run(
    plan: PlanArgument,
    out: OutOption = Path(),
    device: DeviceOption = "auto",
    pilot: Annotated[
        int | None, typer.Option(metavar="N", help="Try the plan on N other seeds; it stays open to change.")
    ] = None,
    workers: WorkersOption = None,
    threads: ThreadsOption = None,
    executor: ExecutorOption = "local",
    partition: PartitionOption = None,
    gpus: GpusOption = None,
    time: TimeOption = None,
    memory: MemoryOption = None,
    sbatch: SbatchOption = None,
    anonymous: AnonymousOption = False,
) -> None:
    """Lock a new plan, run its trials, and write the report."""
    from hypotest import study
    from hypotest.cli.progress import show_progress

    with _handle_errors():
        slurm = _parse_slurm_options(
            executor, partition=partition, gpus=gpus, time=time, memory=memory, sbatch=sbatch or None
        )
        with show_progress() as listener:
            result = study.run(
                plan,
                out,
                device=device,
                pilot=pilot,
                progress=listener,
                workers=workers,
                threads=threads,
                executor=slurm,
                anonymous=anonymous,
            )

        from hypotest.cli.results import show_result

        show_result(result)
        if result.runs and result.runs.failed:
            raise typer.Exit(1)


@app.command()
def report(plan: PlanArgument, out: OutOption = Path(), anonymous: AnonymousOption = False) -> None:
    """Write the report again from stored trials."""
    from hypotest import study
    from hypotest.cli.progress import show_progress

    with _handle_errors():
        with show_progress() as listener:
            result = study.report(plan, out, progress=listener, anonymous=anonymous)

        from hypotest.cli.results import show_result

        show_result(result)


@app.command()
def verify(
    pdf: Annotated[
        Path, typer.Argument(metavar="VERDICT.pdf", help="A report that hypotest wrote.", show_default=False)
    ],
    trust: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A timestamp authority's root certificate, to trust beside certifi's."),
    ] = None,
    copy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a clean copy, set anew from the attachments.")
    ] = None,
) -> None:
    """Recompute a report's verdicts from its attachments."""
    from hypotest import study
    from hypotest.cli.results import show_verification

    with _handle_errors():
        verification = study.verify(pdf, trust=trust or (), copy=copy)
    show_verification(verification)
    raise typer.Exit(0 if verification.passed else 1)


@app.command()
def export(
    source: Annotated[
        Path, typer.Argument(metavar="PLAN|VERDICT.pdf", help="A report, or the plan that has one.", show_default=False)
    ],
    out: OutOption = Path(),
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="By default export/, beside the report.")] = None,
) -> None:
    """Write a LaTeX table, a Markdown summary, and the figures."""
    from hypotest import study
    from hypotest.cli.results import show_export

    with _handle_errors():
        show_export(study.export(source, out, to=to))


@app.command()
def selfcheck(
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="The device to check.")] = "auto",
    speed: Annotated[bool, typer.Option(help="Also time it against plain scripts.")] = True,
) -> None:
    """Check every condition, measure and method on a device against the CPU."""
    from hypotest.selfcheck.command import check_device

    with _handle_errors():
        raise typer.Exit(0 if check_device(device, speed=speed) else 1)


@app.command("list")
def list_(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A topic, such as models, or a name, such as ligs.")
    ] = None,
) -> None:
    """List architectures, conditions, measures and methods, with their options."""
    from hypotest.cli.reference import show_reference

    with _handle_errors():
        show_reference(name)


@app.command()
def schema() -> None:
    """Print the JSON Schema of plans, for editors."""
    from hypotest.plan.json_schema import render_plan_schema

    typer.echo(render_plan_schema(), nl=False)


def _parse_slurm_options(executor: str, **options: Any) -> Slurm | None:
    """Return the Slurm options, or None for the local executor, which accepts none of them."""
    set_options = {name: value for name, value in options.items() if value is not None}
    if executor not in ("local", "slurm"):
        raise InputError(f'"{executor}" is not an executor.', "Use local or slurm.", code="unknown_executor")
    if executor == "local":
        if set_options:
            name = next(iter(set_options))
            remedy = "Add --executor slurm, or leave it out."
            if name == "gpus":
                remedy += " For this machine's GPUs, use --workers."
            raise InputError(f"--{name} is an option for Slurm.", remedy, code="option_needs_slurm")
        return None
    pairs = (text.removeprefix("--").partition("=") for text in set_options.pop("sbatch", ()))
    return Slurm(**set_options, sbatch={key: value for key, _, value in pairs})


@contextmanager
def _handle_errors() -> Iterator[None]:
    """Print an expected error as a message, and exit with the matching status."""
    try:
        yield
    except (InputError, RunError) as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except ModuleNotFoundError as error:
        remedy = "Install hypotest with all its dependencies, as its README says."
        typer.echo(f"This command needs {error.name}, which is not installed here.\n{remedy}", err=True)
        raise typer.Exit(1) from None
    except TrialsOnly as stop:  # The trials ran, but this installation cannot analyse them. That is no failure.
        typer.echo(str(stop))
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept; the same command goes on from there.", err=True)
        raise typer.Exit(130) from None  # The shell's convention for Ctrl-C: 128 + SIGINT.


def main() -> None:
    """Run the command line. This is the entry point of the `hypotest` program."""
    # Set these before torch loads OpenMP. Its idle threads would otherwise spin for milliseconds on cores that another
    # process needs.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # An unprintable character must not end the run.
    app(prog_name="hypotest")
