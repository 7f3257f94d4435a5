"""Define the commands of the command line, and turn errors into messages and exit statuses.

The docstrings of the commands are their `--help` text. Each command imports what it needs when it runs, so that
`--help` is quick.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from hypotest.cli import gate
from hypotest.cli.compare import compare
from hypotest.spec.errors import InputError, RunError, TrialsOnly
from hypotest.spec.execution import Slurm
from hypotest.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 if the command finished, whatever the verdicts are; 1 if it or one of the runs failed; "
    "2 if the plan or an option is invalid; 3 if --require is not met.",
)

PlanArgument = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan's YAML file.", show_default=False)]
OutOption = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds trials/ and analysis/.")]
AnonymousOption = Annotated[
    bool, typer.Option("--anonymous", help="Leave authors, paths and links out of the PDF, for double-blind review.")
]
TimestampOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="Have this RFC 3161 timestamp authority sign the plan's hash. Only the hash is sent."
    ),
]
DeviceOption = Annotated[
    str, typer.Option(metavar="auto|cpu|cuda|mps", help="The device on which networks and commands run.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="How many networks or commands to run in parallel. They share the GPUs or CPU cores."
    ),
]
ThreadsOption = Annotated[int | None, typer.Option(metavar="N", help="The number of CPU threads for each worker.")]
ExecutorOption = Annotated[
    str, typer.Option(metavar="local|slurm", help="Run on this machine, or as a job array on a Slurm cluster.")
]
PartitionOption = Annotated[str | None, typer.Option(metavar="NAME", help="Slurm: the partition to submit to.")]
GpusOption = Annotated[
    int | None, typer.Option(metavar="N", help="Slurm: the number of GPUs for each array task. The default is 0.")
]
TimeOption = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="Slurm: the time limit of each array task, in minutes or as H:M:S. "
        "An array task that reaches it is requeued and resumes. The default is 60 minutes.",
    ),
]
MemoryOption = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Slurm: the memory for each array task, such as 16G.")
]
SbatchOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Slurm: any other sbatch option, such as account=lab. May be repeated."),
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"hypotest {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Preregistered hypothesis tests for neural networks: from a YAML plan to a verdict PDF."""


@app.command()
def new(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="The plan's name, which gives the file preregistrations/NAME.yaml, or the path of a file.",
        ),
    ],
    template: Annotated[
        str,
        typer.Option(
            metavar="TEMPLATE",
            help="The example to start from: command (runs your script), table (reads existing results), evals (reads "
            "a score for each benchmark item), benchmark (compares methods over many data sets), ablation, circuit "
            "(ablates attention heads), swaps (swaps BatchNorm statistics), unlearning, robustness or audit "
            "(compares two checkpoints).",
        ),
    ] = "swaps",
    results: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="PATH", help="Draft a plan for existing results in this file, folder or glob pattern."
        ),
    ] = None,
) -> None:
    """Create a plan from a template, with comments and ready to run."""
    from hypotest import study
    from hypotest.cli.new_plans import show_new_plan

    with _handle_errors():
        show_new_plan(study.new(name, template, results=results), is_from_existing_results=results is not None)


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
    """Validate a plan, and estimate its work and statistical power."""
    from hypotest import study
    from hypotest.cli.checks import show_check

    with _handle_errors():
        show_check(study.check(plan, out, effect=effect, spread=spread))


@app.command()
def register(
    plan: PlanArgument,
    pdf: Annotated[
        bool,
        typer.Option("--pdf", help="Also write NAME.pdf, which shows the plan and its hash, to upload to a registry."),
    ] = False,
    anonymous: AnonymousOption = False,
    timestamp: TimestampOption = None,
) -> None:
    """Lock a plan before running any trials."""
    from hypotest import study
    from hypotest.cli.results import show_registration

    with _handle_errors():
        show_registration(study.register(plan, pdf=pdf, anonymous=anonymous, timestamp=timestamp))


