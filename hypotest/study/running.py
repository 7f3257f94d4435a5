"""Getting a plan's trials, from networks, a table or the store, and concluding from them."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import write_together
from hypotest.plan.catalog import Cell
from hypotest.plan.changes import version_changes
from hypotest.plan.history import design_of, judged_version, standing_of
from hypotest.plan.lab_history import lab_design, unexplained
from hypotest.plan.lock import LaterReads, Run
from hypotest.plan.pilots import pilot_seeds
from hypotest.plan.revisions import unrecorded
from hypotest.runner.executors.slurm import require_slurm
from hypotest.spec.errors import InputError
from hypotest.spec.execution import Execution, Slurm
from hypotest.spec.progress import Listener
from hypotest.study import outputs
from hypotest.study.anonymity import anonymous_lock, anonymous_trials, traces
from hypotest.study.currency import require_current
from hypotest.study.preflight import Preflight, preflight, table_file, vetted
from hypotest.study.workspace import PILOT, PathLike, Workspace

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.dossier import Dossier
    from hypotest.runner.experiment import Experiment
    from hypotest.tables.trials import Measurements

_CHECKING = "Checking the plan and its files"


@dataclass(frozen=True)
class Result:
    """A study's verdicts, and the files that hold them. In a notebook it shows itself as a table with the figures."""

    verdicts: "Verdicts"
    pdf: Path
    json: Path
    trials: Path
    warnings: tuple[str, ...] = ()
    """About the PDF itself: a missing font, a name that an anonymous report holds, or files that were not here."""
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
        outputs.adopt(space)
        if pilot is None:
            space.refuse_changes()
        seeds = () if pilot is None else pilot_seeds(space.plan, pilot)
        if space.plan.table:
            return _judge_table(space, anonymous)
        if executor:
            require_slurm()
        experiment, entry = _begin(space, _checked(space, seeds))
        with space.writing():
            try:
                measurements = experiment.run(entry.version, entry.hash, space.listener, execution)
            finally:
                _note_reads(space, experiment, entry)
            return _conclude(space, _saved(measurements, space.trials / PILOT if seeds else space.trials), anonymous)


def report(plan: PathLike, out: PathLike = ".", *, progress: Listener | None = None, anonymous: bool = False) -> Result:
    """Judge the trials stored under `out`, and write the report again. Needs neither torch nor the data.

    Whatever is there is held against the trials: an outside table is read again, and changed code, data or
    checkpoints are refused.
    """
    space = Workspace(plan, out, progress)
    with space.source.locating():
        outputs.adopt(space)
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
        is_amended = ran != judged_version(space.lock, entry)
        if space.plan.table and (is_amended or table_file(space, space.plan)):
            return _judge_table(Workspace(plan, out, progress, "cpu"), anonymous)
        notes = (
            ["The table is not here, so its stored trials were judged."]
            if space.plan.table
            else require_current(space, entry)
        )
        if is_amended:
            measurements = carry_over(measurements, lab_design(ran), design_of(space.lock, entry))
        with space.writing():
            result = _conclude(space, measurements, anonymous)
        return dataclasses.replace(result, warnings=(*notes, *result.warnings))


def _checked(space: Workspace, pilot_seeds: tuple[int, ...] = ()) -> Preflight:
    space.tell(_CHECKING)
    found = preflight(space, pilot_seeds)
    if not pilot_seeds:
        space.refuse_changes(found.version)
    found = vetted(space, found)
    space.tell(_CHECKING, *found.warnings)
    return found


def _judge_table(space: Workspace, anonymous: bool) -> Result:
    found = _checked(space)
    assert found.table
    with space.editing_lock():
        space.refuse_changes()
        if not space.lock.versions:
            space.append(found.version)
        lost = tuple(outputs.unrecorded_trials(space))
        entry = _noted(space, dataclasses.replace(found.reading(space.lock.versions[-1].hash), found=lost))
    measurements = found.table.measurements
    measurements = dataclasses.replace(
        measurements, manifest=dataclasses.replace(measurements.manifest, run=entry.hash)
    )
    with space.writing():
        return _conclude(space, _saved(measurements, space.trials), anonymous)


def _begin(space: Workspace, found: Preflight) -> tuple["Experiment", Run]:
    """Note the run in the lock, with the trials that it finds and that the lock knows no run of."""
    assert found.design
    version, experiment, is_pilot = found.version, found.experiment(space), found.version.kind == "draft"
    with space.editing_lock():
        lock = space.lock
        if is_pilot:
            locked = [draft for draft in lock.drafts if not version_changes(draft, version)]
        else:
            space.refuse_changes(version)
            locked = lock.versions
        if not locked:
            space.append(version)
        current = (locked or lock.entries)[-1].hash
        entry = Run(kind="pilot" if is_pilot else "run", version=current, inputs=experiment.materials.inputs)
        foreign = [trial for trial, under in experiment.stored().items() if under != current]
        lost = {(Cell(*cell), seed) for *cell, seed in outputs.unrecorded_trials(space)}
        seen = [*unexplained(lock, entry, foreign), *(trial for trial in found.design.trials() if trial in lost)]
        entry = _noted(
            space, dataclasses.replace(entry, found=tuple((*cell, seed) for cell, seed in dict.fromkeys(seen)))
        )
    _note_reads(space, experiment, entry)
    return experiment, entry


def _noted(space: Workspace, run: Run) -> Run:
    outputs.keep_unrecorded_report(space)
    entry = space.note(run)
    outputs.record(space)
    return entry


def _note_reads(space: Workspace, experiment: "Experiment", run: Run) -> None:
    """Some files are first read by a trial, as by an unlearning method."""
    version = space.lock.version_of(run)
    if run.kind == "run" and version.code:
        with space.editing_lock():
            if code := tuple(unrecorded(version.code, experiment.reads(), space.lock)):
                space.append(LaterReads(version=version.hash, code=code))
                outputs.record(space)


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
    run = measurements.manifest.run
    if anonymous:
        lock, byline = anonymous_lock(space, run), byline.withheld()
        measurements = anonymous_trials(measurements, lock, space)
    entry = lock.run(run)
    assert entry
    design = design_of(lock, entry)
    verdicts = judge(design, measurements, standing_of(lock, entry))
    space.tell("Writing the report")
    dossier = Dossier(lock, design, measurements, verdicts, byline)
    written = verdict_pdf(dossier, space.source.content)
    warnings = *written.warnings, *(traces(written.attachments, space) if anonymous else ())
    analysis, trials = (f / PILOT if entry.kind == "pilot" else f for f in (space.analysis, space.trials))
    pdf, json = analysis / outputs.REPORT, analysis / outputs.VERDICTS
    write_together({pdf: written.content, json: written.attachments[outputs.VERDICTS]})
    return Result(verdicts, pdf, json, trials / "trials.parquet", warnings, dossier)
