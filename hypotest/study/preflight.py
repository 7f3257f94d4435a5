"""Validate a plan and its files. `check`, `register`, `amend` and `run` do this before they lock or run anything."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.plan.flaws import Flaws, design_flaws, refuse_flaws
from hypotest.registration.lock import Lock
from hypotest.registration.status import Statuses
from hypotest.registration.workspace import Workspace
from hypotest.sources import source_of
from hypotest.sources.running import PreparedRuns
from hypotest.sources.source import Prepared
from hypotest.spec.errors import InputError
from hypotest.study.attached_code import refuse_credentials_in_code
from hypotest.study.nodes import missing_libraries
from hypotest.study.secrets import refuse_credentials_in_plan
from hypotest.study.stamping import refuse_idle_seeds


def preflight(workspace: Workspace, pilot: int | None = None, *, keep: bool = False) -> Prepared:
    """Validate the plan and its files, and resolve the plan into a design. Nothing is written.

    Args:
        workspace: The study.
        pilot: The number of pilot seeds, or None to prepare the study itself.
        keep: Whether finished runs still count after their inputs have changed.

    Raises:
        InputError: At the first mistake that is found.
    """
    source = source_of(workspace.plan)
    if workspace.lock.versions and source_of(workspace.lock.versions[-1].plan).key != source.key:
        problem = "a locked plan cannot change between measuring networks, running commands and reading a table."
        raise InputError(problem, "Save this one under a new name.").at(source.key)
    # Credentials and copied plans are looked for only when something new is about to enter the lock.
    if pilot is not None or not workspace.lock.versions or workspace.changes():
        refuse_credentials_in_plan(workspace)
    prepared = source.prepare(workspace, pilot, keep=keep)
    if isinstance(prepared, PreparedRuns) and (
        pilot is not None or not workspace.lock.versions or workspace.changes(prepared.version)
    ):
        if workspace.byline.attach_code:
            refuse_credentials_in_code(prepared.tracker.known_files(prepared.version), workspace.path.parent)
        if pilot is None:
            prepared = with_seen_hypotheses(workspace, prepared)
    refuse_idle_seeds(prepared)
    design = prepared.design
    notes: list[str] = []
    if design:
        notes = [f'Hypothesis "{claim.name}": {text}' for claim in design.claims for text in design.notes_on(claim)]
    return dataclasses.replace(prepared, warnings=(*workspace.file.warnings, *prepared.warnings, *notes))


def vetted(workspace: Workspace, prepared: Prepared) -> Prepared:
    """Check the design for flaws and for hypotheses that could never be decided.

    While the plan can still be changed freely, either problem raises `InputError`. Once the plan is locked, a flaw
    invalidates verdicts instead, and this returns `prepared` with a warning for each such flaw.
    """
    design = prepared.design
    if design is None:
        return prepared
    is_pilot = prepared.version.kind == "draft"
    is_locked = not is_pilot and not workspace.changes(prepared.version) and bool(workspace.lock.versions)
    # A version that was locked while its data or checkpoints were missing is checked by its first run instead.
    awaits_first_check = (
        is_locked
        and workspace.lock.versions[-1].unchecked
        and not any(run.kind == "run" for run in workspace.lock.runs)
    )
    if is_locked and not awaits_first_check:
        flaws = Flaws((*design_flaws(design), *prepared.flaws))
        invalidation_warnings = dict.fromkeys(
            f"The verdicts that rest on this will be invalid. {flaw}"
            for claim in design.claims
            for flaw in flaws.under(claim)
            if flaw.name not in design.plan.accepted(claim.hypothesis)
        )
        return dataclasses.replace(prepared, warnings=(*prepared.warnings, *invalidation_warnings))

    refuse_flaws(design, (*prepared.foreseen, *prepared.flaws))
    if not is_pilot and (design.plan.analysis.test != "t" or prepared.example_counts()):
        if missing_libraries():
            warning = 'Whether its hypotheses can be decided is not checked here. "hypotest check" tells elsewhere.'
            return dataclasses.replace(prepared, warnings=(*prepared.warnings, warning))

        from hypotest.analysis.power.feasibility import refuse_undecidable

        refuse_undecidable(design, statuses_if_locked(workspace, prepared), prepared.sizes(), prepared.example_counts())
    return prepared


def statuses_if_locked(workspace: Workspace, prepared: Prepared) -> Statuses:
    """Return the statuses that the hypotheses would have if the plan were locked now, and its table read."""
    is_locked = workspace.lock.versions and not workspace.changes(prepared.version)
    lock = workspace.lock if is_locked else workspace.lock.supposing(prepared.version)
    return source_of(workspace.plan).statuses(lock, prepared.supposed_run(lock.versions[-1].hash))


def with_seen_hypotheses(workspace: Workspace, prepared: PreparedRuns) -> PreparedRuns:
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
                if source_of(other_plan).key == source_of(workspace.plan).key:
                    seen_trials |= prepared.seen_in(other_lock)
    design = prepared.design
    names = tuple(
        claim.name for claim in design.claims if seen_trials and seen_trials.issuperset(design.trials(claim.cells))
    )
    return dataclasses.replace(prepared, version=dataclasses.replace(prepared.version, seen_beside=names))


def _starts_like_a_lock(path: Path) -> bool:
    """Return whether the file's first bytes are those of a hypotest lock, in UTF-8 or a wider encoding."""
    with suppress(OSError), path.open("rb") as file:
        return b'"hash"' in file.read(40).replace(b"\0", b"")
    return False
