"""Create a plan, lock it, and amend it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from hypotest import templates
from hypotest.files import write_atomically
from hypotest.plan import json_schema
from hypotest.plan.timestamp_seeds import has_placeholder_seeds
from hypotest.registration.changes import PlanChange, diff_versions
from hypotest.registration.credentials import require_no_credentials
from hypotest.registration.inputs import KeptRuns
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import PathLike, Workspace
from hypotest.runner.inputs.journal import InputRecord
from hypotest.sources.base import PreparedPlan, Source
from hypotest.sources.execution import ExecutablePlan
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import ExecutionOptions, Slurm
from hypotest.spec.progress import ProgressListener
from hypotest.study import input_changes
from hypotest.study.anonymity import anonymize_lock, check_anonymity
from hypotest.study.preflight import prepare_study, statuses_if_locked, validate_design
from hypotest.study.redaction import redact_credentials
from hypotest.study.timestamps import describe_latest_timestamp, make_timestamper, require_timestamp_for_seeds


@dataclass(frozen=True)
class Registration:
    """The result of `register` or `amend`.

    Attributes:
        lock: The path of the lock file.
        hash: The hash of the plan's latest locked version.
        version: The number of that version, counting from 1.
        is_new: Whether this call locked a new version. It is False if the plan was already locked as it is.
        standing: The status of each hypothesis, and the hypotheses that amendments have withdrawn.
        warnings: Warnings about the plan, its timestamp or its PDF.
        changes: The differences from the previous version. Only `amend` sets this.
        pdf: The path of the plan's PDF, if one was requested.
        stamp: If a timestamp was requested, a description of who signed the plan, when, and which seeds were derived
            from the signature.
        kept_runs: If `amend` was called with `keep_runs`, how many runs were kept (`n_kept`), and how many of those
            were replayed (`n_replayed`).
        predictions: For each hypothesis or sweep, its alternative and what its formula predicts, in words. Only
            `register` sets this.
    """

    lock: Path
    hash: str
    version: int
    is_new: bool
    standing: Statuses
    warnings: tuple[str, ...] = ()
    changes: tuple[PlanChange, ...] = ()
    pdf: Path | None = None
    stamp: str | None = None
    kept_runs: KeptRuns | None = None
    predictions: tuple[str, ...] = ()


def new(name: PathLike, template: str = templates.DEFAULT_TEMPLATE, *, results: PathLike | None = None) -> Path:
    """Create a commented, runnable plan from a template, or draft a plan from existing results.

    An existing plan is never overwritten. The JSON schema that the plan refers to, which editors use for completion, is
    written next to the plan.

    Args:
        name: A name, which creates `preregistrations/NAME.yaml`, or the path of the plan to create.
        template: The name of the template to start from.
        results: A file, folder or glob pattern of existing results. The plan is then a retrospective draft that lists
            the columns of the results and has blanks to fill in.

    Returns:
        The path of the new plan.

    Raises:
        InputError: If the name or template is not valid, if both `template` and `results` are given, if the results
            cannot be read, or if the plan, its lock or another file of the template already exists.

    Examples:
        >>> import hypotest
        >>> hypotest.new("my-study").as_posix()
        'preregistrations/my-study.yaml'
    """
    path = Path(name)
    if not path.name.strip(". "):
        raise InputError(
            f'"{name}" is not a valid name for a plan.', "Use a name such as my-study.", code="invalid_plan_name"
        )
    if path.suffix not in (".yaml", ".yml"):
        path = (path.parent if len(path.parts) > 1 else Path("preregistrations")) / f"{path.name}.yaml"
    if results is None:
        files = templates.render_template(template, path)
    elif template != templates.DEFAULT_TEMPLATE:
        raise InputError(
            "--template and --from cannot be used together.",
            "Use --template to start from a template, or --from to draft a plan from existing results.",
            code="template_with_results",
        )
    else:
        from hypotest.sources.tables.drafting.plans import draft_plan

        files = {path: templates.SCHEMA_COMMENT + draft_plan(Path(results).expanduser(), path)}
    for destination in (*files, path.with_suffix(".lock")):
        if destination.exists():
            raise InputError(
                "this file already exists, and was not overwritten.",
                "Choose another name.",
                code="file_exists",
                file=destination,
            )
    for target, text in files.items():
        write_atomically(target, text.encode(), replace=False)
    schema = path.with_name(json_schema.SCHEMA_FILE_NAME)
    # A schema that hypotest wrote earlier is updated. Any other file of that name is left alone.
    if not schema.exists() or json_schema.SCHEMA_TITLE.encode() in schema.read_bytes():
        write_atomically(schema, json_schema.render_plan_schema().encode())
    return path


def register(
    plan: PathLike, *, pdf: bool = False, anonymous: bool = False, timestamp: str | None = None
) -> Registration:
    """Lock a plan, so that any later change to it has to be recorded as an amendment.

    The lock is written next to the plan, as `NAME.lock`. Registering an unchanged plan again adds no version. Use
    `amend` for a plan that has changed.

    Args:
        plan: The path of the plan's YAML file.
        pdf: Whether to also write the locked plan as `NAME.pdf` next to the plan. If that file holds an earlier
            version, the new file is called `NAME-v2.pdf`, and so on.
        anonymous: Whether the PDF withholds authors, paths and links, for double-blind review. Requires `pdf`.
        timestamp: The URL of an RFC 3161 timestamp authority that signs the version's hash. This also works for a plan
            that is already locked.

    Returns:
        The locked version and the status of each hypothesis.

    Raises:
        InputError: If the plan is not valid, has a flaw that it does not accept, differs from its locked version, or
            takes its seeds from a timestamp and has none.

    Examples:
        >>> import hypotest
        >>> registration = hypotest.register("plan.yaml")
        >>> registration.lock.name, registration.version, registration.is_new
        ('plan.lock', 1, True)
        >>> hypotest.register("plan.yaml").is_new
        False
    """
    from hypotest.reporting.predictions import describe_predictions

    if anonymous and not pdf:
        raise InputError(
            "--anonymous applies only to the plan's PDF, but no PDF was requested.",
            "Add --pdf.",
            code="anonymous_needs_pdf",
        )
    workspace = Workspace(plan, out=None)
    request_timestamp = make_timestamper(timestamp)
    with workspace.file.locate_errors():
        # `prepared.version` below is the entry that would record the plan and its inputs in the lock.
        workspace.require_unchanged()  # Compare the plan's text with the lock.
        prepared = prepare_study(workspace)
        workspace.require_unchanged(prepared.version)  # Compare the inputs too, now that they are known.
        prepared = validate_design(workspace, prepared)
        if not request_timestamp:
            require_timestamp_for_seeds(workspace, command="register")
        with workspace.exclusive_lock_access():
            workspace.require_unchanged(prepared.version)  # Another process may have locked the plan meanwhile.
            is_new = not workspace.lock.versions
            if is_new:
                workspace.append(prepared.version, request_timestamp)
            elif request_timestamp:
                timestamp_entry = request_timestamp(workspace.lock)
                workspace.append(timestamp_entry)
        registration = _build_registration(workspace, prepared, is_new=is_new, is_timestamped=bool(request_timestamp))
        registration = dataclasses.replace(registration, predictions=describe_predictions(prepared.design))
    return _write_plan_pdf(registration, workspace, prepared.source, anonymous) if pdf else registration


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
    progress: ProgressListener | None = None,
) -> Registration:
    """Lock a new version of a plan after the plan or the inputs of its runs have changed.

    The report lists every amendment with its reason. A confirmatory hypothesis that is changed after its results could
    be seen becomes exploratory.

    Args:
        plan: The path of the plan's YAML file.
        reason: Why the plan changed. The report prints this text.
        timestamp: The URL of an RFC 3161 timestamp authority that signs the new version's hash.
        keep_runs: Whether to keep finished runs whose inputs have changed. Some of these runs are replayed (run again),
            and must give the same values as before.
        replay: If False, `keep_runs` keeps the runs without replaying any, and the report's first page says so.
        out: The folder that contains `trials/`. The default is the folder of the last run.
        device: The device for replays. See `run`.
        workers: The number of replays to run at a time. See `run`.
        threads: The number of CPU threads for each replay. See `run`.
        executor: Slurm settings for replays. Only commands are replayed on Slurm.
        progress: A callback for progress updates. See `run`.

    Returns:
        The new version, its changes, and the resulting status of each hypothesis.

    Raises:
        InputError: If the plan is not valid or not registered, the reason is empty, nothing has changed, or a replay
            gives different values. The lock is then left unchanged.
        RunError: If another process amends the plan at the same time.

    Examples:
        >>> import hypotest
        >>> from pathlib import Path
        >>> _ = hypotest.register("plan.yaml")
        >>> plan = Path("plan.yaml")
        >>> _ = plan.write_text(plan.read_text().replace("claim:", "main_claim:"))
        >>> hypotest.amend(plan, reason="Give the hypothesis a clearer name.").version
        2
    """
    if not replay and not keep_runs:
        raise InputError(
            "--no-replay can only be used with --keep-runs.",
            "Add --keep-runs, or remove --no-replay.",
            code="no_replay_needs_keep",
        )
    execution = ExecutionOptions(device=device, workers=workers, threads=threads, slurm=executor) if keep_runs else None
    workspace = Workspace(plan, out, progress, execution)
    request_timestamp = make_timestamper(timestamp)
    if not reason.strip():
        raise InputError(
            "an amendment needs a reason.",
            'Say why the plan changed: --reason "...".',
            code="missing_amendment_reason",
            file=plan,
        )
    require_no_credentials(reason, "--reason", "Remove the credential from the reason.")
    if not workspace.lock.versions:
        remedy = 'You can edit the plan freely until you lock it with "hypotest register".'
        raise InputError(
            "this plan has not been registered, so there is nothing to amend.",
            remedy,
            code="plan_not_registered",
            file=plan,
        )
    if keep_runs and workspace.plan.table:
        raise InputError(
            "this plan reads a table of results, so it has no runs to keep.",
            "Remove --keep-runs.",
            code="no_runs_to_keep",
            file=plan,
        )
    with workspace.file.locate_errors():
        last_locked_version = workspace.lock.versions[-1]
        prepared = validate_design(workspace, prepare_study(workspace, keep_runs=keep_runs))
        version = dataclasses.replace(prepared.version, kind="amend", reason=" ".join(reason.split()))
        # Until there are results, it is unknown which files the runs read, so an edit to any file counts as a change.
        # The snapshot holds a hash of each small file in the project. Versions locked in an old format have none.
        has_snapshot = last_locked_version.format_features.has_snapshot
        has_edited_files = (
            has_snapshot and last_locked_version.snapshot != version.snapshot and not workspace.lock.has_results
        )
        if not (workspace.changes_since_lock(version) or has_edited_files):
            remedy = (
                "Edit and save the plan first. Changes to comments, to layout, and to files that no run has read do "
                "not count."
            )
            last_amendment_discarded_runs = last_locked_version.input_changes and not last_locked_version.kept_runs
            if keep_runs and last_amendment_discarded_runs:
                remedy = (
                    "The last amendment already recorded the change, without --keep-runs. If you have not run the "
                    "study since, you can still keep the runs: undo your edit and amend the plan, then make the edit "
                    "again and amend it with --keep-runs. The report will list all three amendments."
                )
            raise InputError("this plan is the same as its locked version.", remedy, code="plan_unchanged", file=plan)
        if not request_timestamp:
            require_timestamp_for_seeds(workspace, command='amend --reason "..."')
        replayed_inputs: dict[str, InputRecord] = {}
        # A plan is executable if it runs commands or networks, as opposed to reading a table.
        if keep_runs and isinstance(prepared, ExecutablePlan):
            kept_runs, replayed_inputs = input_changes.validate_kept_runs(workspace, prepared, replay=replay)
            version = dataclasses.replace(version, kept_runs=kept_runs)
        # Exclusive access to the lock file is taken only now, because the replay may take a long time.
        with workspace.exclusive_lock_access():
            if workspace.lock.versions[-1].hash != last_locked_version.hash:
                raise RunError(
                    f"{workspace.lock_path} was amended by another process just now. Run the command again.",
                    code="concurrent_amendment",
                )
            workspace.append(version, request_timestamp)
            if isinstance(prepared, ExecutablePlan):
                input_changes.finish_amendment(workspace, prepared, replayed_inputs)
        # The changes are shown to the user without credentials. Only the lock is needed, so no plan file is passed.
        redacted_lock = redact_credentials(workspace.lock, plan_content=b"", lock_path=workspace.lock_path).lock
        previous_version, new_version = redacted_lock.versions[-2:]
        changes = tuple(diff_versions(previous_version, new_version))
        # The changed inputs are locked now, so they are no longer differences from the lock.
        prepared = dataclasses.replace(prepared, version=dataclasses.replace(prepared.version, input_changes=()))
        registration = _build_registration(workspace, prepared, is_new=True, is_timestamped=bool(request_timestamp))
        return dataclasses.replace(registration, changes=changes, kept_runs=version.kept_runs)


def _build_registration(
    workspace: Workspace, prepared: PreparedPlan, *, is_new: bool, is_timestamped: bool
) -> Registration:
    """Describe the version that has just been locked."""
    # Seeds that are derived from a timestamp were unknown when the plan was read. They are known now, so read it again.
    if has_placeholder_seeds(workspace.plan):
        workspace.plan = workspace.read_plan()
        prepared = prepare_study(workspace)
    versions = workspace.lock.versions
    # The plan is locked by now, so these are its actual statuses. A table, if the plan has one, counts as read.
    statuses = statuses_if_locked(workspace, prepared)
    stamp, warnings = describe_latest_timestamp(workspace.lock) if is_timestamped else (None, [])
    return Registration(
        lock=workspace.lock_path,
        hash=versions[-1].hash,
        version=len(versions),
        is_new=is_new,
        standing=statuses,
        warnings=(*prepared.warnings, *warnings),
        stamp=stamp,
    )


def _write_plan_pdf(registration: Registration, workspace: Workspace, source: Source, anonymous: bool) -> Registration:
    """Write the locked plan as a PDF, and return `registration` with the PDF's path and warnings."""
    from hypotest.reporting import attachments

    target = workspace.path.with_suffix(".pdf")
    version_hashes = [version.hash for version in workspace.lock.versions]
    *earlier_hashes, latest_hash = version_hashes
    if target.exists() and attachments.read_registered_version(target) in earlier_hashes:
        target = target.with_stem(f"{target.stem}-v{len(version_hashes)}")
    if target.exists() and attachments.read_registered_version(target) != latest_hash:
        remedy = "The plan has been locked. To get its PDF, move or rename that file, and run the command again."
        raise InputError(
            "this file is not a PDF of this plan, so it was not overwritten.",
            remedy,
            code="unrelated_pdf_exists",
            file=target,
        )
    lock, plan_content, credential_warnings = redact_credentials(
        workspace.lock, workspace.file.content, workspace.lock_path
    )
    byline = workspace.byline  # The authors, and the plan's other settings for publishing.
    if anonymous:
        lock = anonymize_lock(workspace, source)
        byline = byline.anonymized()
    rendered = attachments.render_registration_pdf(lock, byline, source.report_wording(), plan_content)
    anonymity_warnings = check_anonymity(rendered.attachments, workspace) if anonymous else []
    warnings = (*registration.warnings, *credential_warnings, *rendered.warnings, *anonymity_warnings)
    write_atomically(target, rendered.content)
    return dataclasses.replace(registration, pdf=target, warnings=warnings)
