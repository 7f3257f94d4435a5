"""Run a study: collect its trials, judge them, and write the report.

`run` validates the plan, records the run in the lock, gets the trials from the plan's source or from the store, and
then judges them. `report` does only the last part, with trials that are already stored.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import write_all_atomically
from hypotest.registration.changes import diff_versions
from hypotest.registration.entries import FailureEntry, PlanVersion, RunEntry
from hypotest.registration.workspace import PILOT_FOLDER, REPORT_FILE, VERDICTS_FILE, PathLike, Workspace
from hypotest.sources import get_source
from hypotest.sources.base import PreparedPlan, RunCounts
from hypotest.sources.execution import ExecutablePlan, ExecutableSource
from hypotest.spec.errors import InputError, RunError
from hypotest.spec.execution import ExecutionOptions, Slurm
from hypotest.spec.formatting import format_list
from hypotest.spec.progress import ProgressListener
from hypotest.study import input_changes, output_folders, verdict_history
from hypotest.study.anonymity import anonymize_run, check_anonymity
from hypotest.study.attached_code import AttachedCode, collect_source_files
from hypotest.study.compute_nodes import build_trials_only_error, find_missing_libraries
from hypotest.study.judged_run import JudgedRun
from hypotest.study.preflight import prepare_study, validate_design
from hypotest.study.redaction import redact_credentials
from hypotest.study.timestamps import require_timestamp_for_seeds

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.reporting.context import ReportContext
    from hypotest.trials.measurements import Measurements

_CHECKING_MESSAGE = "Checking the plan and its files"


@dataclass(frozen=True)
class Result:
    """The result of `run` or `report`. In a notebook, it displays as a table with figures.

    Attributes:
        verdicts: The verdict and statistics of each hypothesis. Index it by the name of a hypothesis.
        pdf: The path of the report, `verdict.pdf`.
        json: The path of `verdict.json`, which holds `verdicts` in machine-readable form.
        trials: The path of `trials.parquet`, which holds the measured values.
        warnings: Warnings about the PDF itself, such as a missing font, a name that remains in an anonymous report, or
            files that were not available on this machine.
        attached_code: The source files that were attached to the PDF because the plan sets `attach_code`.
        runs: The numbers of runs, in the attributes `made`, `reused` and `failed`, or None if nothing was run.
    """

    verdicts: "Verdicts"
    pdf: Path
    json: Path
    trials: Path
    warnings: tuple[str, ...] = ()
    attached_code: tuple[str, ...] = ()
    runs: RunCounts | None = None
    _context: "ReportContext | None" = dataclasses.field(default=None, repr=False, compare=False)

    def _repr_html_(self) -> str | None:
        from hypotest.reporting.exports import render_notebook_html

        return render_notebook_html(self._context) if self._context else None


def run(
    plan: PathLike,
    out: PathLike = ".",
    *,
    device: str = "auto",
    pilot: int | None = None,
    progress: ProgressListener | None = None,
    workers: int | None = None,
    threads: int | None = None,
    executor: Slurm | None = None,
    anonymous: bool = False,
) -> Result:
    """Run a plan's trials, judge its hypotheses, and write the report.

    A plan that is not locked yet is registered first. Trials that are already stored are reused, so calling this again
    resumes an interrupted study.

    Args:
        plan: The path of the plan's YAML file.
        out: The folder in which `trials/NAME/` and `analysis/NAME/` are written.
        device: The torch device for networks, such as "cpu" or "cuda". With "auto", hypotest chooses.
        pilot: If given, run a pilot on this many seeds, none of which the study itself uses. Its files go into `pilot/`
            subfolders. The lock records the pilot, but the plan can still be changed.
        progress: A callback that is called frequently with a `Progress`, which says what is being done and how much
            time is left.
        workers: The number of networks or commands to run at a time.
        threads: The number of CPU threads for each worker.
        executor: Slurm settings, to run on a cluster instead of on this machine.
        anonymous: Whether the report withholds authors, paths and links, for double-blind review.

    Returns:
        The verdicts, and the paths of the files that were written.

    Raises:
        InputError: If the plan or one of its files is not valid, the plan differs from its locked version, or the
            output folders belong to another study.
        RunError: If the study cannot be completed for a reason other than its input.
        TrialsOnly: If the trials were stored, but this machine lacks the libraries for statistics and reports. Finish
            the study with `report` on another machine.

    Examples:
        >>> import hypotest
        >>> result = hypotest.run("plan.yaml")
        >>> result.verdicts["claim"].verdict
        'supported'
        >>> result.pdf.as_posix()
        'analysis/plan/verdict.pdf'
    """
    if not isinstance(executor, Slurm | None):
        raise InputError(
            f"executor must be a hypotest.Slurm or None, but it is {executor!r}.",
            "Pass executor=hypotest.Slurm(...) to run on a cluster, or leave it out to run on this machine.",
            code="invalid_executor",
        )
    execution = ExecutionOptions(device=device, workers=workers, threads=threads, slurm=executor)
    workspace = Workspace(plan, out, progress, execution)
    with workspace.file.locate_errors():
        output_folders.check_folders_and_restore_lock(workspace)
        if not find_missing_libraries():
            # Older formats kept the verdicts only in the report. Copy them to the lock before the report is replaced.
            verdict_history.record_legacy_verdicts(workspace)
        return _run_study(workspace, pilot, anonymous)


def report(
    plan: PathLike, out: PathLike = ".", *, progress: ProgressListener | None = None, anonymous: bool = False
) -> Result:
    """Judge the stored trials of a plan, and write the report again.

    This needs neither torch nor the data. Any inputs that are present are checked against the trials, however: an
    external results table is read again, and changed code, data or checkpoints are rejected.

    Args:
        plan: The path of the plan's YAML file.
        out: The folder that contains `trials/`, as given to `run`.
        progress: A callback for progress updates. See `run`.
        anonymous: Whether the report withholds authors, paths and links, for double-blind review.

    Returns:
        The verdicts, and the paths of the files that were written.

    Raises:
        InputError: If no trials of the locked plan are stored, or if the plan or its inputs have changed.
        RunError: If the libraries for statistics and reports are not installed.

    Examples:
        >>> import hypotest
        >>> hypotest.run("plan.yaml").pdf.unlink()
        >>> hypotest.report("plan.yaml").pdf.exists()
        True
    """
    if missing := find_missing_libraries():
        raise RunError(
            f"Writing a report needs libraries that are not installed: {format_list(missing)}. "
            "Install hypotest with its dependencies.",
            code="missing_library",
        )
    workspace = Workspace(plan, out, progress)
    with workspace.file.locate_errors():
        output_folders.check_folders_and_restore_lock(workspace)
        workspace.require_unchanged()
        verdict_history.record_legacy_verdicts(workspace)

        from hypotest.trials.measurements import load_measurements
        from hypotest.trials.renaming import reuse_for_amended_plan

        source = get_source(workspace.plan)
        measurements = load_measurements(workspace.trials_folder)
        entry = workspace.lock.find_run(measurements.manifest.run_entry_hash)
        if entry is None or entry.kind == "pilot":
            problem = f"{workspace.lock_path} does not record a run of the locked plan that produced these trials."
            remedy = 'Restore the lock under which they were produced, or run "hypotest run" on the plan.'
            raise InputError(problem, remedy, code="unrecorded_trials", file=workspace.trials_folder)
        # This raises if the study's files have changed since the run. A changed table is no error. It sets
        # `should_recollect`, which means that the trials must be read from the table again.
        recheck = source.recheck_files(workspace, entry)
        if recheck.should_recollect:
            return _run_study(
                Workspace(plan, out, progress, ExecutionOptions()), n_pilot_seeds=None, anonymous=anonymous
            )
        design = source.design_for_run(workspace.lock, entry)
        run_version = workspace.lock.version_of(entry)
        # An amendment since the run may have renamed cells.
        if isinstance(source, ExecutableSource) and run_version != workspace.lock.versions[-1]:
            measurements = reuse_for_amended_plan(measurements, source.planned_design(run_version), design)
        judged = JudgedRun(source, workspace.lock, entry, design, measurements.with_flaws(recheck.flaws))
        with workspace.exclusive_trials_access():
            result = write_report(workspace, judged, anonymous)
        return dataclasses.replace(result, warnings=(*recheck.notes, *result.warnings))


def _run_study(workspace: Workspace, n_pilot_seeds: int | None, anonymous: bool) -> Result:
    """Validate the plan, record the run in the lock, collect the trials, and write the report."""
    is_pilot = n_pilot_seeds is not None
    if not is_pilot:
        workspace.require_unchanged()
        # A plan may derive its seeds from its timestamp, which must then exist before anything is run.
        require_timestamp_for_seeds(workspace, command="register")
    workspace.report_progress(_CHECKING_MESSAGE)
    prepared = prepare_study(workspace, n_pilot_seeds)
    if not is_pilot:
        # If the user has only fixed a script that crashed without a result, the amendment is recorded automatically.
        if isinstance(prepared, ExecutablePlan) and input_changes.amend_if_harmless(workspace, prepared):
            prepared = prepare_study(workspace)
        workspace.require_unchanged(prepared.version)
    prepared = validate_design(workspace, prepared)
    workspace.report_progress(_CHECKING_MESSAGE, *prepared.warnings)
    n_earlier_runs = len(workspace.lock.runs)
    entry = _record_run_start(workspace, prepared)

    from hypotest.trials.measurements import save_measurements

    with workspace.exclusive_trials_access():
        is_resumed = entry in workspace.lock.runs[:n_earlier_runs]  # A resumed run reuses its earlier entry.
        measurements = _collect_trials(workspace, prepared, entry, is_resumed=is_resumed)
        save_measurements(measurements, workspace.trials_folder / PILOT_FOLDER if is_pilot else workspace.trials_folder)
        if missing := find_missing_libraries():
            raise build_trials_only_error(workspace, missing, is_pilot=is_pilot, runs=prepared.run_counts())
        judged = JudgedRun.from_lock(prepared.source, workspace.lock, measurements)
        return dataclasses.replace(write_report(workspace, judged, anonymous), runs=prepared.run_counts())


def judge_without_storing(workspace: Workspace) -> tuple[JudgedRun, tuple[str, ...]]:
    """Do what `run` does for a plan whose source is a table, but store no trials and write no report.

    Only the lock is written. The second item of the result holds the warnings about the plan and the table.
    """
    prepared = validate_design(workspace, prepare_study(workspace))
    workspace.append(prepared.version)
    entry = workspace.record_run(prepared.make_run_entry(workspace.lock.versions[-1].hash, unrecorded_trials=()))
    measurements = _collect_trials(workspace, prepared, entry, is_resumed=False)
    return JudgedRun.from_lock(prepared.source, workspace.lock, measurements), tuple(prepared.warnings)


def _collect_trials(
    workspace: Workspace, prepared: PreparedPlan, entry: RunEntry, *, is_resumed: bool
) -> "Measurements":
    """Collect the trials, and record in the lock which inputs the user's code used and whether it failed.

    The inputs are recorded even if the run is interrupted. A failure is recorded only if the user's code gave no result
    at all, and the run was neither interrupted nor resumed from an earlier call.
    """
    from hypotest.study.looks import collect_by_looks

    if not isinstance(prepared, ExecutablePlan):
        return collect_by_looks(prepared, entry)

    def record_inputs_and_failure(error: BaseException | None, ended_uninterrupted: bool) -> None:
        with workspace.exclusive_lock_access():
            input_changes.record_inputs(workspace, prepared, entry)
            if ended_uninterrupted and not is_resumed and prepared.failed_in_user_code(entry, error):
                workspace.append(FailureEntry(version=entry.version, run=entry.hash))
                output_folders.write_owner_file(workspace)

    # Before anything runs, add to the lock the attempts and inputs of earlier runs that it does not record yet.
    with workspace.exclusive_lock_access():
        input_changes.record_inputs(workspace, prepared, entry)
    try:
        measurements = collect_by_looks(prepared, entry)
    except BaseException as error:
        # A failure of the user's code is an InputError. After any other error, such as Ctrl-C, the run may be resumed.
        record_inputs_and_failure(error, ended_uninterrupted=isinstance(error, InputError))
        raise
    record_inputs_and_failure(error=None, ended_uninterrupted=True)
    input_changes.require_unchanged_since_start(workspace, prepared, entry)
    return measurements


def _record_run_start(workspace: Workspace, prepared: PreparedPlan) -> RunEntry:
    """Add the run to the lock, preceded by the plan if that is not there yet, and return the run's entry."""
    with workspace.exclusive_lock_access():
        lock = workspace.lock
        version = prepared.version
        if version.kind == "draft":
            matching_versions = [draft for draft in lock.drafts if _is_same_draft(draft, version)]
        else:
            workspace.require_unchanged(version)
            matching_versions = lock.versions
        if not matching_versions:
            workspace.append(version)
        unrecorded_trials = output_folders.find_unrecorded_trials(workspace)
        version_hash = matching_versions[-1].hash if matching_versions else lock.entries[-1].hash
        entry = prepared.make_run_entry(version_hash, unrecorded_trials)
        # The entry says whether the output folder held the trials of a run that this lock does not record.
        entry = dataclasses.replace(entry, follows_unrecorded_run=bool(unrecorded_trials))
        if isinstance(prepared, ExecutablePlan):
            starts_with_empty_store = (
                entry.kind == "run"
                and not output_folders.has_any_run_started(workspace)
                and not prepared.finished_trials()
            )
            runs_user_code = bool(version.all_revisions)  # Only the user's commands and functions have revisions.
            out_folder = workspace.relative_out_folder if runs_user_code else None
            # The lock shows that some of these trials were produced before, but none is stored here.
            is_rerun = starts_with_empty_store and bool(prepared.trials_seen_in(lock))
            entry = dataclasses.replace(entry, output_folder=out_folder, is_rerun=is_rerun)
        output_folders.back_up_unrecorded_report(workspace)
        entry = workspace.record_run(entry)
        output_folders.write_owner_file(workspace)  # This marks the folders as belonging to this study.
    return entry


