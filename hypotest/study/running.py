"""Getting a plan's trials, from networks, commands, a table or the store, and concluding from them."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import write_together
from hypotest.registration.changes import version_changes
from hypotest.registration.entries import Failure, Run, Version
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import PILOT, REPORT, VERDICTS, PathLike, Workspace
from hypotest.sources import source_of
from hypotest.sources.running import PreparedRuns
from hypotest.sources.source import Prepared, RunCounts
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import Execution, Slurm
from hypotest.spec.progress import Listener
from hypotest.spec.wording import listing
from hypotest.study import input_changes, outcomes, outputs
from hypotest.study.anonymity import anonymous_lock, anonymous_trials, traces
from hypotest.study.attached_code import AttachedCode, gather
from hypotest.study.nodes import missing_libraries, unreported
from hypotest.study.preflight import preflight, vetted
from hypotest.study.secrets import publishable
from hypotest.study.stamping import require_seeds

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.context import Context
    from hypotest.trials.measurements import Measurements

_CHECKING = "Checking the plan and its files"


@dataclass(frozen=True)
class Result:
    """A study's verdicts, and the files that hold them. In a notebook it shows itself as a table with the figures."""

    verdicts: "Verdicts"
    pdf: Path
    json: Path
    trials: Path
    warnings: tuple[str, ...] = ()
    """Warnings about the PDF itself: a missing font, a name that an anonymous report holds, or files that were not
    here.
    """
    attached_code: tuple[str, ...] = ()
    """The source files that went into the PDF, under `attach_code`."""
    runs: RunCounts | None = None
    """How many runs were `made`, were `reused` and have `failed`, if anything was run."""
    _context: "Context | None" = dataclasses.field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str | None:
        from hypotest.reporting.exports import notebook_html

        return notebook_html(self._context) if self._context else None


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

    `workers` networks or commands run at a time, each with `threads` CPU threads: on this machine, or by `executor`.
    An `anonymous` report withholds authors, paths and links, for double-blind review.

    Without the libraries for statistics and reports, it stores the trials and raises `TrialsOnly`.
    """
    if not isinstance(executor, Slurm | None):
        raise InputError(f"executor is {executor!r}.", "Give hypotest.Slurm(...), or nothing for this machine.")
    execution = Execution(device=device, workers=workers, threads=threads, slurm=executor)
    space = Workspace(plan, out, progress, execution)
    with space.file.locating():
        outputs.adopt(space)
        if not missing_libraries():
            outcomes.record_earlier_report(space)
        return _run(space, pilot, anonymous)


def report(plan: PathLike, out: PathLike = ".", *, progress: Listener | None = None, anonymous: bool = False) -> Result:
    """Judge the trials stored under `out`, and write the report again. Needs neither torch nor the data.

    Whatever is there is held against the trials: an outside table is read again, and changed code, data or
    checkpoints are refused.
    """
    if missing := missing_libraries():
        raise RunError(f"A report needs {listing(missing)}. Install hypotest with its dependencies.")
    space = Workspace(plan, out, progress)
    with space.file.locating():
        outputs.adopt(space)
        space.refuse_changes()
        outcomes.record_earlier_report(space)

        from hypotest.trials.measurements import load
        from hypotest.trials.renaming import carry_over

        source, measurements = source_of(space.plan), load(space.trials)
        entry = space.lock.run(measurements.manifest.run)
        if entry is None or entry.kind == "pilot":
            problem = f"these trials come from no run of the locked plan that {space.lock_path} records."
            remedy = 'Restore the lock that they ran under, or run "hypotest run" on the plan.'
            raise InputError(problem, remedy, file=space.trials)
        if source.reads_anew(space, entry):
            return _run(Workspace(plan, out, progress, Execution()), None, anonymous)
        recheck, ran = source.require_current(space, entry), space.lock.version_of(entry)
        if ran != space.lock.versions[-1] and (then := source.planned_design(ran)):
            measurements = carry_over(measurements, then, source.design(space.lock, entry))
        with space.writing():
            result = _conclude(space, measurements.with_flaws(recheck.flaws), anonymous)
        return dataclasses.replace(result, warnings=(*recheck.notes, *result.warnings))


def _run(space: Workspace, pilot: int | None, anonymous: bool) -> Result:
    if pilot is None:
        space.refuse_changes()
        require_seeds(space, "register")
    space.tell(_CHECKING)
    found = preflight(space, pilot)
    if pilot is None:
        if isinstance(found, PreparedRuns) and input_changes.amend_if_free(space, found):
            found = preflight(space)
        space.refuse_changes(found.version)
    found = vetted(space, found)
    space.tell(_CHECKING, *found.warnings)
    runs_before = len(space.lock.runs)
    entry = _begin(space, found)

    from hypotest.trials.measurements import save

    with space.writing():
        measurements = _collect(space, found, entry, is_first_try=entry not in space.lock.runs[:runs_before])
        save(measurements, space.trials if pilot is None else space.trials / PILOT)
        if missing := missing_libraries():
            raise unreported(space, missing, is_pilot=pilot is not None, runs=found.counts())
        return dataclasses.replace(_conclude(space, measurements, anonymous), runs=found.counts())


def _collect(space: Workspace, found: Prepared, entry: Run, *, is_first_try: bool) -> "Measurements":
    """Make the trials, and note in the lock what the user's code did, also if it fails or is interrupted."""
    from hypotest.study.looks import collect

    if not isinstance(found, PreparedRuns):
        return collect(found, entry)

    def note(error: BaseException | None, has_ended: bool) -> None:
        with space.editing_lock():
            input_changes.note_inputs(space, found, entry)
            if has_ended and is_first_try and found.failed_by_itself(entry, error):
                space.append(Failure(version=entry.version, run=entry.hash))
                outputs.record(space)

    note(None, has_ended=False)
    try:
        measurements = collect(found, entry)
    except BaseException as error:
        note(error, has_ended=isinstance(error, InputError))
        raise
    note(None, has_ended=True)
    input_changes.require_unchanged_since_start(space, found, entry)
    return measurements


