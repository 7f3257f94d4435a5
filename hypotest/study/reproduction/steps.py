"""The public function `reproduce`, which takes a report through the steps of a reproduction.

The other modules of this package import the libraries for statistics, so they are imported only when they are needed.
"""

import dataclasses
import importlib.util
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.plan.catalog import Cell
from hypotest.plan.schema import Plan
from hypotest.registration.user_code import iter_plan_functions
from hypotest.registration.workspace import PathLike
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import ExecutionOptions
from hypotest.spec.formatting import format_count, format_list
from hypotest.spec.functions import is_function_reference
from hypotest.spec.notes import Note
from hypotest.spec.progress import ProgressListener
from hypotest.study.reproduction.results import ReproducedVerdict, Reproduction, ReproductionPreview

if TYPE_CHECKING:
    from hypotest.study.reproduction.report import VerifiedReport
    from hypotest.trials.measurements import Measurements

ConfirmCallback = Callable[[ReproductionPreview], bool]

_FULL_INSTALLATION = "Install hypotest-verdicts in place of hypotest-verifier, as the README describes."


def reproduce(
    pdf: PathLike,
    *,
    runs: int | None = None,
    project: PathLike | None = None,
    yes: bool = False,
    confirm: ConfirmCallback | None = None,
    out: PathLike | None = None,
    device: str = "auto",
    workers: int | None = None,
    threads: int | None = None,
    progress: ProgressListener | None = None,
) -> Reproduction:
    """Make a report's runs again, and compare the results with the trials that are attached to it.

    Unlike `verify`, this may run the author's code, with your permissions and without a sandbox. It does so only if
    `yes` is true or `confirm` agrees. The runs are made in a folder of their own, and calling this again resumes them.
    For a report on a table, nothing is run, and the table's files in `project` are read again instead.

    Args:
        pdf: The path of the verdict PDF.
        runs: The number of seeds to rerun, which are drawn at random on this machine. By default all are rerun.
        project: The folder with the author's code and data, for whatever is neither built in nor attached.
        yes: Whether the author's code may run, and the author's files may be loaded.
        confirm: A function that is called with a `ReproductionPreview` before anything runs, and returns whether to
            go on. If it is given, `yes` is ignored.
        out: The folder in which to create the folder for the runs. By default it is hypotest's cache folder.
        device: The torch device for networks, such as "cpu" or "cuda". With "auto", hypotest chooses.
        workers: The number of networks or commands to run at a time.
        threads: The number of CPU threads for each worker.
        progress: A callback for progress updates. See `run`.

    Returns:
        The outcome, and the author's and your values side by side.

    Raises:
        InputError: If the report does not verify, an input is missing or differs from the lock, or consent is lacking.
        RunError: If a run fails on this machine, or a library that it needs is not installed.

    Examples:
        >>> import hypotest
        >>> pdf = hypotest.run("plan.yaml").pdf
        >>> hypotest.reproduce(pdf, project=".").outcome
        'identical'
    """
    from hypotest.study.reproduction.report import read_report

    if runs is not None and (not isinstance(runs, int) or runs < 1):
        remedy = "Give a number of seeds of 1 or more, or leave it out to rerun all seeds."
        raise InputError(f"--runs is {runs!r}, which is not allowed.", remedy, code="invalid_run_count")
    execution = ExecutionOptions(device=device, workers=workers, threads=threads)
    report = read_report(Path(pdf).expanduser(), None if project is None else Path(project).expanduser())

    def require_consent(preview: ReproductionPreview) -> None:
        is_agreed = confirm(preview) if confirm else yes or not preview.needs_consent
        if not is_agreed:
            needed = format_list((*preview.commands, *preview.functions, *preview.files), 10)
            raise InputError(
                "Nothing was run, because reproducing this report needs your consent"
                + ("." if confirm else f" to use the following: {needed}."),
                "Read the code first. To agree, pass --yes, or yes=True in Python.",
                code="consent_needed",
            )

    if report.version.plan.table:
        return _read_table_again(report, require_consent)
    out_folder = None if out is None else Path(out).expanduser()
    return _run_again(report, runs, out_folder, execution, progress, require_consent)


