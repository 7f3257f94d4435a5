"""The verbs of a study. This is the only place where plan, trials and analysis meet.

The heavy libraries are imported by the step that needs them, so that a mistake in a plan is reported at once.
"""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hypotest import templates
from hypotest.files import write_atomically
from hypotest.plan import evidence
from hypotest.plan.catalog import LabCatalog
from hypotest.plan.cautions import design_flaws
from hypotest.plan.changes import Change, changes
from hypotest.plan.design import Design
from hypotest.plan.loading import load_plan
from hypotest.plan.lock import Lock, Run, Version
from hypotest.plan.resolution import resolve
from hypotest.plan.source import Source
from hypotest.plan.status import Standing, lab_design, lab_standing, unexplained
from hypotest.spec.errors import InputError
from hypotest.spec.progress import Listener, Progress

if TYPE_CHECKING:
    from hypotest.analysis.results import Verdicts
    from hypotest.tables.trials import Measurements

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Registration:
    """A plan's place in its lock. `changes` are an amendment's; `is_new` is false if nothing had to be written."""

    lock: Path
    hash: str
    version: int
    is_new: bool
    standing: Standing
    warnings: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Result:
    """A study's verdicts, and the files that hold them."""

    verdicts: "Verdicts"
    pdf: Path
    json: Path
    trials: Path


def new(name: PathLike, template: str = templates.DEFAULT) -> Path:
    """Write a commented plan that runs, to `preregistrations/NAME.yaml` or to the path given. Never overwrites."""
    path = Path(name)
    if not path.name.strip(". "):
        raise InputError(f'"{name}" cannot name a plan.', "Give a name such as my-study.")
    if path.suffix not in (".yaml", ".yml"):
        path = (path.parent if len(path.parts) > 1 else Path("preregistrations")) / f"{path.name}.yaml"
    text = templates.template_text(template)
    for taken in (path, path.with_suffix(".lock")):
        if taken.exists():
            raise InputError("this file exists already, and was left as it is.", "Choose another name.", file=taken)
    write_atomically(path, text.encode(), replace=False)
    return path


def register(plan: PathLike) -> Registration:
    """Lock a plan. Registering an unchanged plan again does nothing; a changed one needs `amend`."""
    study = _Study(plan)
    with study.source.locating():
        study.refuse_changes()
        version, design = study.resolved()
        is_new = not study.lock.versions
        if is_new:
            study.lock.append(version, study.lock_path)
        return study.registration(design, is_new)


def amend(plan: PathLike, reason: str) -> Registration:
    """Lock a changed plan, and record why. The result tells which hypotheses are still confirmatory."""
    study = _Study(plan)
    if not reason.strip():
        raise InputError("an amendment needs a reason.", 'Say why the plan changed: --reason "...".', file=plan)
    if not study.lock.versions:
        remedy = 'Until then it may change freely. Lock it with "hypotest register".'
        raise InputError("this plan has not been registered, so there is nothing to amend.", remedy, file=plan)
    with study.source.locating():
        version, design = study.resolved()
        found = tuple(changes(study.lock.versions[-1].plan, study.plan))
        if not found:
            remedy = "Edit and save the plan first. Comments and layout are no change."
            raise InputError("this plan is the same as its locked version.", remedy, file=plan)
        study.lock.append(dataclasses.replace(version, kind="amend", reason=" ".join(reason.split())), study.lock_path)
        return dataclasses.replace(study.registration(design, True), changes=found)


def run(plan: PathLike, out: PathLike = ".", *, device: str = "auto", progress: Listener | None = None) -> Result:
    """Register a new plan, run the trials that are not stored yet, judge them, and write the report.

    The files go to `trials/NAME/` and `analysis/NAME/` under `out`. A plan that differs from its lock is refused.
    `progress` is called often with what is being done and the time left.
    """
    study = _Study(plan, out, progress)
    with study.source.locating():
        study.refuse_changes()
        study.tell("Checking the plan and its files")
        version, design = study.resolved()
        for caution in design_flaws(design):
            study.listener(Progress("Checking the plan and its files", warning=caution))

        from hypotest.runner.experiment import Experiment
        from hypotest.tables import trials

        experiment = Experiment(design, study.path.parent, study.trials / "store", device)
        if not study.lock.versions:
            study.lock.append(version, study.lock_path)
        current = study.lock.versions[-1].hash
        entry = Run(kind="run", version=current, inputs=experiment.materials.inputs)
        foreign = [trial for trial, under in experiment.stored().items() if under != current]
        found = tuple((*cell, seed) for cell, seed in unexplained(study.lock, entry, foreign))
        entry = study.note(dataclasses.replace(entry, found=found))
        measurements = experiment.run(current, entry.hash, study.listener)
        trials.save(measurements, study.trials)
        return study.conclude(measurements)


