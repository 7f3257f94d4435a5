"""Record the inputs of a study's runs in its lock, and handle changes to those inputs.

Inputs are the files, programs and environment variables that the user's code reads. A change to inputs on which no
result depends yet is usually recorded as an automatic amendment. Any other change needs `amend`, which discards the
affected runs. With `keep_runs`, it keeps them instead, after *replaying* some of them: it runs those again, and checks
that the values are the same.

`prepared` is the current plan, made ready to run. Its `tracker` records the inputs which the runs use, and detects
changes to them.
"""

import dataclasses
import hashlib
import tempfile
from pathlib import Path

from hypotest.files import write_gitignore
from hypotest.plan.comparisons import ResolvedHypothesis, collect_cells
from hypotest.registration.changes import diff_plans
from hypotest.registration.entries import PlanVersion, RunEntry, VerdictsEntry
from hypotest.registration.inputs import InputKey, KeptRuns
from hypotest.registration.workspace import Workspace
from hypotest.runner.executors.assignment import Job
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.run_recorder import changed_during_run_error
from hypotest.sources.execution import ExecutablePlan
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_list
from hypotest.spec.notes import Note
from hypotest.study import output_folders

_AUTOMATIC_REASON = "Recorded by hypotest: these inputs changed before any run that uses them gave a result."
_MAX_LISTED_DIFFERENCES = 5
_RERUN_REMEDY = "Amend the plan without --keep-runs, so that the affected runs are repeated."


def amend_if_harmless(workspace: Workspace, prepared: ExecutablePlan) -> bool:
    """Amend the plan automatically if the changed inputs were only used by runs that failed without a result.

    This lets the user fix a crashing script without losing a hypothesis's status. In two cases the user must call
    `amend` instead: if the plan has never been run, and if it is timestamped but has no results yet. In the second
    case, the user can still have the new version timestamped before any result exists, which an automatic amendment
    would not do.

    Returns:
        Whether an amendment was recorded.
    """
    lock = workspace.lock
    changed = prepared.tracker.all_changes
    has_been_run = any(run.kind == "run" for run in lock.runs)  # The other kind of run is a pilot.
    if not changed or not has_been_run or diff_plans(lock.versions[-1].plan, workspace.plan):
        return False
    if lock.has_results and any(change.affects_results for change in changed.values()):
        return False
    is_timestamped = any(stamp.version == lock.versions[-1].hash for stamp in lock.timestamps)
    if is_timestamped and not lock.has_results:
        return False
    with workspace.exclusive_lock_access():
        _amend_automatically(workspace, prepared, prepared.version)
    return True


def record_inputs(workspace: Workspace, prepared: ExecutablePlan, run: RunEntry) -> None:
    """Append to the lock any attempts of commands, and any observed inputs, that it does not record yet.

    The caller must have exclusive access to the lock file.
    """
    version = workspace.lock.version_for_judging(run)  # This is the latest version, or for a pilot its own draft.
    has_commands_or_python_files = bool(version.all_revisions)
    if not has_commands_or_python_files:
        return
    for entry in list(prepared.pending_lock_entries(run)):
        workspace.append(entry)
    inputs_entry, edited_inputs = prepared.tracker.collect_observed_inputs(version)
    if inputs_entry:
        workspace.append(inputs_entry)
    if edited_inputs:  # These files were edited after locking, but only now has a run shown that they are inputs.
        input_changes = prepared.tracker.summarize_changes(edited_inputs)
        snapshot = prepared.tracker.take_snapshot()
        # A version's `inputs` are only those that no earlier entry of the lock lists, so the amendment repeats none.
        amended_version = dataclasses.replace(version, inputs=(), input_changes=input_changes, snapshot=snapshot)
        _amend_automatically(workspace, prepared, amended_version)
    output_folders.write_owner_file(workspace)  # Mark the output folders as this study's, with a copy of its lock.


def finish_amendment(workspace: Workspace, prepared: ExecutablePlan, replayed_inputs: dict[str, InputRecord]) -> None:
    """Update the store for the amendment that was just locked, and record the inputs that its replays read."""
    version = workspace.lock.versions[-1]
    # Give the runs that the amendment keeps the current hashes of their inputs, so that they are reused.
    prepared.tracker.carry_runs_over(version, replayed_inputs)
    if not replayed_inputs:
        return
    inputs_entry, _ = prepared.tracker.collect_observed_inputs(version)
    if inputs_entry:
        workspace.append(inputs_entry)


def _amend_automatically(workspace: Workspace, prepared: ExecutablePlan, version: PlanVersion) -> None:
    """Lock `version` as an amendment with a standard reason, and tell the user."""
    workspace.append(dataclasses.replace(version, kind="amend", reason=_AUTOMATIC_REASON, kept_runs=None))
    finish_amendment(workspace, prepared, replayed_inputs={})
    changed = format_list((change.label for change in version.input_changes), max_items=5)
    workspace.report_progress(
        "Amending the lock",
        Note(
            "automatic_amendment",
            f"These inputs changed after the plan was locked: {changed}. No result depended on them yet, so every "
            f"hypothesis keeps its status. The lock records the change as version {len(workspace.lock.versions)}.",
        ),
    )


