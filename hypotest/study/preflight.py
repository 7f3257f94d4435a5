"""Validate a plan and its files. Every subcommand that locks or runs a plan does this first, and so does `check`."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.plan.flaws import FlawIndex, find_comparison_flaws, reject_unaccepted_flaws
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources import get_source
from hypotest.sources.base import PreparedPlan
from hypotest.sources.execution import ExecutablePlan
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from hypotest.study.attached_code import reject_credentials_in_code
from hypotest.study.compute_nodes import find_missing_libraries
from hypotest.study.redaction import reject_credentials_in_plan
from hypotest.study.timestamps import reject_useless_timestamp_seeds


def prepare_study(workspace: Workspace, n_pilot_seeds: int | None = None, *, keep_runs: bool = False) -> PreparedPlan:
    """Validate the plan and its files, and resolve the plan into a design. Nothing is written.

    Args:
        workspace: The study.
        n_pilot_seeds: The number of seeds of a pilot, or None to prepare the study itself.
        keep_runs: Whether finished runs still count after their inputs have changed.

    Raises:
        InputError: At the first mistake that is found.
    """
    source = get_source(workspace.plan)
    if workspace.lock.versions and get_source(workspace.lock.versions[-1].plan).key != source.key:
        problem = "a locked plan cannot change its source of trials (networks, commands or a table)."
        raise InputError(problem, "Save the changed plan under a new name.", code="source_changed").at(source.key)
    # A pilot and a first registration add the plan to the lock, and so does an amendment after a change. Only then is
    # it necessary to look for credentials, and for trials that other plans have already run.
    is_pilot = n_pilot_seeds is not None
    is_pilot_or_first_lock = is_pilot or not workspace.lock.versions
    if is_pilot_or_first_lock or workspace.changes_since_lock():
        reject_credentials_in_plan(workspace)
    prepared = source.prepare(workspace, n_pilot_seeds, keep_runs=keep_runs)
    # Given the prepared version, `changes_since_lock` also compares the input files and the networks' layers.
    if isinstance(prepared, ExecutablePlan) and (
        is_pilot_or_first_lock or workspace.changes_since_lock(prepared.version)
    ):
        if workspace.byline.attach_code:  # The user's source files will be attached to the report.
            input_files = prepared.tracker.known_input_files(prepared.version)
            reject_credentials_in_code(input_files, workspace.path.parent)
        if not is_pilot:
            prepared = mark_hypotheses_run_by_other_plans(workspace, prepared)
    # A plan may derive its seeds from a timestamp, to prove that its trials ran after it was locked. That is an error
    # where it would prove nothing, as when the results already exist.
    reject_useless_timestamp_seeds(prepared)
    design = prepared.design
    notes: list[Note] = []
    if design:
        notes = [
            prefix_hypothesis_name(claim.name, note) for claim in design.hypotheses for note in design.notes_for(claim)
        ]
    return dataclasses.replace(prepared, warnings=(*workspace.file.warnings, *prepared.warnings, *notes))


def prefix_hypothesis_name(name: str, note: Note) -> Note:
    """Return `note` preceded by the name of the hypothesis that it is about. The note keeps its code."""
    return Note(note.code, f'Hypothesis "{name}": {note}')


def validate_design(workspace: Workspace, prepared: PreparedPlan) -> PreparedPlan:
    """Check the design for flaws and for hypotheses that could never be decided.

    While the plan can still be changed freely, either problem raises `InputError`. Once the plan is locked, a flaw
    invalidates verdicts instead, and this returns `prepared` with a warning for each such flaw.
    """
    design = prepared.design
    if design is None:  # The plan's table of results does not exist yet.
        return prepared
    is_pilot = prepared.version.kind == "draft"
    is_locked = not is_pilot and not workspace.changes_since_lock(prepared.version) and bool(workspace.lock.versions)
    # A version that was locked while its data or checkpoints were missing is checked by its first run instead.
    awaits_first_check = (
        is_locked
        and workspace.lock.versions[-1].locked_without_data
        and not any(run.kind == "run" for run in workspace.lock.runs)  # A pilot does not count.
    )
    if is_locked and not awaits_first_check:
        flaws = FlawIndex((*find_comparison_flaws(design), *prepared.flaws))
        invalidation_warnings = dict.fromkeys(
            flaw.to_note(f"The verdicts that this flaw affects will be invalid. {flaw}")
            for claim in design.hypotheses
            for flaw in flaws.affecting_hypothesis(claim)
            if flaw.accept_name not in design.plan.accepted_flaws(claim.hypothesis)
        )
        return dataclasses.replace(prepared, warnings=(*prepared.warnings, *invalidation_warnings))

    # `predicted_flaws` are flaws that the trials are expected to have, such as identical results for all seeds. They
    # prevent a plan from being locked. After that, they count only if the trials really show them.
    reject_unaccepted_flaws(design, (*prepared.predicted_flaws, *prepared.flaws))
    # A t test across seeds can reach any verdict if the effect is large enough. A verdict can be impossible only with
    # another test, or if the uncertainty from the choice of test examples is included. `example_counts()` holds the
    # number of examples only of cells that have this uncertainty, so it is empty if there are none.
    if not is_pilot and (design.plan.analysis.test != "t" or prepared.example_counts()):
        missing_analysis_libraries = find_missing_libraries()
        if missing_analysis_libraries:
            warning = Note(
                "decidability_not_checked",
                "This machine lacks the libraries to check that every hypothesis can reach a verdict. To check that, "
                'run "hypotest check" on a machine with a full installation.',
            )
            return dataclasses.replace(prepared, warnings=(*prepared.warnings, warning))

        from hypotest.analysis.power.feasibility import check_decidable

        check_decidable(
            design, statuses_if_locked(workspace, prepared), prepared.sample_sizes(), prepared.example_counts()
        )
    return prepared


def statuses_if_locked(workspace: Workspace, prepared: PreparedPlan) -> Statuses:
    """Return the hypotheses' statuses if the plan were locked now and its table, if it has one, were read."""
    is_locked = workspace.lock.versions and not workspace.changes_since_lock(prepared.version)
    lock = workspace.lock if is_locked else workspace.lock.with_unsaved_version(prepared.version)
    # This is the lock entry that reading the table would add. It is None if there is no table to read.
    run_entry = prepared.preview_run_entry(lock.versions[-1].hash)
    return prepared.source.compute_statuses(lock, run_entry)


