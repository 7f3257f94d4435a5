"""One plan file, its lock, and the folders of its outputs."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from hypotest.files import file_lock
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_byline, load_plan
from hypotest.plan.schema import Plan
from hypotest.plan.stamped_seeds import with_first_seed
from hypotest.registration import evidence
from hypotest.registration.changes import Change, changes, edits, version_changes
from hypotest.registration.lock import Lock, LockEntry, Run, Stamp, Version
from hypotest.registration.privacy import identifying
from hypotest.spec.errors import InputError
from hypotest.spec.execution import Execution
from hypotest.spec.progress import Listener, Progress

PathLike = str | os.PathLike[str]

REPORT, VERDICTS = "verdict.pdf", "verdict.json"
TRIAL_FILES = ("manifest.json", "trials.parquet", "examples.parquet", "details.parquet", "blocks.parquet")
PILOT = "pilot"
"""The subfolder of a study's trials and analysis that holds its latest pilot's."""


class Workspace:
    """`execution` is how trials will run. Without one, none will, and no data is downloaded."""

    def __init__(
        self, plan: PathLike, out: PathLike = ".", listener: Listener | None = None, execution: Execution | None = None
    ) -> None:
        self.execution = execution
        self.path = Path(plan).expanduser()
        self.file = PlanFile(self.path)
        self.lock_path = self.path.with_suffix(".lock")
        self.lock = Lock.read(self.lock_path)
        self.plan = self.read_plan()
        self.byline = load_byline(self.file)
        self.listener = listener or (lambda progress: None)
        folder = Path(out).expanduser()
        if folder.exists() and not folder.is_dir():
            raise InputError("this is a file, not a folder.", "Give --out a folder.", file=folder)
        self.trials = folder / "trials" / self.path.stem
        self.analysis = folder / "analysis" / self.path.stem

    def read_plan(self) -> Plan:
        """The plan with what its lock has settled: the defaults, and the seeds from a timestamp."""
        return with_first_seed(load_plan(self.file, self.lock.format), self.lock.first_seed)

    @property
    def will_run(self) -> bool:
        return self.execution is not None

    def outputs(self, folder: str) -> list[Path]:
        """The files that a run writes for a reader, in the study's own folders or in their subfolder of that name."""
        reports = (self.analysis / folder / name for name in (REPORT, VERDICTS))
        return [*reports, *(self.trials / folder / name for name in TRIAL_FILES)]

    def tell(self, task: str, *warnings: str) -> None:
        for warning in warnings or (None,):
            self.listener(Progress(task, warning=warning))

    @contextmanager
    def editing_lock(self) -> Iterator[None]:
        """No other command adds to the lock meanwhile. It is read again, as one may have since this command began."""
        with file_lock(self.lock_path.with_name(f".{self.lock_path.name}.busy")):
            self.lock = Lock.read(self.lock_path)
            yield

    def writing(self) -> AbstractContextManager[None]:
        """No other run works on these trials meanwhile."""
        return file_lock(self.trials / ".busy", lambda: self.tell(f"Waiting for another run in {self.trials}"))

    def changes(self, version: Version | None = None) -> list[Change]:
        """How the plan differs from its locked version, if it has one. Given as a `version`, its code counts too."""
        if not self.lock.versions:
            return []
        locked = self.lock.versions[-1]
        return version_changes(locked, version) if version else changes(locked.plan, self.plan)

    def refuse_changes(self, version: Version | None = None) -> None:
        if found := self.changes(version):
            listed = "".join(f"\n  {change}" for change in found[:10]) + ("\n  ..." if found[10:] else "")
            remedy = f'Undo the change, or record it: hypotest amend "{self.path}" --reason "..."'
            if version and edits(self.lock.versions[-1], version) and self.lock.runs:
                remedy += "\nAfter a run, edited code makes the hypotheses that use it exploratory."
            error = InputError(f"the plan differs from its locked version:{listed}", remedy, file=self.path)
            error.line = self.file.line_of(found[0].where)
            raise error

    def append(self, entry: LockEntry, stamp: Callable[[Lock], Stamp] | None = None) -> None:
        by_default = [] if self.file.values.get("title") else [f"^{re.escape(self.plan.title)}$"]  # the file's name
        self.lock.append(entry, self.lock_path, "|".join([*by_default, identifying(self.byline.authors)]), stamp)

    def note(self, run: Run) -> Run:
        """The lock's entry for this run. Only the first run of a version on the same files gets one."""
        for earlier in self.lock.runs:
            same = (earlier.version, earlier.inputs, earlier.table) == (run.version, run.inputs, run.table)
            if same and not run.found:
                return earlier
        commit = evidence.commit_holding(self.lock_path, run.version)
        self.append(dataclasses.replace(run, commit=commit))
        return self.lock.runs[-1]
