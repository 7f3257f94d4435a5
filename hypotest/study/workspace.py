"""One plan file, its lock, and the folders of its outputs."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hypotest.files import taking_turns
from hypotest.plan import evidence
from hypotest.plan.cautions import design_flaws
from hypotest.plan.changes import Change, changes, version_changes
from hypotest.plan.code import code_files
from hypotest.plan.design import Design
from hypotest.plan.history import standing_of
from hypotest.plan.inventory import Inventory, TableCatalog, presumed_inventory
from hypotest.plan.lab_history import lab_design
from hypotest.plan.loading import load_byline, load_plan
from hypotest.plan.lock import Lock, Run, Version
from hypotest.plan.privacy import identifying
from hypotest.plan.resolution import resolve
from hypotest.plan.schema import Plan
from hypotest.plan.source import Source
from hypotest.plan.status import Standing
from hypotest.spec.errors import InputError
from hypotest.spec.progress import Listener, Progress
from hypotest.study.table_files import absent_table, older_table

if TYPE_CHECKING:
    from hypotest.runner.library import Library
    from hypotest.tables.outside import Imported

PathLike = str | os.PathLike[str]


class Resolved(NamedTuple):
    """The plan as a lock would record it. There may be no design while its table does not exist."""

    version: Version
    design: Design | None
    warnings: tuple[str, ...]
    table: Inventory | None = None
    """What a run would take from the table now."""


class Workspace:
    """`device` is where networks will run. Without one, none will, and no data is downloaded."""

    def __init__(
        self, plan: PathLike, out: PathLike = ".", listener: Listener | None = None, device: str | None = None
    ) -> None:
        self._device = device
        self.path = Path(plan).expanduser()
        self.source = Source(self.path)
        self.plan = load_plan(self.source)
        self.byline = load_byline(self.source)
        self.lock_path = self.path.with_suffix(".lock")
        self.lock = Lock.read(self.lock_path)
        self.listener = listener or (lambda progress: None)
        folder = Path(out).expanduser()
        if folder.exists() and not folder.is_dir():
            raise InputError("this is a file, not a folder.", "Give --out a folder.", file=folder)
        self.trials = folder / "trials" / self.path.stem
        self.analysis = folder / "analysis" / self.path.stem

    @cached_property
    def library(self) -> "Library":
        from hypotest.runner.library import Library

        return Library(self.path.parent, self._device or "cpu", self.tell, may_download=self._device is not None)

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

    def changes(self, resolved: Resolved | None = None) -> list[Change]:
        """How the plan differs from its locked version, if it has one. Its code counts once it is `resolved`."""
        if not self.lock.versions:
            return []
        locked = self.lock.versions[-1]
        return version_changes(locked, resolved.version) if resolved else changes(locked.plan, self.plan)

    def refuse_changes(self, resolved: Resolved | None = None) -> None:
        if found := self.changes(resolved):
            listed = "".join(f"\n  {change}" for change in found[:10]) + "\n  ..." * (len(found) > 10)
            remedy = f'Undo the change, or record it: hypotest amend "{self.path}" --reason "..."'
            if resolved and resolved.version.code != self.lock.versions[-1].code and self.lock.runs:
                remedy += "\nAfter a run, edited code makes the hypotheses that use it exploratory."
            error = InputError(f"the plan differs from its locked version:{listed}", remedy, file=self.path)
            error.line = self.source.line_of(found[0].where)
            raise error

    def resolved(self) -> Resolved:
        resolved = self._resolved()
        return resolved._replace(warnings=(*self.source.warnings, *resolved.warnings))

    def _resolved(self) -> Resolved:
        if self.lock.versions and (self.lock.versions[-1].plan.table is None) != (self.plan.table is None):
            problem = "a locked plan cannot change between running its own trials and reading them from a table."
            raise InputError(problem, "Save this one under a new name.").at("table" if self.plan.table else "models")
        if self.plan.table:
            return self._resolved_table()

        code = code_files(self.plan, self.path.parent)
        version = Version(kind="register", plan=self.plan, layers=self.library.survey(self.plan), code=code)
        design = lab_design(version)
        return Resolved(version, design, tuple(design_flaws(design)))

    def append(self, entry: Version | Run) -> None:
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

    def standing(self, resolved: Resolved) -> Standing:
        """The hypotheses' standing if the plan were locked as it is, and its table, if there is one, were read."""
        lock = self.lock if self.lock.versions and not self.changes(resolved) else self.lock.supposing(resolved.version)
        reading = Run(kind="run", version=lock.versions[-1].hash, table=resolved.table)
        return standing_of(lock, reading if resolved.table else None)

    def imported(self) -> "Imported":
        """The trials of the plan's table."""
        from hypotest.tables.outside import import_table

        try:
            return import_table(self.plan, self.path.parent)
        except InputError as error:
            if error.where is not None and any(version.table_absent for version in self.lock.versions[-1:]):
                error.remedy += (
                    "\nThis plan was locked before its table. If only a name differs, rename the file or its column: "
                    "an amendment would make the hypotheses exploratory."
                )
            raise

    def table_file(self, plan: Plan) -> Path | None:
        """The table of a version of the plan, if it exists."""
        from hypotest.tables.outside import table_path

        try:
            path = table_path(plan, self.path.parent)
        except InputError:  # an earlier version's path may use a variable that is no longer set
            return None
        return path if path.exists() else None

    def _resolved_table(self) -> Resolved:
        from hypotest.tables.outside import table_path

        path = table_path(self.plan, self.path.parent)
        earlier = self.lock.versions
        seen = any(run.table for run in self.lock.runs) or not all(version.table_absent for version in earlier)
        seen = seen or any(map(self.table_file, (self.plan, *(version.plan for version in earlier))))
        version = Version(kind="register", plan=self.plan, layers={}, table_absent=not seen)
        if path.exists():
            design, inventory, measurements = self.imported()
            warnings = *design_flaws(design), *measurements.warnings(), *older_table(path, self.lock)
            return Resolved(version, design, warnings, inventory)
        absent = absent_table(path)
        try:
            with self.source.locating():
                design = resolve(self.plan, TableCatalog(self.plan, presumed_inventory(self.plan)))
        except InputError as error:
            return Resolved(
                version, None, (absent, f"Unless the table holds what settles it, this is a mistake:\n{error}")
            )
        return Resolved(version, design, (absent, *design_flaws(design)))
