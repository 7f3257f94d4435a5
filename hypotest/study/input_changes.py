"""Keep a study's lock in step with the inputs of its runs, and decide what a change to one of them costs."""

import dataclasses
import hashlib
import tempfile
from pathlib import Path

from hypotest.files import keep_out_of_git
from hypotest.plan.design import Claim, cells_of
from hypotest.registration.changes import changes
from hypotest.registration.entries import Outcome, Run, Version
from hypotest.registration.inputs import InputKey, KeptRuns
from hypotest.registration.workspace import Workspace
from hypotest.runner.executors.assignment import Task
from hypotest.runner.inputs.journal import Record
from hypotest.runner.inputs.runs import changed_during_run
from hypotest.sources.running import PreparedRuns
from hypotest.spec.errors import InputError
from hypotest.spec.wording import listing
from hypotest.study import outputs

_RECORDED = "Recorded by hypotest: these inputs changed before any run that uses them gave a result."
_WITHOUT_KEEP_RUNS = "Amend without --keep-runs, which makes the affected runs again."


def amend_if_free(space: Workspace, found: PreparedRuns) -> bool:
    """Record a change that only mends runs which failed by themselves. Returns whether there was one.

    A plan that has not been started, or whose timestamp could still be renewed, is left for the author to amend.
    """
    lock, changed = space.lock, found.tracker.all_changes
    if not changed or not any(run.kind == "run" for run in lock.runs) or changes(lock.versions[-1].plan, space.plan):
        return False
    if lock.has_results and any(change.has_results for change in changed.values()):
        return False
    if not lock.has_results and any(stamp.version == lock.versions[-1].hash for stamp in lock.stamps):
        return False
    with space.editing_lock():
        _amend(space, found, found.version)
    return True


def note_inputs(space: Workspace, found: PreparedRuns, run: Run) -> None:
    """Add to the lock what the runs have done and used since its last entry. The caller is editing the lock."""
    version = space.lock.judged_version(run)
    if not version.all_revisions:
        return
    for entry in list(found.unnoted(space.lock, run)):
        space.append(entry)
    observation, edited = found.tracker.observation(version)
    if observation:
        space.append(observation)
    if edited:  # Until a run had read them, nothing showed that these files mattered.
        listed, snapshot = found.tracker.listed_changes(edited), found.tracker.snapshot()
        _amend(space, found, dataclasses.replace(version, inputs=(), input_changes=listed, snapshot=snapshot))
    outputs.record(space)


def finish_amendment(space: Workspace, found: PreparedRuns, replays: dict[str, Record]) -> None:
    """Bring the store in line with the amendment that was just locked, and lock what its replays have read."""
    version = space.lock.versions[-1]
    found.tracker.carry_runs_over(version, replays)
    observation = found.tracker.observation(version)[0] if replays else None
    if observation:
        space.append(observation)


def _amend(space: Workspace, found: PreparedRuns, version: Version) -> None:
    space.append(dataclasses.replace(version, kind="amend", reason=_RECORDED, kept_runs=None))
    finish_amendment(space, found, {})
    changed = listing((change.label for change in version.input_changes), 5)
    space.tell(
        "Amending the lock",
        f"Changed since the plan was locked: {changed}. That was before any result that depends on it, so it costs no "
        f"status, and the lock now has it as version {len(space.lock.versions)}.",
    )


def require_unchanged_since_start(space: Workspace, found: PreparedRuns, run: Run) -> None:
    """Refuse to judge runs whose inputs have changed while they, or later ones, were being made."""
    found.tracker.refresh()
    if changed := found.tracker.changes_since_runs(space.lock.judged_version(run)):
        raise changed_during_run(changed)


def keep_runs(space: Workspace, found: PreparedRuns, *, replay: bool) -> tuple[KeptRuns, dict[str, Record]]:
    """Check that the finished runs may be kept although their inputs have changed.

    Returns:
        What the lock records of it, and for each revision the inputs that its replays had.

    Raises:
        InputError: If a replay gives other values, or if no finished run can vouch for a change.
    """
    changed = {key for key, change in found.tracker.all_changes.items() if change.has_results}
    if not (changed and space.lock.has_results):
        return KeptRuns(kept=0, replayed=0), {}
    affected = {task: inputs & changed for task, inputs in found.finished_runs().items() if inputs & changed}
    if unread := changed.difference(*affected.values()):
        problem = f"no finished run in {space.trials} has used {listing((key.label for key in sorted(unread)), 5)}."
        remedy = f"{_WITHOUT_KEEP_RUNS} If the finished runs are elsewhere, give --out."
        raise InputError(f"{problem} Runs that were interrupted cannot be kept.", remedy, file=space.path)
    if not replay:
        mixed = (claim.name for claim in found.design.claims if _is_mixed(claim, set(affected), space, found))
        return KeptRuns(kept=len(affected), replayed=0, mixed=tuple(mixed)), {}
    keep_out_of_git(store := found.tracker.runs.setup.store)
    with tempfile.TemporaryDirectory(prefix="replay-", dir=store, ignore_cleanup_errors=True) as folder:
        try:
            result = found.replay(_choose_replays(affected, found.version), Path(folder))
        except InputError as error:
            error.problem = f"the replay proves nothing, and nothing was amended: {error.problem}"
            raise
    if result.differences:
        lines = "".join(f"\n  {text}" for text in result.differences[:5])
        remedy = f"{_WITHOUT_KEEP_RUNS} If the runs never repeat exactly, add --no-replay, which the report will say."
        raise InputError(f"the change affects the results, so nothing was amended:{lines}", remedy, file=space.path)
    return KeptRuns(kept=len(affected), replayed=len(result.tasks)), result.records


def _choose_replays(affected: dict[Task, set[InputKey]], version: Version) -> list[Task]:
    """Return runs that between them use each changed input for each model. A hash of the change picks the seeds."""
    change = repr(version.input_changes)
    chosen, covered = [], set[tuple[str, InputKey]]()
    for task in sorted(affected, key=lambda task: hashlib.sha256(f"{change}{task}".encode()).digest()):
        pairs = {(task.model, key) for key in affected[task]}
        if not pairs <= covered:
            chosen.append(task)
            covered |= pairs
    return chosen


def _is_mixed(claim: Claim, kept: set[Task], space: Workspace, found: PreparedRuns) -> bool:
    """Return whether a hypothesis keeps some runs from before the change, and still needs others."""
    design = found.design
    trials = list(design.trials(cells_of(design.needed_by(claim))))
    if not any(Task(model, seed) in kept for cell, seed in trials for model in design.catalog.behind(cell)):
        return False
    for outcome in space.lock.all(Outcome)[-1:] if design.plan.analysis.looks else ():
        is_decided = any(verdict.name == claim.name and verdict.is_complete for verdict in outcome.verdicts)
        if is_decided:  # It stopped at an early look, so its later seeds will never be needed.
            return False
    return not found.finished_trials().issuperset(trials)
