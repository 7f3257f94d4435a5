"""The `Workspace` of a study: its plan file, its lock, and the folders for its outputs."""

import dataclasses
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from hypotest.files import file_lock
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_byline, load_plan
from hypotest.plan.schema import Plan
from hypotest.plan.timestamp_seeds import with_first_seed
from hypotest.registration.anonymization import build_identity_pattern
from hypotest.registration.changes import PlanChange, describe_input_change, diff_plans, diff_versions
from hypotest.registration.entries import LockEntry, PlanVersion, RunEntry, TimestampEntry
from hypotest.registration.inputs import InputChange
from hypotest.registration.lock import Lock
from hypotest.spec.errors import InputError
from hypotest.spec.execution import ExecutionOptions
from hypotest.spec.progress import Progress, ProgressListener

PathLike = str | os.PathLike[str]

_MAX_SHOWN_CHANGES = 10

REPORT_FILE, VERDICTS_FILE = "verdict.pdf", "verdict.json"
MANIFEST_FILE = "manifest.json"
TRIAL_FILES = (MANIFEST_FILE, "trials.parquet", "examples.parquet", "details.parquet", "blocks.parquet")
PILOT_FOLDER = "pilot"
"""The subfolder of a study's trials and analysis folders that holds the outputs of the latest pilot."""


