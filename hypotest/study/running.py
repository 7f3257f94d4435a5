"""Getting a plan's trials, from networks, a table or the store, and concluding from them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import write_atomically
from hypotest.plan.cautions import design_flaws
from hypotest.plan.changes import version_changes
from hypotest.plan.history import design_of, judged_version, standing_of
from hypotest.plan.lab_history import lab_design, unexplained
from hypotest.plan.lock import Run, Version
from hypotest.plan.pilots import pilot_seeds, with_seeds
from hypotest.runner.executors.slurm import require_slurm
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import Execution, Slurm
from hypotest.spec.progress import Listener
from hypotest.study.anonymity import anonymous_lock, traces, without_places
from hypotest.study.table_files import older_table
from hypotest.study.workspace import PathLike, Workspace

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.dossier import Dossier
    from hypotest.runner.experiment import Experiment
    from hypotest.tables.trials import Measurements

PILOT = "pilot"
"""The subfolder of a study's trials and analysis that holds its latest pilot's."""

_CHECKING = "Checking the plan and its files"


@dataclass(frozen=True)
class Result:
    """A study's verdicts, and the files that hold them. In a notebook it shows itself as a table with the figures."""

    verdicts: "Verdicts"
    pdf: Path
    json: Path
    trials: Path
    warnings: tuple[str, ...] = ()
    """About the PDF itself: a missing font, a name that an anonymous report still holds, or a newer table."""
    _dossier: "Dossier | None" = dataclasses.field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str | None:
        from hypotest.reporting.exports import notebook_html

        return notebook_html(self._dossier) if self._dossier else None


def run(
    plan: PathLike,
    out: PathLike = ".",
    *,
    device: str = "auto",
    pilot: int | None = None,
    progress: Listener | None = None,
    workers: int | None = None,
    threads: int | None = None,
    executor: Slurm | None = None,
    anonymous: bool = False,
) -> Result:
    """Register a new plan, run the trials that are not stored yet, judge them, and write the report.

    The files go to `trials/NAME/` and `analysis/NAME/` under `out`. A plan that differs from its lock is refused.
    With `pilot`, that many seeds outside the plan's are run instead, into a subfolder `pilot/`: the lock notes it,
    and the plan stays open to change. `progress` is called often with what is being done and the time left.

    `workers` networks are worked on at a time, each with `threads` CPU threads: on this machine, or by `executor`.
    An `anonymous` report withholds authors, paths and links, for double-blind review.
    """
    if not isinstance(executor, Slurm | None):
        raise InputError(f"executor is {executor!r}.", "Give hypotest.Slurm(...), or nothing for this machine.")
    execution = Execution(device=device, workers=workers, threads=threads, slurm=executor)
    space = Workspace(plan, out, progress, "cpu" if executor else device)  # a login node has no GPU
    with space.source.locating():
        if pilot is None:
            space.refuse_changes()
        seeds = () if pilot is None else pilot_seeds(space.plan, pilot)
        space.tell(_CHECKING)
        if space.plan.table:
            measurements = _read_table(space)
            with space.writing():
                return _conclude(space, _saved(measurements, space.trials), anonymous)
        if executor:
            require_slurm()
        experiment, entry = _begin(space, seeds)
        with space.writing():
            measurements = experiment.run(entry.version, entry.hash, space.listener, execution)
            return _conclude(space, _saved(measurements, space.trials / PILOT if seeds else space.trials), anonymous)


def report(plan: PathLike, out: PathLike = ".", *, progress: Listener | None = None, anonymous: bool = False) -> Result:
    """Judge the trials stored under `out`, and write the report again. Needs neither torch nor the data.

    An amended plan may ask for other cells of its outside table, so in that case the table is read again.
    """
    space = Workspace(plan, out, progress)
    with space.source.locating():
        space.refuse_changes()

        from hypotest.tables import trials
        from hypotest.tables.renaming import carry_over

        measurements = trials.load(space.trials)
        entry = space.lock.run(measurements.manifest.run)
        if entry is None or entry.kind == "pilot":
            problem = f"these trials come from no run of the locked plan that {space.lock_path} records."
            remedy = 'Restore the lock that they ran under, or run "hypotest run" on the plan.'
            raise InputError(problem, remedy, file=space.trials)
        ran = space.lock.version_of(entry)
        if ran == judged_version(space.lock, entry):
            stale = tuple(_stale_table(space))
            space.tell(_CHECKING, *stale)
            result = _conclude(space, measurements, anonymous)
            return dataclasses.replace(result, warnings=(*stale, *result.warnings))
        if space.plan.table:
            return _conclude(space, _saved(_read_table(space), space.trials), anonymous)
        return _conclude(space, carry_over(measurements, lab_design(ran), design_of(space.lock, entry)), anonymous)