@app.command()
def amend(
    plan: PlanArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The reason for the change. The report shows it.")],
    timestamp: TimestampOption = None,
    keep_runs: Annotated[
        bool,
        typer.Option(
            "--keep-runs",
            help="Keep finished runs although their inputs have changed. Some are repeated as a check "
            "(a replay), and must give the same values.",
        ),
    ] = False,
    no_replay: Annotated[
        bool, typer.Option("--no-replay", help="With --keep-runs, skip the replay. The report's first page says so.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder that holds trials/. The default is the one that the last run used."
        ),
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

    --device and the options after it apply to the replay of --keep-runs. They mean the same as in "hypotest run".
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
        int | None,
        typer.Option(
            metavar="N",
            help="Run a pilot on N seeds that the study itself does not use. A pilot does not lock the plan.",
        ),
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
    # The module `gate` defines these two options, with which a CI job reads and enforces the verdicts.
    json: gate.JsonOption = False,
    require: gate.RequireOption = None,
) -> None:
    """Run a plan's trials and write the report. A new plan is locked first."""
    from hypotest import study
    from hypotest.cli.progress import show_progress

    with _handle_errors():
        slurm = _parse_slurm_options(
            executor, partition=partition, gpus=gpus, time=time, memory=memory, sbatch=sbatch or None
        )
        # A machine without the analysis packages stores the trials but gives no verdicts. That is an error only if
        # --json or --require needs them.
        with gate.fail_without_verdicts(are_verdicts_needed=json or bool(require)), show_progress() as listener:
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

        gate.print_result(result, as_json=json)
        run_counts = result.runs  # How many runs of a command were made, reused or failed. It may be None.
        if run_counts and run_counts.failed:
            raise typer.Exit(1)
        gate.enforce_requirement(require, result.verdicts)


@app.command()
def report(
    plan: PlanArgument,
    out: OutOption = Path(),
    anonymous: AnonymousOption = False,
    json: gate.JsonOption = False,
    require: gate.RequireOption = None,
) -> None:
    """Write the report again from stored trials."""
    from hypotest import study
    from hypotest.cli.progress import show_progress

    with _handle_errors():
        with show_progress() as listener:
            result = study.report(plan, out, progress=listener, anonymous=anonymous)

        gate.print_result(result, as_json=json)
        gate.enforce_requirement(require, result.verdicts)


@app.command()
def verify(
    pdf: Annotated[
        Path, typer.Argument(metavar="VERDICT.pdf", help="A report that hypotest wrote.", show_default=False)
    ],
    trust: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Also trust this root certificate of a timestamp authority. May be repeated."
        ),
    ] = None,
    copy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rebuild the report from its attachments, and write it to this file."),
    ] = None,
) -> None:
    """Recompute a report's verdicts from its attachments."""
    from hypotest import study
    from hypotest.cli.results import show_verification

    with _handle_errors():
        verification = study.verify(pdf, trust=trust or (), copy=copy)
    show_verification(verification)
    if verification.passed:
        typer.echo('To check the measurements, run "hypotest reproduce" on the report. It needs the full installation.')
    raise typer.Exit(0 if verification.passed else 1)