def _is_same_draft(draft: PlanVersion, version: PlanVersion) -> bool:
    return not diff_versions(draft, version) and (draft.code_files, draft.command_revisions) == (
        version.code_files,
        version.command_revisions,
    )


def _judge(workspace: Workspace, judged: JudgedRun, *, fit_robustness_models: bool) -> "Verdicts":
    """Judge the trials.

    The robustness models are Bayesian Student-t and hierarchical models of the results, which never affect a verdict.
    If they are fitted, their MCMC draws are cached in the store.
    """
    from hypotest.stats.fit_cache import use_fit_cache

    with use_fit_cache(workspace.trials_folder / "store" / ("pilot-fits" if judged.entry.kind == "pilot" else "fits")):
        return judged.compute_verdicts(fit_robustness_models=fit_robustness_models)


def _judge_and_record(
    workspace: Workspace, judged: JudgedRun, *, fit_robustness_models: bool
) -> tuple[JudgedRun, "Verdicts"]:
    """Judge the trials and record the verdicts. Return `judged` with the updated lock, and the verdicts.

    Recording them can reveal that this run repeats an earlier one, which changes statuses. The trials are then judged
    again with the new statuses.
    """
    verdicts = _judge(workspace, judged, fit_robustness_models=fit_robustness_models)
    # Trials that no longer match the hashes in their manifest are judged, but their verdicts are not recorded.
    is_recorded = judged.measurements.is_intact and verdict_history.record_verdicts(workspace, judged.entry, verdicts)
    updated = judged.with_later_lock(workspace.lock)  # The same run, with the lock as it is after recording.
    if is_recorded and updated.statuses != judged.statuses:
        verdicts = _judge(workspace, updated, fit_robustness_models=fit_robustness_models)
        verdict_history.record_verdicts(workspace, updated.entry, verdicts)
        updated = updated.with_later_lock(workspace.lock)
    return updated, verdicts