def report(plan: PathLike, out: PathLike = ".", *, progress: Listener | None = None) -> Result:
    """Judge the trials stored under `out`, and write the report again. Needs neither torch nor the data."""
    study = _Study(plan, out, progress)
    with study.source.locating():
        study.refuse_changes()

        from hypotest.tables import trials

        return study.conclude(trials.load(study.trials))


class _Study:
    """One plan file, its lock, and the folders of its outputs."""

    def __init__(self, plan: PathLike, out: PathLike = ".", listener: Listener | None = None) -> None:
        self.path = Path(plan).expanduser()
        self.source = Source(self.path)
        self.plan = load_plan(self.source)
        self.lock_path = self.path.with_suffix(".lock")
        self.lock = Lock.read(self.lock_path)
        self.listener = listener or (lambda progress: None)
        folder = Path(out).expanduser()
        if folder.exists() and not folder.is_dir():
            raise InputError("this is a file, not a folder.", "Give --out a folder.", file=folder)
        self.trials = folder / "trials" / self.path.stem
        self.analysis = folder / "analysis" / self.path.stem

    def tell(self, task: str) -> None:
        self.listener(Progress(task))

    def refuse_changes(self) -> None:
        found = [change for version in self.lock.versions[-1:] for change in changes(version.plan, self.plan)]
        if found:
            listed = "".join(f"\n  {change}" for change in found[:10]) + "\n  ..." * (len(found) > 10)
            remedy = f'Undo the change, or record it: hypotest amend "{self.path}" --reason "..."'
            error = InputError(f"the plan differs from its locked version:{listed}", remedy, file=self.path)
            error.line = self.source.line_of(found[0].where)
            raise error

    def resolved(self) -> tuple[Version, Design]:
        """The plan as a lock would record it, and its design."""
        from hypotest.runner.experiment import survey

        layers = survey(self.plan)
        return Version(kind="register", plan=self.plan, layers=layers), resolve(
            self.plan, LabCatalog(self.plan, layers)
        )

    def registration(self, design: Design, is_new: bool) -> Registration:
        versions = self.lock.versions
        warnings = tuple(design_flaws(design))
        return Registration(self.lock_path, versions[-1].hash, len(versions), is_new, lab_standing(self.lock), warnings)

    def note(self, run: Run) -> Run:
        """The lock's entry for this run. Only the first run of a version on the same files gets one."""
        for earlier in self.lock.runs:
            if (earlier.version, earlier.inputs) == (run.version, run.inputs) and not run.found:
                return earlier
        commit = evidence.commit_holding(self.lock_path, run.version)
        self.lock.append(dataclasses.replace(run, commit=commit), self.lock_path)
        return self.lock.runs[-1]

    def conclude(self, measurements: "Measurements") -> Result:
        from hypotest.analysis.judging import judge
        from hypotest.reporting.dossier import Dossier
        from hypotest.reporting.pdf import render
        from hypotest.tables.renaming import carry_over

        self.tell("Analysing")
        entry = next((run for run in self.lock.runs if run.hash == measurements.manifest.run), None)
        if entry is None:
            remedy = 'Restore the lock that they ran under, or run "hypotest run" on the plan.'
            raise InputError(
                f"these trials come from a run that {self.lock_path} does not record.", remedy, file=self.trials
            )
        ran, current = self.lock.version_of(entry), self.lock.versions[-1]
        design = lab_design(current)
        if ran != current:
            measurements = carry_over(measurements, lab_design(ran), design)
        verdicts = judge(design, measurements, lab_standing(self.lock, entry))
        result = Result(
            verdicts, self.analysis / "verdict.pdf", self.analysis / "verdict.json", self.trials / "trials.parquet"
        )
        write_atomically(result.json, verdicts.to_json().encode())
        self.tell("Writing the report")
        write_atomically(result.pdf, render(Dossier(self.lock, design, measurements, verdicts), {}))
        return result
