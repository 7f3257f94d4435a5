"""One plan file, its lock, and the folders of its outputs."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.files import taking_turns
from hypotest.plan import evidence
from hypotest.plan.changes import Change, changes, code_changes, version_changes
from hypotest.plan.loading import load_byline, load_plan
from hypotest.plan.lock import Lock, LockEntry, Run, Version
from hypotest.plan.privacy import identifying
from hypotest.plan.source import Source
from hypotest.spec.errors import InputError
from hypotest.spec.progress import Listener, Progress

if TYPE_CHECKING:
    from hypotest.runner.library import Library

PathLike = str | os.PathLike[str]

PILOT = "pilot"
"""The subfolder of a study's trials and analysis that holds its latest pilot's."""


class Workspace:
    """`device` is where networks will run. Without one, none will, and no data is downloaded."""

    def __init__(
        self, plan: PathLike, out: PathLike = ".", listener: Listener | None = None, device: str | None = None
    ) -> None:
        self._device = device
        self.path = Path(plan).expanduser()
        self.source = Source(self.path)
        self.lock_path = self.path.with_suffix(".lock")
        self.lock = Lock.read(self.lock_path)
        self.plan = load_plan(self.source, self.lock.format)
        self.byline = load_byline(self.source)
        self.listener = listener or (lambda progress: None)
        folder = Path(out).expanduser()
        if folder.exists() and not folder.is_dir():
            raise InputError("this is a file, not a folder.", "Give --out a folder.", file=folder)
        self.trials = folder / "trials" / self.path.stem
        self.analysis = folder / "analysis" / self.path.stem

    @property
    def will_run(self) -> bool:
        return self._device is not None

    @cached_property
    def library(self) -> "Library":
        from hypotest.runner.library import Library

        return Library(self.path.parent, self._device or "cpu", self.tell, may_download=self.will_run)

    def tell(self, task: str, *warnings: str) -> None:
        for warning in warnings or (None,):
            self.listener(Progress(task, warning=warning))

    @contextmanager
    def editing_lock(self) -> Iterator[None]:
        """No other command adds to the lock meanwhile. It is read again, as one may have since this command began."""
        with taking_turns(self.lock_path.with_name(f".{self.lock_path.name}.busy")):
            self.lock = Lock.read(self.lock_path)
            yield

    def writing(self) -> AbstractContextManager[None]:
        """No other run works on these trials meanwhile."""
        return taking_turns(self.trials / ".busy", lambda: self.tell(f"Waiting for another run in {self.trials}"))

    def changes(self, version: Version | None = None) -> list[Change]:
        """How the plan differs from its locked version, if it has one. Given as a `version`, its code counts too."""
        if not self.lock.versions:
            return []
        locked = self.lock.versions[-1]
        return version_changes(locked, version) if version else changes(locked.plan, self.plan)

    def refuse_changes(self, version: Version | None = None) -> None:
        if found := self.changes(version):
            listed = "".join(f"\n  {change}" for change in found[:10]) + "\n  ..." * (len(found) > 10)
            remedy = f'Undo the change, or record it: hypotest amend "{self.path}" --reason "..."'
            if version and code_changes(self.lock.versions[-1].code, version.code) and self.lock.runs:
                remedy += "\nAfter a run, edited code makes the hypotheses that use it exploratory."
            error = InputError(f"the plan differs from its locked version:{listed}", remedy, file=self.path)
            error.line = self.source.line_of(found[0].where)
            raise error

    def append(self, entry: LockEntry) -> None:
        by_default = [] if self.source.values.get("title") else [f"^{re.escape(self.plan.title)}$"]  # the file's name
        self.lock.append(entry, self.lock_path, "|".join([*by_default, identifying(self.byline.authors)]))

    def note(self, run: Run) -> Run:
        """The lock's entry for this run. Only the first run of a version on the same files gets one."""
        for earlier in self.lock.runs:
            same = (earlier.version, earlier.inputs, earlier.table) == (run.version, run.inputs, run.table)
            if same and not run.found:
                return earlier
        commit = evidence.commit_holding(self.lock_path, run.version)
        self.append(dataclasses.replace(run, commit=commit))
        return self.lock.runs[-1]
