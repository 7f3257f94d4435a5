"""Writing a plan, locking it, and amending it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from hypotest import templates
from hypotest.files import write_atomically
from hypotest.plan import json_schema
from hypotest.plan.stamped_seeds import awaits_stamp
from hypotest.registration.changes import Change, version_changes
from hypotest.registration.credentials import refuse_credentials
from hypotest.registration.inputs import KeptRuns
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import PathLike, Workspace
from hypotest.runner.inputs.journal import Record
from hypotest.sources import source_of
from hypotest.sources.running import PreparedRuns
from hypotest.sources.source import Prepared
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import Execution, Slurm
from hypotest.spec.progress import Listener
from hypotest.study import input_changes
from hypotest.study.anonymity import anonymous_lock, traces
from hypotest.study.preflight import preflight, statuses_if_locked, vetted
from hypotest.study.secrets import publishable
from hypotest.study.stamping import require_seeds, stamp_report, stamper


@dataclass(frozen=True)
class Registration:
    """A plan's place in its lock. `changes` are an amendment's; `is_new` is false if nothing had to be written."""

    lock: Path
    hash: str
    version: int
    is_new: bool
    standing: Statuses
    warnings: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    pdf: Path | None = None
    stamp: str | None = None
    """Who stamped it when, and the seeds that follow, if a timestamp was asked for."""
    kept_runs: KeptRuns | None = None
    """How many runs an amendment has `kept`, and how many of those it `replayed`, if it was asked to keep them."""


def new(name: PathLike, template: str = templates.DEFAULT, *, results: PathLike | None = None) -> Path:
    """Write a commented plan that runs, to `preregistrations/NAME.yaml` or to the path given.

    With `results`, a file, folder or pattern, it is a retrospective draft that lists their columns and has blanks.
    It never overwrites a plan. The schema for editors, which the plan points to, is written beside it.
    """
    path = Path(name)
    if not path.name.strip(". "):
        raise InputError(f'"{name}" cannot name a plan.', "Give a name such as my-study.")
    if path.suffix not in (".yaml", ".yml"):
        path = (path.parent if len(path.parts) > 1 else Path("preregistrations")) / f"{path.name}.yaml"
    if results is None:
        files = templates.files_for(template, path)
    elif template != templates.DEFAULT:
        raise InputError("a plan comes from a template or from results.", "Give --template or --from, not both.")
    else:
        from hypotest.sources.tables.drafting.plans import draft

        files = {path: templates.FIRST_LINE + draft(Path(results).expanduser(), path)}
    for taken in (*files, path.with_suffix(".lock")):
        if taken.exists():
            raise InputError("this file exists already, and was left as it is.", "Choose another name.", file=taken)
    for target, text in files.items():
        write_atomically(target, text.encode(), replace=False)
    schema = path.with_name(json_schema.FILE)
    if not schema.exists() or json_schema.TITLE.encode() in schema.read_bytes():
        write_atomically(schema, json_schema.schema_text().encode())
    return path


def register(
    plan: PathLike, *, pdf: bool = False, anonymous: bool = False, timestamp: str | None = None
) -> Registration:
    """Lock a plan. Registering an unchanged plan again does nothing; a changed one needs `amend`.

    With `timestamp`, the URL of an RFC 3161 authority, that signs the version's hash, also if it was locked before.
    With `pdf`, the locked plan is also written as `NAME.pdf` beside it, or as `NAME-v2.pdf` and so on where that
    holds an earlier version; with `anonymous`, for double-blind review.
    """
    if anonymous and not pdf:
        raise InputError("only the plan's PDF can be anonymous.", "Add --pdf.")
    space, stamp = Workspace(plan, None), stamper(timestamp)
    with space.file.locating():
        space.refuse_changes()
        found = preflight(space)
        space.refuse_changes(found.version)
        found = vetted(space, found)
        if not stamp:
            require_seeds(space, "register")
        with space.editing_lock():
            space.refuse_changes(found.version)
            if is_new := not space.lock.versions:
                space.append(found.version, stamp)
            elif stamp:
                space.append(stamp(space.lock))
        done = _registration(space, found, is_new=is_new, is_stamped=bool(stamp))
    return _with_pdf(done, space, anonymous) if pdf else done


def amend(
    plan: PathLike,
    reason: str,
    *,
    timestamp: str | None = None,
    keep_runs: bool = False,
    replay: bool = True,
    out: PathLike | None = None,
    device: str = "auto",
    workers: int | None = None,
    threads: int | None = None,
    executor: Slurm | None = None,
    progress: Listener | None = None,
) -> Registration:
    """Lock a changed plan, or changed inputs of its runs, and record why.

    Args:
        plan: The plan's file.
        reason: Why it changed. The report prints this.
        timestamp: The URL of an RFC 3161 authority that is to sign the new version's hash.
        keep_runs: Keep the finished runs whose inputs have changed, if a replay of some gives equal values.
        replay: With False, they are kept without a replay, and the report's first page says so.
        out: The folder that holds `trials/`. By default it is that of the last run.
        device: As for `run`. This and the next four apply to the replay.
        workers: As for `run`.
        threads: As for `run`.
        executor: As for `run`. Only commands are replayed on Slurm.
        progress: As for `run`.

    Returns:
        The new version, with the statuses that follow from it.

    Raises:
        InputError: If nothing has changed, or a replay gives other values. The lock is then left as it was.
    """
    if not replay and not keep_runs:
        raise InputError("--no-replay says how runs are kept.", "Add --keep-runs, or leave it out.")
    execution = Execution(device=device, workers=workers, threads=threads, slurm=executor) if keep_runs else None
    space, stamp = Workspace(plan, out, progress, execution), stamper(timestamp)
    if not reason.strip():
        raise InputError("an amendment needs a reason.", 'Say why the plan changed: --reason "...".', file=plan)
    refuse_credentials(reason, "--reason", "Give the reason without it.")
    if not space.lock.versions:
        remedy = 'Until then it may change freely. Lock it with "hypotest register".'
        raise InputError("this plan has not been registered, so there is nothing to amend.", remedy, file=plan)
    if keep_runs and space.plan.table:
        raise InputError("a plan with a table has no runs to keep.", "Leave --keep-runs out.", file=plan)
    with space.file.locating():
        locked = space.lock.versions[-1]
        found = vetted(space, preflight(space, keep=keep_runs))
        version = dataclasses.replace(found.version, kind="amend", reason=" ".join(reason.split()))
        # Before any result, nothing shows yet which files matter, so any edit may be locked.
        has_other_files = locked.snapshot != version.snapshot and locked.format >= 3 and not space.lock.has_results
        if not (space.changes(version) or has_other_files):
            remedy = "Edit and save the plan first. Comments, layout and files that no run has read are no change."
            raise InputError("this plan is the same as its locked version.", remedy, file=plan)
        if not stamp:
            require_seeds(space, 'amend --reason "..."')
        replays: dict[str, Record] = {}
        if keep_runs and isinstance(found, PreparedRuns):
            kept_runs, replays = input_changes.keep_runs(space, found, replay=replay)
            version = dataclasses.replace(version, kept_runs=kept_runs)
        with space.editing_lock():  # It is not held during the replay, which may take long.
            if space.lock.versions[-1].hash != locked.hash:
                raise RunError(f"{space.lock_path} was amended by another process just now. Run the command again.")
            space.append(version, stamp)
            if isinstance(found, PreparedRuns):
                input_changes.finish_amendment(space, found, replays)
        shown = publishable(space.lock, b"", space.lock_path).lock
        changed = tuple(version_changes(*shown.versions[-2:]))
        found = dataclasses.replace(found, version=dataclasses.replace(found.version, input_changes=()))
        done = _registration(space, found, is_new=True, is_stamped=bool(stamp))
        return dataclasses.replace(done, changes=changed, kept_runs=version.kept_runs)


def _registration(space: Workspace, found: Prepared, *, is_new: bool, is_stamped: bool) -> Registration:
    if awaits_stamp(space.plan):  # it has its seeds now
        space.plan = space.read_plan()
        found = preflight(space)
    versions, standing = space.lock.versions, statuses_if_locked(space, found)
    stamp, warnings = stamp_report(space.lock) if is_stamped else (None, [])
    return Registration(
        space.lock_path, versions[-1].hash, len(versions), is_new, standing, (*found.warnings, *warnings), stamp=stamp
    )


def _with_pdf(done: Registration, space: Workspace, anonymous: bool) -> Registration:
    from hypotest.reporting import attachments

    target, versions = space.path.with_suffix(".pdf"), [version.hash for version in space.lock.versions]
    if target.exists() and attachments.registered_version(target) in versions[:-1]:
        target = target.with_stem(f"{target.stem}-v{len(versions)}")
    if target.exists() and attachments.registered_version(target) != versions[-1]:
        remedy = "The plan is locked. Move that file away, and give the command again."
        raise InputError("this file is not this plan's PDF, and was left as it is.", remedy, file=target)
    lock, plan, warnings = publishable(space.lock, space.file.content, space.lock_path)
    lock, byline = (anonymous_lock(space), space.byline.withheld()) if anonymous else (lock, space.byline)
    written = attachments.registration_pdf(lock, byline, source_of(space.plan).wording(), plan)
    warnings = *done.warnings, *warnings, *written.warnings, *(traces(written.attachments, space) if anonymous else ())
    write_atomically(target, written.content)
    return dataclasses.replace(done, pdf=target, warnings=warnings)