def _stale_table(space: Workspace) -> Iterator[str]:
    from hypotest.tables.trials import MANIFEST

    table = space.table_file(space.plan) if space.plan.table else None
    if table and table.stat().st_mtime > (space.trials / MANIFEST).stat().st_mtime:
        yield f'{table} is newer than the stored trials. Only "hypotest run" reads it again.'


def _read_table(space: Workspace) -> "Measurements":
    design, inventory, measurements = space.imported()
    older = older_table(space.table_file(space.plan), space.lock)
    space.tell(_CHECKING, *space.source.warnings, *design_flaws(design), *older)
    with space.editing_lock():
        space.refuse_changes()
        if not space.lock.versions:
            space.append(Version(kind="register", plan=space.plan, layers={}))
        entry = space.note(Run(kind="run", version=space.lock.versions[-1].hash, table=inventory))
    return dataclasses.replace(measurements, manifest=dataclasses.replace(measurements.manifest, run=entry.hash))


def _begin(space: Workspace, pilot_seeds: tuple[int, ...]) -> tuple["Experiment", Run]:
    """Check everything, and only then note the run in the lock."""
    from hypotest.runner.experiment import Experiment

    resolved = space.resolved()
    version = resolved.version
    if pilot_seeds:
        version = dataclasses.replace(version, kind="draft", plan=with_seeds(space.plan, pilot_seeds))
    else:
        space.refuse_changes(resolved)
    space.tell(_CHECKING, *resolved.warnings)
    experiment = Experiment(version, space.library, space.trials / "store")
    space.tell(_CHECKING, *experiment.materials.warnings())
    with space.editing_lock():
        lock = space.lock
        if pilot_seeds:
            locked = [draft for draft in lock.drafts if not version_changes(draft, version)]
        else:
            space.refuse_changes(resolved)
            locked = lock.versions
        if not locked:
            space.append(version)
        current = (locked or lock.entries)[-1].hash
        entry = Run(kind="pilot" if pilot_seeds else "run", version=current, inputs=experiment.materials.inputs)
        foreign = [trial for trial, under in experiment.stored().items() if under != current]
        found = tuple((*cell, seed) for cell, seed in unexplained(lock, entry, foreign))
        return experiment, space.note(dataclasses.replace(entry, found=found))


def _saved(measurements: "Measurements", folder: Path) -> "Measurements":
    from hypotest.tables import trials

    trials.save(measurements, folder)
    return measurements


def _conclude(space: Workspace, measurements: "Measurements", anonymous: bool) -> Result:
    from hypotest.analysis.judging import judge
    from hypotest.reporting.dossier import Dossier
    from hypotest.reporting.enclosures import verdict_pdf

    space.tell("Analysing")
    lock, byline = space.lock, space.byline
    if anonymous:
        lock, byline = anonymous_lock(space, measurements.manifest.run), byline.withheld()
        measurements = without_places(measurements, space)
    entry = lock.run(measurements.manifest.run)
    assert entry
    design = design_of(lock, entry)
    verdicts = judge(design, measurements, standing_of(lock, entry))
    analysis, trials = (f / PILOT if entry.kind == "pilot" else f for f in (space.analysis, space.trials))
    pdf, json = analysis / "verdict.pdf", analysis / "verdict.json"
    with contextlib.suppress(OSError):  # the write that follows tells what is wrong with the folder
        pdf.unlink()  # or an interruption would leave an earlier report beside the new verdicts
    if pdf.is_file():
        raise RunError(f"{pdf} could not be written anew. Close it in any viewer, and check the folder's permissions.")
    write_atomically(json, verdicts.to_json().encode())
    space.tell("Writing the report")
    dossier = Dossier(lock, design, measurements, verdicts, byline)
    written = verdict_pdf(dossier, space.source.content)
    write_atomically(pdf, written.content)
    warnings = *written.warnings, *(traces(written.attachments, space) if anonymous else ())
    return Result(verdicts, pdf, json, trials / "trials.parquet", warnings, dossier)