def require_unchanged_since_start(workspace: Workspace, prepared: ExecutablePlan, run: RunEntry) -> None:
    """Raise an error if an input of the runs has changed while the study was running."""
    prepared.tracker.refresh()
    if changed := prepared.tracker.find_changes_affecting_results(workspace.lock.version_for_judging(run)):
        raise changed_during_run_error(changed)


def validate_kept_runs(
    workspace: Workspace, prepared: ExecutablePlan, *, replay: bool
) -> tuple[KeptRuns, dict[str, InputRecord]]:
    """Check that the finished runs can be kept although their inputs have changed.

    If `replay` is True, a sample of the affected runs is run again in a temporary folder and must give the same values.

    Returns:
        The counts to record in the lock, and the inputs that the replays read, keyed by revision.

    Raises:
        InputError: If a replay gives different values, or if a changed input was not used by any finished run, so that
            no replay could show the change to be harmless.
    """
    changed_inputs = {key for key, change in prepared.tracker.all_changes.items() if change.affects_results}
    if not (changed_inputs and workspace.lock.has_results):
        return KeptRuns(n_kept=0, n_replayed=0), {}
    # For each finished run that used a changed input, the changed inputs that it used.
    affected_runs = {
        job: inputs & changed_inputs for job, inputs in prepared.finished_runs().items() if inputs & changed_inputs
    }
    if unused_inputs := changed_inputs.difference(*affected_runs.values()):
        labels = format_list((key.label for key in sorted(unused_inputs)), max_items=5)
        raise InputError(
            f"no finished run in {workspace.trials_folder} used {labels}, so the change cannot be tested. "
            "Interrupted runs cannot be kept.",
            f"{_RERUN_REMEDY} If the finished runs are in another folder, pass that folder as --out.",
            code="input_never_used",
            file=workspace.path,
        )
    if not replay:
        hypotheses_with_mixed_runs = tuple(
            claim.name
            for claim in prepared.design.hypotheses
            if _mixes_old_and_new_runs(claim, set(affected_runs), workspace, prepared)
        )
        return KeptRuns(
            n_kept=len(affected_runs), n_replayed=0, hypotheses_with_old_and_new_runs=hypotheses_with_mixed_runs
        ), {}
    store_folder = prepared.tracker.recorder.setup.store_folder
    write_gitignore(store_folder)
    with tempfile.TemporaryDirectory(prefix="replay-", dir=store_folder, ignore_cleanup_errors=True) as folder:
        try:
            result = prepared.replay(_choose_replays(affected_runs, prepared.version), Path(folder))
        except InputError as error:
            error.problem = f"the replay could not test the change, so the plan was not amended: {error.problem}"
            raise
    if result.differences:
        lines = "".join(f"\n  {text}" for text in result.differences[:_MAX_LISTED_DIFFERENCES])
        raise InputError(
            f"the change affects the results, so the plan was not amended:{lines}",
            f"{_RERUN_REMEDY} If your runs are not deterministic, add --no-replay to keep them without this check. "
            "The report will state that they were not checked.",
            code="replay_differs",
            file=workspace.path,
        )
    return KeptRuns(n_kept=len(affected_runs), n_replayed=len(result.jobs)), result.inputs_by_revision


def _choose_replays(affected_runs: dict[Job, set[InputKey]], version: PlanVersion) -> list[Job]:
    """Choose runs to replay so that every pair of a model and a changed input is covered.

    The candidates are ordered by a hash of the change, so the choice of seeds is reproducible but not up to the author.
    """
    changes_text = repr(version.input_changes)
    chosen = []
    covered: set[tuple[str, InputKey]] = set()
    for job in sorted(affected_runs, key=lambda job: hashlib.sha256(f"{changes_text}{job}".encode()).digest()):
        pairs = {(job.model, key) for key in affected_runs[job]}
        if not pairs <= covered:
            chosen.append(job)
            covered |= pairs
    return chosen


def _mixes_old_and_new_runs(
    claim: ResolvedHypothesis, kept_jobs: set[Job], workspace: Workspace, prepared: ExecutablePlan
) -> bool:
    """Return whether a hypothesis uses runs that are kept from before the change, and also needs new runs."""
    design = prepared.design
    trials = list(design.trials(collect_cells(design.comparisons_with_givens_and_controls(claim))))
    needed_jobs = {Job(model, seed) for cell, seed in trials for model in design.catalog.dependency_models(cell)}
    if needed_jobs.isdisjoint(kept_jobs):
        return False
    verdict_entries = workspace.lock.entries_of_type(VerdictsEntry) if design.plan.analysis.looks else None
    # A recorded verdict `is_complete` if every trial that it needs was there.
    if verdict_entries and any(
        verdict.name == claim.name and verdict.is_complete for verdict in verdict_entries[-1].verdicts
    ):
        return False  # The hypothesis stopped at an early look, so its later seeds will never be needed.
    return not prepared.finished_trials().issuperset(trials)
