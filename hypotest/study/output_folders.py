"""Track which study owns each output folder, so that one study cannot overwrite another's results.

Each run saves a copy of the lock in the study's `trials/` folder. The copy identifies the owner of the `trials/` and
`analysis/` folders, and allows lock entries to be restored if the lock file loses them.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hypotest.files import decode_text, write_atomically, write_gitignore
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import MANIFEST_FILE, PILOT_FOLDER, REPORT_FILE, Workspace
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

_OWNER_FILE = Path("store", "study.json")
"""A git-ignored file under a study's trials folder, with the plan's path and the lock as of the latest run."""


class _ManifestSummary(NamedTuple):
    """The hash of the run that wrote a trials folder, and the model, condition, measure and seed of each trial."""

    run_hash: str
    trials: list[tuple[str, str, str, int]]


def check_folders_and_restore_lock(workspace: Workspace, *, write: bool = True) -> None:
    """Check that the output folders belong to this study, and restore its lock's latest entries if they were lost.

    A lock loses entries when a git checkout or merge brings back the lock file from before a run.

    Args:
        workspace: The study. Its `lock` and `plan` are replaced if entries are restored.
        write: Whether to also restore the lock file on disk.

    Raises:
        InputError: If the folders contain files that this study did not write.
    """
    recorded_lock = _find_recorded_lock(workspace)
    # An anonymous copy has placeholders instead of the lock's private texts, such as `withheld-3fa9c21b`. It must
    # not replace the complete lock.
    if not recorded_lock or recorded_lock.is_anonymous or not _is_continuation_of(recorded_lock, workspace.lock):
        return
    if write:
        with workspace.exclusive_lock_access():
            if _is_continuation_of(recorded_lock, workspace.lock):
                write_atomically(workspace.lock_path, recorded_lock.text.encode())
    workspace.lock = recorded_lock
    workspace.plan = workspace.read_plan()
    workspace.report_progress(
        "Restoring the lock",
        Note(
            "lock_restored",
            f"{workspace.lock_path} was missing its latest entries. A copy of the lock in {workspace.trials_folder} "
            "has them, and is used instead.",
        ),
    )


def write_owner_file(workspace: Workspace) -> None:
    """Mark the output folders as belonging to this study, and save a copy of its current lock there."""
    try:
        plan_path = os.path.relpath(workspace.path.resolve(), workspace.trials_folder.resolve())
    except ValueError:  # On Windows, there is no relative path to another drive.
        plan_path = str(workspace.path.resolve())
    write_gitignore((workspace.trials_folder / _OWNER_FILE).parent)
    write_atomically(
        workspace.trials_folder / _OWNER_FILE, json.dumps({"plan": plan_path, "lock": workspace.lock.text}).encode()
    )


def has_any_run_started(workspace: Workspace) -> bool:
    """Return whether a run has ever started in the output folders."""
    return (workspace.trials_folder / _OWNER_FILE).exists()


def find_unrecorded_trials(workspace: Workspace) -> list[tuple[str, str, str, int]]:
    """Return the stored trials if they come from a run that is missing from the lock, or else an empty list."""
    stored = _read_manifest_summary(workspace.trials_folder)
    return stored.trials if stored and not workspace.lock.find_run(stored.run_hash) else []


def back_up_unrecorded_report(workspace: Workspace) -> None:
    """Back up the current report if it comes from a run that is missing from the lock.

    The report will be the only remaining record of that run, so the copy gets a name that no later report overwrites.
    """
    stored = _read_manifest_summary(workspace.trials_folder)
    if stored and not workspace.lock.find_run(stored.run_hash) and (workspace.analysis_folder / REPORT_FILE).is_file():
        short_hash = "".join(filter(str.isalnum, stored.run_hash))[:8]
        name = f"verdict-{short_hash}.pdf"
        write_atomically(
            workspace.analysis_folder / name, (workspace.analysis_folder / REPORT_FILE).read_bytes(), replace=False
        )


def _is_continuation_of(longer: Lock, lock: Lock) -> bool:
    """Return whether `longer` consists of all entries of the non-empty `lock`, followed by at least one more."""
    count = len(lock.entries)
    return 0 < count < len(longer.entries) and longer.entries[count - 1].hash == lock.entries[-1].hash


def _find_recorded_lock(workspace: Workspace) -> Lock | None:
    """Return the copy of this study's lock that the output folders hold, if there is one.

    The copy comes from the owner file or, failing that, from the attachments of a report.

    Raises:
        InputError: If the folders belong to another study.
    """
    if owner := _read_owner(workspace):
        plan_path, lock = owner
        # If the owner's plan file is gone, it may have been moved, so compare the locks instead of the paths.
        is_same_study = (
            plan_path.samefile(workspace.path) if plan_path.exists() else lock.has_same_first_entry(workspace.lock)
        )
        if is_same_study:
            return lock
        raise _ownership_error(
            workspace.trials_folder,
            f"this folder belongs to the study {os.path.normpath(plan_path)}, so nothing in it was changed.",
            code="folder_of_other_study",
        )
    attached_lock = None
    for subfolder in (PILOT_FOLDER, ""):  # The pilot's subfolder, and then the study's own folder.
        existing_files = [file for file in workspace.output_files(subfolder) if file.exists()]
        stored = _read_manifest_summary(workspace.trials_folder / subfolder)
        if existing_files and not (stored and workspace.lock.find_run(stored.run_hash)):
            attached_lock = _read_attached_lock(workspace.analysis_folder / subfolder / REPORT_FILE)
            if not (attached_lock and attached_lock.has_same_first_entry(workspace.lock)):
                raise _ownership_error(
                    existing_files[0],
                    "this file was not written by any run that this plan's lock records, so it was not changed.",
                    code="unrecorded_output_file",
                )
    return attached_lock


def _ownership_error(file: Path, problem: str, *, code: str) -> InputError:
    remedy = (
        "Choose another output folder with --out, or rename the plan and its lock. If these results do belong to this "
        "plan, restore the lock under which they were produced. It is attached to their report as plan.lock."
    )
    return InputError(problem, remedy, code=code, file=file)


def _read_owner(workspace: Workspace) -> tuple[Path, Lock] | None:
    """Return the plan path and the lock in the owner file, or None if that file is missing or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, InputError):
        owner_file = workspace.trials_folder / _OWNER_FILE
        owner = json.loads(owner_file.read_bytes())
        return workspace.trials_folder.resolve() / owner["plan"], Lock(owner["lock"], owner_file)
    return None


def _read_manifest_summary(folder: Path) -> _ManifestSummary | None:
    """Read the manifest in a trials folder. Return None if it is missing or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        # "expected" lists the trials that the plan asked for, and "gaps" lists those of them that got no value.
        missing_trials = {
            (model, condition, measure, seed) for model, condition, measure, seed, *_ in manifest.get("gaps", ())
        }
        expected = (
            (model, condition, measure, seed)
            for model, condition, measure, seeds in manifest["expected"]
            for seed in seeds
        )
        return _ManifestSummary(manifest["run"], [trial for trial in expected if trial not in missing_trials])
    return None


def _read_attached_lock(report: Path) -> Lock | None:
    from hypotest.reporting.attachments import LOCK_ATTACHMENT
    from hypotest.reporting.pdf.reader import open_pdf

    with suppress(InputError, LookupError):
        # A PDF may hold several attachments under one name. The first is used.
        copies = open_pdf(report, hash_images=False).attachments[LOCK_ATTACHMENT]
        return Lock(decode_text(copies[0]), report)
    return None