def mark_hypotheses_run_by_other_plans(workspace: Workspace, prepared: ExecutablePlan) -> ExecutablePlan:
    """Mark the hypotheses whose trials have all been run already by other plans in the same folder.

    Otherwise, copying a plan to a new name would make hypotheses with known results look confirmatory.
    """
    seen_trials: set[tuple[Cell, int]] = set()
    for path in sorted(workspace.lock_path.parent.glob("*.lock")):
        with suppress(InputError):  # Other tools write files such as poetry.lock.
            if path != workspace.lock_path and _starts_like_a_lock(path):
                other_lock = Lock.read(path)
                if not other_lock.runs:
                    continue
                other_plan = other_lock.version_of(other_lock.runs[-1]).plan
                if get_source(other_plan).key == prepared.source.key:
                    seen_trials |= prepared.trials_seen_in(other_lock)
    design = prepared.design
    seen_hypotheses = tuple(
        claim.name for claim in design.hypotheses if seen_trials and seen_trials.issuperset(design.trials(claim.cells))
    )
    return dataclasses.replace(
        prepared, version=dataclasses.replace(prepared.version, hypotheses_run_by_other_plans=seen_hypotheses)
    )


def _starts_like_a_lock(path: Path) -> bool:
    """Return whether the file's first bytes are those of a hypotest lock, in UTF-8, UTF-16 or UTF-32."""
    with suppress(OSError), path.open("rb") as file:
        # A lock starts with the key "hash". Removing the null bytes turns UTF-16 and UTF-32 into ASCII.
        return b'"hash"' in file.read(40).replace(b"\0", b"")
    return False