class Workspace:
    """The files of one study. Creating a workspace reads the plan and its lock.

    Args:
        plan: The path of the plan file. The lock lies beside it, with the suffix `.lock`.
        out: The folder under which `trials/` and `analysis/` are written. None means the folder that the lock's latest
            run used, or else the current folder.
        listener: A function that receives progress updates and warnings.
        execution: How trials will be run. None means that nothing will run, so no data is downloaded.
        unsaved_text: The text of a plan that has no file. `plan` then only says where its relative paths start, and the
            lock is kept in `out`.

    Raises:
        InputError: If the plan or the lock is invalid, or `out` is a file.
    """

    def __init__(
        self,
        plan: PathLike,
        out: PathLike | None = ".",
        listener: ProgressListener | None = None,
        execution: ExecutionOptions | None = None,
        unsaved_text: str | None = None,
    ) -> None:
        self.execution = execution
        self.path = Path(plan).expanduser()
        """The path of the plan file."""
        self.file = PlanFile(self.path, unsaved_text.encode() if unsaved_text else None)
        """The plan file's contents as written, with the line of each key. `self.plan` is the validated plan."""
        self.lock_path = (Path(out or ".", self.path.name) if unsaved_text else self.path).with_suffix(".lock")
        self.lock = Lock.read(self.lock_path)
        self.plan = self.read_plan()
        self.byline = load_byline(self.file)
        """The authors, and the other settings of the plan file that affect only how it is published."""
        self.listener = listener or (lambda progress: None)
        if out is None:
            earlier_folders = (
                self.path.parent / run.output_folder for run in reversed(self.lock.runs) if run.output_folder
            )
            folder = next(filter(Path.is_dir, earlier_folders), Path())
        else:
            folder = Path(out).expanduser()
        if folder.exists() and not folder.is_dir():
            raise InputError(
                "this is a file, not a folder.", "Give --out the path of a folder.", code="out_is_a_file", file=folder
            )
        self.trials_folder = folder / "trials" / self.path.stem
        self.analysis_folder = folder / "analysis" / self.path.stem

    def read_plan(self) -> Plan:
        """Load the plan with the default values of the format in which it was locked.

        If the plan derives its seeds from a timestamp, and the lock has that timestamp, the seeds are filled in.
        """
        return with_first_seed(load_plan(self.file, self.lock.format), self.lock.first_seed)

    @property
    def will_run(self) -> bool:
        """Whether the workspace was opened to run trials, as opposed to only checking or reading the study."""
        return self.execution is not None

    @property
    def relative_out_folder(self) -> str:
        """The folder that holds `trials/`, relative to the plan's folder unless it is on another drive."""
        out = self.trials_folder.parent.parent.resolve()  # The trials are in OUT/trials/NAME.
        if out.drive != self.path.resolve().drive:
            return str(out)
        return Path(os.path.relpath(out, self.path.parent.resolve())).as_posix()

    def output_files(self, subfolder: str) -> list[Path]:
        """Return the paths of the report and trial files. `subfolder` is `PILOT_FOLDER` for a pilot, or else ""."""
        reports = (self.analysis_folder / subfolder / name for name in (REPORT_FILE, VERDICTS_FILE))
        return [*reports, *(self.trials_folder / subfolder / name for name in TRIAL_FILES)]

    @contextmanager
    def redirect_progress(self, listener: ProgressListener) -> Iterator[None]:
        """Send progress updates to another listener within the context."""
        original, self.listener = self.listener, listener
        try:
            yield
        finally:
            self.listener = original

    def report_progress(self, activity: str, *warnings: str) -> None:
        """Tell the listener what is being done, and pass on any warnings."""
        if not warnings:
            self.listener(Progress(activity, warning=None))
        for warning in warnings:
            self.listener(Progress(activity, warning=warning))

    @contextmanager
    def exclusive_lock_access(self) -> Iterator[None]:
        """Keep other processes from appending to the lock, and reload it in case one already has."""
        with file_lock(self.lock_path.with_name(f".{self.lock_path.name}.busy")):
            # A lock without entries has not yet saved the random salt for its hashes, so keep the one that is in use.
            self.lock = Lock.read(self.lock_path, salt=self.lock.salt)
            yield

    def exclusive_trials_access(self) -> AbstractContextManager[None]:
        """Return a context in which no other process writes this study's trials."""
        return file_lock(
            self.trials_folder / ".busy",
            lambda: self.report_progress(f"Waiting for another run in {self.trials_folder}"),
        )

    def changes_since_lock(self, version: PlanVersion | None = None) -> list[PlanChange]:
        """Return how the plan differs from its latest locked version. The list is empty if nothing is locked.

        `version` is the current plan as it would be locked now. If it is given, the inputs and the networks' layers are
        compared too.
        """
        if not self.lock.versions:
            return []
        locked = self.lock.versions[-1]
        return diff_versions(locked, version) if version else diff_plans(locked.plan, self.plan)

    def require_unchanged(self, version: PlanVersion | None = None) -> None:
        """Raise an `InputError` if the plan, or the inputs in `version`, differ from the locked version."""
        if version and version.input_changes and not self.changes_since_lock():  # Only the inputs have changed.
            raise self.changed_inputs_error(version.input_changes)
        plan_changes = self.changes_since_lock(version)
        if plan_changes:
            remedy = f'Undo the change, or record it: hypotest amend "{self.path}" --reason "..."'
            error = InputError(
                f"the plan differs from its locked version:{_format_changes(plan_changes)}",
                remedy,
                code="plan_changed_since_lock",
                file=self.path,
            )
            error.line = self.file.line_of(plan_changes[0].where)
            raise error

    def changed_inputs_error(self, changed: Sequence[InputChange]) -> InputError:
        """Return the error that lists the changed inputs and the ways to record them."""
        amend = f'hypotest amend "{self.path}" --reason "..."'
        remedy = f"No results have been seen yet, so recording the change affects no hypothesis: {amend}"
        if self.lock.has_results:
            remedy = (
                f"Undo the change, or record it in one of three ways:\n"
                f"  {amend}\n"
                "      The affected runs are repeated, and their hypotheses become exploratory.\n"
                f"  {amend} --keep-runs\n"
                "      One run of each affected model is repeated as a check. If it gives the same values, all runs\n"
                "      are kept and every hypothesis keeps its status.\n"
                f"  {amend} --keep-runs --no-replay\n"
                "      All runs are kept without that check, and the report's first page says so."
            )
        listed = _format_changes(list(map(describe_input_change, changed)))
        problem = f"the study differs from its locked version, because these inputs have changed:{listed}"
        return InputError(problem, remedy, code="inputs_changed_since_lock", file=self.path)

    def append(self, entry: LockEntry, request_timestamp: Callable[[Lock], TimestampEntry] | None = None) -> None:
        """Append an entry to the lock, with the texts that could identify the author replaced by hashes.

        `request_timestamp` takes the lock with the new entry and returns a timestamp, which is saved together with it.
        """
        private_patterns = []
        if not self.file.values.get("title"):  # The default title is the file's name, which is private.
            private_patterns.append(f"^{re.escape(self.plan.title)}$")
        private_patterns.append(build_identity_pattern(self.byline.authors))
        self.lock.append(entry, self.lock_path, "|".join(private_patterns), request_timestamp)

    def record_run(self, run: RunEntry) -> RunEntry:
        """Append a run to the lock and return its entry. A run that resumes an earlier run reuses that entry."""
        for earlier in reversed(self.lock.runs_with_results):
            has_same_plan_hash = earlier.version == run.version
            # `inputs` holds the hashes of the files that the run read, and `table` the inventory of its table, if any.
            has_same_data = (earlier.inputs, earlier.table) == (run.inputs, run.table)
            # A new entry is needed if the store holds trials that no run in this lock has made (`unrecorded_trials`),
            # or if the run starts from nothing because the earlier run's store is gone (`is_rerun`).
            if has_same_plan_hash and has_same_data and not run.unrecorded_trials and not run.is_rerun:
                return earlier
        commit = _find_first_commit(self.lock_path, run.version)
        self.append(dataclasses.replace(run, commit=commit))
        return self.lock.runs[-1]


def _find_first_commit(lock_path: Path, version_hash: str) -> str | None:
    """Return the earliest git commit in which the lock contains this version, or None if there is none.

    Such a commit is evidence from outside the lock of when the plan was written.
    """
    command = ["git", "log", "--format=%H", "--no-show-signature", "-s", f"-S{version_hash}", "--", lock_path.name]
    try:
        result = subprocess.run(command, cwd=lock_path.parent, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    commits = result.stdout.split()
    return commits[-1] if commits else None  # git lists the newest first.


def _format_changes(changes: Sequence[PlanChange]) -> str:
    lines = "".join(f"\n  {change}" for change in changes[:_MAX_SHOWN_CHANGES])
    return lines + ("\n  ..." if len(changes) > _MAX_SHOWN_CHANGES else "")