def write_report(workspace: Workspace, judged: JudgedRun, anonymous: bool) -> Result:
    """Judge the trials, and write `verdict.pdf` and `verdict.json`."""
    from hypotest.reporting.attachments import render_verdict_pdf
    from hypotest.reporting.context import ReportContext

    workspace.report_progress("Analysing")
    # For an anonymous report the trials are judged again below, so the slow robustness models are left until then.
    judged, verdicts = _judge_and_record(workspace, judged, fit_robustness_models=not anonymous)
    redacted_lock, plan_content, credential_warnings = redact_credentials(
        judged.lock, workspace.file.content, workspace.lock_path
    )
    byline = workspace.byline  # The authors, and the plan's other settings for publishing.
    if anonymous:
        judged = anonymize_run(workspace, judged)
        byline = byline.anonymized()
        verdicts = _judge(workspace, judged, fit_robustness_models=True)
    elif credential_warnings:  # The pages are built from the design, which must not hold the credential either.
        judged = JudgedRun.from_lock(judged.source, redacted_lock, judged.measurements)
    lock, entry = judged.lock, judged.entry
    workspace.report_progress("Writing the report")
    attached_code = (
        collect_source_files(lock, lock.version_for_judging(entry), workspace.path.parent)
        if byline.attach_code
        else AttachedCode()
    )
    # Only the files that go into the PDF have an `attachment` name.
    attached_paths = tuple(dict.fromkeys(file.path for file in attached_code.locked_files if file.attachment))
    context = ReportContext(
        lock,
        judged.design,
        judged.measurements,
        verdicts,
        judged.source.report_wording(),
        byline,
        attached_code.locked_files,
    )
    rendered = render_verdict_pdf(context, plan_content, attached_code.files)
    anonymity_warnings = check_anonymity(rendered.attachments, workspace) if anonymous else []
    warnings = (*credential_warnings, *attached_code.warnings, *rendered.warnings, *anonymity_warnings)
    if entry.kind == "run":
        verdict_history.back_up_replaced_report(workspace, verdicts)
    analysis_folder, trials_folder = workspace.analysis_folder, workspace.trials_folder
    if entry.kind == "pilot":
        analysis_folder, trials_folder = analysis_folder / PILOT_FOLDER, trials_folder / PILOT_FOLDER
    pdf_path, json_path = analysis_folder / REPORT_FILE, analysis_folder / VERDICTS_FILE
    write_all_atomically({pdf_path: rendered.content, json_path: rendered.attachments[VERDICTS_FILE]})
    return Result(
        verdicts, pdf_path, json_path, trials_folder / "trials.parquet", warnings, attached_paths, _context=context
    )
