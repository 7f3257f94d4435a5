"""One plan file, its lock, and the folders of its outputs."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from hypotest.files import file_lock
from hypotest.plan.reading.file import PlanFile
from hypotest.plan.reading.loading import load_byline, load_plan
from hypotest.plan.schema import Plan
from hypotest.plan.stamped_seeds import with_first_seed
from hypotest.registration import evidence
from hypotest.registration.changes import Change, changes, input_change, version_changes
from hypotest.registration.entries import LockEntry, Run, Stamp, Version
from hypotest.registration.inputs import InputChange
from hypotest.registration.lock import Lock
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
    """`execution` is how trials will run. Without one, none will, and no data is downloaded.

    Without `out`, the outputs are where the lock's last run put them, or else under the current folder.
    """

    def __init__(
        self,
        plan: PathLike,
        out: PathLike | None = ".",
        listener: Listener | None = None,
        execution: Execution | None = None,
    ) -> None:
        self.execution = execution
        self.path = Path(plan).expanduser()
        self.file = PlanFile(self.path)
        self.lock_path = self.path.with_suffix(".lock")
        self.lock = Lock.read(self.lock_path)
        self.plan = self.read_plan()
        self.byline = load_byline(self.file)
        self.listener = listener or (lambda progress: None)
        recorded = (self.path.parent / run.out for run in reversed(self.lock.runs) if run.out)
        folder = next(filter(Path.is_dir, recorded), Path()) if out is None else Path(out).expanduser()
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

    @property
    def out_from_plan(self) -> str:
        """The folder that holds `trials/`, as a path from the plan's folder."""
        out = self.trials.parents[1].resolve()
        return (
            Path(os.path.relpath(out, self.path.parent.resolve())).as_posix()
            if out.drive == self.path.resolve().drive
            else str(out)
        )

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
            self.lock = Lock.read(self.lock_path, self.lock.salt)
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
        if version and version.input_changes and not self.changes():
            raise self.changed_inputs_error(version.input_changes)
        if found := self.changes(version):
            remedy = f'Undo the change, or record it: hypotest amend "{self.path}" --reason "..."'
            error = InputError(f"the plan differs from its locked version:{_listed(found)}", remedy, file=self.path)
            error.line = self.file.line_of(found[0].where)
            raise error

    def changed_inputs_error(self, changed: Sequence[InputChange]) -> InputError:
        amend = f'hypotest amend "{self.path}" --reason "..."'
        remedy = f"No result has been seen yet, so recording this costs nothing: {amend}"
        if self.lock.has_results:
            remedy = (
                f"Undo the change, or record it in one of three ways:\n"
                f"  {amend}\n"
                "      The affected runs are made again, and their hypotheses become exploratory.\n"
                f"  {amend} --keep-runs\n"
                "      One run of each affected model is repeated. If its values are equal, all statuses stay.\n"
                f"  {amend} --keep-runs --no-replay\n"
                "      The runs stay without that check, and the report's first page says so."
            )
        listed = _listed(list(map(input_change, changed)))
        problem = f"the study differs from its locked version, because these inputs have changed:{listed}"
        return InputError(problem, remedy, file=self.path)

    def append(self, entry: LockEntry, stamp: Callable[[Lock], Stamp] | None = None) -> None:
        by_default = [] if self.file.values.get("title") else [f"^{re.escape(self.plan.title)}$"]  # the file's name
        self.lock.append(entry, self.lock_path, "|".join([*by_default, identifying(self.byline.authors)]), stamp)

    def note(self, run: Run) -> Run:
        """The lock's entry for this run. A run that only goes on from an earlier one shares that one's entry."""
        for earlier in reversed(self.lock.seen_runs):
            same = (earlier.version, earlier.inputs, earlier.table) == (run.version, run.inputs, run.table)
            if same and not run.found and not run.is_rerun:
                return earlier
        commit = evidence.commit_holding(self.lock_path, run.version)
        self.append(dataclasses.replace(run, commit=commit))
        return self.lock.runs[-1]


def _listed(changes: Sequence[Change]) -> str:
    return "".join(f"\n  {change}" for change in changes[:10]) + ("\n  ..." if changes[10:] else "")