@app.command()
def reproduce(
    pdf: Annotated[
        Path, typer.Argument(metavar="VERDICT.pdf", help="A report that hypotest wrote.", show_default=False)
    ],
    runs: Annotated[
        int | None, typer.Option(metavar="K", help="Rerun only K seeds, drawn at random. The default is all seeds.")
    ] = None,
    project: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="The author's code and data, if they are neither built in nor attached."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Run the author's code without asking.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to create the folder for the runs. The default is the cache folder."),
    ] = None,
    device: DeviceOption = "auto",
    workers: WorkersOption = None,
    threads: ThreadsOption = None,
) -> None:
    """Make a report's runs again, and compare them with its trials.

    The outcome is identical, consistent (no further apart than seed noise explains) or different, which exits with 1.
    This may run the author's code. It lists that code and asks first.
    """
    from hypotest import study
    from hypotest.cli.progress import show_progress
    from hypotest.cli.reproduction import preview_and_confirm, show_reproduction

    # What the author's functions print must not end up in the JSON.
    with _handle_errors(), redirect_stdout(sys.stderr), ExitStack() as stack:
        progress_callbacks = []  # `confirm` adds the progress bar's callback, as the only item.

        def confirm(preview: study.ReproductionPreview) -> bool:
            is_agreed = preview_and_confirm(preview, yes=yes)
            if is_agreed:  # The progress bar starts only now, because it would overwrite the question.
                progress_callbacks.append(stack.enter_context(show_progress()))
            return is_agreed

        reproduction = study.reproduce(
            pdf,
            runs=runs,
            project=project,
            confirm=confirm,
            out=out,
            device=device,
            workers=workers,
            threads=threads,
            progress=lambda update: progress_callbacks[0](update),
        )
    if json:
        typer.echo(reproduction.to_json())
    else:
        show_reproduction(reproduction)
    raise typer.Exit(1 if reproduction.outcome == "different" else 0)


@app.command()
def export(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="PLAN|VERDICT.pdf", help="A report, or a plan whose report has been written.", show_default=False
        ),
    ],
    out: OutOption = Path(),
    to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to write to. The default is export/, beside the report."),
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE", help="Bold this measure's lowest values. May be repeated.")
    ] = None,
) -> None:
    """Write the tables of verdicts and results in LaTeX and Markdown, and the figures."""
    from hypotest import study
    from hypotest.cli.results import show_export

    with _handle_errors():
        show_export(study.export(source, out, to=to, lower_is_better=lower_is_better or ()))


@app.command()
def selfcheck(
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="The device to check.")] = "auto",
    speed: Annotated[bool, typer.Option(help="Also compare the speed with that of plain PyTorch scripts.")] = True,
) -> None:
    """Check that every condition, measure and method gives the same results on a device as on the CPU."""
    from hypotest.selfcheck.command import check_device

    with _handle_errors():
        raise typer.Exit(0 if check_device(device, speed=speed) else 1)


@app.command("list")
def list_(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A topic, such as models, or one name within a topic, such as ece."),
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
        raise InputError(
            f'"{executor}" is not a valid value for --executor.', "Use local or slurm.", code="unknown_executor"
        )
    if executor == "local":
        if set_options:
            name = next(iter(set_options))
            remedy = f"Add --executor slurm, or leave out --{name}."
            if name == "gpus":
                remedy += " To use several GPUs on this machine, use --workers."
            raise InputError(f"--{name} applies only when running on Slurm.", remedy, code="option_needs_slurm")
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
        remedy = "Install hypotest with all its dependencies, as described in its README."
        typer.echo(f"This command needs {error.name}, which is not installed.\n{remedy}", err=True)
        raise typer.Exit(1) from None
    except TrialsOnly as stop:  # The trials ran, but the packages for the analysis are not installed. Exit with 0.
        typer.echo(str(stop))
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept. Run the same command to resume.", err=True)
        raise typer.Exit(130) from None  # The shell's convention for Ctrl-C: 128 + SIGINT.


# Most parameters of `compare` are generated, so it has a module of its own. The context manager `_handle_errors` is
# used as a decorator here.
_compare_with_error_handling = _handle_errors()(compare)
app.command()(_compare_with_error_handling)


def main() -> None:
    """Run the command line. This is the entry point of the `hypotest` program."""
    # By default, OpenMP's idle threads busy-wait for milliseconds on cores that another process needs. These variables
    # shorten the wait, and must be set before torch loads OpenMP.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")
    # Importing torch and ArviZ creates about a million long-lived objects. By default, the garbage collector
    # spends seconds on scanning them again and again, and once more when the process exits.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # An unprintable character must not end the run.
    app(prog_name="hypotest")
