"""Whose the folders of trials and analysis are. A study replaces only what it wrote, and never forgets a run."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hypotest.files import decode, keep_out_of_git, write_atomically
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import PILOT, REPORT, TRIAL_FILES, Workspace
from hypotest.spec.errors import InputError

_OWNER = Path("store", "study.json")
"""This file under a study's trials, and out of git, has the path to its plan and its lock as of the latest run."""


class _Stored(NamedTuple):
    run: str
    trials: list[tuple[str, str, str, int]]


def adopt(space: Workspace, *, write: bool = True) -> None:
    """Refuse folders that hold anyone else's files, and give the lock back any last entries that it has lost.

    That happens when a checkout or a merge puts back the lock from before a run.
    """
    earlier = _earlier_lock(space)
    if not earlier or earlier.is_anonymous or not _extends(earlier, space.lock):
        return
    if write:
        with space.editing_lock():
            if _extends(earlier, space.lock):
                write_atomically(space.lock_path, earlier.text.encode())
    space.lock = earlier
    space.plan = space.read_plan()
    space.tell("Restoring the lock", f"{space.lock_path} lacked its last entries, which {space.trials} records.")


def record(space: Workspace) -> None:
    """Mark the folders as this study's, with its lock as it is now."""
    try:
        plan = os.path.relpath(space.path.resolve(), space.trials.resolve())
    except ValueError:  # on another drive
        plan = str(space.path.resolve())
    keep_out_of_git((space.trials / _OWNER).parent)
    write_atomically(space.trials / _OWNER, json.dumps({"plan": plan, "lock": space.lock.text}).encode())


def has_store(space: Workspace) -> bool:
    """Whether a run has ever started in these folders."""
    return (space.trials / _OWNER).exists()


def unrecorded_trials(space: Workspace) -> list[tuple[str, str, str, int]]:
    """The stored trials, if they come from a run that the lock does not have."""
    stored = _stored(space.trials)
    return stored.trials if stored and not space.lock.run(stored.run) else []


def keep_unrecorded_report(space: Workspace) -> None:
    """The report of such a run is all that is left of it, so it gets a name that no later report takes."""
    if (stored := _stored(space.trials)) and not space.lock.run(stored.run) and (space.analysis / REPORT).is_file():
        name = f"verdict-{''.join(filter(str.isalnum, stored.run))[:8]}.pdf"
        write_atomically(space.analysis / name, (space.analysis / REPORT).read_bytes(), replace=False)


def _extends(longer: Lock, lock: Lock) -> bool:
    count = len(lock.entries)
    return 0 < count < len(longer.entries) and longer.entries[count - 1].hash == lock.entries[-1].hash


def _earlier_lock(space: Workspace) -> Lock | None:
    """The lock as the folders know it, if they do."""
    if owner := _owner(space):
        plan, lock = owner
        if plan.samefile(space.path) if plan.exists() else lock.is_kin(space.lock):
            return lock
        raise _taken(space.trials, f"this folder belongs to the study {os.path.normpath(plan)}, and was left as it is.")
    attached = None
    for folder in (PILOT, ""):
        present = [file for file in space.outputs(folder) if file.exists()]
        stored = _stored(space.trials / folder)
        if present and not (stored and space.lock.run(stored.run)):
            attached = _attached_lock(space.analysis / folder / REPORT)
            if not (attached and attached.is_kin(space.lock)):
                raise _taken(present[0], "this file comes from no run of this plan's lock, and was left as it is.")
    return attached


def _taken(file: Path, problem: str) -> InputError:
    remedy = (
        "Give another --out, or give the plan and its lock another name. If those results are this plan's, restore "
        "the lock that they ran under: it is attached to their report as plan.lock."
    )
    return InputError(problem, remedy, file=file)


def _owner(space: Workspace) -> tuple[Path, Lock] | None:
    with suppress(OSError, ValueError, LookupError, TypeError, InputError):
        values = json.loads((space.trials / _OWNER).read_bytes())
        return space.trials.resolve() / values["plan"], Lock(values["lock"], space.trials / _OWNER)
    return None


def _stored(folder: Path) -> _Stored | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((folder / TRIAL_FILES[0]).read_bytes())
        gaps = {tuple(gap[:4]) for gap in manifest.get("gaps", ())}
        expected = ((m, c, n, seed) for m, c, n, seeds in manifest["expected"] for seed in seeds)
        return _Stored(manifest["run"], [trial for trial in expected if trial not in gaps])
    return None


def _attached_lock(report: Path) -> Lock | None:
    from hypotest.reporting.attachments import LOCK
    from hypotest.reporting.pdf.printed import open_pdf

    with suppress(InputError, LookupError):
        return Lock(decode(open_pdf(report, looks=False).attachments[LOCK][0]), report)
    return None