def _run_again(
    report: "VerifiedReport",
    n_seeds: int | None,
    out: Path | None,
    execution: ExecutionOptions,
    listener: ProgressListener | None,
    require_consent: Callable[[ReproductionPreview], None],
) -> Reproduction:
    from hypotest.study.reproduction.comparison import are_mostly_repeated, compare_trials, note_if_few_runs_differ
    from hypotest.study.reproduction.project import find_project_files, make_printable
    from hypotest.study.reproduction.rerun import choose_seeds, draw_seeds, list_reported_seeds, make_runs

    plan, design, reported_measurements = (
        report.version.plan,
        report.reported_run.design,
        report.reported_run.measurements,
    )
    if plan.models and not importlib.util.find_spec("torch"):
        problem = "Reproducing this report needs PyTorch, which the light installation does not include."
        raise RunError(f"{problem} {_FULL_INSTALLATION}", code="missing_library")
    if out and out.exists() and not out.is_dir():
        raise InputError("this is a file, not a folder.", "Give --out a folder.", code="out_is_a_file", file=out)
    reported_seeds = list_reported_seeds(report)
    if not any(reported_seeds.values()):
        raise InputError("This report has no trials to reproduce.", "Ask for a finished study.", code="no_trials")
    files = find_project_files(report)
    # The seeds are put in a random order, which is saved in the cache so that a reproduction can resume.
    seed_draw = draw_seeds(report, files, execution.device, out)
    seeds = choose_seeds(design, reported_seeds, seed_draw.order, n_seeds)
    trials = [(cell, seed) for cell, cell_seeds in seeds.items() for seed in cell_seeds]
    commands = tuple(map(make_printable, _list_commands(plan)))
    functions = tuple(map(make_printable, _list_functions(plan)))
    preview = ReproductionPreview(
        title=plan.title,
        seeds=tuple(sorted({seed for _, seed in trials})),
        n_runs=len({(cell.model, seed) for cell, seed in trials}),
        n_reported_runs=len({(cell.model, seed) for cell in reported_seeds for seed in reported_seeds[cell]}),
        author_seconds=report.author_seconds,
        author_device=reported_measurements.manifest.device,
        commands=commands,
        functions=functions,
        files=tuple(map(make_printable, files.listing)),  # A line of text for each of the author's files or folders.
        needs_consent=bool(commands or functions or files.listing),
        notes=(*report.notes, *files.notes),
    )
    require_consent(preview)

    rerun = make_runs(report, files, seed_draw, seeds, execution, listener)
    result = compare_trials(design, reported_measurements, rerun.measurements, trials, allows_noise=True)
    is_complete = seeds == reported_seeds
    verdicts = _compare_verdicts(report, rerun.measurements) if is_complete else ()
    reasons = list(result.reasons)
    notes = [*preview.notes, *rerun.notes, *result.notes]
    # If some runs differ although at least half of all runs repeated exactly, a note names those that differ.
    if differing_runs_note := note_if_few_runs_differ(result.trials):
        notes.append(differing_runs_note)
    # If most runs repeat exactly, a changed verdict cannot be put down to noise, and makes the outcome "different".
    if are_mostly_repeated(result.trials) and result.outcome == "consistent":
        reasons += _describe_changed_verdicts(verdicts)
    if reasons and len(preview.seeds) == 1 and not is_complete:
        text = "One seed cannot tell a forged value from a run that collapsed by chance. Confirm this with --runs 3."
        notes.append(Note("single_seed_checked", text))
    if missing := reported_measurements.manifest.missing_trials:
        text = f"The report lacks {format_count(len(missing), 'trial')}, which the rerun left out too."
        notes.append(Note("missing_trials_skipped", text))
    return dataclasses.replace(
        result,
        outcome="different" if reasons else result.outcome,
        reasons=tuple(reasons),
        verdicts=verdicts,
        seeds=preview.seeds,
        is_complete=is_complete,
        runs=rerun.counts,  # How many runs were made, were reused, or failed.
        folder=seed_draw.folder,
        notes=tuple(notes),
    )