def _begin(space: Workspace, found: Prepared) -> Run:
    """Note the run in the lock, after the plan if that is not there yet."""
    with space.editing_lock():
        lock, version = space.lock, found.version
        if version.kind == "draft":
            locked = [draft for draft in lock.drafts if _is_same_draft(draft, version)]
        else:
            space.refuse_changes(version)
            locked = lock.versions
        if not locked:
            space.append(version)
        lost = outputs.unrecorded_trials(space)
        entry = found.entry(lock, (locked or lock.entries)[-1].hash, lost)
        entry = dataclasses.replace(entry, follows_another=bool(lost))
        if isinstance(found, PreparedRuns):
            is_fresh = entry.kind == "run" and not outputs.has_store(space) and not found.finished_trials()
            out = space.out_from_plan if version.all_revisions else None
            entry = dataclasses.replace(entry, out=out, is_rerun=is_fresh and bool(found.seen_in(lock)))
        outputs.keep_unrecorded_report(space)
        entry = space.note(entry)
        outputs.record(space)
    return entry


def _is_same_draft(draft: Version, version: Version) -> bool:
    return not version_changes(draft, version) and (draft.code, draft.revisions) == (version.code, version.revisions)


def _judge(space: Workspace, lock: Lock, measurements: "Measurements", *, sample: bool = True) -> "Verdicts":
    from hypotest.analysis.judging import judge
    from hypotest.stats.fits import keeping_fits

    source, entry = source_of(space.plan), lock.run(measurements.manifest.run)
    assert entry
    inspector = source.inspector(source.design(lock, entry), measurements)
    with keeping_fits(space.trials / "store" / ("pilot-fits" if entry.kind == "pilot" else "fits")):
        return judge(inspector, source.statuses(lock, entry), sample=sample)


def _judge_and_record(space: Workspace, measurements: "Measurements", entry: Run, *, sample: bool) -> "Verdicts":
    """Judge the trials, and add the verdicts to the lock. If that shows a rerun, they are judged again as one."""
    source = source_of(space.plan)
    statuses = source.statuses(space.lock, entry)
    verdicts = _judge(space, space.lock, measurements, sample=sample)
    is_recorded = measurements.intact and outcomes.record_verdicts(space, entry, verdicts)
    if is_recorded and source.statuses(space.lock, entry) != statuses:
        verdicts = _judge(space, space.lock, measurements, sample=sample)
        outcomes.record_verdicts(space, entry, verdicts)
    return verdicts


def _conclude(space: Workspace, measurements: "Measurements", anonymous: bool) -> Result:
    from hypotest.reporting.attachments import verdict_pdf
    from hypotest.reporting.context import Context

    space.tell("Analysing")
    entry = space.lock.run(measurements.manifest.run)
    assert entry
    verdicts = _judge_and_record(space, measurements, entry, sample=not anonymous)
    lock, plan, warnings = publishable(space.lock, space.file.content, space.lock_path)
    byline, source = space.byline, source_of(space.plan)
    if anonymous:
        lock, byline = anonymous_lock(space, entry.hash), byline.withheld()
        measurements = anonymous_trials(measurements, lock, space)
        verdicts = _judge(space, lock, measurements)
    entry = lock.run(entry.hash)
    assert entry
    space.tell("Writing the report")
    code = gather(lock, lock.judged_version(entry), space.path.parent) if byline.attach_code else AttachedCode()
    attached = tuple(dict.fromkeys(file.path for file in code.listed if file.attachment))
    context = Context(lock, source.design(lock, entry), measurements, verdicts, source.wording(), byline, code.listed)
    written = verdict_pdf(context, plan, code.files)
    warnings = *warnings, *code.warnings, *written.warnings, *(traces(written.attachments, space) if anonymous else ())
    if entry.kind == "run":
        outcomes.keep_replaced_report(space, verdicts)
    analysis, trials = (f / PILOT if entry.kind == "pilot" else f for f in (space.analysis, space.trials))
    pdf, json = analysis / REPORT, analysis / VERDICTS
    write_together({pdf: written.content, json: written.attachments[VERDICTS]})
    return Result(verdicts, pdf, json, trials / "trials.parquet", warnings, attached, _context=context)