def _read_table_again(report: "VerifiedReport", require_consent: Callable[[ReproductionPreview], None]) -> Reproduction:
    """Check that the table's files in the author's project give exactly the attached trials."""
    from hypotest.sources.tables.collector.importer import import_table
    from hypotest.study.reproduction.comparison import compare_trials
    from hypotest.trials.measurements import TRIAL_COLUMNS

    plan, reported_run = report.version.plan, report.reported_run
    assert plan.table and reported_run.entry.table  # `entry.table` is what the lock recorded about the table.
    if report.plan_folder is None:
        raise InputError(
            "This report is about a table that another program wrote, so there is nothing to run.",
            "To check that the table gives the attached trials, give --project the folder that holds it.",
            code="table_needs_project",
        )
    require_consent(ReproductionPreview(title=plan.title, notes=report.notes))
    # If runs are not paired by seed, the lock lists the seeds of each model and condition. The same ones are read now.
    reread = import_table(plan, report.plan_folder, reported_run.entry.table.unpaired_seeds).measurements
    rows = (
        row for side in (reported_run.measurements, reread) for row in side.trials.select(TRIAL_COLUMNS).iter_rows()
    )
    trials = list(dict.fromkeys((Cell(model, condition, measure), seed) for model, condition, measure, seed in rows))
    result = compare_trials(reported_run.design, reported_run.measurements, reread, trials, allows_noise=False)
    note = Note(
        "table_not_measured",
        "Nothing was run. This compares the report with the table's files, and does not show how they were made.",
    )
    return dataclasses.replace(result, notes=(*report.notes, *result.notes, note))


def _list_commands(plan: Plan) -> Iterator[str]:
    for model, (command, _output_path, _seeds) in plan.all_commands.items():
        options = f"  with {json.dumps(command.options, ensure_ascii=False)}" if command.options else ""
        yield f"{model}: {command.command}{options}"


def _list_functions(plan: Plan) -> list[str]:
    """Return the plan's Python functions, and references such as `hf:NAME` that another library loads."""
    names = [function for _, function, _ in iter_plan_functions(plan)]
    for model in plan.models.values():
        # `label_defining_hub_model` is the Hugging Face model whose tokens or class names the data's labels refer to.
        references = (model.architecture, model.data.tokenizer, model.data.label_defining_hub_model)
        names += [name for name in references if name and ":" in name and not is_function_reference(name)]
    return list(dict.fromkeys(names))


def _compare_verdicts(report: "VerifiedReport", rerun: "Measurements") -> tuple[ReproducedVerdict, ...]:
    """Judge the reviewer's trials under the author's lock. Trials that the author lacks stay missing."""
    reported_manifest = report.reported_run.measurements.manifest
    manifest = dataclasses.replace(
        rerun.manifest,
        expected_trials=reported_manifest.expected_trials,
        missing_trials=(*reported_manifest.missing_trials, *rerun.manifest.missing_trials),
    )
    run_with_new_trials = dataclasses.replace(
        report.reported_run, measurements=dataclasses.replace(rerun, manifest=manifest).with_hashes()
    )
    # The robustness models are the Student-t and hierarchical fits, which never affect a verdict.
    return tuple(
        ReproducedVerdict(hypothesis=reported_result.name, reported=reported_result.verdict, rerun=rerun_result.verdict)
        for reported_result, rerun_result in zip(
            report.verdicts, run_with_new_trials.compute_verdicts(fit_robustness_models=False), strict=True
        )
    )


def _describe_changed_verdicts(verdicts: tuple[ReproducedVerdict, ...]) -> Iterator[Note]:
    for verdict in verdicts:
        if verdict.reported != verdict.rerun:
            yield Note(
                "verdict_rests_on_differences",
                f'Most values repeat exactly, and the few that differ change "{verdict.hypothesis}" from '
                f"{verdict.reported} to {verdict.rerun}.",
            )
